"""The two ways in which a message crosses the SuperLink.

Flower sends a message's envelope, and then its content as three or more objects with an HTTP
request each, in both directions. The SuperLink also relays content that is left inside the
envelope, so trefed's own ends send small messages *inline*, in one request. Stock Flower reads only
objects.
"""

from collections.abc import Callable

from flwr.app import Message
from flwr.app.message.message import make_message, remove_content_from_message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as Envelope
from flwr.proto.message_pb2 import ObjectTree
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    iterate_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectUnavailableError,
    inflate_object_from_contents,
)

from trefed.protocol import PIECE_BYTES

# Beyond this size, objects are the better way: a broadcast is uploaded once for all the nodes.
MAX_INLINE_BYTES = 2**18


def is_inline(envelope: Envelope) -> bool:
    """Tell whether an envelope holds its whole message."""
    return envelope.HasField("error") or bool(envelope.content.ByteSize())


def is_small(message: Message) -> bool:
    """Tell whether a message may go inline. A reply has one reader, so it may fill a piece."""
    records = message.content.config_records
    limit = PIECE_BYTES if message.metadata.reply_to_message_id else MAX_INLINE_BYTES
    size = sum(record.count_bytes() for record in records.values())
    return len(records) == len(message.content) == 1 and size <= limit


class Upload:
    """A message ready to push, in either form or both."""

    def __init__(self, message: Message, *, inline: bool, as_objects: bool) -> None:
        with no_object_id_recompute():
            vars(message.metadata)["_message_id"] = message.object_id
            self.objects = get_all_nested_objects(message) if as_objects else {}
            # The SuperLink drops a message that has no tree, but never asks for the objects.
            bare = ObjectTree(object_id=message.object_id)
            self.tree = get_object_tree(message) if as_objects else bare
        self.envelope = message_to_proto(
            message if inline else remove_content_from_message(message)
        )


class Download:
    """A message whose objects may still be on their way to the SuperLink."""

    def __init__(self, envelope: Envelope, tree: ObjectTree) -> None:
        self.envelope = envelope
        trees = [] if is_inline(envelope) else iterate_object_tree(tree)
        self.wanted = [tree.object_id for tree in trees]
        self._contents: dict[str, bytes] = {}

    def attempt(self, pull: Callable[[str], bytes]) -> Message | None:
        """Pull what has arrived, and return the message once it is whole."""
        if is_inline(self.envelope):
            return message_from_proto(self.envelope)
        try:
            for name in self.wanted:
                if name not in self._contents:
                    self._contents[name] = pull(name)
        except ObjectUnavailableError:
            return None
        whole = inflate_object_from_contents(self.envelope.metadata.message_id, self._contents)
        if not isinstance(whole, Message):
            raise ValueError("the objects are not a message")
        # The SuperLink has checked the envelope, but not the copy of it among the objects.
        return make_message(
            metadata=message_from_proto(self.envelope).metadata, content=whole.content
        )
