"""A walk whose sites stop half way for as long as a file exists, so a fault strikes mid-fit."""

import ctypes
import os
import time
from pathlib import Path

import numpy as np

from benchmarks import walk
from trefed.analyses import Analysis
from trefed.results.kinds import Model


def padding(size):
    """Return text that stands for a trained model."""
    return np.random.default_rng(0).bytes(size // 2).hex()


class GatedOptions(walk.WalkOptions):
    gate: str = ""
    result_size: int = 0
    holds_gil: bool = False


class GatedClient(walk.WalkClient):
    def fit(self, parameters, config):
        if config["step"] == "gap" and self.options.gate:
            taken = int(self.memory.get("taken", 0))
            self.memory["taken"] = np.array(taken + 1)
            if taken == self.options.rounds // 2:
                gate = Path(self.options.gate)
                gate.with_suffix(f".{os.getpid()}").touch()
                if self.options.holds_gil:
                    # A call through PyDLL keeps the GIL, as a reader of Stata files does.
                    ctypes.PyDLL(None).system(f"while [ -e '{gate}' ]; do sleep 0.1; done".encode())
                while gate.exists():
                    time.sleep(0.05)
        return super().fit(parameters, config)


class GatedResult(walk.WalkResult):
    options: GatedOptions
    model: Model[str]


class GatedStrategy(walk.WalkStrategy):
    def solve(self):
        result = yield from super().solve()
        return GatedResult(**dict(result), model=padding(self.options.result_size))


ANALYSIS = Analysis(GatedOptions, GatedClient, GatedStrategy, GatedResult)
