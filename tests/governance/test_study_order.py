"""Of two analyses in a study that conflict, the earlier stays exact, whichever finishes first."""

import numpy as np
import polars as pl
import pytest
from probing import Rounds, deal, glm, grid_of, least_squares, people
from support import close, estimates, forget_between_rounds

import trefed
from trefed.privacy.policy import Policy

TIME = np.random.default_rng(1).exponential(5, 900)
PEOPLE = people(900).with_columns(time=TIME, ill=pl.lit(1) - (pl.col("id") % 4 == 0))
SITES = deal(PEOPLE)
# Three events come after the curve's last time, which a model's count of all events gives.
END = float(np.sort(TIME[PEOPLE["ill"] == 1])[-4]) + 1e-6
LATE = PEOPLE.with_columns(time=pl.when(pl.col("ill") == 0).then(END + 9).otherwise("time"))
CURVE = {"method": "survival_curves", "formula": "Surv(time, ill) ~ 1", "times": [3, END]}
MODEL = glm("bmi ~ age + ill")
MEDIAN = {"method": "quantiles", "columns": ["age"], "probabilities": [0.503]}


def run(analyses, policy=None):
    with trefed.simulate(deal(LATE), policy) as federation:
        return federation.run({"analyses": dict(zip("abc", analyses, strict=False))})


def blurred(results):
    return [result.blurred for result in results.analyses.values()]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pair", [(CURVE, MODEL), (MEDIAN, glm("income ~ ns(age, df = 2)"))])
def test_the_earlier_stays_exact(pair, order, monkeypatch):
    forget_between_rounds(monkeypatch)
    assert blurred(run(pair[::order])) == [False, True]


def test_a_later_one_that_is_not_to_blame_stays_exact():
    results = run([CURVE, MODEL, glm("bmi ~ age")])
    assert blurred(results) == [False, True, False]
    assert estimates(results["c"]) == close(least_squares(PEOPLE, "bmi", "age"))


def test_waiting_costs_no_exchange():
    analyses = [CURVE | {"times": [3, 6]}, MODEL]
    alone = max(run([one]).exchanges for one in analyses)
    together = run(analyses)
    assert (blurred(together), together.exchanges) == ([False, False], alone)


def test_one_that_another_needs_does_not_wait():
    margins = {"method": "margins", "of": "b", "variable": "sex"}
    assert blurred(run([CURVE, glm("bmi ~ sex + ill"), margins]))[:2] == [True, False]


def test_what_was_set_aside_clears_no_repeat_when_the_run_is_stopped():
    with grid_of(deal(LATE)) as grid:
        rounds = Rounds(grid, a=CURVE, b=MODEL)
        while not rounds.outcome("a"):
            rounds.step()
        assert (rounds.outcome("a").blurred, rounds.outcome("b")) == (False, None)
        repeat = Rounds(grid, main=MODEL).until_held()
        assert repeat.outcome().blurred


def test_a_policy_that_refuses_keeps_the_earlier():
    results = run([CURVE, MODEL], Policy(on_finding="refuse"))
    assert [result.status for result in results.analyses.values()] == ["ok", "failed"]
