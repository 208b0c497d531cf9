"""Cox, Weibull and Fine-Gray models."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from lifelines import CoxPHFitter, WeibullAFTFitter

from benchmarks import harness

# Both peers' time grows as the square of the rows, and finegray's memory does too.
_FINE_GRAY_PEER_ROWS, _CMPRSK_ROWS = 6_000, 5_000
_EXPANDED = """{{
    long <- do.call(rbind, lapply(split(d, d$site), function(rows)
        finegray(Surv(time, factor(cause)) ~ ., rows, etype = 1)))
    coxph(Surv(fgstart, fgstop, fgstatus) ~ {} + strata(site), long, weights = fgwt, cluster = id)
}}"""


def run(rows: int) -> Iterator[harness.Comparison]:
    """Every time is distinct. trefed's Cox time includes its test of proportional hazards."""
    x, rng = harness.covariates(rows, 20)
    time = rng.weibull(1.3, rows) * np.exp(x @ rng.normal(0, 0.15, 20))
    end = rng.exponential(2.0, rows)
    frame, terms = harness.frame_of(x, time=np.minimum(time, end), event=(time < end).astype(int))
    sites, formula = harness.split(frame), f"Surv(time, event) ~ {terms}"
    labelled = pl.concat(part.with_columns(site=k) for k, part in enumerate(sites.values()))

    stratified, pooled = labelled.to_pandas(), frame.to_pandas()
    peers = {
        "cox": (
            "Cox",
            f"coxph({formula} + strata(site), d)",
            lambda: CoxPHFitter().fit(stratified, "time", "event", strata="site"),
        ),
        "aft": (
            "Weibull AFT",
            f"survreg({formula}, d)",
            lambda: WeibullAFTFitter().fit(pooled, "time", "event"),
        ),
    }
    for method, (name, in_r, in_lifelines) in peers.items():
        ours, result, exchanges = harness.time_trefed(sites, {"method": method, "formula": formula})
        seconds, theirs = harness.time_in_r(labelled, "library(survival)", in_r, "coef(fit)")
        times = {"R survival": seconds}
        if method == "aft" or rows <= harness.SLOW_PEER_ROWS:
            times["lifelines"], _ = harness.best_time(in_lifelines)
        remark = harness.agreement([c.estimate for c in result.coefficients.values()], theirs)
        yield harness.Comparison(f"{name}, {rows:,} × 20", ours, times, exchanges, [remark])
    yield _fine_gray(rows)
    if rows > _FINE_GRAY_PEER_ROWS:
        yield _fine_gray(_FINE_GRAY_PEER_ROWS)


def _fine_gray(rows: int) -> harness.Comparison:
    """cmprsk has no strata, so it fits one baseline and its estimates are not compared."""
    x, rng = harness.covariates(rows, 20)
    causes = rng.weibull(1.3, (rows, 2)) * np.exp(x @ rng.normal(0, 0.15, (20, 2)))
    ends = np.column_stack([rng.exponential(2.0, rows), causes])
    frame, terms = harness.frame_of(x, time=ends.min(axis=1), cause=ends.argmin(axis=1))
    sites, task = harness.split(frame), f"Fine-Gray, {rows:,} × 20"
    options = {"method": "fine_gray", "formula": f"Surv(time, cause) ~ {terms}", "cause": 1}
    ours, result, exchanges = harness.time_trefed(sites, options)
    if rows > _FINE_GRAY_PEER_ROWS:
        return harness.Comparison(task, ours, {}, exchanges, ["the peers' time is quadratic"])
    labelled = pl.concat(part.with_columns(site=k) for k, part in enumerate(sites.values()))
    labelled, times = labelled.with_row_index("id"), {}
    times["R survival"], theirs = harness.time_in_r(
        labelled, "library(survival)", _EXPANDED.format(terms), "coef(fit)"
    )
    if rows <= _CMPRSK_ROWS:
        crr = "crr(d$time, d$cause, as.matrix(d[paste0('x', 0:19)]), cengroup = d$site)"
        times["R cmprsk"], _ = harness.time_in_r(labelled, "library(cmprsk)", crr, "fit$coef")
    remark = harness.agreement(result.params, theirs)
    return harness.Comparison(task, ours, times, exchanges, [remark])
