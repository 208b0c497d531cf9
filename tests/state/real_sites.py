"""Three sites that `trefed init` made, answering in this process."""

import json
import shutil
from contextlib import closing

from probing import deal, glm, people
from typer.testing import CliRunner

from trefed.analyses import parse_study, strategies_for
from trefed.cli import app
from trefed.runtime.embedded import EmbeddedGrid
from trefed.runtime.host import Host
from trefed.runtime.site_file import load_site
from trefed.runtime.submit import Researcher
from trefed.strategies.loop.study_strategy import Deployment, StudyStrategy

SITES = deal(people(150))
POLICY = '[policy]\nreview = "automated"\nmin_count = 17\nforbidden_columns = ["bmi"]\n'


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def command(*arguments):
    done = invoke(*arguments)
    if done.exception:
        raise done.exception
    return done.stdout


def init_site(root, name, folder):
    options = ["--methods=glm", "--one-row-per-person", f"--folder={folder}"]
    command("init", "site", name, root / f"{name}.parquet", *options)


def share_cards(root):
    command("init", "project", *root.glob("*/*.card"), f"--folder={root / 'hub'}")
    for name in (*SITES, "analyst"):
        shutil.copy(root / "hub/project.toml", root / name)


def sign(site, analysis, **tables):
    study = parse_study({"analyses": {"main": analysis}, **tables})
    return study, Researcher(site.parents[1] / "analyst/project.toml").sign(study).submission


def run(site, formula="income ~ age"):
    return run_signed(site, *sign(site, glm(formula)))


def run_signed(site, study, signed):
    root = site.parents[1]
    sites = [load_site(root / name / "site.toml") for name in SITES]
    deployment = Deployment(
        signed.run, signed.opening, post=Host.load(root / "hub/project.toml").post
    )
    strategy = StudyStrategy(study, strategies_for(study), list(SITES), deployment=deployment)
    with closing(EmbeddedGrid(sites)) as grid:
        strategy.start(grid)
    for each in sites:
        each.store.connection.close()
    return strategy.results().analyses["main"]


def log_of(site):
    return json.loads(command("audit", site, "--format=json"))
