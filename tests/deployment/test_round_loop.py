"""Waiting, resending and resuming, on a clock that the tests own."""

import os
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from deployment.rig import SITES, X, undisturbed, walk
from flwr.app import Error, Message

from benchmarks.walk import WalkStrategy
from trefed import polling
from trefed.analyses import parse_study, strategies_for
from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.runtime.embedded import EmbeddedGrid, simulated_sites
from trefed.runtime.journal import RunJournal, open_journal
from trefed.site.store import KEEP_RUNS_FOR
from trefed.strategies.loop import study_strategy as loop
from trefed.strategies.loop import transport
from trefed.strategies.loop.analysis_run import AnalysisRun
from trefed.strategies.loop.study_strategy import Deployment, StudyStrategy
from trefed.strategies.loop.transport import Patience

pytestmark = pytest.mark.usefixtures("gated_method")

HOST = Identity.generate()


class FaultyGrid(EmbeddedGrid):
    """`fault` is given each of leeds's replies, and returns what arrives in its place, if any."""

    fault = staticmethod(lambda reply: reply)

    def pull_messages(self, message_ids):
        replies = super().pull_messages([name for name in message_ids if name in self._replies])
        faulty = [
            self.fault(reply) if self.sites[reply.metadata.src_node_id].name == "leeds" else reply
            for reply in replies
        ]
        return [reply for reply in faulty if reply is not None]


@pytest.fixture
def grid():
    parts = zip(SITES, np.array_split(X, 3), strict=True)
    datasets = {site: Dataset(Table({"x": x})) for site, x in parts}
    with closing(FaultyGrid(simulated_sites(datasets, Policy()))) as grid:
        yield grid


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    for module in (loop, polling, transport):
        monkeypatch.setattr(module, "time", clock)
    return clock


def run(grid, study=None, sites=SITES, rounds=None, **deployment):
    study = study or walk(4)
    strategy = StudyStrategy(
        study, strategies_for(study), sites, deployment=Deployment(**deployment)
    )
    strategy.start(grid, num_rounds=rounds)
    return strategy.results()


def test_a_reply_that_is_silently_lost_is_asked_for_again(grid):
    lost = []
    grid.fault = lambda r: lost.append(r) if r.metadata.group_id == "3" and not lost else r
    assert run(grid)["main"].point == undisturbed(4)
    assert len(lost) == 1


def test_a_site_that_stops_answering_is_named(grid, clock):
    grid.fault = lambda reply: reply if reply.metadata.group_id < "3" else None
    error = run(grid, patience=Patience(round=300)).analyses["main"].error
    assert error == "site leeds did not answer within 300 s"
    assert clock.now < 302


def test_a_site_that_keeps_crashing_is_named_without_its_words(grid):
    def crash(reply):
        failed = Message(metadata=reply.metadata, error=Error(2, "patient 17 is 93"))
        return reply if reply.metadata.group_id < "3" else failed

    grid.fault = crash
    error = run(grid).analyses["main"].error
    assert error.startswith("site leeds failed or lost its connection 8 times")
    assert "93" not in error


def test_a_site_that_never_connects_ends_the_run(grid):
    error = run(grid, sites=[*SITES, "york"]).analyses["main"].error
    assert error.startswith("only 3 nodes are online for the 4 sites")


def test_a_review_may_outlast_every_time_limit(grid, clock, monkeypatch):
    receive = AnalysisRun.receive

    def receive_then_wait(member, parts, **how):
        receive(member, parts, **how)
        member.in_review = ["leeds"]

    monkeypatch.setattr(AnalysisRun, "receive", receive_then_wait)
    assert run(grid, walk(20), patience=Patience(5, 5))["main"].point == undisturbed(20)
    assert clock.now >= 40


def test_a_fault_in_one_strategy_costs_the_others_nothing(grid, monkeypatch, capsys):
    solve = WalkStrategy.solve

    def solve_or_break(strategy):
        result = yield from solve(strategy)
        return result if strategy.options.rounds > 1 else 1 / 0

    monkeypatch.setattr(WalkStrategy, "solve", solve_or_break)
    analyses = {"short": {"method": "gated", "rounds": 1}, "long": {"method": "gated", "rounds": 4}}
    results = run(grid, parse_study({"analyses": analyses}))
    assert "unexpected ZeroDivisionError" in results.analyses["short"].error
    assert results["long"].point == undisturbed(4)
    assert "Traceback" not in "".join(capsys.readouterr())


@pytest.mark.parametrize("stop_after", [1, 2, 4])
def test_a_run_resumes_from_any_round(grid, tmp_path, stop_after):
    def attempt(study, rounds=None):
        with closing(RunJournal(tmp_path, HOST)) as journal:
            return run(grid, study, rounds=rounds, run="ab" * 16, journal=journal)

    assert not attempt(walk(4), stop_after).ok
    assert "cannot be resumed" in attempt(walk(4, width=2)).analyses["main"].error
    resumed = attempt(walk(4))
    assert (resumed["main"].point, resumed.exchanges) == (undisturbed(4), 5)


def test_a_finished_journal_keeps_only_results_and_an_old_one_goes(grid, tmp_path, monkeypatch):
    monkeypatch.setenv("FLWR_HOME", str(tmp_path))
    with open_journal("old", HOST) as old:
        run(grid, journal=old)
        old.finish(b"sealed")
    with open_journal("old", HOST) as old:
        assert (old.results, list(old.entries())) == (b"sealed", [])
    long_ago = time.time() - KEEP_RUNS_FOR - 60
    for path in [*old.folder.rglob("*"), old.folder]:
        os.utime(path, (long_ago, long_ago))
    with open_journal("new", HOST) as new:
        pass
    assert list(new.folder.parent.iterdir()) == [new.folder]
