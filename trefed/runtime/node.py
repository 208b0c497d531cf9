"""`trefed node`: a SuperNode that stays warm, and runs only the code that the TRE installed."""

import logging
import time
from contextlib import closing
from typing import NoReturn

import httpx
from flwr.app import Context, Message, MessageType, RecordDict

from trefed.analyses import find_analysis
from trefed.mods.turn import TurnMod
from trefed.polling import next_pause
from trefed.runtime.client_app import make_client_app
from trefed.runtime.faults import describe_fault, has_status, is_untrusted
from trefed.runtime.link.fleet import Fleet
from trefed.runtime.link.internals import make_message
from trefed.runtime.link.route import Route
from trefed.runtime.locks import exclusive
from trefed.runtime.site_file import SiteFile
from trefed.runtime.state_folder import NODE_LOCK
from trefed.site.store_faults import StoreError

_LONGEST_RETRY = 5.0
_IDLE = 600.0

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

    def serve(self) -> NoReturn:
        """Run until interrupted."""
        file = self._file
        taken = f"another node is already running with the state folder {file.state.path}"
        max_bytes = file.settings.policy.max_request_mib << 20
        # The heartbeat's process starts here, so that it does not hold the lock.
        fleet = Fleet(Route.to(file.project.superlink, file.proxy), file.key, max_bytes)
        with closing(fleet), exclusive(file.state.path / NODE_LOCK, 2, taken):
            self._site.store.check()
            log.info("the project's fingerprint is %s", file.project.fingerprint)
            # Most of what any method imports, so that no study waits for it.
            _ = find_analysis("glm").client
            known = self._id_file.read_bytes() if self._id_file.exists() else b""
            fleet.node_id = int(known) if known.isdigit() else 0
            self._stay_connected(fleet)

    def _stay_connected(self, fleet: Fleet) -> NoReturn:
        address = self._file.project.superlink.address
        reported, retry = "", 0.2
        while True:
            began = time.monotonic()
            try:
                fleet.join()
                self._id_file.write_text(str(fleet.node_id))
                log.info("site %s is connected to %s", self._file.settings.name, address)
                reported = ""
                self._answer_requests(fleet)
            except Exception as error:
                if (fault := _describe(error, address)) != reported:
                    unexpected = not isinstance(error, httpx.HTTPError | StoreError | OSError)
                    log.warning("%s; trying again", fault, exc_info=unexpected)
                lasted = time.monotonic() - began > _LONGEST_RETRY
                reported, retry = fault, 0.2 if lasted else min(1.3 * retry, _LONGEST_RETRY)
                time.sleep(retry)

    def _answer_requests(self, fleet: Fleet) -> NoReturn:
        last_reply = last_tidied = time.monotonic()
        usual = 0.0
        while True:
            time.sleep(next_pause(time.monotonic() - last_reply, usual))
            try:
                if received := fleet.receive():
                    usual = min(time.monotonic() - last_reply, 2 * usual + 0.01, 0.5)
                    message, inline = received
                    fleet.send(self.answer(message), inline=inline)
                    last_reply = time.monotonic()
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
        with self._site.store.transaction():
            self._site.store.forget_idle_runs()


def _describe(error: Exception, address: str) -> str:
    if has_status(error, 412):
        return (
            f"the SuperLink at {address} refuses this site's key: the coordinator has not "
            "registered it yet, or another node is using the key"
        )
    if has_status(error, 401):
        return (
            f"the SuperLink at {address} does not accept this node: it has restarted, or this "
            "machine's clock is wrong"
        )
    if isinstance(error, httpx.HTTPError):
        inspected = "; if a web proxy inspects TLS, give its authority as `ca` under [proxy]"
        return describe_fault(error, address) + (inspected if is_untrusted(error) else "")
    if isinstance(error, StoreError | OSError):
        return str(error)
    return f"the node met an unexpected {type(error).__name__}"
