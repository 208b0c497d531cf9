"""Whole studies on linked tables: their answers, and the rules that cover them."""

import json
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from probing import glm, least_squares, people
from support import close, estimates, failure, fit, forget_between_rounds, rdata
from typer.testing import CliRunner

import trefed
from trefed.analyses import parse_study
from trefed.cli import app
from trefed.data.dataset import Dataset
from trefed.data.linked.links import Links
from trefed.data.private_rows import private_rows
from trefed.data.site_tables import tables_of
from trefed.data.tables import Table
from trefed.errors import StudyError
from trefed.options.pooling import pools_counts
from trefed.options.study import study_text
from trefed.privacy.policy import Policy, StandingApproval
from trefed.report.plan import refusals, statement
from trefed.runtime.embedded import EmbeddedGrid
from trefed.runtime.folders import write_federation
from trefed.runtime.site_file import load_site
from trefed.site.ledger import Ledger

PEOPLE = people()
_rng = np.random.default_rng(1)
EVENTS = pl.DataFrame(
    {
        "id": [*_rng.integers(600, size=2000), 7],
        "code": [*_rng.choice(["A", "B", "C"], 2000), "RARE"],
        "day": _rng.integers(-500, 500, 2001),
        "result": [*_rng.integers(80, 240, 2000) / 4, 41.37],
    }
)


def dealt(cohort=PEOPLE, events=EVENTS):
    return {
        f"s{k}": {
            name: frame.filter(pl.col("id") % 3 == k)
            for name, frame in {"people": cohort, "events": events}.items()
        }
        for k in range(3)
    }


def setting(codelists=None, **derive):
    return {
        "cohort": {"dataset": "people", "person": "id"},
        "codelists": codelists or {},
        "derive": {
            k: v if isinstance(v, str) else {"from": "events", **v} for k, v in derive.items()
        },
    }


def counted(cohort, events, name="n"):
    counts = events.group_by("id").len(name)
    return cohort.join(counts, on="id", how="left", maintain_order="left").fill_null(0)


HAS_A = {"take": "any", "where": "code == 'A'"}
COUNT = {"take": "count"}


def test_real_records_give_the_answer_of_a_join_by_hand():
    cohort = rdata("survival", "nafld1").drop_nulls("bmi")
    events = rdata("survival", "nafld3")
    study = setting(
        {"heart": ["MI", "heart failure", "afib"]},
        onset={"take": "min", "value": "days", "where": "event in heart"},
        n={"take": "count", "where": "days > onset & days < futime"},
    )
    heart = pl.col("event").is_in(["MI", "heart failure", "afib"])
    later = events.join(cohort, on="id").filter(
        pl.col("days") > pl.col("days").filter(heart).min().over("id"),
        pl.col("days") < pl.col("futime"),
    )
    result = fit(dealt(cohort, events), study=study, **glm("bmi ~ age + n"))
    assert not result.blurred
    assert estimates(result) == close(least_squares(counted(cohort, later), "bmi", "age", "n"))


def test_a_folder_of_tables_on_the_command_line(tmp_path):
    for site, tables in dealt().items():
        (tmp_path / site).mkdir()
        tables["people"].write_csv(tmp_path / site / "people.csv")
        tables["events"].write_parquet(tmp_path / site / "events.parquet")
    (tmp_path / "codes.csv").write_text("code,term\nA,first\nB,second\n")
    (tmp_path / "study.toml").write_text("""
        cohort = { dataset = "people", person = "id" }
        codelists.some.file = "codes.csv"
        derive.n = { from = "events", where = "code in some", take = "count" }
        analyses.main = { method = "glm", formula = "bmi ~ n" }
    """)
    given = [tmp_path / name for name in ("study.toml", "s0", "s1", "s2")]
    done = CliRunner().invoke(app, list(map(str, ["simulate", *given, "--out", tmp_path / "out"])))
    assert done.exit_code == 0, done.output
    result = trefed.load(tmp_path / "out/results.json")["main"]
    pooled = counted(PEOPLE, EVENTS.filter(pl.col("code").is_in(["A", "B"])))
    intercept, slope = least_squares(pooled, "bmi", "n")
    assert estimates(result) == close([intercept, slope])
    assert list(result.predict({"n": [2]})) == close([intercept + 2 * slope])
    with pytest.raises(StudyError, match="no column 'n'; add one that holds count of the records"):
        result.predict({"age": [2]})


@pytest.mark.parametrize(
    ("files", "tables"),
    [
        ({"people": ["id", "age"], "events": ["id", "code"]}, ["events", "people"]),
        ({"north": ["id", "age"], "south": ["id", "age", "bmi"]}, ["data"]),
        ({"part-0": ["id", "age"], "part-1": ["id", "bmi"]}, ["data"]),
    ],
)
def test_a_folder_of_parquet_may_be_one_table(tmp_path, files, tables):
    for name, columns in files.items():
        pl.DataFrame({k: [1] for k in columns}).write_parquet(tmp_path / f"{name}.parquet")
    assert list(tables_of(tmp_path)) == tables


def test_a_site_that_is_not_chosen_needs_no_records():
    sites = dealt() | {"other": PEOPLE.head(50)}
    with trefed.simulate(sites, **setting(n=COUNT)) as federation:
        result = federation.glm("bmi ~ n", sites=["s0", "s1", "s2"])
    assert estimates(result) == close(least_squares(counted(PEOPLE, EVENTS), "bmi", "n"))
    assert "it has no dataset 'events'" in failure(sites, None, setting(n=COUNT), **glm("bmi ~ n"))


def test_a_code_list_tests_the_cohorts_columns_too():
    study = setting(
        {"women": {"codes": {"F": "woman"}}}, kind="coalesce(category(sex, women), 'x')"
    )
    result = fit(dealt(), study=study, **glm("bmi ~ age", where="sex in women & kind == 'woman'"))
    assert estimates(result) == close(least_squares(PEOPLE.filter(sex="F"), "bmi", "age"))


@pytest.mark.parametrize(
    ("derive", "words"),
    [
        ({"x": {"take": "min"}}, "needs a value"),
        ({"x": {"take": "last", "value": "day"}}, "needs order_by"),
        ({"x": {"take": "any", "value": "day"}}, "needs no value"),
        ({"x": {"take": "median", "value": "day"}}, "it must be 'any'"),
        ({"x": {"take": "any", "wehre": "day > 0"}}, "did you mean 'where'"),
        ({"x": {"take": "any", "where": "code in lsit"}}, "did you mean 'list'"),
        ({"x": {"take": "any", "where": "day + 1 in list"}}, "needs a column and a code list"),
        ({"x": {"take": "any", "where": "pg_sleep(1)"}}, "not one of the allowed functions"),
        ({"x": "category(sex, list)"}, "gives each code a category"),
        ({"x": {"take": "any", "where": "day > y"}, "y": "x + 1"}, "derived from itself"),
        ({"x": {"take": "any", "where": "day > y"}, "y": "predict(other)"}, "the prediction 'y'"),
    ],
)
def test_a_slip_in_the_study_is_named(derive, words):
    with pytest.raises(StudyError, match=words):
        parse_study(setting({"list": ["A"]}, **derive) | {"analyses": {"main": glm("bmi ~ x")}})


def test_a_study_travels_whole_and_names_no_file():
    given = setting({"list": {"codes": {"007": "a"}, "match": "prefix"}}, x=HAS_A)
    study = parse_study(given | {"analyses": {"main": glm("bmi ~ x")}})
    travelled = json.loads(study_text(study))
    assert parse_study(travelled) == study
    with pytest.raises(StudyError, match="unknown option 'file'"):
        parse_study(travelled | {"codelists": {"list": {"file": "codes.csv"}}})


def test_a_name_that_could_mean_two_things_is_refused():
    derive = {"day": "age - 60", "x": {"take": "count", "where": "day > 0"}}
    assert "cohort.NAME" in failure(dealt(), study=setting(**derive), **glm("bmi ~ x"))
    derive["x"]["where"] = "events.day > 0 & cohort.day > 0"
    events = EVENTS.join(PEOPLE, on="id").filter(pl.col("day") > 0, pl.col("age") > 60)
    result = fit(dealt(), study=setting(**derive), **glm("bmi ~ x"))
    assert estimates(result) == close(least_squares(counted(PEOPLE, events), "bmi", "n"))


@pytest.mark.parametrize(
    "summary",
    [
        {"take": "any", "where": "code in rare"},
        {"take": "count", "where": "code in rare"},
        {"take": "max", "value": "result", "where": "code in rare"},
        {"take": "first", "value": "result", "order_by": "day", "where": "cohort.id == 7"},
        # The total is a whole number but for one person's result.
        {"take": "sum", "value": "result", "where": "code == 'A' | code in rare"},
        {"take": "sum", "value": "result", "where": "!(code != 'A' & !(code in rare))"},
        {"take": "sum", "value": "day + 1e-6 * result * (code in rare)"},
        {"take": "max", "value": "ifelse(code in rare, 500 + result / 100, day)"},
        {"take": "sum", "value": "day + 1e-6 * income * 0 ^ abs(cohort.id - 7)"},
    ],
)
@pytest.mark.parametrize("formula", ["bmi ~ x", "x ~ age", "bmi ~ I(age + x)"])
def test_one_persons_records_reach_no_model(summary, formula):
    error = failure(dealt(), study=setting({"rare": ["RARE"]}, x=summary), **glm(formula))
    assert "min_count" in error
    assert "s1" not in error


def test_one_persons_records_reach_no_table():
    study = setting(
        {"rare": ["RARE"]},
        has={"take": "any", "where": "code in rare"},
        most={"take": "max", "value": "result", "where": "code in rare"},
    )
    text = fit(dealt(), study=study, method="describe", columns=["has", "most"]).model_dump_json()
    assert "41.37" not in text
    assert json.loads(text)["blurred"]
    hidden = setting(x={"take": "sum", "value": "result", "where": "code == 'A' | code == 'RARE'"})
    assert "min_count" in failure(dealt(), study=hidden, method="describe", columns=["x"])


@pytest.mark.parametrize(
    "derive",
    [
        # Dozens of records are so late, but they are the first of only one person.
        {"x": {"take": "min", "value": "day + 1e-6 * result * (day > 490)"}},
        {"x": {"take": "first", "value": "day + 1e-6 * result * (day > 490)", "order_by": "day"}},
        {"x": {"take": "sum", "value": "day + 1e-6 * dose"}},
        {"x": {"take": "max", "value": "day + 1e-6 * transplants"}},
        {
            "usual": {"take": "mean", "value": "result"},
            "x": {"take": "sum", "value": "day + 1e-6 * (result - usual)", "where": "dose == 0"},
        },
    ],
)
def test_a_summary_hides_no_one_in_its_digits(derive):
    events = EVENTS.with_columns(dose=37 * (pl.col("code") == "RARE"))
    cohort = PEOPLE.with_columns(transplants=3 * (pl.col("id") == 7))
    error = failure(
        dealt(cohort, events), study=setting(**derive), method="describe", columns=["x"]
    )
    assert "min_count" in error


def test_one_summary_cannot_cancel_part_of_another_but_for_one_person():
    study = setting(
        packed={"take": "sum", "value": "1000 * day + result"},
        most={"take": "sum", "value": "result", "where": "code != 'RARE'"},
        x="packed - most",
    )
    assert fit(dealt(), study=study, method="describe", columns=["x"]).blurred


def test_a_summary_of_two_ordinary_columns_is_exact():
    study = setting(x={"take": "sum", "value": "result * day"})
    totals = EVENTS.group_by("id").agg(x=(pl.col("result") * pl.col("day")).sum())
    result = fit(dealt(), study=study, **glm("bmi ~ x"))
    assert not result.blurred
    assert estimates(result) == close(least_squares(PEOPLE.join(totals, on="id"), "bmi", "x"))


def test_two_lists_that_differ_in_one_person_are_blurred():
    with trefed.simulate(dealt()) as federation:

        def fitted(codes):
            study = setting({"some": codes}, n={"take": "count", "where": "code in some"})
            return federation.using(**study).glm("bmi ~ n")

        assert [fitted(codes).blurred for codes in (["A"], ["B"], ["A", "RARE"])] == [0, 0, 1]


@pytest.mark.parametrize("where", ["cohort.v == '2020-01-01'", "day > date(cohort.v)"])
def test_a_fault_that_one_person_trips_names_no_site(where):
    study = setting(v="ifelse(id == 7 & income > 100, 1, NA)", x={"take": "any", "where": where})
    error = failure(dealt(), study=study, **glm("bmi ~ x"))
    assert "'x' or 'v' is used as a date" in error
    assert "s1" not in error


@pytest.mark.parametrize("order", [1, -1])
def test_records_used_as_rows_and_also_summarised_are_blurred(order):
    as_rows = {"cohort": {"dataset": "events", "person": "id"}}
    summed = setting(result={"take": "sum", "value": "result", "where": "code != 'RARE'"})
    with trefed.simulate(dealt()) as federation:
        results = [federation.using(**one).glm("result ~ 1") for one in [as_rows, summed][::order]]
    assert [result.blurred for result in results] == [False, True]


@pytest.mark.parametrize(("outcome", "is_blurred"), [("day", False), ("result", True)])
@pytest.mark.parametrize("order", [1, -1])
def test_a_model_of_records_may_adjust_for_another_columns_baseline(outcome, is_blurred, order):
    study = setting(x={"take": "first", "value": "result", "order_by": "day"})
    study["cohort"]["dataset"] = "events"
    with trefed.simulate(dealt(), **study) as federation:
        fits = [federation.glm(f"{outcome} ~ {terms}") for terms in ["1", "x"][::order]]
    assert [one.blurred for one in fits] == [False, is_blurred]
    rows = EVENTS.with_columns(x=pl.col("result").sort_by("day", "result").first().over("id"))
    if not is_blurred:
        assert estimates(fits[::order][1]) == close(least_squares(rows, outcome, "x"))


@pytest.mark.parametrize(("where", "is_blurred"), [(None, False), ("code != 'RARE'", True)])
def test_a_persons_mean_beside_the_records_themselves(where, is_blurred):
    study = setting(x={"take": "mean", "value": "result", "where": where})
    study["cohort"]["dataset"] = "events"
    assert fit(dealt(), study=study, **glm("day ~ result + x")).blurred == is_blurred


ONE = PEOPLE.filter(sex="F", ill=1)["id"][0]


@pytest.mark.parametrize(
    ("table", "where", "is_blurred"),
    [
        ("people", f"sex == 'F' & ill == 1 & cohort.id != {ONE}", True),
        ("events", f"cohort.sex == 'F' & ill == 1 & cohort.id != {ONE}", True),
        ("events", "cohort.sex == 'F' & ill == 1 & code == 'A'", False),
    ],
)
@pytest.mark.parametrize("use", [{"formula": "x ~ 1"}, {"formula": "age ~ 1", "where": "x == 1"}])
def test_a_summary_that_is_all_but_a_cross_product_is_blurred(table, where, is_blurred, use):
    everyone = pl.concat([EVENTS, PEOPLE.select("id", code=pl.lit("D"))], how="diagonal")
    study = setting(x={"from": table, "take": "any", "where": where})
    with trefed.simulate(dealt(events=everyone), **study) as federation:
        assert not federation.glm("bmi ~ sex + ill").blurred
        assert federation.glm(**use).blurred == is_blurred


def test_a_new_name_does_not_hide_that_two_summaries_were_crossed():
    has_b = {"take": "any", "where": "code == 'B'"}
    one = min(set(EVENTS.filter(code="A")["id"]) & set(EVENTS.filter(code="B")["id"]))
    with trefed.simulate(dealt()) as federation:
        assert not federation.using(**setting(a=HAS_A, b=has_b)).glm("bmi ~ a + b").blurred
        renamed = setting(c=HAS_A, d=has_b, x=f"c == 1 & d == 1 & id != {one}")
        assert federation.using(**renamed).glm("x ~ 1").blurred


def test_one_persons_value_cannot_dominate():
    events = EVENTS.with_columns(pl.col("result").replace(41.37, 1e7))
    study = setting(x={"take": "max", "value": "result"})
    assert "dominance" in failure(dealt(events=events), study=study, **glm("bmi ~ x"))


@pytest.mark.parametrize(
    ("policy", "derive", "words"),
    [
        ({"datasets": ["people"]}, {"x": COUNT}, "the dataset 'events'"),
        ({"forbidden_columns": ["Code"]}, {"x": HAS_A}, "the column 'code'"),
        ({"columns": ["bmi"]}, {"x": HAS_A}, "the column 'code'"),
        ({"forbidden_columns": ["day"]}, {"x": {"take": "max", "value": "events.DAY"}}, "'DAY'"),
        ({"forbidden_columns": ["age"]}, {"x": {"take": "max", "value": "cohort.age"}}, "'age'"),
        (
            {"forbidden_columns": ["day"]},
            {"x": {"take": "last", "value": "result", "order_by": "day"}},
            "the column 'day'",
        ),
        (
            {"forbidden_columns": ["day"]},
            {"day": {"take": "max", "value": "day"}, "x": "day + 1"},
            "the column 'day'",
        ),
    ],
)
def test_the_policys_lists_cover_linked_tables(policy, derive, words):
    assert words in failure(dealt(), policy, setting(**derive), **glm("bmi ~ x"))
    study = parse_study(setting(**derive) | {"analyses": {"main": glm("bmi ~ x")}})
    assert words in "".join(refusals(study, Policy(**policy)))


def test_neither_a_derived_name_nor_the_person_column_is_a_way_round():
    shadowed = setting(day="age * 1", x={"take": "max", "value": "day"})
    assert "'day' is both" in failure(
        dealt(), {"forbidden_columns": ["day"]}, shadowed, **glm("bmi ~ x")
    )
    study = setting(x={"take": "first", "value": "events.ID", "order_by": "day"})
    assert "identifies people" in failure(dealt(), None, study, **glm("bmi ~ x"))


def test_a_summary_cannot_tell_the_sites_apart_unnoticed():
    study = setting(x={"take": "count", "where": "cohort.site == 's0'"})
    parsed = parse_study(study | {"analyses": {"main": glm("bmi ~ x")}})
    assert not pools_counts(parsed, parsed.analyses["main"], 3)
    assert "'site'" in failure(dealt(), {"forbidden_columns": ["site"]}, study, **glm("bmi ~ x"))


def test_a_standing_approval_must_cover_every_dataset():
    for named, covers in [("people", False), (["events", "people"], True), (None, True)]:
        approval = StandingApproval(researcher="r", dataset=named)
        assert approval.covers("r", ["people", "events"], "glm", []) == covers


def test_the_plan_says_what_is_read():
    given = setting({"some": ["A", "007"]}, x={"take": "any", "where": "code in some & day < 0"})
    text = statement(parse_study(given | {"analyses": {"main": glm("bmi ~ x")}}), Policy())
    assert "summarised inside the site: `events`" in text
    assert "Columns read: `bmi`, `code`, `day`" in text
    assert "`some` has 2 codes: `A`, `007`" in text
    assert "any of the records from events where code in some & day < 0" in text


def as_folders(root, sites):
    for site, tables in sites.items():
        (root / site).mkdir(parents=True)
        for name, frame in tables.items():
            frame.write_csv(root / site / f"{name}.csv")
    return {site: root / site for site in sites}


def test_a_rebuilt_run_notices_that_its_records_have_changed(tmp_path, monkeypatch):
    folders = as_folders(tmp_path / "data", dealt())
    written = write_federation(tmp_path / "sites", folders, Policy(), signed=False)
    study = parse_study(setting(n=COUNT) | {"analyses": {"main": glm("bmi ~ n")}})
    forget_between_rounds(monkeypatch)

    def add_a_record_between_rounds(messages):
        with (folders["s0"] / "events.csv").open("a") as file:
            file.write("0,A,1,1\n")
        return EmbeddedGrid.push_messages(grid, messages)

    with closing(EmbeddedGrid(map(load_site, written.sites.values()))) as grid:
        assert grid.run_study(study).analyses["main"].status != "failed"
        grid.push_messages = add_a_record_between_rounds
        error = grid.run_study(study).analyses["main"].error
    assert error == "site s0: its data changed during the run; start the study again"


PRIVATE = setting(
    onset={"take": "min", "value": "seen", "where": "code == '7'"},
    has={"take": "any", "where": "seen >= onset & log(result) / (age - 50) > 0"},
    total={"take": "sum", "value": "result"},
) | {"variables": {"total": {"bounds": [0, 300]}, "bmi": {"bounds": [10, 50]}}}
PRIVATE["derive"]["late"] = "year(onset) > 2019"
PRIVATE_FIT = glm("bmi ~ has + total + late", privacy={"epsilon": 1})


def test_under_privacy_no_record_causes_a_refusal_or_changes_another_person(tmp_path):
    study = parse_study(PRIVATE | {"analyses": {"main": PRIVATE_FIT}})
    cohort = "id,age,bmi\n1,60,20\n2,40,30\n"
    events = "id,code,seen,result\n1,7,2020-01-31,5\n1,07,2019-01-01,900\n2,7,2018-05-05,7\n"

    def rows_from(cohort, events):
        for name, text in {"people.csv": cohort, "events.csv": events}.items():
            (tmp_path / name).write_text(text)
        ours, theirs = (Dataset(Table(tmp_path / name)) for name in ("people.csv", "events.csv"))
        ours.links = Links(study, ours.as_linked(study), lambda name: theirs.as_linked(study))
        rows = private_rows(ours, study, study.analyses["main"], "a")
        return rows.frame.select("has", "total", "late").rows()

    assert rows_from(cohort, events) == [(1, 300, 1), (0, 7, 0)]
    odd = "x9,7,31/01/2020,<5\nx9,E11,2021-02-30,1e999\nx9,7,2021-01-01,-1\n01,7,,3\n"
    assert rows_from(cohort + "x9,old,25\n", events + odd) == [(1, 300, 1), (0, 7, 0), (0, 0, 1)]


def test_under_privacy_a_summary_needs_bounds_and_every_table_pays():
    with pytest.raises(StudyError, match="'total' needs bounds"):
        parse_study(
            PRIVATE | {"variables": {"bmi": {"bounds": [10, 50]}}, "analyses": {"m": PRIVATE_FIT}}
        )
    study = setting(has=HAS_A) | {"variables": {"bmi": {"bounds": [10, 50]}}}
    with trefed.simulate(dealt(), **study) as federation:
        result = federation.glm("bmi ~ has", privacy={"epsilon": 8})
        ledger = Ledger(next(iter(federation.grid.sites.values())).store)
        assert sorted(ledger.datasets()) == ["events", "people"]
    assert result.coefficients.keys() == {"Intercept", "has"}
