"""Every format gives the same values."""

import sys
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pandas as pd
import polars as pl
import pyreadstat
import pytest
import xlsxwriter
from support import close, estimates, fit, r_figures, rdata, split

from trefed.analyses import parse_study
from trefed.data.reading import Reading
from trefed.data.source import DatasetSettings
from trefed.data.tables import Table
from trefed.errors import Refusal, StudyError

FRAME = pl.DataFrame(
    {
        "id": [1, 2, 3],
        "sex": ["F", None, "Mé"],
        "dose": [1 / 3, 2.5e-12, None],
        "seen": [date(2024, 1, 31), None, date(1950, 2, 1)],
    }
)
CODED = pd.DataFrame({"sex": [1.0, 2.0, None], "age": [50.0, 999.0, 60.0], "bmi": [20.0, 21, 22]})
LABELS = {"sex": {1: "Male", 2: "Female"}, "age": {999: "Refused"}, "bmi": {999: "Refused"}}
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "parquet": pl.DataFrame.write_parquet,
    "xlsx": pl.DataFrame.write_excel,
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
    "sas7bdat": pyreadstat.write_sas7bdat,
}


def assert_is_frame(table):
    assert table.names == FRAME.columns
    assert table.column("id").to_list() == [1, 2, 3]
    assert table.column("sex").to_list() == ["F", None, "Mé"]
    assert table.column("dose").fill_null(-1).to_list() == close([1 / 3, 2.5e-12, -1], 1e-14)
    assert table.column("seen").to_list() == [datetime(2024, 1, 31), None, datetime(1950, 2, 1)]


def code(table, name):
    with pytest.raises(Refusal) as caught:
        table.column(name)
    return caught.value.code


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format(tmp_path, suffix):
    path = tmp_path / f"data [1].{suffix.upper()}"
    WRITERS[suffix](FRAME, path)
    assert_is_frame(Table(path))


@pytest.mark.parametrize("suffix", list(WRITERS)[1:])
def test_a_damaged_or_absent_file(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    assert code(Table(path), "id") == "no_file"
    WRITERS[suffix](FRAME, path)
    path.write_bytes(path.read_bytes()[:100])
    assert code(Table(path), "id") == "unreadable"


@pytest.mark.parametrize("source", [FRAME, FRAME.lazy(), FRAME.to_pandas(), FRAME.to_dict()])
def test_frames(source):
    assert_is_frame(Table(source))


def test_awkward_pandas_columns():
    mixed = pd.DataFrame(
        {
            "number": [1, "2", None],
            "decimal": [Decimal("1.5"), None, Decimal(2)],
            "level": pd.Categorical([10, 20, None]),
            "day": [date(2024, 1, 31), None, None],
            "zoned": pd.to_datetime(["2024-01-31 00:00+01:00", None, None]),
            "wait": pd.to_timedelta([36, None, 0], "h"),
            "month": pd.PeriodIndex(["2024-02", None, None], freq="M"),
            "sparse": pd.arrays.SparseArray([0, 2, 0]),
            7: [True, None, False],
        }
    )
    assert {name: values.to_list() for name, values in Table(mixed).each_column()} == {
        "number": [1, 2, None],
        "decimal": [1.5, None, 2],
        "level": [10, 20, None],
        "day": [datetime(2024, 1, 31), None, None],
        "zoned": [datetime(2024, 1, 31), None, None],
        "wait": [1.5, None, 0],
        "month": [datetime(2024, 2, 1), None, None],
        "sparse": [0, 2, 0],
        "7": [1, None, 0],
    }


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels(tmp_path, suffix):
    path = tmp_path / f"data.{suffix}"
    WRITERS[suffix](CODED, path, variable_value_labels=LABELS)
    assert Table(path).column("sex").to_list() == ["Male", "Female", None]
    assert Table(path).column("bmi").to_list() == [20, 21, 22]
    assert code(Table(path), "age") == "partly_labelled"
    told = Table(Reading(path=path, columns={"age": {"missing": [999]}, "sex": {"labels": False}}))
    assert told.column("age").to_list() == [50, None, 60]
    assert told.column("sex").to_list() == [1, 2, None]


def test_sas_labels_come_from_a_catalog(tmp_path, monkeypatch):
    # No free library writes a catalog, so its reader is stood in for.
    found = SimpleNamespace(value_labels={"SEXF": LABELS["sex"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *arguments: (None, found))
    pyreadstat.write_xport(CODED, tmp_path / "a.xpt", variable_format={"sex": "SEXF8."})
    table = Table(Reading(path=tmp_path / "a.xpt", catalog=tmp_path / "formats.sas7bcat"))
    assert table.column("sex").to_list() == ["Male", "Female", None]
    assert table.column("age").to_list() == [50, 999, 60]


def test_missing_values_that_spss_declares(tmp_path):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(CODED, path, variable_value_labels=LABELS, missing_ranges={"age": [999]})
    assert Table(path).column("age").to_list() == [50, None, 60]


def test_a_workbook_with_notes_and_a_title(tmp_path):
    path, long = tmp_path / "data.xlsx", pl.DataFrame({"id": range(30)})
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "About these data")
        book.add_worksheet("Data").write(0, 0, "Cohort")
        FRAME.write_excel(book, "Data", position="B3")
    assert Table(path).column("sex").to_list() == ["F", None, "Mé"]
    assert Table(Reading(path=path, header_row=3)).column("id").to_list() == [1, 2, 3]
    with xlsxwriter.Workbook(path) as book:
        long.write_excel(book, "First")
        (long + 1).write_excel(book, "Second")
    assert code(Table(path), "id") == "which_sheet"
    assert code(Table(Reading(path=path, sheet="Third")), "id") == "no_sheet"
    assert Table(Reading(path=path, sheet="Second")).column("id")[0] == 1


def test_notes_below_a_table_and_hidden_sheets_are_not_rows(tmp_path):
    path, long = tmp_path / "data.xlsx", pl.concat([FRAME] * 10)
    with xlsxwriter.Workbook(path) as book:
        long.write_excel(book, "Data")
        sheet = book.get_worksheet_by_name("Data")
        for row, column, note in [(31, 0, "Notes"), (32, 1, "as recorded"), (34, 3, "checked")]:
            sheet.write(row, column, note)
        long.write_excel(book, "Lists")
        book.get_worksheet_by_name("Lists").hide()
        chart = book.add_chart({"type": "line"})
        chart.add_series({"values": "=Data!$A$2:$A$4"})
        book.add_chartsheet().set_chart(chart)
    assert Table(path).column("sex").to_list() == ["F", None, "Mé"] * 10
    assert Table(path).column("id").to_list() == [1, 2, 3] * 10


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_of_two_members(tmp_path, version):
    path, parts = tmp_path / "a.xpt", []
    for name, frame in {"DM": CODED, "EX": pd.DataFrame({"dose": [1.0, 2.0]})}.items():
        pyreadstat.write_xport(frame, path, table_name=name, file_format_version=version)
        parts.append(path.read_bytes())
    # The first three records are the library's own header.
    path.write_bytes(parts[0] + parts[1][240:])
    assert code(Table(path), "age") == "which_member"
    assert code(Table(Reading(path=path, member="AE")), "age") == "no_member"
    assert Table(Reading(path=path, member="dm")).column("age").to_list() == [50, 999, 60]
    assert Table(Reading(path=path, member="EX")).column("dose").to_list() == [1, 2]


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_a_partitioned_folder(tmp_path, writer):
    folder = tmp_path / "year=1" / "extract"
    folder.parent.mkdir()
    rows = {"x": [1, 2, 3], "year": [2020, 2021, 2021], "ward": ["0420", "420", "a/b c"]}
    if writer == "pandas":
        pd.DataFrame(rows).to_parquet(folder, partition_cols=["year", "ward"])
    else:
        pl.DataFrame(rows).write_parquet(folder, partition_by=["year", "ward"])
    (folder / "_SUCCESS").touch()
    table = Table(folder)
    assert {name: values.to_list() for name, values in table.each_column()} == rows
    before = table.fingerprint
    (folder / "year=2021").rename(folder / "year=2022")
    assert Table(folder).fingerprint != before
    (folder / "notes.txt").write_text("not a part")
    assert code(Table(folder), "x") == "unreadable"
    (folder / "_delta_log").mkdir()
    assert code(Table(folder), "x") == "versioned_folder"


def test_a_partition_with_no_value_and_a_factor_across_partitions(tmp_path):
    grade = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True)
    frame = pd.DataFrame({"grade": grade, "ward": ["a", "b", None]})
    frame.to_parquet(tmp_path / "a.parquet", partition_cols=["ward"])
    table = Table(tmp_path / "a.parquet")
    grades, coding = table.variable("grade", None)
    assert coding.levels == ["low", "mid", "high"]
    assert dict(zip(grades, table.column("ward"), strict=True)) == {
        "high": "a",
        "low": "b",
        "mid": None,
    }


@pytest.mark.parametrize(
    ("library", "module", "how"),
    [
        ("fastexcel", "excel", {"path": "a.xlsx"}),
        ("pyreadstat", "labelled", {"path": "a.dta"}),
        ("psycopg", "postgres", {"postgres": "service=none", "table": "t"}),
    ],
)
def test_a_missing_extra_gives_the_command(monkeypatch, library, module, how):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"trefed.data.readers.{module}", raising=False)
    extra = "postgres" if "postgres" in how else "formats"
    with pytest.raises(Refusal, match=rf"pip install 'trefed\[{extra}\]'"):
        Table(Reading(**how)).column("id")


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({}, "either path"),
        ({"postgres": "service=a"}, "go together"),
        ({"path": "a.csv", "sheet": "b"}, "sheet applies only"),
        ({"path": "a.xlsx", "decimal": ","}, "only to a text file"),
        ({"path": "a.csv", "encoding": "klingon"}, "not an encoding"),
        ({"path": "a.csv", "columns": {"a": {"form": "b"}}}, "did you mean 'from'"),
    ],
)
def test_bad_settings(how, words):
    with pytest.raises(StudyError, match=words):
        Reading.checked(how, "site.toml")


def test_a_sites_unit_must_be_the_studys_and_its_stamp_follows_the_file(tmp_path):
    FRAME.write_csv(tmp_path / "a.csv")
    settings = DatasetSettings(path="a.csv", person="ID", units={"Dose": "g"})
    main = {"method": "glm", "formula": "dose ~ 1"}
    study = parse_study({"variables": {"dose": {"unit": "mg"}}, "analyses": {"main": main}})
    with pytest.raises(Refusal, match="another unit"):
        settings.open(tmp_path).select(study, study.analyses["main"], "a")
    before = settings.stamp(tmp_path)
    assert settings.stamp(tmp_path) == before
    FRAME.head(2).write_csv(tmp_path / "a.csv")
    assert settings.stamp(tmp_path) != before


def test_three_sites_in_three_formats_give_the_pooled_fit(tmp_path):
    frame = rdata("survival", "flchain").select("death", "age", "sex", "creatinine")
    first, second, third = split(frame).values()
    first.rename(str.upper).write_csv(tmp_path / "a.csv", separator=";", decimal_comma=True)
    coded = second.with_columns(sex=(pl.col("sex") == "M").cast(float))
    pyreadstat.write_dta(coded, tmp_path / "b.dta", variable_value_labels={"sex": {0: "F", 1: "M"}})
    own = third.with_columns(pl.col("creatinine").fill_null(-9), gender=pl.col("sex") + "x")
    own.drop("sex").write_excel(tmp_path / "raw.xlsx")
    (tmp_path / "c.toml").write_text("""
        path = "raw.xlsx"
        missing = [-9]
        columns.sex = { from = "gender", recode = { Fx = "F", Mx = "M" } }
    """)
    sites = {name[0]: tmp_path / name for name in ("a.csv", "b.dta", "c.toml")}
    result = fit(sites, method="glm", formula="death ~ age + sex + creatinine", family="binomial")
    assert estimates(result) == close(r_figures("examples")["creatinine"])


@pytest.mark.parametrize("cut", [0, 6, -1, -9, -200])
def test_a_parquet_file_that_is_cut_short_is_refused(tmp_path, cut):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"a": [1]}).to_parquet(path)
    path.write_bytes(path.read_bytes()[:cut])
    with pytest.raises(Refusal, match="cannot be read"):
        Table(path).column("a")
