"""CSV and TSV files as people save them: the clean file's values, or a refusal."""

import bz2
import csv
import gzip
import io
from datetime import datetime

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trefed.data.readers import base
from trefed.data.readers.whole_rows import whole_rows
from trefed.data.reading import Reading
from trefed.data.tables import Table
from trefed.errors import Refusal

CLEAN = "id,sex,body_mass,seen\n1,F,61.5,2024-01-31\n2,M,NA,2024-02-01\n3,Fé,1080,\n"
VALUES = {
    "id": [1, 2, 3],
    "sex": ["F", "M", "Fé"],
    "body_mass": [61.5, None, 1080],
    "seen": [datetime(2024, 1, 31), datetime(2024, 2, 1), None],
}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def table(tmp_path):
    def write(content, **how):
        path = tmp_path / "data.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(Reading(path=path, **how))

    return write


def read(table, names=VALUES):
    return {name: table.column(name).to_list() for name in names}


def refusal(table, name):
    with pytest.raises(Refusal) as caught:
        table.column(name)
    assert "secret" not in str(caught.value)
    return caught.value.code


def dated(first, second):
    return CLEAN.replace("2024-01-31", first).replace("2024-02-01", second)


HABITS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1080", "1.080"),
    "thousands spaces": SEMICOLONS.replace("1080", "1\u00a0080"),
    "thousands commas": CLEAN.replace("1080", '"1,080"'),
    "separator line": "sep=;\n" + SEMICOLONS,
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Cohort, spring 2024\n\n" + CLEAN,
    "padded title": 'Cohort,,,\r\n"Made,\nby hand",2024,,\r\n,,,\r\n' + CLEAN,
    "blank first lines": "\n\n" + CLEAN,
    "grouped header": "Person,,Visit,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n2", "\n\n  \n,,,\n2") + ",,,\n\n",
    "bare separators": CLEAN + ",,,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row numbers": "".join(f"{k or ''},{line}" for k, line in enumerate(CLEAN.splitlines(True))),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "spaces": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",F,", ', "F",'),
    "header": CLEAN.replace("id,sex,body_mass", "ID, Sex ,Body Mass"),
    "accents apart": CLEAN.replace("é", "e\u0301"),
    "missing": CLEAN.replace("NA", "#N/A").replace(",\n", ",NULL\n"),
    "day first": dated("31/01/2024", "01/02/2024"),
    "month first": dated("1/31/2024", "2/1/2024"),
    "SAS dates": dated("31JAN2024", "01FEB2024"),
    "month names": dated("31 January 2024", "1 Feb 2024"),
    "zones": dated("2024-01-31T00:00:00+05:30", "2024-02-01 00:00-0500"),
    "twelve-hour clock": dated("1/31/2024 12:00:00 AM", "2/1/2024 12:00 am"),
    "SAS times": dated("31JAN2024:00:00:00", "01FEB2024:00:00:00"),
    "footer": CLEAN + "\nSource: the ward's own records\n(3 rows)\n",
    "padded footer": CLEAN + ",,,\nNotes,,,\n,mass is in kg,,\nExported,2024-03-01,,\n",
    "write.table": '"id" "sex" "body_mass" "seen"\n"1" 1 "F" 61.5 2024-01-31\n'
    '"2" 2 "M" NA 2024-02-01\n"3" 3 "Fé" 1080 NA\n',
    "write.table with tabs": "".join(
        f"{k},{line}" if k else line for k, line in enumerate(CLEAN.splitlines(True))
    ).replace(",", "\t"),
    "unquoted write.table": "id sex body_mass seen\n1 1 F 61.5 2024-01-31\n"
    "2 2 M NA 2024-02-01\n3 3 Fé 1080 NA\n",
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_habit_gives_the_clean_values(table, habit):
    assert read(table(HABITS[habit])) == VALUES
    assert read(table(HABITS[habit]), ["seen"]) == {"seen": VALUES["seen"]}


MANY = "a,b,c\n" + "1,2,x\n" * 300


@pytest.mark.parametrize(
    ("content", "name", "code"),
    [
        (MANY + "1,secret\n" + "1,2,x\n", "a", "ragged"),
        (MANY + "1,2,3,secret\n", "a", "ragged"),
        (MANY + "1,2,3,secret\n1,2\n", "a", "ragged"),
        (MANY + '1,2,"secret\n1,2,x\n1,2,x"\n', "a", "ragged"),
        (MANY + '1,"secret,x\n1,2,x\n', "a", "ragged"),
        (MANY + '1,2,"secret\n1,2,x\n1,2,x\n', "a", "ragged"),
        ("a,b\n1,61,5\n2,70,1\n", "a", "header_width"),
        ("a,b\n" + "secret,1,2\n" * 9, "a", "header_width"),
        (MANY + "Total,600,\n", "b", "total_row"),
        ("1,2\n3,4\n", "a", "no_header"),
        ("a,b,a\n1,2,3\n", "a", "repeated_column"),
        ("bmi,BMI\n1,2\n", "Bmi", "repeated_column"),
        ("a;b\n1.234;1\n12.500;2\n", "a", "ambiguous_number"),
        ("a;b\n1,234;1\n12,500;2\n", "a", "ambiguous_number"),
        ('a,b\n"1,234",1\n5,2\n', "a", "ambiguous_number"),
        (dated("01/02/2024", "03/04/2024"), "seen", "ambiguous_date"),
        (CLEAN.encode("latin-1"), "sex", "not_text"),
        (CLEAN.encode("utf-16")[:-1], "sex", "wrong_encoding"),
    ],
    ids=lambda value: value[-16:],
)
def test_an_unsafe_file_is_refused_without_quoting_it(table, content, name, code):
    assert refusal(table(content), name) == code


@pytest.mark.parametrize(
    ("content", "how", "expected"),
    [
        ("a;b\n1.234;1\n", {"decimal": ","}, [1234]),
        ("a;b\n1.234;1\n", {"decimal": "."}, [1.234]),
        ("a;b\n1.234;0,5\n", {}, [1234]),
        ("a\tb\n1.234\t1\n", {}, [1.234]),
        ('a,b\n"1,2",1\n', {}, ["1,2"]),
        ("a\né\n".encode("cp1252"), {"encoding": "windows-1252"}, ["é"]),
        ("x,y\na,b\n1,2\n", {"header_row": 2}, [1]),
        ("a b\n1 2\n", {"separator": " "}, [1]),
        ("a,b\n-99.0,1\n5,1\n", {"missing": [-99]}, [None, 5]),
        ("a;b\n-99,0;1\n5,5;1\n", {"missing": [-99]}, [None, 5.5]),
        ("a,b\nrefused,1\n5,1\n", {"columns": {"a": {"missing": ["refused"]}}}, [None, 5]),
        ("A,b\n1,1\n2.0,1\n", {"columns": {"a": {"recode": {"1": "M", "2": "F"}}}}, ["M", "F"]),
        ("a,b\nY,1\nN,1\n", {"columns": {"a": {"recode": {"Y": 1, "N": 0}}}}, [1, 0]),
        ("a,b\n1,1\n2,1\n", {"columns": {"a": {"recode": {"1": 2, "2": 1}}}}, [2, 1]),
        ("a,b\n1,2\n", {"columns": {"a": {"from": "b"}}}, [2]),
        ("a,b\n1,2\n", {"columns": {"a": {"from": "b"}, "b": {"from": "a"}}}, [2]),
        ("a,b\n1,2\n", {"columns": {"b": {"from": "a"}, "a": {"from": "b"}}}, [2]),
        ("a,b\n250.0,1\n250.00,1\n", {"columns": {"a": {"text": True}}}, ["250.0", "250.00"]),
        (
            "a\n01/02/2024\n",
            {"columns": {"a": {"date_format": "%d/%m/%Y"}}},
            [datetime(2024, 2, 1)],
        ),
        ("a\n20240201\n", {"columns": {"a": {"date_format": "%Y%m%d"}}}, [datetime(2024, 2, 1)]),
        ("a\n" + "9" * 25 + "\n" + "9" * 24 + "8\n", {}, ["9" * 25, "9" * 24 + "8"]),
        ("a\n45323\n", {"columns": {"a": {"date_format": "excel"}}}, [datetime(2024, 2, 1)]),
        ("a\n366\n", {"columns": {"a": {"date_format": "stata"}}}, [datetime(1961, 1, 1)]),
        ("a,b\nTRUE,1\nfalse,1\n,1\n", {}, [1, 0, None]),
        ("a,b\nNone,1\nNa,1\n", {}, ["None", "Na"]),
        (
            "a,b\n" + "Total,1\nPartial,1\n" * 9 + "Total,1\n",
            {},
            ["Total", "Partial"] * 9 + ["Total"],
        ),
        ("a,b\n1,\n,2\n,\n", {}, [1, None]),
        ("a,2019,2020\nx,1,2\n", {}, ["x"]),
        ('a,b\n1,5"\n2,x\n3,6"\n', {}, [1, 2, 3]),
        ("a,b,c\nP1,1,x\nP2,2,y\nP3,,\n", {}, ["P1", "P2", "P3"]),
        ("a,b,c\nno change,1,x\nworse,2,y\nno change,,\n", {}, ["no change", "worse", "no change"]),
        ("a,b,c,d\nAl Bo,1,x,y\nCy Do,2,,\n", {}, ["Al Bo", "Cy Do"]),
        ("a,b,c\nP1,1,x\nP2,,\nSource: a ward,,\n", {}, ["P1", "P2"]),
        ("a,b,c\nP1,1,x\nP2,2,y\nSource: a ward\n", {}, ["P1", "P2"]),
        ("a,b,c\nF,1,x\nM,2,y\nConfidential,,\n", {}, ["F", "M"]),
        ("a,b,c\n1,1,x\n2,2,y\nN = 2,,\n", {}, [1, 2]),
        ("a,b,c,d\nF,1,x,1\nM,2,y,1\nExported on,2024-01-01,,\n", {}, ["F", "M"]),
        ("a\nAl Bo\nCy Do\n", {}, ["Al Bo", "Cy Do"]),
        ("a,b\n007,1\n12,1\n", {"columns": {"a": {"number": True}}}, [7, 12]),
        (MANY + "1.5,2,x\n", {}, [1] * 300 + [1.5]),
        (MANY + "n/a,2,x\n", {}, [1] * 300 + [None]),
        ('a,b\n"NA",1\nNA,2\n"EU",3\n"a ""NA"" b",4\n', {}, ["NA", None, "EU", 'a "NA" b']),
        ("a,b\nx^2,1\n", {}, ["x^2"]),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_values_of_one_column(table, content, how, expected):
    assert table(content, **how).column("a").to_list() == expected


@pytest.mark.parametrize("first", ["1", "1.5"])
@pytest.mark.parametrize("odd", ["2 kg", "2x", "1 2", "1_0", '"1,5"', "2-", "1.2.3", "<5"])
def test_stray_text_far_down_is_never_cut_to_a_number(table, first, odd):
    column = table("a,b\n" + f"{first},x\n" * 300 + f"{odd},x\n").column("a")
    assert column[-1] == odd.strip('"')


@pytest.mark.parametrize(
    ("ending", "compress"),
    [
        ("csv.gz", gzip.compress),
        ("TSV.BZ2", bz2.compress),
        ("csv.zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
    ],
)
def test_a_compressed_file(tmp_path, ending, compress):
    path = tmp_path / f"data.{ending}"
    path.write_bytes(compress(SEMICOLONS.encode("utf-16")))
    assert read(Table(Reading(path=path, separator=";"))) == VALUES
    path.write_bytes(compress((MANY * 50).encode())[:-20])
    assert refusal(Table(path), "a") == "unreadable"


def test_a_setting_that_does_not_fit_is_refused(table):
    assert refusal(table(CLEAN, columns={"a": {"from": "b"}}), "id") == "unused_setting"
    assert (
        refusal(table(CLEAN, columns={"sex": {"date_format": "%Y"}}), "sex") == "wrong_date_format"
    )


def test_a_fault_in_one_column_does_not_cost_the_others(table):
    assert read(table(CLEAN.encode("latin-1")), ["id"]) == {"id": [1, 2, 3]}


@settings(max_examples=120)
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(10**17), 10**17),
            st.text('ab ,;"\n\t', max_size=6).map("x{}y".format),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t|"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, rows, separator, ending, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerows([("a", "b", "c"), *rows])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    found = read(Table(Reading(path=path, decimal=".")), "abc")
    assert list(zip(*found.values(), strict=True)) == rows


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'a1,,;"\n\n\r .\0\\', "é", "\udcff"]), max_size=30))
def test_any_bytes_are_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("".join(pieces).encode(errors="surrogateescape"))
    table = Table(path)
    try:
        heights = {table.height, *(len(v) for _, v in table.each_column() if v is not None)}
    except Refusal:
        return
    assert len(heights) == 1


@settings(max_examples=300)
@given(
    fields=st.lists(st.text('a,"\r\n', max_size=5), min_size=1, max_size=40),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 200),
)
def test_rows_are_cut_as_the_csv_module_cuts_them_wherever_the_pieces_end(fields, ending, size):
    def rows(text):
        return list(csv.reader(io.StringIO(text, newline=""), strict=False))

    # The last field closes any quote that is open, and is plain text if none is.
    text = "".join(f'{field},x"x,x{ending}' for field in fields).encode()
    pieces = [text[k : k + size] for k in range(0, len(text), size)]
    blocks = [block.decode() for block in whole_rows(pieces, ",", 3, lambda row, width: True)]
    found = [row for block in blocks for row in rows(block[1:])]
    assert found == [row for row in rows(text.decode()) if len(row) == 3]


def test_the_fingerprint_is_of_the_data_that_were_read(table):
    first = table(CLEAN)
    before = first.fingerprint
    assert table(CLEAN).fingerprint == before != table(CLEAN, missing=[1]).fingerprint
    early = table(CLEAN)
    early.column("id")
    assert table(CLEAN + "4,F,70,\n").fingerprint != before
    assert refusal(early, "sex") == "file_changed"
    with pytest.raises(Refusal, match="changed"):
        _ = early.fingerprint


def test_limits(table, monkeypatch):
    wide = ",".join(f"x{k}" for k in range(base.MAX_COLUMNS + 1))
    assert refusal(table(wide), "x0") == "too_large"
    monkeypatch.setattr(base, "MAX_ROWS", 2)
    assert refusal(table(CLEAN), "id") == "too_large"
