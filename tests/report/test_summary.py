from pathlib import Path
from pkgutil import iter_modules

import pytest
from checked_sites import command

import trefed.analyses
from trefed.analyses import find_analysis, load_study, parse_study
from trefed.privacy.policy import Policy
from trefed.report.summary import Summary

STUDIES = sorted((Path(__file__).parents[2] / "simulations").glob("*/study.toml"))
GLM = {"method": "glm", "formula": "income ~ age"}


def remarks(options, setting=None, **policy):
    study = parse_study({**(setting or {}), "analyses": {"main": GLM | options}})
    found = Summary.of(study, Policy(**policy), person="patient").unusual
    return [f"{remark.level}: {remark.words.markdown()}" for remark in found]


@pytest.mark.parametrize(
    ("options", "setting", "words"),
    [
        ({"where": "patient != 7"}, {}, "`patient`, the column that identifies people"),
        ({"formula": "income ~ nhs_number"}, {}, "`nhs_number`, which may identify"),
        ({"where": "height == 181.5"}, {}, "`height == 181.5` picks people by an exact value"),
        ({"where": "age %in% c(97, 98)"}, {}, "picks people by an exact value"),
        ({"where": "admitted == '2020-03-01'"}, {}, "picks people by an exact value"),
        ({"formula": "z ~ 1"}, {"derive": {"z": "income * (age == 97)"}}, "`age == 97` picks"),
        ({}, {"cohort": {"where": "bmi > 41.2 & bmi < 41.3"}}, "very narrow range"),
        ({"formula": "income ~ I(age^40)"}, {}, "magnifies"),
        ({"where": " & ".join(f"x{k} > 0" for k in range(6))}, {}, "by 6 conditions"),
        ({"sites": ["leeds"]}, {}, "look: It is only of the people at `leeds`"),
        ({"method": "random_forest", "holdout": 0}, {}, "holds no one out"),
        ({}, {"secure_aggregation": False}, "refused: The site's rules stop it"),
    ],
)
def test_what_is_unusual_is_pointed_out(options, setting, words):
    assert any(words in remark for remark in remarks(options, setting))


@pytest.mark.parametrize(
    "options",
    [
        {"where": "age >= 40 & age < 70 & grade == 3 & sex == 'F'"},
        {"where": "year == 2019 | (year >= 2010 & year < 2012)"},
        {"formula": "lipid ~ I(age / 10) + I(age^2) + fluid", "cluster": "patient"},
        {"weights": "w", "weight_type": "sampling"},
    ],
)
def test_ordinary_work_raises_no_alarm(options):
    assert remarks(options) == []


def test_other_tables_are_named_and_looked_into():
    summary = {"from": "events", "where": "postcode == 'LS1' & dose == 12.25", "take": "any"}
    setting = {"derive": {"age": summary}}
    brief = Summary.of(parse_study({**setting, "analyses": {"main": GLM}}), Policy())
    assert (brief.linked, brief.columns) == (["events"], ["dose", "income", "postcode"])
    assert [words.split("`")[1] for words in remarks({}, setting)] == ["postcode", "dose == 12.25"]


def test_a_refusal_comes_first():
    first, second = remarks({"where": "postcode == 'LS1'"}, forbidden_columns=["postcode"])
    assert first.startswith("refused")
    assert second.startswith("look")


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.parent.name)
def test_the_plan_opens_with_a_short_summary_that_names_every_analysis_and_column(path):
    study = load_study(path)
    brief = command("plan", path).partition("# What this study moves")[0]
    assert all(f"`{name}`" in brief for name in [*study.analyses, *study.all_columns()])
    assert len(brief.split()) < 200 + 45 * len(study.analyses)


@pytest.mark.parametrize("method", [found.name for found in iter_modules(trefed.analyses.__path__)])
def test_every_method_is_put_in_plain_words(method):
    assert "{method}" not in find_analysis(method).does
