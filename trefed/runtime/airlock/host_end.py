"""The host's two folders, and the runs that wait on them."""

import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from trefed.errors import FederationError, StudyError, TrefedError, printable
from trefed.privacy.envelope import read_envelope, site_address
from trefed.runtime.airlock.hosted_run import HostedRun, put_out, read_reply
from trefed.runtime.airlock.parcel import Parcel, ParcelError, Wrapper, file_name
from trefed.runtime.airlock.run_folder import RUNS, RunFolder, make_folders
from trefed.runtime.airlock.site_end import SiteEnd
from trefed.runtime.airlock.trays import INCOMING, OUTGOING, Notice, Trays
from trefed.runtime.host import Host
from trefed.runtime.journal import erase
from trefed.runtime.locks import exclusive
from trefed.runtime.site_file import SiteFile, SiteSettings
from trefed.whole_files import write_whole

_PATIENCE = 600
_DAY = 24 * 3600


class HostEnd:
    """With no SuperLink it also runs the studies, and answers for a lead TRE in the same folder.

    With one, `trefed coordinator` runs them, and this only takes in the sites' files.
    """

    def __init__(self, host: Host) -> None:
        if not host.project.airlocks:
            raise StudyError("no site in project.toml has `airlock = true`")
        self._host, self._runs = host, host.folder / RUNS
        wrapper = Wrapper(host.post, host.project.fingerprint)
        self.trays = Trays(host.folder / INCOMING, host.folder / OUTGOING, wrapper)
        self._open: dict[str, HostedRun] = {}
        self._lead = lead_beside(host)
        self._lead_end: SiteEnd | None = None
        self.by_file = [site for site in host.project.airlocks if site != self._lead]

    def close(self) -> None:
        """Let go of the runs that are in memory."""
        while self._open:
            self._open.popitem()[1].close()
        if self._lead_end:
            self._lead_end.close()

    def work(self) -> list[Notice]:
        """Take in the files that have come, and put out what follows from them."""
        notices = self.take_files() + self.tidy()
        for folder in self.folders():
            is_stopped = folder.stop_file.exists()
            try:
                is_mine = self._host.project.link is None or (is_stopped and not folder.is_in_use)
                if is_mine and not folder.standing.has_ended:
                    notices += self._advance(folder)
            except TrefedError as error:
                self._let_go(folder)
                words = f"Run {folder.run[:8]} cannot go on: {error}."
                if is_stopped and not folder.is_in_use:
                    self._erase(folder)
                    words += " It is erased."
                notices.append(Notice(printable(words), is_fault=True))
        return notices

    def tidy(self) -> list[Notice]:
        """Erase the runs that are long idle."""
        notices = []
        for folder in self.folders():
            with suppress(FederationError):  # Whatever runs it says that it is damaged.
                idle, has_ended = folder.idle_for, folder.standing.has_ended
                if idle > self._host.project.keeps_runs_for and not folder.is_in_use:
                    self._erase(folder)
                    words = f"is erased after {int(idle // _DAY)} idle days, and must start again"
                    if not has_ended:
                        notices.append(Notice(f"Run {folder.run[:8]} {words}.", is_fault=True))
        return notices

    def take_files(self) -> list[Notice]:
        """Move what is sound from the incoming folder to its run's."""
        make_folders(self._host.folder)
        with exclusive(self._runs / "lock", _PATIENCE, "another process is taking in the files"):
            arrivals = sorted(self.trays.arrivals(), key=_is_call_to_stop)
            return [
                found if isinstance(found, Notice) else self._take(path, found)
                for path, found in arrivals
            ]

    def begin(self, study: bytes) -> RunFolder:
        """Return the folder of a researcher's sealed study, which is made if the run is new."""
        submission = self._host.admit(study)
        folder, approval = RunFolder(self._runs / submission.run), submission.opening.approval
        if not folder.study_file.exists():
            if approval and approval.expires < time.time():
                raise FederationError("its signature has expired; submit the study again")
            self._host.study(submission)
            make_folders(self._host.folder)
            write_whole(folder.study_file, study)
        return folder

    def again(self, name: str) -> list[Notice]:
        """Put out once more the requests that are unanswered, or else the results."""
        folder = self._named(name)
        standing, project = folder.standing, self._host.project
        if not standing.has_ended:
            if standing.halted:
                folder.note(standing.model_copy(update={"halted": []}))
            awaited = folder.awaited(standing.round, self.by_file)
            notices = list(put_out(folder, self.trays, standing.round, awaited))
            return notices + (self._advance(folder) if self._lead in standing.halted else [])
        if project.link:
            raise StudyError(f"run {name} has ended, and `trefed attach` gives its results")
        with closing(HostedRun(self._host, folder, self.trays)) as run:
            return [run.hand_over()]

    def stop(self, name: str) -> None:
        """Have a run end when it is next advanced."""
        write_whole(self._named(name).stop_file, b"")

    def status(self) -> Iterator[Notice]:
        """Say whose file each run awaits, and what lies in the incoming folder."""
        for path, found in self.trays.arrivals():
            if isinstance(found, Notice):
                yield found
            else:
                yield Notice.about(path, f"{found.title} waits for `trefed airlock host`")
        yield from self.awaited()

    def awaited(self) -> Iterator[Notice]:
        """Say what each run that has not ended is waiting for."""
        for folder in self.folders():
            standing, name = folder.standing, folder.run[:8]
            if standing.has_ended or standing.round < 0:
                continue
            days = int(folder.idle_for // _DAY)
            begins = f"Run {name}, round {standing.round + 1}, put out {days} days ago"
            yield Notice(f"{begins}:" if days > 1 else f"Run {name}, round {standing.round + 1}:")
            for site in folder.awaited(standing.round, self._host.project.sites):
                yield Notice(printable(f"  {site}: {self._wait_for(site, folder)}"))
            if self._host.project.link and not folder.is_in_use:
                yield Notice(f"  It goes on once its researcher runs `trefed attach {name}`.")

    def _wait_for(self, site: str, folder: RunFolder) -> str:
        standing, name = folder.standing, folder.run[:8]
        if site in standing.halted:
            return (
                f"it refused; once that is mended, `trefed airlock host --again {name}` asks again"
            )
        if site not in self.by_file:
            return "waiting for review" if site in standing.in_review else "waiting for its reply"
        names = (
            file_name(kind, folder.run, standing.round, site_address(site))
            for kind in ("request", "reply")
        )
        request, reply = names
        is_here = (self.trays.outgoing / request).exists()
        return f"awaiting its file {reply}" + (
            f" ({request} is still in {OUTGOING})" if is_here else ""
        )

    def folders(self) -> list[RunFolder]:
        """Return those of the runs that it keeps."""
        return [RunFolder(path.parent) for path in sorted(self._runs.glob("*/study"))]

    def _named(self, name: str) -> RunFolder:
        found = [folder for folder in self.folders() if name and folder.run.startswith(name)]
        if len(found) != 1:
            raise StudyError(f"'{name}' does not name one run here; see `trefed status`")
        return found[0]

    def _take(self, path: Path, parcel: Parcel) -> Notice:
        try:
            if parcel.kind == "reply":
                words = self._take_reply(parcel)
            elif parcel.kind in ("study", "stop") and self._host.project.link is None:
                words = (
                    self._take_study(parcel) if parcel.kind == "study" else self._take_stop(parcel)
                )
            else:
                raise ParcelError("the host takes no such file in this project. Remove it")
        except TrefedError as error:
            return Notice.about(path, f"{parcel.title} cannot be used: {error}", is_fault=True)
        path.unlink()
        return Notice.about(path, f"{parcel.title} {words}")

    def _take_study(self, parcel: Parcel) -> str:
        is_known = any(folder.run == parcel.run for folder in self.folders())
        self.begin(parcel.content)
        return "was taken before, so this copy is deleted" if is_known else "is taken"

    def _take_stop(self, parcel: Parcel) -> str:
        folder = self._folder_of(parcel)
        if parcel.sender != read_envelope(folder.study_file.read_bytes()).sender:
            raise ParcelError("only a run's own researcher can stop it. Remove it")
        write_whole(folder.stop_file, b"")
        return "is taken"

    def _take_reply(self, parcel: Parcel) -> str:
        sites = {site_address(site): site for site in self._host.project.airlocks}
        if parcel.sender not in sites:
            raise ParcelError(f"{parcel.sender} does not take part by files. Remove it")
        site, folder = sites[parcel.sender], self._folder_of(parcel)
        standing, reply = folder.standing, read_reply(self._host, site, parcel.content)
        if standing.has_ended:
            return "is deleted, since the run has ended"
        if parcel.round < standing.round:
            return f"is deleted, since the run has gone on to round {standing.round + 1}"
        kept = folder.reply_file(parcel.round, site)
        if kept.exists() and (reply.refused or kept.read_bytes() == parcel.content):
            return "was taken before, so this copy is deleted"
        write_whole(kept, parcel.content)
        return f"is taken, from {parcel.sender}"

    def _folder_of(self, parcel: Parcel) -> RunFolder:
        for folder in self.folders():
            if folder.run == parcel.run:
                return folder
        raise ParcelError(
            "this host has no such run, or has forgotten it. Remove it, and ask the researcher "
            "whether to start the study again"
        )

    def _advance(self, folder: RunFolder) -> list[Notice]:
        if folder.run not in self._open:
            self._open[folder.run] = HostedRun(self._host, folder, self.trays)
        run = self._open[folder.run]
        notices = list(run.advance(self.by_file))
        while not run.outcome and self._answered_here(run):
            notices += run.advance(self.by_file)
        if run.outcome:
            if self._host.project.link is None:
                notices.append(run.hand_over())
            run.retire()
            self._let_go(folder)
        return notices

    def _answered_here(self, run: HostedRun) -> bool:
        """Have the lead TRE answer, if it is here and has yet to."""
        standing = run.folder.standing
        if self._lead not in run.awaited or not self._lead or self._lead in standing.halted:
            return False
        self._lead_end = self._lead_end or SiteEnd(SiteFile(self._host.folder / "site.toml"))
        is_kept = run.keep(self._lead, self._lead_end.answer(run.rounds.request()))
        run.folder.note(standing.model_copy(update={"in_review": [] if is_kept else [self._lead]}))
        return is_kept

    def _let_go(self, folder: RunFolder) -> None:
        if run := self._open.pop(folder.run, None):
            run.close()

    def _erase(self, folder: RunFolder) -> None:
        self.trays.withdraw(folder.run)
        erase(folder.path)


def _is_call_to_stop(arrival: tuple[Path, Parcel | Notice]) -> bool:
    """One may have come with its own study, so it is taken last."""
    return isinstance(arrival[1], Parcel) and arrival[1].kind == "stop"


def lead_beside(host: Host) -> str | None:
    """Name the lead TRE, if it has no network and its site.toml is in the host's folder."""
    lead, path = host.project.named_host().site, host.folder / "site.toml"
    is_here = host.project.link is None and path.exists() and SiteSettings.load(path).name == lead
    return lead if is_here else None
