"""A researcher's connection to the SuperLink's Control API."""

import hashlib
import json
import secrets
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)
from flwr.common.constant import Status
from flwr.common.serde import user_config_to_proto
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    ListRunSeriesEventsRequest,
    ListRunsRequest,
    RegisterNodeRequest,
    StartRunRequest,
    StopRunRequest,
    UnregisterNodeRequest,
)
from flwr.proto.fab_pb2 import Fab
from flwr.proto.node_pb2 import NodeInfo
from flwr.proto.run_pb2 import Run
from flwr.supercore.control.control_http_client import ControlHttpClient

from trefed.errors import FederationError
from trefed.runtime.faults import describe_fault, has_status
from trefed.runtime.keys import Key
from trefed.runtime.link.route import Route
from trefed.runtime.project import Project
from trefed.runtime.proxy import ProxySettings


class Control:
    """Every call may raise `httpx.HTTPError`."""

    def __init__(
        self,
        project: Project,
        key: Key | None,
        proxy: ProxySettings | None = None,
        *,
        keeps_open: float = Route.keeps_open,
    ) -> None:
        self._project = project
        route = replace(route_for(project, key, proxy), keeps_open=keeps_open)
        self._client = route.client(ControlHttpClient)

    def close(self) -> None:
        """End the connection."""
        self._client.close()

    def nodes(self) -> dict[bytes, NodeInfo]:
        """Return the nodes that the SuperLink knows, by their keys."""
        nodes = self._client.ListNodes(ListNodesRequest()).nodes_info
        return {node.public_key: node for node in nodes}

    def register(self) -> dict[str, NodeInfo]:
        """Have the SuperLink admit the project's sites, and return the node of each.

        With no database, it forgets them whenever it restarts.
        """
        known = self.nodes()
        keys = {name: card.node_pem for name, card in self._project.connected.items()}
        for name in (name for name, key in keys.items() if key not in known):
            try:
                self._client.RegisterNode(RegisterNodeRequest(public_key=keys[name], name=name))
            except httpx.HTTPStatusError as error:
                if not has_status(error, 412):  # Someone else has just registered it.
                    raise
        return {name: known.get(key, NodeInfo(status="registered")) for name, key in keys.items()}

    def expel(self, keys: Collection[bytes]) -> None:
        """Have the SuperLink refuse some nodes' keys. The proxy admits only the host to this."""
        for key, node in self.nodes().items():
            if key in keys and node.status != "unregistered":
                try:
                    self._client.UnregisterNode(UnregisterNodeRequest(node_id=node.node_id))
                except httpx.HTTPStatusError as error:
                    if not has_status(error, 404):
                        raise

    def count_runs_going(self) -> int:
        """Return how many runs have not ended."""
        runs = self._client.ListRuns(ListRunsRequest()).run_dict.values()
        return sum(run.status.status != Status.FINISHED for run in runs)

    def start(self, bundle: bytes, config: dict[str, Any]) -> int:
        """Start a run of an app, and return Flower's id for it."""
        fab = Fab(hash_str=hashlib.sha256(bundle).hexdigest(), content=bundle)
        request = StartRunRequest(fab=fab, override_config=user_config_to_proto(config))
        return self._client.StartRun(request).run_id

    def find(self, run_id: int) -> Run | None:
        """Return a run, or None if the SuperLink has never heard of it."""
        try:
            listed = self._client.ListRuns(ListRunsRequest(run_id=run_id))
        except httpx.HTTPStatusError as error:
            if has_status(error, 404):
                return None
            raise
        run: Run = listed.run_dict[run_id]
        return run

    def events(self, run: Run) -> list[tuple[str, dict[str, Any]]]:
        """Return the kind and data of each event so far.

        Flower's stream of events would hold one of the SuperLink's 40 threads while it waited.
        """
        request = ListRunSeriesEventsRequest(series_id=run.series_id)
        try:
            events = self._client.ListRunSeriesEvents(request).events
        except httpx.HTTPStatusError as error:
            if has_status(error, 404):  # The SuperLink has just restarted.
                return []
            raise
        return [(e.event, json.loads(e.data)) for e in events if e.run_id == run.run_id]

    def stop(self, run_id: int) -> bool:
        """Stop a run, and tell whether it was still going."""
        try:
            return self._client.StopRun(StopRunRequest(run_id=run_id)).success
        except httpx.HTTPStatusError as error:
            if has_status(error, 404, 412):
                return False
            raise


@contextmanager
def connect(project: Project, key: Key | None = None) -> Iterator[Control]:
    """Yield a connection, and turn any fault in it into one clear message.

    Only a listed researcher's `key` gets through the coordinator's proxy.
    """
    with in_words(project), closing(Control(project, key)) as control:
        yield control


@contextmanager
def in_words(project: Project) -> Iterator[None]:
    """Turn a fault in a connection into one clear message."""
    try:
        yield
    except httpx.HTTPError as error:
        fault = describe_fault(error, project.superlink.address)
        if has_status(error, 400, 403):
            fault += "; its proxy admits only the researchers in its own project.toml"
        raise FederationError(fault) from None


def route_for(project: Project, key: Key | None, proxy: ProxySettings | None = None) -> Route:
    """Return a route on which a researcher or the host shows the certificate on its card."""
    route = Route.to(project.superlink, proxy)
    if key and (certificate := project.certificate(key)):
        # `ssl` reads keys only from files, so this copy is encrypted with a throwaway password.
        password = secrets.token_hex(32).encode()
        locked = BestAvailableEncryption(password)
        private = key.private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, locked)
        with tempfile.TemporaryDirectory() as folder:
            chain = Path(folder, "chain.pem")
            chain.write_bytes(private + certificate.encode())
            route.tls.load_cert_chain(chain, password=password)
    return route
