"""A node's heartbeat, in a process of its own, since some libraries hold the GIL for minutes."""

import multiprocessing
import signal
from contextlib import suppress
from multiprocessing.connection import wait

import httpx
from flwr.common.constant import HEARTBEAT_MIN_INTERVAL
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supernode.fleet_http_client import FleetHttpClient


class Heartbeat:
    """Takes a client that has not connected yet, and ends when the node's process does."""

    def __init__(self, client: FleetHttpClient) -> None:
        forks = multiprocessing.get_context("fork")
        self._node_id = forks.Value("Q", 0, lock=False)
        self._interval = forks.Value("d", HEARTBEAT_MIN_INTERVAL, lock=False)
        self._process = forks.Process(target=self._beat, args=(client,), daemon=True)
        self._process.start()

    @property
    def interval(self) -> float:
        """The seconds between beats that the SuperLink is told to expect."""
        return float(self._interval.value)

    def carry(self, fraction: float) -> None:
        """Add a fraction of a second to the interval, from the next beat."""
        self._interval.value = HEARTBEAT_MIN_INTERVAL + fraction

    def beat_for(self, node_id: int) -> None:
        """Keep a node online, or none if its id is 0."""
        self._node_id.value = node_id

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.join()

    def _beat(self, client: FleetHttpClient) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        node = multiprocessing.parent_process()
        while node and not wait([node.sentinel], HEARTBEAT_MIN_INTERVAL / 2):
            if node_id := self._node_id.value:
                beat = SendNodeHeartbeatRequest(
                    node=Node(node_id=node_id), heartbeat_interval=self.interval
                )
                # The node meets the same fault at its next poll, and reports it.
                with suppress(httpx.HTTPError, ValueError):
                    client.SendNodeHeartbeat(beat)
