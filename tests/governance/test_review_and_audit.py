import csv
import hashlib
import io
import json
import sqlite3
from contextlib import closing

import polars as pl
import pytest
from probing import Rounds, deal, glm, grid_of, least_squares, marked, people
from support import close, estimates
from typer.testing import CliRunner

import trefed.analyses
from trefed.analyses import find_analysis, parse_study, strategies_for
from trefed.cli import app
from trefed.errors import FederationError, TrefedError
from trefed.privacy.policy import Policy, StandingApproval
from trefed.report.terminal import describe
from trefed.runtime.embedded import EmbeddedGrid
from trefed.runtime.folders import write_federation
from trefed.runtime.site_file import load_site
from trefed.site.audit import Audit, BrokenChainError
from trefed.site.reviews import Reviews
from trefed.site.run import SiteRun
from trefed.strategies.loop import study_strategy as loop

PEOPLE = marked(people(150), "rare", [1, 4])
SITES = deal(PEOPLE)
MODEL = glm("income ~ age")


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.stdout


@pytest.fixture
def folders(tmp_path):
    """Return a function that writes three sites' folders and gives their site.toml files."""

    def write(**policy):
        files = {name: tmp_path / f"{name}.parquet" for name in SITES}
        for name, file in files.items():
            SITES[name].write_parquet(file)
        return write_federation(tmp_path / "sites", files, Policy(**policy), signed=False).sites

    return write


def started(sites):
    return closing(EmbeddedGrid(map(load_site, sites.values())))


def waiting(grid):
    return {site.name: Reviews(site.store).waiting() for site in grid.sites.values()}


def decide_all(grid, approved=True):
    decided = []
    for site in grid.sites.values():
        reviews = Reviews(site.store)
        for number, item in reviews.waiting().items():
            reviews.decide(number, approved=approved, by="checker", why="as planned")
            decided.append(item)
    return decided


def run_approving(rounds):
    items = []
    while rounds.strategy.running:
        rounds.until_held()
        items += decide_all(rounds.grid)
    return items


def test_by_default_a_real_site_waits_for_a_person_and_a_simulated_one_does_not(tmp_path):
    files = {name: tmp_path / f"{name}.parquet" for name in SITES}
    for name, file in files.items():
        SITES[name].write_parquet(file)
    folders = write_federation(tmp_path / "sites", files, Policy(methods=["glm"]))
    real = folders.sites["s0"]
    real.write_text(real.read_text().replace("simulated = true", ""))
    modes = [load_site(site).policy.review for site in folders.sites.values()]
    assert modes == ["semi-automated", "automated", "automated"]


def test_semi_automated_needs_one_approval_and_reads_nothing_before_it():
    with grid_of(SITES, review="semi-automated") as grid:
        rounds = Rounds(grid, main=MODEL, other=glm("income ~ absent")).step(3)
        assert rounds.statuses() == rounds.statuses("other") == ["review"] * 3
        assert [item.kind for item in run_approving(rounds)] == ["study"] * 3
    assert estimates(rounds.outcome()) == close(least_squares(PEOPLE, "income", "age"))
    assert "no column" in rounds.outcome("other").error


def test_a_finding_is_approved_once_for_a_fit():
    frame = marked(PEOPLE, "w", [1], 1e6, pl.col("age"))
    model = glm("ill ~ age", family="binomial", weights="w", weight_type="sampling")
    with grid_of(deal(frame), review="semi-automated", differencing=False) as grid:
        rounds = Rounds(grid, main=model)
        replies = [item for item in run_approving(rounds) if item.kind == "reply"]
    assert rounds.outcome().status == "ok"
    findings = [str(found.refused) for item in replies for found in item.findings]
    assert len(set(findings)) == len(findings)
    assert any("weight" in words for words in findings)
    assert len(replies) < len(rounds.outcome().trace)


def test_manual_holds_every_reply():
    with grid_of(SITES, review="manual") as grid:
        rounds = Rounds(grid, main=MODEL)
        kinds = []
        while rounds.strategy.running:
            rounds.until_held()
            if rounds.strategy.running:
                parts = [reply.parts["main"] for reply in rounds.replies.values()]
                assert not any(part.share or part.offers for part in parts)
            kinds += [item.kind for item in decide_all(grid)[:1]]
    assert kinds == ["study", "reply", "reply", "reply"]
    assert estimates(rounds.outcome()) == close(least_squares(PEOPLE, "income", "age"))


def test_manual_holds_tokens_and_the_names_that_they_prove():
    kind = pl.when(pl.int_range(pl.len()) < 4).then(pl.lit("odd")).otherwise(pl.lit("usual"))
    sites = {name: rows.with_columns(kind=kind) for name, rows in SITES.items()}
    with grid_of(sites, review="manual") as grid:
        rounds = Rounds(grid, main=glm("income ~ kind"))
        offered = []
        for _ in range(4):
            rounds.until_held()
            parts = [reply.parts["main"] for reply in rounds.replies.values()]
            assert not any(part.tokens or part.offers for part in parts)
            offered += [offer.levels for offer in decide_all(grid)[0].offers.values()]
        run_approving(rounds)
    assert offered == [["usual"], ["usual"], ["odd", "usual"]]
    assert rounds.outcome().levels == {"kind": ["odd", "usual"]}


def test_no_question_is_answered_while_a_study_waits():
    with grid_of(SITES) as free:
        task = Rounds(free, main=MODEL).step().request().tasks["main"]
    with grid_of(SITES, review="semi-automated") as grid:
        rounds = Rounds(grid, main=MODEL).step()
        request = rounds.request()
        request.tasks["main"] = task
        rounds.send(request)
    assert rounds.statuses() == ["refused"] * 3


@pytest.mark.parametrize(
    ("approval", "held"),
    [
        ({"dataset": "data", "columns": ["age", "Income"], "methods": ["glm"]}, False),
        ({}, False),
        ({"researcher": "other"}, True),
        ({"dataset": "genes"}, True),
        ({"columns": ["age"]}, True),
        ({"methods": ["cox"]}, True),
    ],
)
def test_standing_approval(monkeypatch, approval, held):
    monkeypatch.setattr(SiteRun, "researcher", "researcher")
    given = [StandingApproval(**{"researcher": "researcher", **approval})]
    with grid_of(SITES, review="semi-automated", standing_approvals=given) as grid:
        assert (Rounds(grid, main=MODEL).until_held().outcome() is None) == held


@pytest.mark.parametrize("approved", [True, False])
def test_the_last_sign_off(approved):
    with grid_of(SITES) as grid:
        next(iter(grid.sites.values())).policy = Policy(review="automated", sign_off=True)
        rounds = Rounds(grid, main=MODEL).until_held()
        assert rounds.outcome() is None
        (item,) = decide_all(grid, approved)
        outcome = rounds.until_held().outcome()
    slope = least_squares(PEOPLE, "income", "age")[1]
    assert float(next(iter(item.finished.tables.values()))[2][1]) == close(slope, rel=1e-3)
    if approved:
        assert estimates(outcome)[1] == close(slope)
    else:
        assert outcome.error == "site s0: its output checker rejected the results"


def test_the_researcher_sees_where_the_study_waits(monkeypatch):
    monkeypatch.setattr(loop, "_REVIEW_PAUSE", 0.0)
    lines = []
    with grid_of(SITES) as grid:
        list(grid.sites.values())[1].policy = Policy(review="semi-automated")

        def progress(state):
            lines.append(describe(state))
            if state.exchanges == 4 and not state.waiting_for:
                decide_all(grid)

        assert grid.run_study(parse_study({"analyses": {"main": MODEL}}), progress).ok
    assert any("waiting for review at s1" in line for line in lines)


@pytest.mark.parametrize("verdict", ["--approve", "--reject"])
def test_a_checker_decides_a_flagged_reply_across_a_restart(folders, verdict):
    sites = folders(review="semi-automated", differencing=False)
    with started(sites) as grid:
        rounds = Rounds(grid, main=glm("income ~ rare")).until_held()
        assert "income ~ rare" in command("review", sites["s0"], 1)
        decide_all(grid)
        rounds.until_held().step()
    assert rounds.statuses() == ["ok", "review", "ok"]

    assert "Nothing is waiting" in command("review", sites["s0"])
    assert "reply" in command("review", sites["s1"])
    shown = command("review", sites["s1"], 2)
    assert "One group of `rare` has too few people" in shown
    assert "people in the smallest cell: 2" in shown
    assert "Goes out: rows used = 50" in shown
    assert any(line.split() == ["rare", "2", "2"] for line in shown.splitlines())
    for incomplete in ([2, verdict], [2, "--by", "me"], [9, verdict, "--by", "me", "--why", "x"]):
        with pytest.raises(TrefedError):
            command("review", sites["s1"], *incomplete)
    command("review", sites["s1"], 2, verdict, "--by", "checker", "--why", "a private reason")

    with started(sites) as rounds.grid:
        outcome = rounds.until_held().outcome()
    assert "a private reason" in command("audit", sites["s1"])
    if verdict == "--approve":
        assert estimates(outcome) == close(least_squares(PEOPLE, "income", "rare"))
    else:
        assert "rejected" in outcome.error
        assert "private" not in outcome.error


def test_the_history_is_remembered_across_a_restart(folders):
    sites = folders()
    for where, blurred in [("id >= 0", False), ("id != 7", True), ("id >= 30", False)]:
        with started(sites) as grid:
            outcome = Rounds(grid, main=MODEL | {"where": where}).until_held().outcome()
        assert outcome.blurred == blurred


@pytest.fixture
def logged(folders):
    sites = folders()
    with started(sites) as grid:
        Rounds(grid, main=MODEL, **{"=other": glm("income ~ rare")}).until_held()
    return sites["s1"]


def test_the_log_holds_each_ingress_decision_and_egress(logged):
    entries = json.loads(command("audit", logged, "--format", "json"))
    fitting = [e for e in entries if e.get("analysis") == "main" and e["round"] == 2]
    assert [entry["event"] for entry in fitting] == ["ingress", "decision", "egress"]
    assert len(fitting[0]["asks"][0]["parameters"]["parameters"]) == 2
    assert fitting[2]["sums"]["0/information"] == [2, 2]
    assert "income ~ age" in entries[0]["study"]
    assert any("refused: a small cell" in entry["summary"] for entry in entries)

    previous = "0" * 64
    rows = list(csv.DictReader(io.StringIO(command("audit", logged, "--format", "csv"))))
    for row in rows:
        previous = hashlib.sha256(f"{previous}\n{row['text']}".encode()).hexdigest()
        assert row["hash"] == previous
    assert "'=other" in {row["analysis"] for row in rows}
    assert f"{len(entries)} entries is intact" in command("audit", logged, "--verify")
    assert json.loads(command("audit", logged, "--format", "json", "--run", "none")) == []


@pytest.mark.parametrize(
    "tampering",
    [
        "UPDATE audit SET text = replace(text, 'refused', 'released')",
        "DELETE FROM audit WHERE number = 3",
        "DELETE FROM audit WHERE number > 5",
    ],
)
def test_tampering_shows(logged, tampering):
    head = command("audit", logged, "--verify").split()[-1]
    command("audit", logged, "--verify", "--head", head)
    with closing(sqlite3.connect(logged.parent / "state" / "state.db")) as database, database:
        database.execute(tampering)
    with pytest.raises(BrokenChainError):
        command("audit", logged, "--verify", "--head", head)


def test_if_logging_fails_nothing_leaves():
    with grid_of(SITES) as grid:
        rounds = Rounds(grid, main=MODEL).step()
        store = next(iter(grid.sites.values())).store
        before = len(list(Audit(store).entries()))
        store.connection.execute(
            "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'full'); END"
        )
        with pytest.raises(FederationError, match="site s0: it failed"):
            rounds.step()
        assert rounds.replies["s0"].parts == {}
        assert len(list(Audit(store).entries())) == before

        store.connection.execute("DROP TRIGGER full")
        outcome = rounds.until_held().outcome()
    assert estimates(outcome) == close(least_squares(PEOPLE, "income", "age"))


STUDY = """
[derive]
old = "age > 65"
[analyses.main]
method = "glm"
formula = "ill ~ old + poly(bmi, 2)"
family = "binomial"
"""


def test_the_plan_states_everything_that_a_run_moves(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    text = command("plan", tmp_path / "study.toml")
    for words in ["`age`, `bmi`, `ill`", "knots of `poly(bmi, 2)`", "10 people", "Signature"]:
        assert words in text

    study = trefed.analyses.load_study(tmp_path / "study.toml")
    steps = find_analysis("glm").client.steps(study.analyses["main"])
    with grid_of(SITES) as grid:
        loop.StudyStrategy(study, strategies_for(study), list(SITES)).start(grid)
        entries = [e.fields for e in Audit(next(iter(grid.sites.values())).store).entries()]
    asked = {ask["step"] for entry in entries for ask in entry.get("asks", [])}
    assert {"newton", "term_powers"} <= asked
    assert all(steps[name].meaning in text for name in asked)


def test_the_plan_fails_where_a_policy_would_refuse(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "policy.toml").write_text('columns = ["ill", "bmi"]')
    with pytest.raises(TrefedError, match="the column 'age'"):
        command("plan", tmp_path / "study.toml", "--policy", tmp_path / "policy.toml")
