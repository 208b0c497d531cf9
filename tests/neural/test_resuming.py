"""Checkpoints keep a journal small, and a run that resumes from one ends where it would have."""

from contextlib import closing

import pytest
import support
from neural_support import cohort

from trefed.analyses import parse_study, strategies_for
from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.runtime.embedded import EmbeddedGrid, simulated_sites
from trefed.runtime.journal import RunJournal
from trefed.strategies.loop.study_strategy import Deployment, StudyStrategy

SITES = support.split(cohort(600))
NETWORK = {"method": "neural_network", "formula": "cost ~ age + dose", "local_steps": 1}


def attempts(folder, analyses, stops):
    """Run a study, with a new coordinator after each stop, and yield how each attempt ended."""
    study = parse_study({"analyses": analyses})
    datasets = {name: Dataset(Table(frame)) for name, frame in SITES.items()}
    with closing(EmbeddedGrid(simulated_sites(datasets, Policy()))) as grid:
        for stop in stops:
            with closing(RunJournal(folder, Identity(bytes(32)))) as journal:
                deployment = Deployment("0" * 32, journal=journal)
                strategy = StudyStrategy(study, strategies_for(study), SITES, deployment=deployment)
                strategy.start(grid, num_rounds=stop)
            yield strategy.results()


def test_a_resumed_study_gives_the_same_results(tmp_path):
    analyses = {
        "long": NETWORK | {"hidden": [8], "rounds": 38, "evaluate_every": 3},
        "short": NETWORK | {"hidden": [4], "rounds": 24, "server_optimiser": "sgd"},
        "line": {"method": "glm", "formula": "cost ~ age"},
    }
    (whole,) = attempts(tmp_path / "whole", analyses, [None])
    *stopped, resumed = attempts(
        tmp_path / "cut", analyses, [2, 3, 4, 12, 13, 14, 25, 35, 41, None]
    )
    assert all("did not finish" in results.analyses["long"].error for results in stopped)
    assert resumed.exchanges == whole.exchanges
    assert {k: resumed[k] for k in analyses} == {k: whole[k] for k in analyses}


def test_the_journal_does_not_grow_with_the_rounds(tmp_path):
    analyses = {"main": NETWORK | {"early_stopping": False}}
    early, late = (
        (tmp_path / "rounds-2" / "state.db").stat().st_size
        for _ in attempts(tmp_path, analyses, [35, 85])
    )
    # Kept whole, 50 more rounds would add 50 × 3 sites × 4,417 weights × 8 bytes = 5.3 MB.
    assert late == pytest.approx(early, abs=100_000)
