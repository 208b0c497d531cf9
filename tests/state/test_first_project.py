"""A project and a ticket of format 1, as 965ab93 wrote them for the private keys 1, 2 and 3."""

import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from deployment.rig import init
from probing import deal, glm, least_squares, people

from trefed.analyses import parse_study, strategies_for
from trefed.errors import StudyError
from trefed.protocol import Reply
from trefed.runtime.host import Host
from trefed.runtime.keys import write_private
from trefed.runtime.node import Node
from trefed.runtime.offline import answer
from trefed.runtime.project import Project
from trefed.runtime.site_file import SiteFile, SiteSettings, load_site
from trefed.runtime.submit import Researcher
from trefed.strategies.loop.study_run import StudyRun

WRITTEN = Path(__file__).with_name("first_format")
PEOPLE, SITES = people(), ("cardiff", "leeds")
STUDY = parse_study({"analyses": {"main": glm("income ~ age")}})
UPGRADE = r"`trefed init host` and then `trefed init project project\.toml host\.card`"


@pytest.fixture
def root(tmp_path):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
    keys = ["cardiff/site.key", "leeds/site.key", "analyst/researcher.key"]
    for name in (*SITES, "analyst", "hub"):
        (tmp_path / name).mkdir()
        shutil.copy(WRITTEN / "project.toml", tmp_path / name)
    for secret, name in enumerate(keys, 1):
        key = ec.derive_private_key(secret, ec.SECP256R1())
        write_private(tmp_path / name, key.private_bytes(*form, serialization.NoEncryption()))
    for name, rows in zip(SITES, deal(PEOPLE, 2).values(), strict=True):
        rows.write_parquet(tmp_path / name / "rows.parquet")
        (tmp_path / name / "site.toml").write_text(
            f'name = "{name}"\n[policy]\nmethods = ["glm"]\nreview = "automated"\n'
            '[datasets.main]\npath = "rows.parquet"\none_row_per_person = true'
        )
        path = tmp_path / name / "site.toml"
        SiteSettings.load(path).state_folder(path).prepare()
    shutil.copytree(WRITTEN, tmp_path / "analyst/runs")
    return tmp_path


def test_it_opens_with_its_fingerprint_but_runs_nothing_and_says_what_to_do(root):
    assert Project.load(root / "hub/project.toml").fingerprint == (
        "cbc9-490a-4373-9da6-3a6f-55ce-4225-cf8e"
    )
    with pytest.raises(StudyError, match=UPGRADE):
        Researcher(root / "analyst/project.toml")
    with pytest.raises(StudyError, match=UPGRADE):
        Host.load(root / "hub/project.toml")
    with pytest.raises(StudyError, match=UPGRADE):
        Node(SiteFile(root / "leeds/site.toml"))
    in_the_clear = StudyRun(STUDY, strategies_for(STUDY), SITES, "ab" * 16).request()
    assert Reply.unpack(answer(load_site(root / "leeds/site.toml"), in_the_clear)).refused


def test_after_those_two_commands_the_same_keys_run_a_study_and_the_ticket_opens(root, monkeypatch):
    monkeypatch.chdir(root / "hub")
    init("host")
    init("project", "project.toml", "host.card")
    for name in (*SITES, "analyst"):
        shutil.copy("project.toml", root / name)
    host, researcher = Host.load(Path("project.toml")), Researcher(root / "analyst/project.toml")
    assert host.project.format == 2

    ticket = researcher.ticket()
    assert ticket.name == "5dbe28d7"
    assert host.study(host.admit(ticket.submission.seal(researcher.post))) == STUDY

    given = researcher.sign(STUDY).submission
    run = StudyRun(STUDY, strategies_for(STUDY), SITES, given.run, given.opening, host.post)
    sites = {name: load_site(root / name / "site.toml") for name in SITES}
    while run.running:
        run.receive({name: answer(site, run.request()) for name, site in sites.items()})
    pooled = least_squares(PEOPLE, "income", "age")
    assert list(run.results()["main"].params) == pytest.approx(pooled, rel=1e-9)
