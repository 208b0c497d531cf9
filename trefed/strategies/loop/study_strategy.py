"""The Flower Strategy that carries a study's rounds over a Grid."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result as FlowerResult

from trefed.errors import FederationError, PassingError, with_way_back
from trefed.options.study import Study
from trefed.privacy.envelope import Post
from trefed.protocol import Open, from_content, to_content
from trefed.results.study import StudyResults
from trefed.strategies.loop.analysis_run import Algorithm, AnalysisRun
from trefed.strategies.loop.flower import TrainingStrategy
from trefed.strategies.loop.study_run import Journal, StudyRun, malformed_reply
from trefed.strategies.loop.transport import Courier, Patience

_REVIEW_PAUSE = 2.0
_LONGEST_REVIEW_PAUSE = 60.0


@dataclass(frozen=True)
class Progress:
    """Where a run has got to. `files_from` are the sites whose files are awaited."""

    exchanges: int
    running: list[str]
    waiting_for: list[str]
    in_review: list[str]
    files_from: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Deployment:
    """What a run on a real federation adds to a study.

    `opening` is the signed study, and `node_keys` gives the site for each node's public key.
    `post` is the host's, which seals each request and opens each reply.
    """

    run: str = field(default_factory=lambda: secrets.token_hex(16))
    opening: Open | None = None
    node_keys: Mapping[bytes, str] = field(default_factory=dict)
    patience: Patience = field(default_factory=Patience)
    journal: Journal | None = None
    post: Post | None = None


class StudyStrategy(TrainingStrategy):
    """Every site answers every round, or the analyses that are left fail and name the site.

    Such a run is `interrupted`, and can be resumed if it has a journal.
    """

    def __init__(
        self,
        study: Study,
        algorithms: Mapping[str, Algorithm],
        sites: Sequence[str],
        progress: Callable[[Progress], None] = lambda progress: None,
        deployment: Deployment | None = None,
    ) -> None:
        self._deployment = given = deployment or Deployment()
        self._run = StudyRun(study, algorithms, sites, given.run, given.opening, given.post)
        self._progress, self._patience = progress, given.patience
        self._courier = Courier(self._run.sites, given.node_keys, self._report)
        self._first_request = self._last_reply = 0.0
        self.interrupted = False

    @property
    def running(self) -> dict[str, AnalysisRun]:
        """The analyses that have not ended."""
        return self._run.running

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float | None = None,
        *ignored: object,
        **also_ignored: object,
    ) -> FlowerResult:
        """Run until every analysis ends, then see `results`.

        `timeout` applies to each round. A site that awaits a review still answers each round, so
        nothing limits how long a person takes.
        """
        self._patience = replace(self._patience, round=timeout or self._patience.round)
        try:
            if self._deployment.journal:
                self._run.resume(self._deployment.journal)
            last_work = time.monotonic()
            while self.running:
                if self._run.exchanges == num_rounds:
                    raise FederationError(f"it did not finish in {num_rounds} rounds")
                server_round = self._run.exchanges + 1
                messages = self.configure_train(server_round, ArrayRecord(), ConfigRecord(), grid)
                replies = self._courier.exchange(grid, messages, self._patience)
                self.aggregate_train(server_round, replies)
                self._report([])
                asking = self._run.asking.values()
                if asking and all(analysis.in_review for analysis in asking):
                    idle = time.monotonic() - last_work
                    time.sleep(min(max(idle / 20, _REVIEW_PAUSE), _LONGEST_REVIEW_PAUSE))
                else:
                    last_work = time.monotonic()
        except FederationError as error:
            self.interrupted = True
            may_resume = self._deployment.journal is not None
            will_pass = may_resume and isinstance(error, PassingError)
            words = with_way_back(error, self._deployment.run) if will_pass else str(error)
            self._run.abandon(words, may_resume=may_resume)
        return FlowerResult()

    def results(self) -> StudyResults:
        """Return the outcome of each analysis that has ended."""
        return self._run.results(max(self._last_reply - self._first_request, 0.0))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Return the next request, addressed to every site."""
        nodes = self._courier.nodes(grid, self._patience)
        self._first_request = self._first_request or time.perf_counter()
        payload = self._run.request()
        return [
            Message(to_content(payload), node, MessageType.TRAIN, group_id=str(server_round))
            for node in nodes
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Hand each analysis every site's part, and so advance it by a round."""
        self._last_reply = time.perf_counter()
        self._run.receive(dict(self._read(reply) for reply in replies if not reply.has_error()))
        return None, None

    def _read(self, message: Message) -> tuple[str, bytes]:
        """Return a reply's site and bytes. A node with no pinned key is named by its first."""
        node, site_of = message.metadata.src_node_id, self._courier.site_of
        try:
            payload = from_content(message.content)
            if node not in site_of:
                site_of[node] = self._run.sender(payload)
        except ValueError:
            raise malformed_reply(*self._courier.names([node])) from None
        return site_of[node], payload

    def _report(self, waiting: list[str]) -> None:
        in_review = {site for analysis in self.running.values() for site in analysis.in_review}
        self._progress(
            Progress(self._run.exchanges, list(self.running), waiting, sorted(in_review))
        )
