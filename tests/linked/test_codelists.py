"""Code lists as people save them, and OMOP's concepts."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from linking import summarised
from support import close, estimates

import trefed
from trefed.data.codelist_files import with_codes_read
from trefed.errors import StudyError
from trefed.options.codelists import CodeList

CODES = ["007", "250.00", "E11.9", "NA", "1E10"]
CLEAN = "code,term\n" + "".join(f"{code},a term\n" for code in CODES)


def read(tmp_path, content=None, **options):
    if content is not None:
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "list.csv").write_bytes(data)
        options["file"] = "list.csv"
    return with_codes_read({"codelists": {"x": options}}, tmp_path)["codelists"]["x"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("a term", "Sjögren").encode("windows-1252"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Diabetes codes,\n\n" + CLEAN + ",\n\n",
        CLEAN.replace("code", " Code ").replace("007,", "\u00a0007 , "),
        CLEAN + "007,again\n",
        CLEAN.replace("007", '"=""007"""').replace("a term", '"a, b"'),
        "\n".join(["code", *CODES]),
    ],
)
def test_a_file_gives_its_codes_as_text(tmp_path, content):
    assert read(tmp_path, content).codes == CODES


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (CLEAN + "1.08E+15,x\n", {}, "line 7 .* a spreadsheet has rounded"),
        (CLEAN + "10836111000119100,x\n", {}, "last digits a spreadsheet has made zeros"),
        (CLEAN + "01-Mar,x\n", {}, "made a date"),
        (CLEAN + "E10,type 1, early\n", {}, "line 7 .* has 3 fields, not 2"),
        (CLEAN + 'E10,"open\nE12,x\n', {}, "quote"),
        (CLEAN.replace("code", "codes"), {}, "no column 'code'; did you mean 'codes'"),
        ("E10\nE11\n", {}, "no column 'code'; its first row is E10"),
        ("", {}, "is empty"),
        ("code\n", {}, "has no codes"),
        (CLEAN + "007,other\n", {"category": "term"}, "gives '007' a second category"),
        (CLEAN + "E10,\n", {"category": "term"}, "gives 'E10' no category"),
        ("code\nE1*\n", {"match": "prefix"}, "needs no wildcard"),
        (None, {"file": "absent.csv"}, "cannot read"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, content, options, words):
    with pytest.raises(StudyError, match=words):
        read(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([250.0], "in quotes"),
        ([], "at least 1"),
        (["a\0"], "printable"),
        (range(100_001), "100000"),
    ],
)
def test_a_faulty_list_is_explained(given, words):
    with pytest.raises(StudyError, match=words):
        CodeList.checked(list(given), "list")


def test_long_lists_and_many_lists():
    events = pl.DataFrame({"id": [1, 1, 2], "code": ["99999", "69", "100000"]})
    lists = {"long": list(range(100_000))} | {f"one{k}": [k] for k in range(70)}
    derive = {f"in_{name}": {"take": "count", "where": f"code in {name}"} for name in lists}
    found = summarised({"id": [1, 2]}, events, derive, lists)
    assert {k: v for k, v in found.items() if any(v)} == {"in_long": [2, 0], "in_one69": [1, 0]}


def test_codes_that_a_column_of_numbers_would_miss_are_refused():
    events = pl.DataFrame({"id": [1], "code": [7]})
    for codes in (["007", "8"], ["E11"], ["7.0"]):
        derive = {"n": {"take": "count", "where": "code in some"}}
        assert summarised({"id": [1]}, events, derive, {"some": codes}) == {"n": "codes_as_numbers"}


@pytest.fixture
def ancestry(tmp_path):
    """1 is above 2 and 3, and both of those are above 4."""
    pairs = [(1, 2), (1, 3), (1, 4), (2, 4), (3, 4), *((k, k) for k in range(1, 6))]
    names = ["ancestor_concept_id", "descendant_concept_id"]
    frame = pl.DataFrame(pairs, names, orient="row").with_columns(min_levels_of_separation=0)
    frame.write_csv(tmp_path / "CONCEPT_ANCESTOR.csv", separator="\t")
    return {"descendants": "CONCEPT_ANCESTOR.csv"}


def test_descendants_count_once_and_take_the_nearest_category(tmp_path, ancestry):
    below = read(tmp_path, codes=[2, 3], **ancestry)
    assert below.codes == ["2", "3", "4"]
    events = pl.DataFrame({"id": [1, 1, 2], "condition_concept_id": [4, 1, 5]})
    derive = {"n": {"take": "count", "where": "condition_concept_id in below"}}
    assert summarised({"id": [1, 2]}, events, derive, {"below": below}) == {"n": [1, 0]}
    kinds = read(tmp_path, codes={"1": "any", "2": "type 2"}, **ancestry).categories
    assert kinds == {"1": "any", "2": "type 2", "3": "any", "4": "type 2"}
    with pytest.raises(StudyError, match="concept 4 falls in two categories"):
        read(tmp_path, codes={"2": "a", "3": "b"}, **ancestry)
    with pytest.raises(StudyError, match="has no concept 6"):
        read(tmp_path, codes=[6], **ancestry)


def test_the_manuals_omop_study(tmp_path):
    page = (Path(__file__).parents[2] / "docs/linked-tables.md").read_text(encoding="utf-8")
    (tmp_path / "study.toml").write_text(
        page.split("## OMOP")[1].split("```")[1].removeprefix("toml")
    )
    (tmp_path / "vocabulary").mkdir()
    (tmp_path / "vocabulary/CONCEPT_ANCESTOR.csv").write_text(
        "ancestor_concept_id\tdescendant_concept_id\n"
        "201826\t201826\n201826\t1\n1503297\t1503297\n1503297\t2\n"
    )
    rng, k = np.random.default_rng(0), np.arange(900)
    born, sex = rng.integers(1930, 1990, 900), rng.choice([8507, 8532], 900)
    condition, drug = rng.choice([201826, 1, 3], 900), rng.choice([2, 2, 4], 900)
    onset, wait = (
        np.datetime64("2020-01-01") + rng.integers(366, size=900),
        rng.integers(-20, 150, 900),
    )
    tables = {
        "person": {"year_of_birth": born, "gender_concept_id": sex},
        "condition_occurrence": {"condition_concept_id": condition, "condition_start_date": onset},
        "drug_exposure": {"drug_concept_id": drug, "drug_exposure_start_date": onset + wait},
    }
    sites = {
        f"s{j}": {name: pl.DataFrame({"person_id": k, **v})[j::3] for name, v in tables.items()}
        for j in range(3)
    }
    with trefed.simulate(sites) as federation:
        result = federation.run(tmp_path / "study.toml")["main"]
    treated, kept = (drug == 2) & (wait >= 0) & (wait <= 90), condition != 3
    design = np.column_stack([np.ones(900), 2020 - born, sex == 8532])
    assert estimates(result) == close(sm.Logit(treated[kept], design[kept]).fit(disp=0).params)
