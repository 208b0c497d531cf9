"""A site that takes part through two folders."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from trefed.analyses import parse_study
from trefed.errors import StudyError
from trefed.mods.turn import Latest, TurnMod
from trefed.privacy.envelope import HOST, REPLY, site_address
from trefed.protocol import Reply
from trefed.runtime.airlock import statements
from trefed.runtime.airlock.parcel import SUFFIX, Parcel, Wrapper
from trefed.runtime.airlock.trays import Notice, Trays, carry
from trefed.runtime.offline import answer
from trefed.runtime.site_file import AirlockSettings, SiteFile
from trefed.site.audit import Audit
from trefed.site.run import RunRecord
from trefed.site.store import Store
from trefed.site.tidying import tidy
from trefed.site.turn import INTERNAL, OUT_OF_MEMORY

_PATIENCE = 600


def site_trays(file: SiteFile) -> Trays:
    """Return the folders that a site.toml names."""
    settings, folders = file.settings, file.settings.airlock or AirlockSettings()
    post = file.project.post(site_address(settings.name), file.key)
    return Trays(
        file.folder / folders.incoming,
        file.folder / folders.outgoing,
        Wrapper(post, file.project.fingerprint),
        # Base 64 adds a third.
        most_bytes=(2 * settings.policy.max_request_mib) << 20,
    )


class SiteEnd:
    """A request stays in its folder until the reply is out, and no reply leaves while any of it
    waits for review. All else is in the site's store, so the process may end at any time.
    """

    def __init__(self, file: SiteFile) -> None:
        if file.settings.airlock is None:
            raise StudyError(f"{file.path} has no table [airlock]; this site runs `trefed node`")
        self._state, self.site, self.trays = file.state, file.open(), site_trays(file)
        self._turn_mod = TurnMod(lambda context: self.site)

    def close(self) -> None:
        """Close the site's store."""
        self.site.store.connection.close()

    def work(self) -> list[Notice]:
        """Answer every request that has come in."""
        with self._state.node_lock(_PATIENCE):
            self.trays.incoming.mkdir(parents=True, exist_ok=True)
            self.tidy()
            return [
                notice
                for path, found in self.trays.arrivals()
                for notice in ([found] if isinstance(found, Notice) else self._take(path, found))
            ]

    def tidy(self) -> None:
        """Forget the runs that are long idle, and take in the checkers' decisions."""
        tidy(self.site.store)
        if self.site.clerk:
            self.site.clerk.tend()

    def answer(self, request: bytes) -> bytes:
        """Return the reply to a request's envelope."""
        return answer(self.site, request, self._turn_mod)

    def again(self, name: str) -> Notice:
        """Put out once more the last reply of the run whose name starts so."""
        store = self.site.store
        for run in store.open_runs():
            if run.startswith(name) and (latest := self._latest(run)):
                if latest.unfinished:
                    raise StudyError(f"the reply for run {name} still waits for review")
                return self._put_out(run, latest.round, store.reply(run, latest.request))
        raise StudyError(f"this site has answered no run {name}; have its request carried here")

    def _take(self, path: Path, request: Parcel) -> Iterator[Notice]:
        if (request.kind, request.sender) != ("request", HOST):
            yield Notice.about(
                path, "a site takes only the host's requests. Remove it", is_fault=True
            )
            return
        latest = self._latest(request.run)
        if latest and request.round < latest.round:
            path.unlink()
            words = f"this site has since answered round {latest.round + 1}"
            yield Notice.about(path, f"{request.title} came late, and is deleted: {words}")
            return
        sealed = self.answer(request.content)
        reply = self._opened(sealed)
        if reply.in_review:
            yield _in_review(path, request)
        elif reply.refused and reply.refused.code in (INTERNAL.code, OUT_OF_MEMORY.code):
            words = f"the site could not answer: {reply.refused}. Mend that, and try again"
            yield Notice.about(path, words, is_fault=True)
        else:
            if latest and latest.round == request.round and not latest.unfinished:
                words = "was answered before. Carry the reply only if the host still awaits it"
                yield Notice.about(path, f"{request.title} {words}")
            if reply.refused:
                words = f"the site refuses {request.title}, because {reply.refused}"
                if self.site.store.has_ended(request.run):
                    words = f"the site has forgotten run {request.run[:8]}, which must start again"
                yield Notice.about(path, words, is_fault=True)
            yield self._put_out(request.run, request.round, sealed)
            path.unlink()

    def _put_out(self, run: str, round: int, sealed: bytes) -> Notice:
        store, address = self.site.store, self.trays.wrapper.post.address
        parcel = Parcel("reply", run, round, address, HOST, sealed)
        holds = statements.of_reply(self._opened(sealed), masked=is_masked(store, run))
        with store.transaction():
            Audit(store).add(
                "egress",
                f"the file {parcel.name}, for the airlock",
                run=run,
                round=round,
                holds=holds,
                reply_sha256=hashlib.sha256(sealed).hexdigest(),
            )
        self.trays.withdraw(run)
        return carry(self.trays.send(parcel, holds), HOST)

    def _opened(self, sealed: bytes) -> Reply:
        return Reply.unpack(self.trays.wrapper.post.open(sealed, REPLY).content)

    def _latest(self, run: str) -> Latest | None:
        return Latest.of(self.site.store, run)


def files_at(file: SiteFile) -> Iterator[Notice]:
    """Say what each file in a site's folders is waiting for. It changes nothing."""
    trays, store = site_trays(file), file.state.read()
    with closing(store.connection):
        for path, found in trays.arrivals():
            latest = None if isinstance(found, Notice) else Latest.of(store, found.run)
            if isinstance(found, Notice):
                yield found
            elif latest and latest.unfinished and latest.round == found.round:
                yield _in_review(path, found)
            else:
                yield Notice.about(path, f"{found.title} waits for `trefed airlock site`")
    for path in sorted(trays.outgoing.glob(f"*{SUFFIX}")):
        yield Notice.about(path, f"it is in {trays.outgoing}, to be carried to the host")


def is_masked(store: Store, run: str) -> bool:
    """Tell whether a run's sums leave masked. One that never began has none."""
    if (stored := store.get(run, "run")) is None:
        return True
    return parse_study(json.loads(RunRecord.unpack(stored).opening.study)).secure_aggregation


def _in_review(path: Path, request: Parcel) -> Notice:
    words = "waits for the output checker. Once they have decided, run `trefed airlock site`"
    return Notice.about(path, f"{request.title} {words}")
