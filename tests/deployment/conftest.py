from pathlib import Path

import pytest
from deployment.relay import NGINX, RelayedFederation
from deployment.rig import MAX_REQUEST_MIB, Gate, start_nodes, write_sites

from benchmarks.walk import installed
from trefed.privacy.policy import Policy
from trefed.runtime.local import LocalFederation
from trefed.runtime.submit import Researcher


@pytest.fixture(scope="module")
def gated_method(tmp_path_factory):
    tests = Path(__file__).parents[1]
    with installed(tmp_path_factory.mktemp("plugin"), tests, gated="deployment.gated"):
        yield


@pytest.fixture(scope="module")
def layout():
    return "coordinator"


@pytest.fixture(scope="module")
def shared_federation(tmp_path_factory, gated_method, layout):
    if layout == "relay" and not NGINX:
        pytest.skip("nginx is not installed")
    root, policy = tmp_path_factory.mktemp("federation"), Policy(max_request_mib=MAX_REQUEST_MIB)
    kind = RelayedFederation if layout == "relay" else LocalFederation
    lead = None if layout == "coordinator" else "leeds"
    with kind(root, write_sites(root), policy, lead=lead) as federation:
        federation.start_all()
        yield federation


@pytest.fixture
def federation(shared_federation):
    """Three nodes and a SuperLink. Any that a test leaves stopped are started again."""
    if "superlink" not in shared_federation.running:
        shared_federation.start_superlink()
    if "coordinator" not in shared_federation.running:
        shared_federation.start_coordinator()
    sites, running = shared_federation.folders.sites, shared_federation.running
    stopped = [site for site in sites if shared_federation.process_of(site) not in running]
    start_nodes(shared_federation, *stopped)
    shared_federation.await_status("online")
    yield shared_federation
    shared_federation.check()


@pytest.fixture
def researcher(federation):
    return Researcher(federation.folders.project)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path)
    yield gate
    gate.open()
