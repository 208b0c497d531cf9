"""The engines that rehearse a study in other processes."""

import json
import site
import sys
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import httpx
import tomli_w

from trefed.analyses import parse_results
from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.options.study import Study, study_text
from trefed.polling import polls
from trefed.privacy.policy import Policy
from trefed.results.study import StudyResults
from trefed.runtime.bundle import app_config
from trefed.runtime.flower_simulation import DEFAULTS, PROGRESS_LINE
from trefed.runtime.folders import as_files, policy_table
from trefed.runtime.local import LocalFederation
from trefed.runtime.processes import Processes, free_port, scratch_folder
from trefed.runtime.submit import Remote, Report
from trefed.runtime.superlink import LOOPBACK, SUPERLINK_ENVIRONMENT
from trefed.strategies.loop.study_strategy import Progress

_STARTUP = 300.0


class Rehearsal:
    """Runs studies as `trefed run` does, on a federation that lasts until it is closed.

    With a `lead`, that site is the host. A site's data may be a file or a frame.
    """

    def __init__(
        self,
        sites: Mapping[str, Source],
        policy: Policy,
        *,
        stock: bool = False,
        lead: str | None = None,
    ) -> None:
        if lead is not None and lead not in sites:
            raise StudyError(f"the lead '{lead}' is not one of the sites {', '.join(sites)}")
        with ExitStack() as starting:
            root = starting.enter_context(scratch_folder())
            files = as_files(sites, root)
            self._local = LocalFederation(root, files, policy, stock=stock, lead=lead)
            starting.enter_context(self._local).start_all()
            self._remote = Remote(self._local.folders.project)
            self.close = weakref.finalize(self, starting.pop_all().close)

    def run_study(self, study: Study, progress: Report = lambda progress: None) -> StudyResults:
        """Run a study to its end."""

        def watch(latest: Progress) -> None:
            self._local.check()
            progress(latest)

        if not self.close.alive:
            raise StudyError("the federation has been closed")
        results = self._remote.run_study(study, watch)
        return results.model_copy(update={"simulated": True})

    def print_site_logs(self) -> None:
        """Show what real sites would keep to themselves."""
        local = self._local
        _print_logs(local.log(local.process_of(site)) for site in local.folders.sites)


def run_on_flwr(
    study: Study,
    files: Mapping[str, Path],
    policy: Policy,
    progress: Report,
    *,
    site_logs: bool = False,
) -> StudyResults:
    """Run a study in Flower's Simulation Runtime, through `flwr run` and a SuperLink of its own."""
    if find_spec("ray") is None:
        raise StudyError("the flwr engine needs `pip install 'trefed[simulation]'`")
    with scratch_folder() as root, Processes(root, quiet_ray(root)) as processes:
        port = free_port()
        _write_app(root, study, files, policy, port)
        link = ["flower-superlink", "--insecure", "--simulation", f"--host={LOOPBACK}"]
        processes.start("superlink", *link, f"--port={port}", environment=SUPERLINK_ENVIRONMENT)
        for _ in polls(_STARTUP):
            processes.check()
            if is_up(port):
                break
        nodes = f"num-supernodes={len(files)} client-resources-num-cpus=1"
        run = processes.start(
            "flwr", "flwr", "run", root / "app", "--stream", "--federation-config", nodes
        )
        with processes.log("flwr").open(encoding="utf-8", errors="replace") as output:
            for _ in polls():
                ended = run.poll() is not None
                for line in output.readlines():
                    if line.startswith(PROGRESS_LINE) and line.endswith("}\n"):
                        progress(Progress(**json.loads(line.removeprefix(PROGRESS_LINE))))
                if ended:
                    break
        if site_logs:
            _print_logs([processes.log("flwr")])
        if not (root / "results.json").exists():
            raise processes.failure("flwr")
        return parse_results((root / "results.json").read_bytes())


def quiet_ray(home: Path) -> dict[str, str]:
    """Return an environment in which Ray listens on loopback, and contacts nothing.

    Even with usage statistics off, Ray asks the clouds' metadata addresses where it is running,
    unless the home folder has a cluster configuration.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ADDRESS": "local",
    }


def _write_app(
    root: Path, study: Study, files: Mapping[str, Path], policy: Policy, port: int
) -> None:
    paths = {name: str(root / f"{name}.toml") for name in ("sites", "policy")}
    config = {**DEFAULTS, **paths, "study": str(root / "study.json"), "out": str(root)}
    connection = {"address": f"{LOOPBACK}:{port}", "insecure": True}
    texts = {
        "study.json": study_text(study),
        "sites.toml": tomli_w.dumps({name: str(file.absolute()) for name, file in files.items()}),
        "policy.toml": tomli_w.dumps(policy_table(policy)),
        "app/pyproject.toml": app_config(config),
        "flwr/config.toml": tomli_w.dumps({"superlink": {"default": "own", "own": connection}}),
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")


def is_up(port: int) -> bool:
    """Tell whether a SuperLink without TLS answers on a loopback port."""
    try:
        return httpx.get(f"http://{LOOPBACK}:{port}/health").is_success
    except httpx.TransportError:
        return False


def _print_logs(paths: Iterable[Path]) -> None:
    for path in paths:
        sys.stderr.write(path.read_text("utf-8", "replace"))
