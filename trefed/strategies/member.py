"""One analysis's progress through the round loop: from the sites' parts to its next task."""

from collections.abc import Mapping
from typing import Any, Protocol

from trefed.errors import AnalysisError
from trefed.privacy.masking import Totals
from trefed.protocol import Ask, Part, Refused, Sealed, Share, Task, sum_name
from trefed.results.base import Failure, Result
from trefed.strategies.levels import Offers
from trefed.strategies.rounds import Rounds


class Algorithm(Protocol):
    """What the loop needs of an analysis's Strategy."""

    def rounds(self, offers: Offers) -> Rounds[Result]:
        """Run the whole analysis."""

    def task(self, asks: list[Ask]) -> Task:
        """Wrap a round's asks."""


class Member:
    """`task` is what to send next, until there is an `outcome`."""

    def __init__(self, method: str, algorithm: Algorithm) -> None:
        self._method, self._algorithm = method, algorithm
        self.task = Task()
        self.outcome: Result | Failure | None = None
        self.in_review: list[str] = []
        self._rounds: Rounds[Result] | None = None
        self._asks = 0
        self._shares: dict[str, Share] = {}
        self._sealed: dict[str, Sealed] = {}

    def receive(self, parts: Mapping[str, Part]) -> None:
        """Take every site's part of a round."""
        try:
            self._receive(parts)
        except StopIteration as finished:
            self.outcome = finished.value
        except AnalysisError as error:
            self.outcome = Failure(method=self._method, error=str(error))

    def _receive(self, parts: Mapping[str, Part]) -> None:
        refusals = {site: part.refused for site, part in parts.items() if part.refused}
        if refusals:
            # Naming the sites behind a pooled refusal would say where the few people are.
            pooled = bool(self.task.relay)
            raise AnalysisError(describe_refusals(refusals, name_sites=not pooled))
        self.in_review = [site for site, part in parts.items() if part.status == "review"]
        if self._rounds is None:
            self._rounds = self._algorithm.rounds({site: p.offers for site, p in parts.items()})
            self._advance(None)
            return
        self._shares |= {site: part.share for site, part in parts.items() if part.share}
        self._sealed |= {site: part.sealed for site, part in parts.items() if part.sealed}
        if any(part.status != "ok" for part in parts.values()):
            pending = any(part.status == "pending" for part in parts.values())
            self.task = Task(relay=[self._sealed[site] for site in sorted(self._sealed)] * pending)
            return
        if missing := sorted(parts.keys() - self._shares.keys()):
            raise AnalysisError(f"site {', '.join(missing)} sent no sums")
        totals = Totals.of(list(self._shares.values()))
        self._advance([totals.within(sum_name(position, "")) for position in range(self._asks)])

    def _advance(self, totals: Any) -> None:
        assert self._rounds is not None
        asks = self._rounds.send(totals)
        self.task, self._asks = self._algorithm.task(asks), len(asks)
        self._shares, self._sealed = {}, {}


def describe_refusals(refusals: Mapping[str, Refused], *, name_sites: bool = True) -> str:
    """Give each distinct refusal once, with the sites that made it."""
    sites: dict[str, list[str]] = {}
    for site, refused in sorted(refusals.items()):
        sites.setdefault(str(refused), []).append(site)
    return ". ".join(
        f"site{'s' * (len(names) > 1)} {', '.join(names)}: {reason}" if name_sites else reason
        for reason, names in sites.items()
    )
