"""What a small study does not need is not loaded, since loading is most of its time."""

import subprocess
import sys

SMALL_STUDY = """
import sys
import numpy as np
import polars as pl
import trefed, trefed.runtime.node, trefed.runtime.submit

rng = np.random.default_rng(0)
rows = pl.DataFrame({"y": rng.integers(2, size=600), "x": rng.normal(size=600)})
sites = dict(zip("abc", rows.iter_slices(200)))
federation = trefed.simulate(sites)
federation.glm("y ~ x", family="binomial"), federation.describe(["x"], by="y")
print(*sys.modules)
"""


def test_a_small_study_loads_no_compiler_and_no_superlink():
    done = subprocess.run([sys.executable, "-c", SMALL_STUDY], capture_output=True, check=True)
    loaded = set(done.stdout.decode().split())
    assert "trefed.clients.regression.glm" in loaded
    assert not loaded & {"numba", "flwr.superlink", "matplotlib", "torch"}
