"""Simulated cohorts with known effects, whose declared bounds are far wider than the data."""

import neighbours
import numpy as np
import polars as pl
from support import run

import trefed

VARIABLES = {
    "age": {"bounds": [0, 300]},
    "dose": {"bounds": [0, 50]},
    "arm": {"levels": ["a", "b", "c"]},
    "region": {"levels": ["north", "south"]},
    "w": {"bounds": [0, 20]},
    "event": {"levels": [0, 1]},
    "count": {"bounds": [0, 100]},
    "level": {"bounds": [-500, 1000]},
    "month": {"bounds": [0, 120]},
    "visit": {"levels": [0, 1, 2, 3]},
    **{name: {"bounds": [0, 100]} for name in ("time", "entry", "before", "after")},
}
STUDY = {"variables": VARIABLES}
BY_PERSON = STUDY | {"cohort": {"person": "id"}}
TERMS = "age + dose + arm"
EFFECTS = np.array([0.03, -0.1, 0.5, 0.0])
SHAPE = 1.4


def _covariates(rng, size):
    age, dose = rng.normal(60, 10, size), rng.uniform(1, 9, size)
    arm = rng.choice(3, size, p=[0.5, 0.35, 0.15])
    columns = {"age": age, "dose": dose, "arm": np.array(list("abc"))[arm]}
    return columns, EFFECTS @ [age - 60, dose - 5, arm == 1, arm == 2]


def followed(size, seed=0, typical=6.0, errors=None):
    """log T = log(typical) - η/SHAPE + ε/SHAPE, so a Weibull has hazard ratios exp(EFFECTS)."""
    rng = np.random.default_rng(seed)
    columns, eta = _covariates(rng, size)
    error = np.log(rng.exponential(size=size)) if errors is None else errors(rng, size)
    due, end = typical * np.exp((error - eta) / SHAPE), rng.uniform(1, 10, size)
    time = np.minimum(due, end)
    return pl.DataFrame(
        columns
        | {
            "time": time,
            "event": (due <= end) * 1,
            "entry": time * rng.uniform(size=size) * (rng.random(size) < 0.3),
            "before": np.floor(np.minimum(due, 8)),
            "after": pl.Series(np.where(due < 8, np.ceil(due), np.nan)).fill_nan(None),
            "region": rng.choice(["north", "south"], size, p=[0.8, 0.2]),
            "w": rng.uniform(1, 3, size),
            "id": np.arange(size) // 2,
            "ward": np.arange(size) // 6,
        }
    )


def visits(size, seed=0, slope_sd=0.0):
    """Up to four visits of each person, with a random intercept of SD 6 and a residual SD of 4."""
    rng = np.random.default_rng(seed)
    columns, eta = _covariates(rng, size)
    person, visit = np.divmod(np.flatnonzero(rng.random(4 * size) < 0.8), 4)
    own, rows = rng.normal(size=(2, size))[:, person], len(person)
    eta = eta[person] + 0.1 * visit
    level = 100 + 10 * eta + 6 * own[0] + slope_sd * own[1] * 6 * visit + rng.normal(0, 4, rows)
    return pl.DataFrame(
        {name: values[person] for name, values in columns.items()}
        | {
            "level": level,
            "event": (0.6 * own[0] + 0.8 * rng.normal(size=rows) < eta - 1) * 1,
            "count": rng.poisson(np.exp(eta + 0.4 * own[0] - 0.08)),
            "visit": visit,
            "month": 6 * visit,
            "w": rng.uniform(1, 3, rows),
            "id": person,
            "ward": person // 3,
        }
    )


def saved(sites, study, options, folder):
    """Run an analysis, write its report, and return its result as it is read back."""
    run(sites, None, study, **options).save(folder)
    assert "differentially private" in (folder / "report.html").read_text(encoding="utf-8")
    return trefed.load(folder / "results.json")["main"]


def check_with_hostile_requests(frame, study, options, monkeypatch, spared=()):
    """Check the sensitivity of a run's last ask of each kind, and of wild versions."""
    tasks = neighbours.requests_of(frame, study, options)
    asks = [ask for task in tasks for ask in task.asks]
    chosen = {(ask.step, *ask.spend): ask for ask in asks}.values()
    rng, last = np.random.default_rng(0), asks[-1]

    def wild(name, value, factors):
        return value if name in spared else np.asarray(value * rng.choice(factors, value.shape))

    hostile = [
        last.model_copy(
            update={"parameters": {k: wild(k, v, factors) for k, v in last.parameters.items()}}
        )
        for factors in ([1, 30], [1, 1, 0, -1], [1, 1, 1, 1e200, 1e-200])
    ]
    task = tasks[0].model_copy(update={"asks": [*chosen, *hostile]})
    monkeypatch.setattr(neighbours, "requests_of", lambda *_: [task])
    neighbours.check_sensitivity(frame, study, options, neighbours=6)
