"""One run at the host, in a project where some rounds are carried by hand."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

from trefed.analyses import strategies_for
from trefed.errors import printable
from trefed.privacy.envelope import HOST, REPLY, researcher_address, site_address
from trefed.protocol import Reply
from trefed.runtime.airlock import statements
from trefed.runtime.airlock.parcel import Parcel
from trefed.runtime.airlock.run_folder import Due, RunFolder, Standing
from trefed.runtime.airlock.trays import Notice, Trays, carry
from trefed.runtime.host import Host
from trefed.runtime.journal import RunJournal
from trefed.runtime.locks import exclusive
from trefed.runtime.submission import RESULTS
from trefed.strategies.loop.analysis_run import describe_refusals
from trefed.strategies.loop.study_run import StudyRun, malformed_reply
from trefed.whole_files import write_whole

# So that a run's last results outrank any from when it had halted.
_AFTER_EVERY_ROUND = 2**31 - 1


def read_reply(host: Host, site: str, sealed: bytes) -> Reply:
    """Open a site's reply, or raise `FederationError`."""
    try:
        return Reply.unpack(host.post.open(sealed, REPLY, sender=site_address(site)).content)
    except ValueError:
        raise malformed_reply(site) from None


def put_out(folder: RunFolder, trays: Trays, round: int, sites: list[str]) -> Iterator[Notice]:
    """Write a run's request in hand for some sites."""
    due = Due.unpack(folder.request_file.read_bytes())
    for address in map(site_address, sites):
        parcel = Parcel("request", folder.run, round, HOST, address, due.request)
        yield carry(trays.send(parcel, due.holds), address)


class HostedRun:
    """Rebuilt from its folder, which it locks until it is closed.

    `outcome` is the results, sealed for the researcher, once the run has ended or a site's refusal
    has halted it. A halted run goes on, once it is rebuilt, if that site answers after all.
    """

    def __init__(self, host: Host, folder: RunFolder, trays: Trays, wait: float = 0) -> None:
        self._host, self.folder, self._trays = host, folder, trays
        self.submission = given = host.admit(folder.study_file.read_bytes())
        study, sites = host.study(given), list(host.project.sites)
        with ExitStack() as opened:
            opened.enter_context(exclusive(folder.lock, wait, "another process is running it"))
            journal = opened.enter_context(closing(RunJournal(folder.path, host.key.identity)))
            self._journal, self.outcome = journal, journal.results
            algorithms = strategies_for(study)
            self.rounds = StudyRun(
                study, algorithms, sites, given.run, given.opening, host.post, waits_for_review=True
            )
            if self.outcome is None:
                self.rounds.resume(journal)
            self.close = opened.pop_all().close

    @property
    def awaited(self) -> list[str]:
        """The sites that have yet to answer the round in hand."""
        return self.folder.awaited(self.rounds.exchanges, self.rounds.sites)

    def keep(self, site: str, sealed: bytes) -> bool:
        """Keep a reply that came by other means than a file, unless it is still in review."""
        if self.rounds.read(site, sealed).in_review:
            return False
        write_whole(self.folder.reply_file(self.rounds.exchanges, site), sealed)
        return True

    def advance(self, by_file: list[str]) -> Iterator[Notice]:
        """Go as far as the replies allow, and put out the requests for the sites `by_file`."""
        rounds, folder = self.rounds, self.folder
        while self.outcome is None:
            if folder.stop_file.exists():
                rounds.abandon("the run was stopped", may_resume=False)
            if not rounds.running:
                self.outcome = self._results()
                self._journal.finish(self.outcome)
            elif folder.standing.round != rounds.exchanges:
                folder.drop_replies(before=rounds.exchanges)
                self._trays.withdraw(folder.run)
                due = Due(
                    request=rounds.request(), holds=statements.of_request(rounds.next_request())
                )
                write_whole(folder.request_file, due.pack())
                awaited = folder.awaited(rounds.exchanges, by_file)
                yield from put_out(folder, self._trays, rounds.exchanges, awaited)
                folder.note(Standing(round=rounds.exchanges, since=time.time()))
            else:
                replies = folder.replies(rounds.exchanges, rounds.sites)
                yield from self._halt_if_refused(replies)
                if self.outcome or len(replies) < len(rounds.sites):
                    return
                rounds.receive(replies)

    def hand_over(self) -> Notice:
        """Write the outcome for the researcher."""
        assert self.outcome is not None
        address = researcher_address(self.submission.researcher)
        is_final = self._journal.results is not None
        round = _AFTER_EVERY_ROUND if is_final else self.rounds.exchanges
        parcel = Parcel("results", self.folder.run, round, HOST, address, self.outcome)
        holds = statements.RESULTS if is_final else statements.UNFINISHED
        return carry(self._trays.send(parcel, holds), address)

    def retire(self) -> None:
        """If the run has ended, take back its requests and keep nothing that gives a total."""
        if self._journal.results and not self.folder.standing.has_ended:
            self.folder.drop_replies(before=float("inf"))
            self.folder.request_file.unlink(missing_ok=True)
            self._trays.withdraw(self.folder.run, "round")
            self.folder.note(Standing(since=time.time(), has_ended=True))

    def _halt_if_refused(self, replies: dict[str, bytes]) -> Iterator[Notice]:
        opened = {site: read_reply(self._host, site, sealed) for site, sealed in replies.items()}
        if refusals := {site: reply.refused for site, reply in opened.items() if reply.refused}:
            why = describe_refusals(refusals)
            self.rounds.abandon(why, may_resume=True)
            self.outcome = self._results()
            self.folder.note(self.folder.standing.model_copy(update={"halted": sorted(refusals)}))
            for site in refusals:
                self.folder.reply_file(self.rounds.exchanges, site).unlink()
            yield Notice(printable(f"Run {self.folder.run[:8]} has halted: {why}."), is_fault=True)

    def _results(self) -> bytes:
        began = self.folder.study_file.stat().st_mtime
        results = self.rounds.results(max(time.time() - began, 0.0))
        text = results.model_dump_json(by_alias=True).encode()
        return self._host.tell(self.submission, RESULTS, text)
