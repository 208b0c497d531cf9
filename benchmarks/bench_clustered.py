"""Estimating equations and mixed models."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import statsmodels.api as sm

from benchmarks import harness

GEE_CLUSTER = 10
GROUPS_A_ROW = 0.03
# Beyond these sizes a peer's logistic mixed model takes more than about half a minute.
GLMMTMB_ROWS = 20_000
GLMER_ROWS = 5_000


def run(rows: int) -> Iterator[harness.Comparison]:
    """Every fit includes its standard errors. Peers stop at their own, looser, tolerances."""
    yield from _gee(rows)
    yield from _lmm(rows)
    for size in sorted({rows, min(rows, GLMMTMB_ROWS)}, reverse=True):
        yield from _glmm(size)


def _by_cluster(frame: pl.DataFrame) -> dict[str, pl.DataFrame]:
    return {
        f"site{k}": frame.filter(pl.col("g") % harness.SITES == k) for k in range(harness.SITES)
    }


def _gee(rows: int) -> Iterator[harness.Comparison]:
    x, rng = harness.covariates(rows, 20)
    g, t = np.divmod(np.arange(rows), GEE_CLUSTER)
    eta = x @ rng.normal(0, 0.3, 20) + rng.normal(size=g[-1] + 1)[g] - 1
    y = (rng.logistic(size=rows) < eta).astype(float)
    frame, terms = harness.frame_of(x, y=y, g=g, t=t)
    for correlation in ("exchangeable", "ar1"):
        options = {
            "method": "gee",
            "formula": f"y ~ {terms}",
            "family": "binomial",
            "cluster": "g",
            "time": "t",
            "correlation": correlation,
        }
        ours, result, exchanges = harness.time_trefed(_by_cluster(frame), options)
        call = f"geeglm(y ~ {terms}, binomial, d, id = g, waves = t, corstr = '{correlation}')"
        seconds, theirs = harness.time_in_r(frame, "library(geepack)", call, "unname(coef(fit))")
        peers = {"geepack": seconds}
        if correlation == "exchangeable" and rows <= harness.SLOW_PEER_ROWS:
            peers["statsmodels"] = harness.best_time(
                lambda: sm.GEE(
                    y,
                    sm.add_constant(x),
                    g,
                    family=sm.families.Binomial(),
                    cov_struct=sm.cov_struct.Exchangeable(),
                ).fit(),
                repeats=2,
            )[0]
        task = f"logistic GEE, {correlation}, {rows:,} × 20, clusters of {GEE_CLUSTER}"
        remark = harness.agreement(result.params, theirs)
        yield harness.Comparison(task, ours, peers, exchanges, [remark])


def _lmm(rows: int) -> Iterator[harness.Comparison]:
    x, rng = harness.covariates(rows, 20)
    groups = int(rows * GROUPS_A_ROW)
    g = rng.integers(groups, size=rows)
    effects = rng.normal(size=(2, groups))[:, g]
    y = x @ rng.normal(0, 0.3, 20) + effects[0] + 0.3 * effects[1] * x[:, 0] + rng.normal(size=rows)
    frame, terms = harness.frame_of(x, y=y, g=g)
    for name, random in {"intercept": "(1 | g)", "intercept and slope": "(x0 | g)"}.items():
        formula = f"y ~ {terms} + {random}"
        ours, result, exchanges = harness.time_trefed(
            _by_cluster(frame), {"method": "lmm", "formula": formula}
        )
        seconds, theirs = harness.time_in_r(
            frame, "library(lme4)", f"lmer({formula}, d)", "unname(fixef(fit))"
        )
        peers = {"lme4": seconds}
        if name == "intercept" and rows <= harness.SLOW_PEER_ROWS:
            peers["statsmodels"] = harness.best_time(
                lambda: sm.MixedLM(y, sm.add_constant(x), g).fit(), repeats=2
            )[0]
        task = f"mixed model, random {name}, {rows:,} × 20, {groups:,} groups"
        remark = harness.agreement(result.params, theirs)
        yield harness.Comparison(task, ours, peers, exchanges, [remark])


def _glmm(rows: int) -> Iterator[harness.Comparison]:
    x, rng = harness.covariates(rows, 20)
    groups = int(rows * GROUPS_A_ROW)
    g = rng.integers(groups, size=rows)
    effects = rng.normal(size=(2, groups))[:, g]
    eta = x @ rng.normal(0, 0.3, 20) + effects[0] + 0.3 * effects[1] * x[:, 0] - 1
    frame, terms = harness.frame_of(x, y=(rng.logistic(size=rows) < eta).astype(float), g=g)
    for name, random in {"intercept": "(1 | g)", "intercept and slope": "(x0 | g)"}.items():
        formula = f"y ~ {terms} + {random}"
        ours, result, exchanges = harness.time_trefed(
            _by_cluster(frame), {"method": "glmm", "formula": formula, "family": "binomial"}
        )
        peers, remarks = {}, []
        for package, function, beta, most_rows in (
            ("glmmTMB", "glmmTMB", "fixef(fit)$cond", GLMMTMB_ROWS),
            ("lme4", "glmer", "fixef(fit)", GLMER_ROWS),
        ):
            if rows <= most_rows:
                peers[package], theirs = harness.time_in_r(
                    frame,
                    f"library({package})",
                    f"{function}({formula}, d, binomial)",
                    f"unname({beta})",
                )
                remarks.append(f"{package}'s {harness.agreement(result.params, theirs)}")
        task = f"logistic mixed model, random {name}, {rows:,} × 20, {groups:,} groups"
        yield harness.Comparison(task, ours, peers, exchanges, remarks)
