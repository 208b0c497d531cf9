"""Data for the survival tests. Rotterdam and cgd are from R's survival package."""

import numpy as np
import polars as pl
from support import rdata

NO_RULES = {"min_count": 1, "max_parameters_per_row": 10}


def rotterdam():
    pid = pl.col("pid")
    return rdata("survival", "rotterdam").with_columns(
        w=1 + pid % 4,
        v=0.5 + pid % 7 / 4,
        years=(pl.col("dtime") / 365).ceil(),
        family=pid // 12,
    )


def relapses():
    """Add when a relapse came, and made-up days of surgery and of a treatment."""
    pid = pl.col("pid")
    return rotterdam().with_columns(
        relapse=pl.when(pl.col("recur") == 1).then("rtime"),
        treatment=pl.when(pid % 5 > 0).then(pid % 7 * 400 - 800),
        surgery=pl.date("year", 1 + pid % 12, 1 + pid % 28),
    )


def by_id(frame, id_column="pid"):
    """Deal rows to three sites. In R, `d$site <- d$pid %% 3`."""
    return {f"s{k}": frame.filter(pl.col(id_column) % 3 == k) for k in range(3)}


def simulated(rows, columns=3, seed=0, censoring=1.0):
    """Return Weibull times with covariates x0, x1, ..., and their sum as a formula's terms."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    x[:, 0] = x[:, 0] > 0.5
    time = rng.weibull(1.3, rows) * np.exp(x @ rng.normal(0, 0.3, columns))
    end = rng.exponential(2 / censoring, rows)
    names = [f"x{j}" for j in range(columns)]
    frame = pl.DataFrame(x, schema=names).with_columns(time=np.minimum(time, end), event=time < end)
    return frame, " + ".join(names)


def kaplan_meier(start, stop, event, time):
    """Return the product-limit estimate at a time, and Greenwood's standard error."""
    times, deaths = np.unique(stop[event & (stop <= time)], return_counts=True)
    at_risk = np.sort(start).searchsorted(times) - np.sort(stop).searchsorted(times)
    survival = np.prod(1 - deaths / at_risk)
    return survival, survival * np.sum(deaths / (at_risk * (at_risk - deaths))) ** 0.5
