"""K-means and Gaussian mixtures, for a fixed number of steps from the same start."""

import warnings
from collections.abc import Iterator

import faiss
import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from benchmarks import harness


def run(rows: int) -> Iterator[harness.Comparison]:
    """K-means gets no clusters at all and the mixture's overlap, so neither converges early."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    yield kmeans(rows)
    yield kmeans(rows, columns=4, k=3)
    yield kmeans(rows // 10, columns=100, k=40)
    yield mixture(rows)


def kmeans(rows: int, columns: int = 20, k: int = 8, steps: int = 20) -> harness.Comparison:
    """Time Lloyd's steps. faiss takes all the rows, already in single precision."""
    x, rng = harness.covariates(rows, columns)
    frame, _ = harness.frame_of(x)
    start = rng.normal(0, 0.3, (k, columns))
    options = {
        "method": "kmeans",
        "columns": frame.columns,
        "initial_centres": start.tolist(),
        "max_iterations": steps,
    }
    peer = KMeans(k, init=start, n_init=1, max_iter=steps, tol=0)
    singles, first = x.astype(np.float32), start.astype(np.float32)
    rough = faiss.Kmeans(columns, k, niter=steps, max_points_per_centroid=rows)
    others = {
        "scikit-learn": lambda: peer.fit(x),
        "faiss": lambda: rough.train(singles, init_centroids=first),
    }
    ours, result, exchanges, peers = harness.race(harness.split(frame), options, others, 7)
    remark = harness.agreement(result.centres, peer.cluster_centers_)
    task = f"k-means, {rows:,} × {columns}, k = {k}, {result.iterations} steps"
    return harness.Comparison(task, ours, peers, exchanges, [remark])


def mixture(rows: int, columns: int = 8, k: int = 4, steps: int = 10) -> harness.Comparison:
    """Time EM with full covariances."""
    x, rng = harness.covariates(rows, columns)
    means = rng.normal(size=(k, columns))
    x += means[rng.integers(k, size=rows)]
    frame, _ = harness.frame_of(x)
    start, identities = means + rng.normal(0, 0.5, means.shape), np.tile(np.eye(columns), (k, 1, 1))
    options = {
        "method": "gaussian_mixture",
        "columns": frame.columns,
        "initial_means": start.tolist(),
        "initial_covariances": identities.tolist(),
        "max_iterations": steps,
        "tolerance": 0,
    }
    ours, result, exchanges = harness.time_trefed(harness.split(frame), options)
    peer = GaussianMixture(
        k,
        tol=0,
        reg_covar=0,
        max_iter=steps,
        init_params="random_from_data",
        weights_init=np.full(k, 1 / k),
        means_init=start,
        precisions_init=identities,
    )
    peers = {"scikit-learn": harness.best_time(lambda: peer.fit(x))[0]}
    remark = harness.agreement(result.means, peer.means_)
    task = f"Gaussian mixture, {rows:,} × {columns}, k = {k}, {result.iterations} steps"
    return harness.Comparison(task, ours, peers, exchanges, [remark])
