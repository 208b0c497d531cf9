"""The peer: no-op rounds in NVIDIA FLARE's simulator, with its default settings.

`bench_rounds` runs it in an environment and a network of its own, as `flare_app.py SITES ROUNDS`.
It leaves the seconds of each round in times.json, in the working folder.
"""

import json
import sys
import time
from pathlib import Path

from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.workflows.model_controller import ModelController
from nvflare.job_config.api import FedJob
from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner


class DoNothing(Executor):
    """Replies with the request."""

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        return shareable


class TimeRounds(ModelController):
    """Sends every site one number, again and again."""

    def __init__(self, sites: int, rounds: int, out: str) -> None:
        super().__init__(persistor_id="")
        self.sites, self.rounds, self.out = sites, rounds, out

    def run(self) -> None:
        times = []
        for _ in range(self.rounds):
            began = time.perf_counter()
            replies = self.send_model_and_wait(data=FLModel(params={"x": 0.0}))
            times.append(time.perf_counter() - began)
            assert len(replies) == self.sites
        Path(self.out).write_text(json.dumps(times))


def simulate(sites: int, rounds: int) -> None:
    """Run the job with a process for each site."""
    job = FedJob(name="job", min_clients=sites)
    job.to_server(TimeRounds(sites, rounds, str(Path("times.json").absolute())))
    job.to_clients(DoNothing(), tasks=["train"])
    job.export_job(".")
    SimulatorRunner("job", "workspace", n_clients=sites, threads=sites).run()


if __name__ == "__main__":
    import flare_app  # FLARE names a job's classes by their module.

    flare_app.simulate(*map(int, sys.argv[1:]))
