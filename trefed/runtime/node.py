"""`trefed node`: a SuperNode that stays warm, and runs only the code that the TRE installed."""

import logging
import time
from contextlib import closing

import httpx
from flwr.app import Context, Message, MessageType, RecordDict

from trefed.analyses import find_analysis
from trefed.mods.turn import TurnMod
from trefed.polling import Pace
from trefed.runtime.client_app import make_client_app
from trefed.runtime.faults import describe_node_fault, has_status
from trefed.runtime.link.fleet import Fleet
from trefed.runtime.link.internals import make_message
from trefed.runtime.link.route import Route
from trefed.runtime.monitor import monitoring
from trefed.runtime.node_watch import NodeWatch
from trefed.runtime.project_changes import take_up
from trefed.runtime.site_file import SiteFile
from trefed.site.store_faults import StoreError
from trefed.site.tidying import tidy

_LONGEST_RETRY = 5.0
_IDLE = 600.0
_TEND_EVERY = 2.0
# Seconds between two polls by any of a project's nodes, in a round and while they await a study.
_IN_A_ROUND, _ON_ALERT = 0.0125, 0.025

log = logging.getLogger("trefed.site.node")


class Node:
    """Answers requests one at a time. Nothing that the SuperLink does or sends ends it."""

    def __init__(self, file: SiteFile) -> None:
        file.project.named_host()
        self._file = file
        self._site = file.open()
        self._turn_mod = TurnMod(lambda context: self._site)
        self._app = make_client_app(self._turn_mod)
        # The SuperLink's id for this node outlasts the process, so that a restart need not wait.
        self._id_file = file.state.path / "node-id"
        self._tended = 0.0

    def serve(self) -> None:
        """Run until interrupted, or until a change is accepted, which needs a fresh start."""
        file, store = self._file, self._site.store
        max_bytes = file.settings.policy.max_request_mib << 20
        route = Route.to(file.project.superlink, file.proxy)
        # The heartbeat's process starts here, so that it does not hold the lock.
        fleet = Fleet(route, file.key, max_bytes)
        with closing(fleet), file.state.node_lock(wait=2):
            store.check()
            take_up(store, file.project)
            log.info("the project's fingerprint is %s", file.project.fingerprint)
            watch = NodeWatch(file, store, route)
            with monitoring(file.settings.monitor, watch.reading):
                # Most of what any method imports, so that no study waits for it.
                _ = find_analysis("glm").client
                known = self._id_file.read_bytes() if self._id_file.exists() else b""
                fleet.node_id = int(known) if known.isdigit() else 0
                self._stay_connected(fleet, watch)
            log.info("the node starts afresh, to take up what its operator has accepted")

    def _stay_connected(self, fleet: Fleet, watch: NodeWatch) -> None:
        address = self._file.project.superlink.address
        reported, retry = "", 0.2
        while self._goes_on(fleet, watch):
            began = time.monotonic()
            try:
                fleet.join()
                self._id_file.write_text(str(fleet.node_id))
                log.info("site %s is connected to %s", self._file.settings.name, address)
                watch.link(reported := "")
                self._answer_requests(fleet, watch)
            except Exception as error:
                if (fault := describe_node_fault(error, address)) != reported:
                    unexpected = not isinstance(error, httpx.HTTPError | StoreError | OSError)
                    log.warning("%s; trying again", fault, exc_info=unexpected)
                    watch.link(fault)
                lasted = time.monotonic() - began > _LONGEST_RETRY
                reported, retry = fault, 0.2 if lasted else min(1.3 * retry, _LONGEST_RETRY)
                time.sleep(retry)

    def _answer_requests(self, fleet: Fleet, watch: NodeWatch) -> None:
        last_reply = last_tidied = time.monotonic()
        nodes = len(self._file.project.connected)
        pace = Pace(nodes * _IN_A_ROUND, nodes * _ON_ALERT)
        while self._goes_on(fleet, watch):
            pace.wait()
            try:
                if received := fleet.receive():
                    pace.found()
                    (message, inline), began = received, time.monotonic()
                    fleet.send(self.answer(message), inline=inline)
                    pace.begin()
                    last_reply = time.monotonic()
                    watch.answered(last_reply - began)
            except httpx.HTTPStatusError as error:
                if not has_status(error, 403) or error.request.url.path.endswith("pull-messages"):
                    raise
                log.info("a run ended before this site had answered it")
                fleet.forget_downloads()
            if time.monotonic() - max(last_reply, last_tidied) > _IDLE:
                self._tidy()
                last_tidied = time.monotonic()

    def answer(self, message: Message) -> Message:
        """Return the reply to a message. One that is not a request is refused as malformed."""
        given = message.metadata
        if given.message_type != MessageType.TRAIN or message.has_error():
            given.message_type = MessageType.TRAIN
            message = make_message(metadata=given, content=RecordDict())
        return self._app(message, Context(given.run_id, given.dst_node_id, {}, RecordDict(), {}))

    def _tidy(self) -> None:
        self._turn_mod.forget()
        tidy(self._site.store)

    def _goes_on(self, fleet: Fleet, watch: NodeWatch) -> bool:
        if watch.look():
            fleet.show(watch.notice)
        if self._site.clerk and time.monotonic() - self._tended > _TEND_EVERY:
            self._site.clerk.tend()
            self._tended = time.monotonic()
        return not watch.must_reload
