"""A researcher in a project with no SuperLink, whose study and results are carried too."""

from collections.abc import Iterator
from pathlib import Path

from trefed.analyses import parse_results
from trefed.errors import FederationError
from trefed.privacy.envelope import HOST
from trefed.results.study import StudyResults
from trefed.runtime.airlock import statements
from trefed.runtime.airlock.parcel import Parcel, Wrapper, file_name
from trefed.runtime.airlock.trays import INCOMING, OUTGOING, Notice, Trays, carry
from trefed.runtime.submission import RESULTS
from trefed.runtime.submit import Researcher, Ticket
from trefed.whole_files import write_whole


class ResearcherEnd:
    """The two folders are beside the researcher's key. Results are kept with their tickets."""

    def __init__(self, researcher: Researcher) -> None:
        self._researcher, self._address = researcher, researcher.post.address
        folder, wrapper = (
            researcher.tickets.parent,
            Wrapper(researcher.post, researcher.project.fingerprint),
        )
        self.trays = Trays(folder / INCOMING, folder / OUTGOING, wrapper)

    def submit(self, ticket: Ticket) -> Notice:
        """Put out a signed study."""
        self._researcher.save(ticket)
        self.trays.incoming.mkdir(exist_ok=True)
        sealed = ticket.submission.seal(self._researcher.post)
        parcel = Parcel("study", ticket.submission.run, 0, self._address, HOST, sealed)
        return carry(self.trays.send(parcel, statements.STUDY), HOST)

    def stop(self, ticket: Ticket) -> Notice:
        """Put out a call to stop a run."""
        parcel = Parcel("stop", ticket.submission.run, 0, self._address, HOST, b"")
        return carry(self.trays.send(parcel, statements.STOP), HOST)

    def take_files(self) -> list[Notice]:
        """Keep the results that have come, and return what is wrong with any other file."""
        faults = []
        for path, found in self.trays.arrivals():
            if isinstance(found, Notice):
                faults.append(found)
            elif (found.kind, found.sender) != ("results", HOST):
                faults.append(Notice.about(path, "it holds no results. Remove it", is_fault=True))
            else:
                # A run that halted and then went on has two, which may come in either order.
                write_whole(self._kept(found.run, found.round), found.content)
                self.trays.withdraw(found.run, "study")
                path.unlink()
        return faults

    def has_results(self, ticket: Ticket) -> bool:
        """Tell whether a run's results have been taken in."""
        return bool(self._all_kept(ticket.submission.run))

    def results(self, ticket: Ticket) -> StudyResults:
        """Return a run's results, or raise an error that says which file is awaited."""
        if not (kept := self._all_kept(ticket.submission.run)):
            raise FederationError(self._awaiting(ticket))
        told = ticket.submission.told(self._researcher.post, RESULTS, kept[-1].read_bytes())
        return parse_results(told)

    def status(self) -> Iterator[Notice]:
        """Say which runs have no results yet."""
        yield from self.take_files()
        for ticket in self._researcher.all_tickets():
            words = f"run {ticket.name} has results: `trefed attach {ticket.name}` shows them"
            text = words if self.has_results(ticket) else self._awaiting(ticket)
            yield Notice(f"{text[0].upper()}{text[1:]}.")

    def _awaiting(self, ticket: Ticket) -> str:
        name = file_name("results", ticket.submission.run, 0, self._address)
        return (
            f"run {ticket.name} awaits the host's file {name}, in {self.trays.incoming}; "
            "`trefed status` at the host says which sites it is waiting for"
        )

    def _kept(self, run: str, round: int) -> Path:
        return self._researcher.tickets / f"{run[:8]}-{round:010}.results"

    def _all_kept(self, run: str) -> list[Path]:
        return sorted(self._researcher.tickets.glob(f"{run[:8]}-*.results"))
