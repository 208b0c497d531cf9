"""Sending a round and waiting for it, through lost messages and nodes that come and go.

Flower's own `send_and_receive` polls only every 3 s, and never sends a message twice. A site gives
the same bytes for a repeated request, so resending is always safe.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from trefed.errors import PassingError
from trefed.polling import Pace, polls

_NODE_UNAVAILABLE = 5  # Flower's error code for a node that has missed its heartbeats.
_MOST_LOSSES = 8
_FIRST_RESEND = 60.0
_ROLL_CALL = 1.0
_SHORTEST_PAUSE = 0.02


@dataclass(frozen=True)
class Patience:
    """Seconds to wait for a site that is `offline`, and for one that is working on a `round`."""

    offline: float = 120.0
    round: float = 3600.0


class Courier:
    """Delivers each round to every site's node, or raises an error that names the site.

    `keys` gives the site for each node's public key. Without it every node is taken to be one of
    the sites, and is known by name only once it has replied.
    """

    def __init__(
        self, sites: Sequence[str], keys: Mapping[bytes, str], waiting: Callable[[list[str]], None]
    ) -> None:
        self._sites, self._keys, self._waiting = sites, keys, waiting
        self.site_of: dict[int, str] = {}
        self._online: dict[int, str] = {}
        self._nodes: list[int] = []
        self._pace = Pace(_SHORTEST_PAUSE)

    def nodes(self, grid: Grid, patience: Patience) -> list[int]:
        """Return the sites' nodes, waiting for them to come online the first time."""
        for waited in polls() if not self._nodes else ():
            self._call_roll(grid)
            if len(self._online) >= len(self._sites):
                self._nodes = list(self._online)
                break
            present = {self.site_of.get(node) for node in self._online}
            absent = [site for site in self._sites if site not in present]
            if waited > patience.offline and self._keys:
                raise PassingError(_offline(absent, patience))
            if waited > patience.offline:
                counts = f"{len(self._online)} nodes are online for the {len(self._sites)} sites"
                raise PassingError(f"only {counts} {', '.join(self._sites)}")
            self._waiting(absent)
        return self._nodes

    def exchange(
        self, grid: Grid, messages: Sequence[Message], patience: Patience
    ) -> list[Message]:
        """Return one reply from each node. Any later reply to the same request is ignored."""
        unanswered = {message.metadata.dst_node_id: message for message in messages}
        sent = dict(zip(grid.push_messages(messages), unanswered, strict=False))
        began = time.monotonic()
        last_seen = dict.fromkeys(unanswered, 0.0)
        losses: Counter[int] = Counter()
        replies, lost = [], set()
        waited, roll_call, resend_all = 0.0, _ROLL_CALL, _FIRST_RESEND
        self._pace.begin()
        while True:
            self._pace.wait()
            for reply in grid.pull_messages(list(sent)):
                node = sent.pop(reply.metadata.reply_to_message_id, None)
                if node not in unanswered:
                    continue
                if reply.has_error():
                    lost.add(node)
                    losses[node] += reply.error.code != _NODE_UNAVAILABLE
                else:
                    del unanswered[node]
                    replies.append(reply)
            waited = time.monotonic() - began
            if not unanswered:
                self._pace.found()
                return replies
            if waited >= min(roll_call, patience.round):
                roll_call = waited + _ROLL_CALL
                rejoined = self._call_roll(grid)
                losses.update(rejoined)
                last_seen |= dict.fromkeys(self._online, waited)
                self._give_up_if_due(unanswered, losses, last_seen, waited, patience)
                if waited >= resend_all:
                    lost, resend_all = set(unanswered), 2 * waited
                again = [n for n in lost | rejoined if n in unanswered and n in self._online]
                if again:
                    copies = [_copy(unanswered[node]) for node in again]
                    sent |= zip(grid.push_messages(copies), again, strict=False)
                    lost.difference_update(again)
            answered = {self.site_of.get(node) for node in self._nodes if node not in unanswered}
            self._waiting(sorted(set(self._sites) - answered))

    def names(self, nodes: Iterable[int]) -> list[str]:
        """Return the sites that nodes stand for."""
        return sorted(self.site_of.get(node, f"at node {node}") for node in nodes)

    def _call_roll(self, grid: Grid) -> set[int]:
        """Return the nodes that have connected afresh, and so may have lost a request."""
        before, self._online = self._online, {}
        for node in grid.get_nodes():
            if node.public_key in self._keys:
                self.site_of[node.node_id] = self._keys[node.public_key]
            elif self._keys:
                continue
            self._online[node.node_id] = node.last_activated_at
        return {node for node, since in self._online.items() if before.get(node) != since}

    def _give_up_if_due(
        self,
        unanswered: Iterable[int],
        losses: Mapping[int, int],
        last_seen: Mapping[int, float],
        waited: float,
        patience: Patience,
    ) -> None:
        if gone := [node for node in unanswered if waited - last_seen[node] > patience.offline]:
            raise PassingError(_offline(self.names(gone), patience))
        if failing := [node for node in unanswered if losses[node] >= _MOST_LOSSES]:
            raise PassingError(
                f"site {', '.join(self.names(failing))} failed or lost its connection "
                f"{_MOST_LOSSES} times in one round; its operator can see why in the site's log"
            )
        if waited >= patience.round:
            late = ", ".join(self.names(unanswered))
            raise PassingError(f"site {late} did not answer within {patience.round:g} s")


def _offline(sites: Sequence[str], patience: Patience) -> str:
    return (
        f"site {', '.join(sites)} did not answer: its node has been offline for more than "
        f"{patience.offline:g} s"
    )


def _copy(message: Message) -> Message:
    given = message.metadata
    return Message(message.content, given.dst_node_id, given.message_type, group_id=given.group_id)
