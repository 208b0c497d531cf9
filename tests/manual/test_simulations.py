import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import iter_modules

import pytest
from support import close, estimates, r_figures

import trefed
from trefed import analyses
from trefed.report.names import file_stems
from trefed.results.performance import METRICS

SIMULATIONS = Path(__file__).parents[2] / "simulations"
FIGURES = {
    "flchain": {"flow", "survival", "forest", "spline", "subgroups", "convergence"}
    | {"rates", "standardised_rates", "standardised_ratios"},
    "immunisation": {"forest", "convergence", "group_spread", "margins", "differences"},
    "infert": {"forest"},
    "mgus": {"incidence", "survival", "forest", "convergence"},
    "nafld": {"flow", "survival", "forest", "convergence", "rates"},
    "nhefs": {"forest", "convergence", "overlap", "balance", "margins", "differences"},
    "pbc": {"forest", "convergence", "profile", "choice"},
    "nmes": {"forest", "convergence", "profile", "choice"},
    "prediction": {"forest", "spline", "convergence", "calibration", "decision"}
    | {"adjusted", "differences"}
    | {f"{name}_by_site" for name in METRICS},
    "rotterdam": {"forest", "path", "cross-validation", "learning", "calibration", "importance"},
}
MODELS = {"rotterdam": {"boosting.xgboost.json", "forest.xgboost.json", "network.safetensors"}}


def test_the_studies_cover_every_method_and_privacy():
    studies = {
        path.parent.name: tomllib.loads(path.read_text())
        for path in SIMULATIONS.glob("*/study.toml")
    }
    options = [table for study in studies.values() for table in study["analyses"].values()]
    methods = {module.name for module in iter_modules(analyses.__path__)}
    assert studies.keys() == FIGURES.keys()
    assert {table["method"] for table in options if "method" in table} == methods
    assert any("privacy" in table for table in options)


@pytest.mark.parametrize("name", FIGURES)
def test_a_study_runs_by_one_command(name, tmp_path):
    shutil.copytree(SIMULATIONS, tmp_path / "simulations")
    command = [sys.executable, "simulations/run.py", name]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    folder = tmp_path / "results"
    report = (folder / "report.html").read_text(encoding="utf-8")
    assert set(re.findall('data-kind="([^"]+)"', report)) == FIGURES[name]
    assert "ran the method" not in report
    assert ("At most ε = 3 and δ = 1e-06" in report) == (name == "nmes")
    assert {path.name for path in folder.iterdir()} >= MODELS.get(name, set())
    for stem in file_stems(trefed.load(folder / "results.json").analyses).values():
        assert (folder / f"tables/{stem}.statistics.csv").exists()
    if name == "nafld":
        fit = trefed.load(folder / "results.json")["through_the_heart"]
        assert estimates(fit) == close(r_figures("time_varying")["nafld"])


def test_a_strategy_runs_in_a_server_app_of_ones_own():
    printed = subprocess.check_output(
        [sys.executable, SIMULATIONS / "own_server_app.py"], text=True
    )
    chosen = {term: float(aic) for term, aic in re.findall(r"\+ (\w+): AIC (\S+)", printed)}
    assert chosen == close(r_figures("examples")["forward"])
