"""A private logistic regression's coverage and error. Run `python -m benchmarks.privacy`.

The `error` part needs `pip install diffprivlib "scikit-learn<1.6"` in an environment of its own.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.linear_model import LogisticRegression

import trefed
from benchmarks import harness
from trefed.arrays import Floats
from trefed.privacy.policy import Policy
from trefed.results.glm import GlmResult

ROWS, REACH = 50_000, 4.0
TRUTH = np.array([-1, 0.5, -0.5, 0.3, -0.3, 0.2, 0, 0, 0.1, 0.4, -0.2])
EPSILONS = (0.25, 0.5, 1, 2, 4)
PLOT = Path(__file__).parents[1] / "docs" / "privacy-error.svg"


def dataset(seed: int) -> tuple[Floats, Floats]:
    """Return ten correlated columns within the declared bounds, and an outcome."""
    x, rng = harness.covariates(ROWS, len(TRUTH) - 1, seed)
    x = np.clip(x, -REACH, REACH)
    return x, (rng.logistic(size=ROWS) < TRUTH[0] + x @ TRUTH[1:]).astype(float)


def private_fit(x: Floats, y: Floats, epsilon: float, honest_sites: int) -> GlmResult:
    """Fit over three sites."""
    frame, terms = harness.frame_of(x, y=y)
    variables = {name: {"bounds": [-REACH, REACH]} for name in frame.columns}
    variables["y"] = {"bounds": [0, 1]}
    policy = Policy(honest_sites=honest_sites)
    with trefed.simulate(harness.split(frame), policy, variables=variables) as fed:
        return fed.glm(f"y ~ {terms}", family="binomial", privacy={"epsilon": epsilon})


def coverage(datasets: int) -> None:
    """Print how often each 95% interval holds the truth. A missing interval is a miss."""
    fits = (private_fit(*dataset(seed), 1.0, 1) for seed in range(datasets))
    covered = np.array(
        [
            [
                c.lower is not None and c.lower <= truth <= c.upper
                for c, truth in zip(fit.coefficients.values(), TRUTH, strict=True)
            ]
            for fit in fits
        ]
    )
    each = covered.mean(axis=0)
    print(f"Coverage {covered.mean():.1%}; by coefficient, {each.min():.1%} to {each.max():.1%}")


def errors(datasets: int) -> pl.DataFrame:
    """Return the root mean squared distance from the pooled fit without noise."""
    from diffprivlib.models import LogisticRegression as Peer

    rows = []
    for seed in range(datasets):
        x, y = dataset(seed)
        exact = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-10).fit(x, y)
        wanted = np.append(exact.intercept_, exact.coef_)
        for epsilon in EPSILONS:
            found = {
                "trefed, each site's own noise": private_fit(x, y, epsilon, 1).params,
                "trefed, shared noise": private_fit(x, y, epsilon, harness.SITES).params,
            }
            for name, norm in (
                ("diffprivlib, declared bounds", REACH * np.sqrt(x.shape[1])),
                ("diffprivlib, told the 99th percentile", np.quantile(np.hypot.reduce(x, 1), 0.99)),
            ):
                peer = Peer(epsilon=epsilon, data_norm=norm, max_iter=500).fit(x, y)
                found[name] = np.append(peer.intercept_, peer.coef_)
            rows += [(k, float(epsilon), np.mean((v - wanted) ** 2)) for k, v in found.items()]
    frame = pl.DataFrame(rows, schema=["fit", "epsilon", "error"], orient="row")
    return frame.group_by("fit", "epsilon", maintain_order=True).agg(pl.mean("error").sqrt())


def plot(frame: pl.DataFrame) -> None:
    """Draw error against ε."""
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams["svg.fonttype"] = "none"
    figure = Figure(figsize=(6, 3.8), layout="tight")
    axes = figure.subplots()
    for (name,), part in frame.group_by("fit", maintain_order=True):
        axes.loglog(part["epsilon"], part["error"], "o--" if "diff" in name else "o-", label=name)
    axes.set(xlabel="ε", ylabel="RMS distance from the exact coefficients")
    axes.set_xticks(EPSILONS, list(map(str, EPSILONS)))
    axes.set_xticks([], minor=True)
    axes.legend(fontsize="small")
    figure.savefig(PLOT, metadata={"Date": None})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "error"])
    parser.add_argument("--datasets", type=int)
    arguments = parser.parse_args()
    if arguments.part == "coverage":
        coverage(arguments.datasets or 500)
    else:
        table = errors(arguments.datasets or 20)
        print(table.pivot("epsilon", index="fit", values="error").write_csv(float_precision=4))
        plot(table)
