"""Made-up people, and a coordinator that asks simulated sites what it likes."""

from contextlib import contextmanager

import numpy as np
import polars as pl
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType

import trefed
from trefed.analyses import parse_study, strategies_for
from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.options.glm import GlmOptions
from trefed.privacy.policy import Policy
from trefed.protocol import Reply, Request, from_content, to_content
from trefed.runtime.embedded import EmbeddedGrid, simulated_sites
from trefed.strategies.glm import GlmStrategy
from trefed.strategies.loop.study_strategy import StudyStrategy

RULES_OFF = {"min_count": 1}


def people(count=600, seed=0):
    rng = np.random.default_rng(seed)
    age = rng.uniform(40, 90, count)
    return pl.DataFrame(
        {
            "id": np.arange(count),
            "age": age,
            "sex": rng.choice(["F", "M"], count),
            "bmi": rng.normal(27, 4, count),
            "income": rng.normal(30_000, 8_000, count).round(),
            "ill": (rng.logistic(size=count) < (age - 65) / 20).astype(int),
        }
    )


def deal(frame, sites=3):
    """Put row k at site k mod `sites`."""
    return {f"s{k}": frame[k::sites] for k in range(sites)}


def with_new_secrets(monkeypatch, sites, **setting):
    for seed in range(8):
        monkeypatch.setattr("trefed.site.history.token_bytes", lambda n, k=seed: bytes([k] * n))
        yield trefed.simulate(sites, **setting)


def marked(frame, name, ids, value=1.0, otherwise=0.0):
    chosen = pl.when(pl.col("id").is_in(list(ids))).then(value).otherwise(otherwise)
    return frame.with_columns(chosen.alias(name))


def glm(formula, **options):
    return {"method": "glm", "formula": formula, **options}


def least_squares(frame, outcome, *columns):
    x = np.column_stack([np.ones(frame.height), *(frame[name] for name in columns)])
    return np.linalg.lstsq(x, frame[outcome].to_numpy(), rcond=None)[0]


@contextmanager
def grid_of(frames, **policy):
    datasets = {name: Dataset(Table(frame)) for name, frame in frames.items()}
    grid = EmbeddedGrid(simulated_sites(datasets, Policy(**policy)))
    try:
        yield grid
    finally:
        grid.close()


def scripted(grid, script, **options):
    """Run `script(strategy)` in place of a GLM's algorithm, and return what it returns."""
    found = []

    class Scripted(GlmStrategy):
        def solve(self):
            found.append((yield from script(self)))
            raise self.constant_outcome()

    strategy = Scripted(GlmOptions(**options), [site.name for site in grid.sites.values()])
    strategy.start(grid)
    if not found:
        _ = strategy.result
    return found[0]


class Rounds:
    """Drives a study one round at a time, and may alter a request on its way."""

    def __init__(self, grid, setting=None, **analyses):
        study = parse_study({**(setting or {}), "analyses": analyses})
        names = [site.name for site in grid.sites.values()]
        self.grid, self.strategy = grid, StudyStrategy(study, strategies_for(study), names)
        self.replies = {}

    def request(self):
        messages = self.strategy.configure_train(0, ArrayRecord(), ConfigRecord(), self.grid)
        return Request.unpack(from_content(messages[0].content))

    def send(self, request, sites=None):
        """Send a request without telling the Strategy of the replies."""
        nodes = [k for k, site in self.grid.sites.items() if sites is None or site.name in sites]
        content = request.pack()
        received = self.grid.send_and_receive(
            [Message(to_content(content), node, MessageType.TRAIN) for node in nodes]
        )
        replies = [Reply.unpack(from_content(message.content)) for message in received]
        self.replies = {reply.site: reply for reply in replies}
        return received

    def step(self, times=1):
        for _ in range(times):
            self.strategy.aggregate_train(0, self.send(self.request()))
        return self

    def statuses(self, name="main"):
        return [reply.parts[name].status for reply in self.replies.values()]

    def until_held(self):
        """Go on until the study ends or every analysis that is left waits for a person."""
        self.step()
        while self.strategy.running and not all(
            member.is_held or (member.in_review and not member.task.relay)
            for member in self.strategy.running.values()
        ):
            self.step()
        return self

    def outcome(self, name="main"):
        return self.strategy.results().analyses.get(name)
