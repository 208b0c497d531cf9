"""Sending a round and waiting for it. Flower's own `send_and_receive` polls only every 3 s."""

import time
from collections.abc import Callable, Iterator, Sequence

from flwr.app import Message
from flwr.serverapp import Grid


def polls(timeout: float) -> Iterator[None]:
    """Yield until the time is up: often at first, and less often the longer the wait."""
    began = time.monotonic()
    while (waited := time.monotonic() - began) < timeout:
        yield
        time.sleep(min(max(waited / 10, 0.002), 1.0))


def exchange(
    grid: Grid, messages: Sequence[Message], timeout: float, waiting: Callable[[set[int]], None]
) -> list[Message]:
    """Return the replies that come in time. `waiting` is told which nodes have yet to answer."""
    nodes = [message.metadata.dst_node_id for message in messages]
    unanswered = dict(zip(grid.push_messages(messages), nodes, strict=True))
    replies = []
    for _ in polls(timeout):
        for reply in grid.pull_messages(list(unanswered)):
            if unanswered.pop(reply.metadata.reply_to_message_id, None) is not None:
                replies.append(reply)
        if not unanswered:
            break
        waiting(set(unanswered.values()))
    return replies
