"""The round loop: all of a study's analyses, in one message a site a round."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result as FlowerResult

from trefed import __version__
from trefed.errors import FederationError
from trefed.options.study import Study
from trefed.protocol import Greeting, Open, Reply, Request, from_content, to_content
from trefed.results.base import Failure
from trefed.results.study import StudyResults
from trefed.strategies.flower import TrainingStrategy
from trefed.strategies.member import Algorithm, Member, describe_refusals
from trefed.strategies.transport import exchange, polls

TIMEOUT = 3600.0
_REVIEW_PAUSE = 2.0


@dataclass(frozen=True)
class Progress:
    """Where a run has got to."""

    exchanges: int
    running: list[str]
    waiting_for: list[str]
    in_review: list[str]


class StudyStrategy(TrainingStrategy):
    """Every site answers every round, or the analyses that are left fail and name the site."""

    def __init__(
        self,
        study: Study,
        algorithms: Mapping[str, Algorithm],
        sites: Sequence[str],
        progress: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        self._study, self._sites, self._progress = study, sorted(sites), progress
        self._members = {
            name: Member(study.analyses[name].method, algorithm)
            for name, algorithm in algorithms.items()
        }
        self._run = secrets.token_hex(16)
        self._site_of_node: dict[int, str] = {}
        self._greetings: list[Greeting] = []
        self._exchanges = 0
        self._first_request = self._last_reply = 0.0

    @property
    def running(self) -> dict[str, Member]:
        """The analyses that have not ended."""
        return {name: member for name, member in self._members.items() if member.outcome is None}

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = TIMEOUT,
        *ignored: object,
        **also_ignored: object,
    ) -> FlowerResult:
        """Run until every analysis ends, then see `results`. `timeout` applies to each round."""
        try:
            for _ in polls(timeout):
                if len(list(grid.get_node_ids())) >= len(self._sites):
                    break
            while self.running:
                if self._exchanges == num_rounds:
                    raise FederationError(f"it did not finish in {num_rounds} rounds")
                server_round = self._exchanges + 1
                messages = self.configure_train(server_round, ArrayRecord(), ConfigRecord(), grid)
                self.aggregate_train(server_round, exchange(grid, messages, timeout, self._report))
                self._report(set())
                if all(member.in_review for member in self.running.values()) and self.running:
                    time.sleep(_REVIEW_PAUSE)
        except FederationError as error:
            for name, member in self.running.items():
                member.outcome = Failure(method=self._study.analyses[name].method, error=str(error))
        return FlowerResult()

    def results(self) -> StudyResults:
        """Return the outcome of each analysis that has ended."""
        return StudyResults(
            exchanges=self._exchanges,
            seconds=max(self._last_reply - self._first_request, 0.0),
            sites=self._sites,
            analyses={k: m.outcome for k, m in self._members.items() if m.outcome is not None},
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return the next request, addressed to every site."""
        request = Request(version=__version__, run=self._run, round=self._exchanges)
        if self._exchanges == 0:
            self._first_request = time.perf_counter()
            study = self._study.model_dump_json(exclude_none=True, by_alias=True)
            request.open = Open(study=study, sites=self._sites)
        else:
            request.tasks = {name: member.task for name, member in self.running.items()}
            request.greetings = self._greetings if self._exchanges == 1 else []
        payload = request.pack()
        return [
            Message(to_content(payload), node, MessageType.TRAIN, group_id=str(server_round))
            for node in self._site_of_node or grid.get_node_ids()
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Hand each analysis every site's part, and so advance it by a round."""
        self._last_reply = time.perf_counter()
        by_site = self._read(replies)
        if self._exchanges == 0:
            self._greetings = [reply.greeting for reply in by_site.values() if reply.greeting]
        self._exchanges += 1
        for name, member in self.running.items():
            member.receive({site: reply.parts[name] for site, reply in by_site.items()})
        return None, None

    def _read(self, messages: Iterable[Message]) -> dict[str, Reply]:
        replies = {}
        for message in messages:
            node = message.metadata.src_node_id
            try:
                reply = Reply.unpack(from_content(message.content))
            except ValueError:
                continue
            if reply.refused or reply.parts.keys() >= self.running.keys():
                replies[self._site_of_node.setdefault(node, reply.site)] = reply
        if refusals := {site: reply.refused for site, reply in replies.items() if reply.refused}:
            raise FederationError(describe_refusals(refusals))
        if silent := [site for site in self._sites if site not in replies]:
            raise FederationError(f"site {', '.join(silent)} did not answer")
        return {site: replies[site] for site in self._sites}

    def _report(self, nodes: set[int]) -> None:
        waiting = sorted(self._site_of_node[node] for node in nodes if node in self._site_of_node)
        in_review = {site for member in self.running.values() for site in member.in_review}
        self._progress(Progress(self._exchanges, list(self.running), waiting, sorted(in_review)))
