"""Bad input gets a message that names the cause."""

import polars as pl
import pytest
from support import failure, fit
from survival_data import by_id, rotterdam

from trefed.analyses import parse_options
from trefed.errors import StudyError

EXTRA = {"cox": {}, "aft": {}, "survival_curves": {"times": [1000, 2000]}}
PID = pl.col("pid")


def refused(method, formula, frame=None, **options):
    sites = by_id(rotterdam() if frame is None else frame)
    return failure(sites, method=method, formula=formula, **EXTRA[method] | options)


@pytest.mark.parametrize("method", EXTRA)
@pytest.mark.parametrize(
    ("response", "words"),
    [
        ("Surv(dtime - 100, death)", "'dtime - 100' is negative"),
        ("Surv(dtime, death + 1)", "must be coded 0/1 or true/false"),
        ("Surv(dtime, size)", "'size' holds text"),
        ("Surv(dtime, death * 0)", "events"),
        ("Surv(dtime, pid < 6)", "min_count"),
    ],
)
def test_bad_times_and_events(method, response, words):
    assert words in refused(method, f"{response} ~ meno")


@pytest.mark.parametrize("method", ["cox", "survival_curves"])
@pytest.mark.parametrize("start", ["rtime", "rtime + 1"])
def test_stop_before_or_at_start(method, start):
    assert "before or at the start" in refused(method, f"Surv({start}, dtime, death) ~ meno")


def test_zero_times_are_refused_only_where_their_log_is_needed():
    frame = rotterdam().with_columns(dtime=pl.col("dtime") * (PID % 50 > 0))
    formula = "Surv(dtime, death) ~ age"
    assert "'dtime' is zero" in refused("aft", formula, frame)
    assert "'dtime' is zero" in refused("aft", formula, frame, where="dtime > 0 | death == 0")
    assert "'dtime' is zero" in refused("cox", formula, frame, time_transform="log")
    assert fit(by_id(frame), method="cox", formula=formula).n == 2982


@pytest.mark.parametrize(
    ("ends", "words"),
    [("dtime, rtime", "before the lower"), ("dtime * 0, dtime / 0", "zero with no upper")],
)
def test_bad_intervals(ends, words):
    assert words in refused("aft", f"Surv({ends}, type = 'interval2') ~ age")


@pytest.mark.parametrize(
    ("method", "options"),
    [("cox", {}), *(("aft", {"distribution": d}) for d in ("weibull", "lognormal", "loglogistic"))],
)
def test_monotone_likelihood_names_the_term(method, options):
    frame = rotterdam().with_columns(spared=(pl.col("death") == 0) & (PID % 10 == 0))
    message = refused(method, "Surv(dtime, death) ~ age + spared", frame, **options)
    assert "monotone likelihood" in message
    assert "'spared'" in message
    assert "'age'" not in message


@pytest.mark.parametrize("term", ["I(dtime < 500)", "dtime"])
def test_a_term_that_orders_the_events_is_a_monotone_likelihood(term):
    message = refused("cox", f"Surv(dtime, death) ~ age + {term}")
    assert "monotone likelihood" in message
    assert term in message


def test_a_time_that_is_also_a_term_must_not_be_dominated():
    frame = rotterdam().with_columns(dtime=pl.when(PID == 7).then(1e9).otherwise("dtime"))
    assert "max_dominance" in refused("aft", "Surv(dtime, death) ~ dtime", frame)


@pytest.mark.parametrize("formula", ["Surv(dtime * 0 + 5) ~ age", "Surv(dtime) ~ log(dtime)"])
def test_times_with_no_spread(formula):
    assert "scale shrinks to zero" in refused("aft", formula)


@pytest.mark.parametrize(
    ("method", "formula", "options", "words"),
    [
        ("cox", "death ~ age", {}, "must be Surv"),
        ("cox", "Surv(a, b, c, d) ~ age", {}, "must be Surv"),
        ("cox", "Surv(t, e, kind = 1) ~ age", {}, "must be Surv"),
        ("cox", "Surv(t, e, type = 'left') ~ age", {}, "must be Surv"),
        ("cox", "Surv(scale(t), e) ~ age", {}, "scale"),
        ("cox", "Surv(t, open(e)) ~ age", {}, "not one of the allowed functions"),
        ("cox", "Surv(t, e) ~ age - 1", {}, "no intercept"),
        ("cox", "Surv(t, e) ~ age + strata()", {}, "write strata"),
        ("cox", "Surv(t, e) ~ age + (1 | id)", {}, "cannot use the term"),
        ("cox", "Surv(t, e) ~ age", {"ties": "exact"}, "efron"),
        ("aft", "Surv(a, b, e) ~ age", {}, "interval2"),
        ("aft", "Surv(t, e) ~ age + strata(g)", {}, "cannot use the term"),
        ("aft", "Surv(t, e) ~ age", {"distribution": "log-normal"}, "did you mean 'lognormal'"),
        ("survival_curves", "Surv(t, e) ~ g", {}, "times: this option is required"),
        ("survival_curves", "Surv(t, e) ~ g", {"times": [2, 1]}, "later than"),
        ("survival_curves", "Surv(t, e) ~ g", {"times": [0]}, "at least one interval"),
        ("survival_curves", "Surv(t, e) ~ poly(x, 2)", {"times": [1]}, "by groups"),
    ],
)
def test_bad_options(method, formula, options, words):
    with pytest.raises(StudyError, match=words):
        parse_options({"method": method, "formula": formula, **options}, "main")
