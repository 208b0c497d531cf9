"""A node's connection to the SuperLink's Fleet API. It never asks for a run's app bundle.

Flower's own helper ends the process when the SuperLink refuses it, and cannot reconnect.
"""

from contextlib import suppress

import httpx
from flwr.app import Message, RecordDict
from flwr.app.message.message import make_message
from flwr.common.serde_utils import metadata_from_proto
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    DeactivateNodeRequest,
    PullMessagesRequest,
    PushMessagesRequest,
)
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_pull_object_fn_protobuf,
    make_push_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from trefed.protocol import PIECE_BYTES, to_content
from trefed.runtime.keys import Key
from trefed.runtime.link.heartbeat import Heartbeat
from trefed.runtime.link.route import Route
from trefed.runtime.link.wire import MAX_INLINE_BYTES, Download, Upload, is_inline, is_small
from trefed.runtime.notice import Notice

# Beyond its whole pieces, a request is a few more of Flower's objects.
_SPARE_OBJECTS = 6


class _TooLargeError(ValueError):
    pass


class Fleet:
    """One node. It does not download a request that is well beyond `max_bytes`."""

    def __init__(self, route: Route, key: Key, max_bytes: int) -> None:
        public = key.private.public_key()
        signing = [NodeAuthHttpInterceptor(key.private, public)]
        self._client = route.client(FleetHttpClient, signing)
        self._heartbeat = Heartbeat(self._client)
        self._client._client.event_hooks["response"].append(self._check_size)
        self._max_bytes = max_bytes
        self._public_key = public_key_to_bytes(public)
        # The last id that the SuperLink gave this node, if it is known.
        self.node_id = 0
        self._downloads: list[Download] = []
        self._just_delivered: tuple[int, str] | None = None

    def join(self) -> None:
        """Connect afresh, which tells the coordinator to resend whatever it is waiting for.

        The SuperLink refuses a killed node's key until its heartbeats lapse, unless it leaves.
        """
        self.leave()
        request = ActivateNodeRequest(
            public_key=self._public_key, heartbeat_interval=self._heartbeat.interval
        )
        self.node_id = self._client.ActivateNode(request).node_id
        self._heartbeat.beat_for(self.node_id)

    def show(self, notice: Notice) -> None:
        """Say this of the node from now on."""
        self._heartbeat.carry(notice.fraction)

    def leave(self) -> None:
        """Go offline, if the SuperLink has this node as online."""
        self._heartbeat.beat_for(0)
        self._downloads, self._just_delivered = [], None
        if self.node_id:
            with suppress(httpx.HTTPStatusError):
                self._client.DeactivateNode(DeactivateNodeRequest(node_id=self.node_id))

    def close(self) -> None:
        """Leave, if the SuperLink can be told, and end the connection."""
        self._heartbeat.close()
        self._client._client.timeout = httpx.Timeout(2)
        with suppress(httpx.TransportError):
            self.leave()
        self._client.close()

    def receive(self) -> tuple[Message, bool] | None:
        """Return the next whole request, and whether its sender reads inline replies."""
        pulled = self._client.PullMessages(PullMessagesRequest(node=self._node))
        self._downloads += map(Download, pulled.messages_list, pulled.message_object_trees)
        if not self._downloads:
            self._just_delivered = None
        for download in list(self._downloads):
            try:
                message = self._attempt(download)
            except ObjectPullError:
                self._downloads.remove(download)
                continue
            if message is not None:
                self._downloads.remove(download)
                # A slow round is sent again, and a large reply must not be.
                if _round(message) != self._just_delivered:
                    return message, is_inline(download.envelope)
        return None

    def forget_downloads(self) -> None:
        """Give up on requests that are not whole yet."""
        self._downloads = []

    def send(self, reply: Message, *, inline: bool) -> None:
        """Push a reply."""
        inline = inline and is_small(reply)
        upload = Upload(reply, inline=inline, as_objects=not inline)
        pushed = self._client.PushMessages(
            PushMessagesRequest(
                node=self._node, messages_list=[upload.envelope], message_object_trees=[upload.tree]
            )
        )
        push = make_push_object_fn_protobuf(
            self._client.PushObject, self._node, reply.metadata.run_id, pushed.session_id
        )
        # One at a time, since pieces that shared a slow link would each take longer.
        for name in (name for name in pushed.objects_to_push if name in upload.objects):
            push(name, upload.objects[name].deflate())
        in_pieces = len(reply.content) > 1 and pushed.objects_to_push and reply.metadata.group_id
        self._just_delivered = _round(reply) if in_pieces else None

    @property
    def _node(self) -> Node:
        return Node(node_id=self.node_id)

    def _attempt(self, download: Download) -> Message | None:
        """In place of a malformed or oversized request, return one that the site will refuse."""
        given = download.envelope.metadata
        pull = make_pull_object_fn_protobuf(self._client.PullObject, self._node, given.run_id)
        try:
            if len(download.wanted) > self._max_bytes // PIECE_BYTES + _SPARE_OBJECTS:
                raise _TooLargeError
            message = download.attempt(pull)
        except (httpx.HTTPError, ObjectPullError):
            raise
        except _TooLargeError:
            stand_in = to_content(bytes(self._max_bytes + 1))
            message = make_message(metadata=metadata_from_proto(given), content=stand_in)
        except Exception:
            message = make_message(metadata=metadata_from_proto(given), content=RecordDict())
        if message is not None and download.wanted:
            self._client.ConfirmMessageReceived(
                ConfirmMessageReceivedRequest(
                    node=self._node, run_id=given.run_id, message_object_id=given.message_id
                )
            )
        return message

    def _check_size(self, response: httpx.Response) -> None:
        if int(response.headers.get("content-length", 0)) > PIECE_BYTES + MAX_INLINE_BYTES:
            raise _TooLargeError


def _round(message: Message) -> tuple[int, str]:
    return message.metadata.run_id, message.metadata.group_id
