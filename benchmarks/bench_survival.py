"""Cox and Weibull models."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from lifelines import CoxPHFitter, WeibullAFTFitter

from benchmarks import harness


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
        times = {"R survival": seconds, "lifelines": harness.best_time(in_lifelines)[0]}
        remark = harness.agreement([c.estimate for c in result.coefficients.values()], theirs)
        yield harness.Comparison(f"{name}, {rows:,} × 20", ours, times, exchanges, [remark])
