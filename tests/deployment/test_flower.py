"""What the runtime assumes of Flower. The tests of faults rest on the rest of it."""

import ast
import io
import tomllib
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from flwr.app import Message
from flwr.cli.build import build_fab_from_files
from flwr.cli.install import install_from_fab
from flwr.common.constant import NOOP_FLWR_AID, ErrorCode
from flwr.proto.fleet_pb2 import PullMessagesRequest, PushMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.proto.runtime_pb2 import GetNodesRequest, PullAppMessagesRequest, PushAppMessagesRequest
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, TaskType
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.config_loader import get_objectstore_linkstate_factories
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.servicer.fleet import fleet_handlers
from flwr.superlink.servicer.runtime import runtime_handlers

import trefed
from trefed.protocol import from_content, to_content
from trefed.runtime import flower_simulation
from trefed.runtime.bundle import COMPONENTS, app_config, bundle
from trefed.runtime.link.grid import HttpGrid, LinkGrid
from trefed.runtime.link.wire import Download, Upload
from trefed.runtime.notice import Notice
from trefed.strategies.loop import transport

PACKAGE = Path(trefed.__file__).parent
PUBLIC = {
    "flwr.app",
    "flwr.client",
    "flwr.clientapp",
    "flwr.clientapp.typing",
    "flwr.common",
    "flwr.serverapp",
    "flwr.serverapp.strategy",
}


def flower_imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module]
            yield from (name for name in names if name and name.split(".")[0] == "flwr")


def test_only_one_package_imports_flowers_internals():
    users = {
        path.parent.relative_to(PACKAGE).as_posix()
        for path in PACKAGE.rglob("*.py")
        if set(flower_imports(path)) - PUBLIC
    }
    assert users == {"runtime/link"}


def test_the_checkout_is_the_same_app_as_the_bundle():
    app = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    assert app["components"] == COMPONENTS
    assert app["config"].keys() == {*flower_simulation.DEFAULTS, "submission"}


def test_the_bundle_is_what_flower_would_build_and_holds_no_code(tmp_path):
    config = app_config({"submission": ""})
    theirs, _ = build_fab_from_files({"pyproject.toml": config.encode()})
    ours, theirs = (zipfile.ZipFile(io.BytesIO(fab)) for fab in (bundle(config), theirs))
    assert [ours.read(name) for name in ours.namelist()] == list(
        map(theirs.read, theirs.namelist())
    )
    installed = install_from_fab(bundle(config), tmp_path, skip_prompt=True)
    assert [path.name for path in installed.iterdir()] == ["pyproject.toml"]


def test_the_code_for_an_offline_node():
    assert transport._NODE_UNAVAILABLE == ErrorCode.NODE_UNAVAILABLE


@pytest.fixture(params=["memory", "database"])
def link(request, tmp_path, monkeypatch):
    """A SuperLink's state with a run that is going, and one node that is online."""
    database = FLWR_IN_MEMORY_DB_NAME if request.param == "memory" else str(tmp_path / "state.db")
    _, factory = get_objectstore_linkstate_factories(database, NoOpFederationManager())
    state = factory.state()
    node = state.create_node(NOOP_FLWR_AID, "owner", b"key", 10)
    assert state.activate_node(node, 10)
    run = state.create_run(
        "trefed/trefed",
        "1",
        "hash",
        {},
        NOOP_FEDERATION_ID,
        None,
        NOOP_FLWR_AID,
        TaskType.SERVER_APP,
    )
    task = SimpleNamespace(run_id=run, task_id=state.get_run_info(run_ids=[run])[0].primary_task_id)
    assert state.claim_task(task.task_id)
    assert state.activate_task(task.task_id)
    for name, value in {"_run_id": run, "_task_id": task.task_id, "_node_id": 1}.items():
        monkeypatch.setattr(TaskIdentity, name, value)
    return SimpleNamespace(state=state, node=node, task=task)


def push_inline(link):
    upload = Upload(Message(to_content(b"ask"), link.node, "train"), inline=True, as_objects=False)
    request = PushAppMessagesRequest(
        messages_list=[upload.envelope], message_object_trees=[upload.tree]
    )
    return runtime_handlers.push_messages(request, link.state, link.task).message_ids


def pull_at_node(link):
    request = PullMessagesRequest(node=Node(node_id=link.node))
    pulled = fleet_handlers.pull_messages(request, link.state, link.state.object_store)
    return inline_messages(pulled)


def pull_at_coordinator(link, ids):
    request = PullAppMessagesRequest(message_ids=ids)
    return inline_messages(runtime_handlers.pull_messages(request, link.state, link.task))


def inline_messages(pulled):
    downloads = map(Download, pulled.messages_list, pulled.message_object_trees)
    return [download.attempt(pytest.fail) for download in downloads]


def test_inline_content_is_relayed_both_ways_but_only_once(link):
    ids = push_inline(link)
    (request,) = pull_at_node(link)
    assert from_content(request.content) == b"ask"
    assert pull_at_node(link) == []

    upload = Upload(Message(to_content(b"sums"), reply_to=request), inline=True, as_objects=False)
    pushed = PushMessagesRequest(
        messages_list=[upload.envelope], message_object_trees=[upload.tree]
    )
    fleet_handlers.push_messages(pushed, link.state)
    (reply,) = pull_at_coordinator(link, ids)
    assert from_content(reply.content) == b"sums"


@pytest.mark.parametrize("has_left", [True, False], ids=["left", "lapsed"])
def test_a_request_to_an_offline_node_comes_back_as_an_error(link, has_left):
    ids = push_inline(link)
    if has_left:
        link.state.deactivate_node(link.node)
    else:
        link.state.acknowledge_node_heartbeat(link.node, heartbeat_interval=0)
    assert not runtime_handlers.get_nodes(GetNodesRequest(), link.state, link.task).nodes
    (reply,) = pull_at_coordinator(link, ids)
    assert reply.error.code == ErrorCode.NODE_UNAVAILABLE


@pytest.mark.parametrize("is_trefed", [True, False])
def test_only_a_node_with_a_notice_is_sent_no_objects(link, is_trefed):
    notice = Notice.of("a project").fraction if is_trefed else 0
    link.state.acknowledge_node_heartbeat(link.node, 10 + notice)
    client = Mock(
        GetNodes=lambda ask: runtime_handlers.get_nodes(ask, link.state, link.task),
        PushMessages=lambda ask: runtime_handlers.push_messages(ask, link.state, link.task),
    )
    stock = HttpGrid("127.0.0.1:1", token="unused")
    stock._client, stock._run = client, link.state.get_run_info(run_ids=[link.task.run_id])[0]
    grid = LinkGrid(stock)
    grid.get_nodes()
    grid.push_messages([Message(to_content(b"ask"), link.node, "train")])
    assert client.PushObject.called != is_trefed
    assert from_content(pull_at_node(link)[0].content) == b"ask"


def test_a_node_must_leave_before_it_rejoins_and_rejoining_shows(link):
    def joined_at():
        (node,) = runtime_handlers.get_nodes(GetNodesRequest(), link.state, link.task).nodes
        assert node.public_key == b"key"
        return node.last_activated_at

    first = joined_at()
    assert not link.state.activate_node(link.node, 10)
    link.state.acknowledge_node_heartbeat(link.node, 10)
    assert joined_at() == first
    assert link.state.deactivate_node(link.node)
    assert link.state.activate_node(link.node, 10)
    assert joined_at() != first
