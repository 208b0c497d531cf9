"""Taking runs from a SuperLink, as Flower's SuperExec and `flwr-serverapp` do."""

import logging
from collections.abc import Callable
from contextlib import suppress

import httpx
from flwr.common.constant import SubStatus
from flwr.common.serde import run_from_proto
from flwr.proto.runtime_pb2 import AcquireTaskRequest, PullTaskInputRequest, PushTaskOutputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.retry.retry_invoker import constant
from flwr.supercore.runtime.runtime_http_client import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from trefed.runtime.faults import is_passing
from trefed.runtime.link.route import Route

# Seconds. After a longer outage the SuperLink has given the run up, and its researcher resumes it.
_RETRY, _LONGEST_OUTAGE = 0.5, 60.0

log = logging.getLogger("trefed.coordinator")


class WaitingRuns:
    """The runs that a SuperLink holds and no one has started."""

    def __init__(self, route: Route) -> None:
        self._client = route.client(RuntimeHttpClient)

    def take(self) -> str:
        """Return the token of a run, or '' if none waits."""
        request = AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        return self._client.AcquireTask(request).token


def carry_out(route: Route, token: str, run: Callable[[HttpGrid, str], object]) -> None:
    """Call `run` with the Grid and the submission. The run's bundle is never opened."""
    grid = HttpGrid(route.address, token=token)
    grid._client = client = route.client(RuntimeHttpClient, [RuntimeTokenHttpInterceptor(token)])
    # A SuperLink that has restarted refuses the token, which ends this and frees the journal.
    client._retry_invoker = retry = grid._retry_invoker
    is_final = retry.should_giveup or bool
    retry.should_giveup = lambda error: not is_passing(error) and is_final(error)
    retry.wait_gen_factory, retry.max_time = lambda: constant(_RETRY), _LONGEST_OUTAGE
    outcome = PushTaskOutputRequest(sub_status=SubStatus.COMPLETED)
    try:
        given = client.PullTaskInput(PullTaskInputRequest())
        HeartbeatSender(make_task_heartbeat_fn_http(client)).start()
        TaskIdentity.task_id, TaskIdentity.run_id = given.task_id, given.run.run_id
        TaskIdentity.node_id = given.context.node_id
        grid.set_run(run_from_proto(given.run))
        run(grid, str(grid.run.override_config.get("submission", "")))
    except Exception as error:
        log.warning("a run ended early: %r", error)
        outcome = PushTaskOutputRequest(sub_status=SubStatus.FAILED, details=type(error).__name__)
    with suppress(httpx.HTTPError):
        client.PushTaskOutput(outcome)
