"""The ServerApp's side of a SuperLink, with fewer requests than Flower's and no fixed sleeps."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.app.message.message import make_message
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.runtime_pb2 import (
    PullAppMessagesRequest,
    PushAppMessagesRequest,
    PushTaskEventsRequest,
)
from flwr.proto.task_pb2 import TaskEvent
from flwr.supercore.inflatable.inflatable_protobuf_utils import (
    make_pull_object_fn_protobuf,
    make_push_object_fn_protobuf,
)
from flwr.supercore.inflatable.inflatable_utils import ObjectPullError, push_objects
from flwr.superlink.grid import HttpGrid

from trefed.runtime.link.wire import Download, Upload, is_inline, is_small
from trefed.runtime.notice import Notice

# Not among `internals`, since importing it loads the whole SuperLink, which takes most of a second.
__all__ = ["HttpGrid", "LinkGrid"]


class LinkGrid(HttpGrid):
    """Sends both forms of a message, unless the last roll call showed a `trefed node` there."""

    def __init__(self, stock: HttpGrid) -> None:
        vars(self).update(vars(stock))
        self._reads_inline: set[int] = set()
        self._downloads: list[Download] = []

    def get_nodes(self) -> list[NodeInfo]:
        nodes = list(super().get_nodes())
        self._reads_inline = {n.node_id for n in nodes if Notice.within(n.heartbeat_interval)}
        return nodes

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        uploads = []
        for message in messages:
            node, small = message.metadata.dst_node_id, is_small(message)
            as_objects = not (small and node in self._reads_inline)
            uploads.append(Upload(message, inline=small, as_objects=as_objects))
        client = self._runtime_client
        pushed = client.PushMessages(
            PushAppMessagesRequest(
                messages_list=[upload.envelope for upload in uploads],
                message_object_trees=[upload.tree for upload in uploads],
            )
        )
        if objects := {k: v for upload in uploads for k, v in upload.objects.items()}:
            push = make_push_object_fn_protobuf(
                client.PushObject, self.node, self.run.run_id, pushed.session_id
            )
            push_objects(objects, push, object_ids_to_push=set(pushed.objects_to_push))
        return list(pushed.message_ids)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Return the replies that are whole. A node that dies while it uploads blocks nothing."""
        wanted = set(message_ids)
        downloads = [d for d in self._downloads if _answers(d) in wanted]
        if asked := wanted - set(map(_answers, downloads)):
            pulled = self._runtime_client.PullMessages(PullAppMessagesRequest(message_ids=asked))
            downloads += map(Download, pulled.messages_list, pulled.message_object_trees)
        attempts = [(download, self._attempt(download)) for download in downloads]
        self._downloads = [download for download, reply in attempts if reply is None]
        return [reply for _, reply in attempts if reply is not None]

    def publish(self, event: str, data: Mapping[str, Any]) -> None:
        """Add to the run's stream of events, which anyone who can read its logs can read."""
        events = [TaskEvent(event=event, data=json.dumps(data))]
        self._runtime_client.PushTaskEvents(PushTaskEventsRequest(events=events))

    def _attempt(self, download: Download) -> Message | None:
        client, run_id, envelope = self._runtime_client, self.run.run_id, download.envelope
        pull = make_pull_object_fn_protobuf(client.PullObject, self.node, run_id)
        try:
            reply = download.attempt(pull)
        except ObjectPullError:
            lost = Error(ErrorCode.MESSAGE_UNAVAILABLE, "the upload did not finish")
            return make_message(metadata=message_from_proto(envelope).metadata, error=lost)
        except Exception:
            # Whatever a node sent, it is not a reply. The round loop says which site sent it.
            envelope.ClearField("content")
            reply = make_message(
                metadata=message_from_proto(envelope).metadata, content=RecordDict()
            )
        if reply is not None and not is_inline(envelope):
            client.ConfirmMessageReceived(
                ConfirmMessageReceivedRequest(
                    node=self.node, run_id=run_id, message_object_id=envelope.metadata.message_id
                )
            )
        return reply


def _answers(download: Download) -> str:
    return download.envelope.metadata.reply_to_message_id
