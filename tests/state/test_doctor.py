"""What an operator's commands find and refuse, with no process running."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from importlib.metadata import version
from pathlib import Path

import httpx
import polars as pl
import pytest
from hypothesis import given, strategies
from probing import glm
from state.real_sites import SITES, command, invoke, log_of, run, run_signed, share_cards, sign

from trefed.errors import StudyError
from trefed.privacy.policy import StandingApproval
from trefed.runtime import certificates, hub
from trefed.runtime.checks import Level
from trefed.runtime.link.route import Route
from trefed.runtime.link_checks import ask_hub
from trefed.runtime.monitor import Metric, exposition, listening_at
from trefed.runtime.notice import Notice
from trefed.runtime.project import Project
from trefed.runtime.site_file import load_site
from trefed.site.standing import Granted, Standing
from trefed.site.tidying import tidy


@pytest.fixture(autouse=True)
def no_link(monkeypatch):
    """These sites' hub is never started, so nothing is sent to its address."""

    def refuse(transport, request):
        raise httpx.ConnectError("refused", request=request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", refuse)


def findings(place, level="fault"):
    done = invoke("doctor", place)
    assert done.exit_code == 1, done.exception
    found = [line.split(maxsplit=1) for line in done.stdout.splitlines()]
    return dict(words.split(": ", 1) for kind, words in found if kind == level)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def with_person(site):
    edit(site, "one_row_per_person = true", 'person = "id"')
    return site.parents[1] / "s0.parquet"


def test_version():
    assert command("--version").startswith(f"trefed {version('trefed')} (Flower {version('flwr')}")


BREAKAGES = {
    "settings": (lambda site: edit(site, '"glm"', '"glmm2"'), "did you mean 'glmm'"),
    "key": (lambda site: site.with_name("site.key").chmod(0o644), "others can read"),
    "project": (lambda site: command("renew", "key", site), "lists another key"),
    "store": (lambda site: (site.parent / "state/state.db").write_bytes(b"x" * 9000), "damaged"),
    "dataset main": (lambda site: edit(site, '"id"', '"pid"'), "no column 'pid'"),
}


def test_doctor_names_each_fault_and_no_other(used, tmp_path):
    with_person(used)
    files = [*filter(Path.is_file, used.parent.iterdir()), used.parent / "state/state.db"]
    before = {path: path.read_bytes() for path in files}
    assert list(findings(used)) == ["link"]
    assert {path: path.read_bytes() for path in before} == before
    for name, (do, words) in BREAKAGES.items():
        do(used)
        found = findings(used)
        assert (found.keys() - {"link"}, words in found[name]) == ({name}, True)
        for path, content in before.items():
            path.write_bytes(content)
        used.with_name("site.key").chmod(0o600)
        command("accept", "move", used, "--by=operator", "--why=put back")
        before = {path: path.read_bytes() for path in before}


def test_doctor_finds_a_row_with_no_person_and_a_full_disk(new, monkeypatch):
    SITES["s0"].with_columns(pl.col("id").replace(0, None)).write_parquet(with_person(new))
    usage = shutil.disk_usage(new.parent)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    found = findings(new)
    assert (found.keys(), "has missing values" in found["dataset main"]) == (
        {"link", "disk", "dataset main"},
        True,
    )


@pytest.mark.parametrize(("days", "level"), [(179, "warning"), (-0.5, "fault")])
def test_certificates_warn_half_a_year_ahead_and_can_be_renewed(new, monkeypatch, days, level):
    root = new.parents[1]
    with monkeypatch.context() as patch:
        patch.setattr(certificates, "_LIFE", timedelta(days=days))
        command("renew", "certificates", root / "hub", "--now")
        command("renew", "card", root / "analyst/researcher.key")
    share_cards(root)
    assert "trefed renew certificates" in findings(new, level)["certificate"]
    assert "trefed renew certificates" in findings(root / "hub", level)["certificate"]
    assert "trefed renew card" in findings(root / "hub", "warning")["certificate of analyst"]

    command("renew", "card", root / "analyst/researcher.key")
    at_hub = f"--project={root / 'hub/project.toml'}"
    command("member", "add", root / "analyst/analyst.card", at_hub)
    command("renew", "certificates", root / "hub")
    assert "--switch" in findings(root / "hub", level)["certificate"]
    command("renew", "certificates", root / "hub", "--switch", "--force")
    assert {"certificate", "certificate of analyst", "TLS key"} < findings(
        root / "hub", "ok"
    ).keys()


@pytest.mark.parametrize(
    ("ahead", "level"),
    [(0, Level.OK), (9, Level.FAULT), (-30, Level.OK), (-100, Level.WARNING), (-400, Level.FAULT)],
)
def test_the_clock_is_held_to_the_superlinks_limits(monkeypatch, ahead, level):
    date = format_datetime(datetime.now(UTC) - timedelta(seconds=ahead), usegmt=True)
    answer = httpx.Response(404, headers={"date": date}, content=iter([b"\x1b not found"]))
    transport = httpx.MockTransport(lambda request: answer)
    monkeypatch.setattr(Route, "http", lambda route: httpx.Client(transport=transport))
    (clock,) = ask_hub(Route("127.0.0.1:1", None, None), "")
    assert (clock.name, clock.level) == ("clock", level)


def test_an_accepted_extract_is_the_only_one_that_is_read(new):
    data = with_person(new)
    assert "50 rows" in command("accept", "extract", new)
    assert run(new).status == "ok"
    SITES["s0"].head(40).drop("sex").write_parquet(data)
    assert "yet to run `trefed accept extract`" in run(new).error
    assert "trefed accept extract" in findings(new)["dataset main"]
    said = command("accept", "extract", new, "--by=operator")
    assert "Lost columns: sex." in said
    assert "About 80% of the last extract's people" in said
    assert "40" not in log_of(new)[-1]["summary"]
    assert run(new).status == "ok"

    SITES["s0"].with_columns(pl.col("id") + 1000).write_parquet(data)
    with pytest.raises(StudyError, match="only about 0% of the last extract's people"):
        command("accept", "extract", new)
    command("accept", "extract", new, "--new-ids")
    with pytest.raises(StudyError, match="did you mean 'main'"):
        command("accept", "extract", new, "--dataset=mian")


def test_a_project_is_accepted_only_by_its_fingerprint_and_ends_a_leavers_runs(used):
    root, pinned = used.parents[1], used.with_name("project.toml")
    sent, before = root / "hub/project.toml", pinned.read_bytes()
    command("init", "researcher", "s1", f"--folder={root / 'other'}")

    def accept():
        typed = Project.load(sent).fingerprint.upper().replace("-", " ")
        command("accept", "project", sent, used, f"--fingerprint={typed}")
        return load_site(used).store.open_runs()

    command("member", "add", root / "other/s1.card", f"--project={sent}")
    shown = invoke("accept", "project", sent, used)
    assert (shown.exit_code, shown.stdout.splitlines()[0]) == (1, "- researcher s1 is added")
    with pytest.raises(StudyError, match="does not have that fingerprint"):
        command(
            "accept", "project", sent, used, f"--fingerprint={Project.load(pinned).fingerprint}"
        )
    assert pinned.read_bytes() == before
    (begun,) = accept()
    with (store := load_site(used).store).transaction():
        for item, name in enumerate(["analyst", "s1"]):
            terms = StandingApproval(researcher=name)
            Standing(store).grant(
                Granted(item=item, terms=terms, by="a", why="b", since=0, until=2**40)
            )

    for name, words in (("s1", "site:s1 or researcher:s1"), ("analist", "did you mean 'analyst'")):
        with pytest.raises(StudyError, match=words):
            command("member", "remove", name, f"--project={sent}")
    command("member", "remove", "analyst", f"--project={sent}")
    assert accept() == []
    assert [one.terms.researcher for one in Standing(store).in_force()] == ["s1"]
    assert (log_of(used)[-1]["changes"], log_of(used)[-1]["ended"]) == (
        ["researcher analyst is removed"],
        [begun],
    )
    with pytest.raises(StudyError, match="only researcher"):
        command("member", "remove", "researcher:s1", f"--project={sent}")
    command("member", "remove", "s0", f"--project={sent}")
    with pytest.raises(StudyError, match="has no site 's0'"):
        accept()


def test_a_researchers_new_key_works_once_the_project_lists_it(new):
    root = new.parents[1]
    command("renew", "key", root / "analyst/researcher.key")
    with pytest.raises(StudyError, match="lists no researcher with the key"):
        run(new)
    share_cards(root)
    assert run(new).status == "ok"


@given(strategies.text(), strategies.booleans())
def test_a_notice_survives_as_a_fraction_of_the_heartbeat(fingerprint, has_fault):
    notice = Notice.of(fingerprint, has_fault=has_fault)
    assert Notice.within(10 + notice.fraction) == notice
    assert len(notice.troubles(fingerprint + "x")) == 1 + has_fault
    assert Notice.within(30.0) is None


def test_the_monitor_is_on_loopback_unless_told_and_escapes_its_labels():
    assert [listening_at(9464), listening_at("[::1]:80")] == [("127.0.0.1", 9464), ("::1", 80)]
    text = exposition([], [Metric("x_total", "X.", 2, {"dataset": 'a"\\\n'})])
    assert text.endswith(
        '# TYPE trefed_x_total counter\ntrefed_x_total{dataset="a\\"\\\\\\n"} 2.0\n'
    )


def test_a_hubs_log_stays_bounded_while_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "MOST_LOG_BYTES", 100)
    with (path := tmp_path / "a.log").open("ab", buffering=0) as log:
        for line in range(100):
            log.write(b"%9d\n" % line)
            hub.trim_log(path)
    kept = (tmp_path / "a.log.1").read_text() + path.read_text()
    assert list(map(int, kept.split())) == list(range(88, 100))


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_rates_no_unit_as_exposed(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "trefed")
    command("init", "coordinator", "127.0.0.1:443", f"--folder={tmp_path}")
    options = ["--methods=glm", "--one-row-per-person", f"--folder={tmp_path}"]
    command("init", "site", "a", sys.executable, *options)
    units = list(tmp_path.glob("*.service"))
    rate = ["systemd-analyze", "security", "--offline=true", "--threshold=20"]
    rated = [subprocess.run([*rate, unit], capture_output=True).returncode for unit in units]
    assert rated == [0, 0, 0]


def test_services_are_written_afresh_for_where_things_now_are(new):
    root = new.parents[1]
    assert command("renew", "services", root / "hub") == "They are up to date.\n"
    moved = (root / "hub").rename(root / "moved")
    assert command("renew", "services", moved).count("Wrote") == 3
    assert f'"{moved}/superlink.crt"' in (moved / "nginx.conf").read_text()
    assert f'"{root}/hub/superlink.crt"' in (moved / "nginx.conf.old").read_text()
    edit(new, "[policy]", 'mark = "/disk/mark"\n[policy]')
    command("renew", "services", new.parent)
    assert '"-/disk/mark"' in new.with_name("trefed-node.service").read_text()


def test_a_blurred_results_measures_go_once_its_run_has_and_blurring_stays_the_same(used):
    def count(table):
        return store.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    store, nearly_all = load_site(used).store, glm("income ~ age", where="id != 0")
    exact = count("measures"), count("sketches")
    first = run_signed(used, *sign(used, nearly_all))
    for _ in range(2):
        tidy(store)
    assert first.blurred
    assert count("sketches") > exact[1]
    with store.transaction():
        store.connection.execute("UPDATE runs SET written = 0")
    tidy(store)
    assert (count("runs"), count("measures"), count("sketches")) == (0, *exact)
    assert run_signed(used, *sign(used, nearly_all)).coefficients == first.coefficients
