"""Dates, times and durations in each format. Expected values come from Python's own calendar."""

from datetime import datetime, time, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import xlsxwriter
from support import close

from trefed.data.reading import Reading
from trefed.data.tables import Table
from trefed.errors import Refusal, StudyError

DAY, MOMENT = datetime(2020, 7, 1), datetime(2020, 7, 1, 6, 30)
DAYS = (DAY - datetime(1960, 1, 1)).days
SECONDS = (MOMENT - datetime(1960, 1, 1)).total_seconds()
SPSS_SECONDS = (DAY - datetime(1582, 10, 14)).total_seconds()
WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}


def formatted(folder, ending, shown, values, **how):
    path = folder / f"a.{ending}"
    frame = pl.DataFrame({"a": pl.Series(values, dtype=pl.Float64, strict=False), "b": 1.0})
    WRITERS[ending](frame, path, variable_format={"a": shown})
    return Table(Reading(path=path, **how))


def text(folder, cells, time_zone=None, **how):
    path = folder / "a.csv"
    pl.DataFrame({"a": cells, "b": 1}).write_csv(path)
    return Table(Reading(path=path, time_zone=time_zone, columns={"a": how}))


def code(table):
    with pytest.raises(Refusal) as caught:
        table.column("a")
    return caught.value.code


@pytest.mark.parametrize(
    ("ending", "formats", "stored", "expected"),
    [
        ("dta", "%td %tdDD/NN/CCYY %-tdMon_dd,_CCYY %dM_d,_CY", DAYS, DAY),
        ("dta", "%tc %tcCCYY.NN.DD_HH:MM", 1000 * SECONDS, MOMENT),
        # There had been 27 leap seconds.
        ("dta", "%tC", 1000 * (SECONDS + 27), MOMENT),
        ("dta", "%tm %tmMon_CCYY", 60 * 12 + 6, DAY),
        ("dta", "%tq", 60 * 4 + 2, DAY),
        ("dta", "%th", 60 * 2 + 1, DAY),
        ("dta", "%tm", -1, datetime(1959, 12, 1)),
        ("dta", "%tw", 60 * 52 + 26, DAY),
        ("dta", "%tcHH:MM:SS %tchh:MM_am", 6 * 3_600_000, 0.25),
        ("dta", "%ty %9.0g", 2020, 2020),
        ("xpt", "DATE9. MONYY7. YEAR4. YYQ6. WORDDATE18. E8601DA10. JULIAN7. NLDATE.", DAYS, DAY),
        ("xpt", "DATETIME20. DTDATE9. DTMONYY7. E8601DN10. E8601DZ25. NLDATM.", SECONDS, MOMENT),
        ("xpt", "TIME8. HHMM5. TOD8. MMSS5.", 6 * 3600, 0.25),
        ("xpt", "TIME10. HOUR6.", 36 * 3600, 1.5),
        ("xpt", "TOD8.", SECONDS, (MOMENT - datetime(1970, 1, 1)) / timedelta(1)),
        ("xpt", "BEST12. DOLLAR8.2 DAYSF.", 12, 12),
        ("sav", "DATE11 ADATE10 SDATE10 MOYR8 QYR8 WKYR10 DATETIME20", SPSS_SECONDS, DAY),
        ("sav", "TIME8 DTIME12", 36 * 3600, 1.5),
        ("sav", "F8.2 MONTH3 WKDAY3", 3, 3),
    ],
)
def test_display_formats(tmp_path, ending, formats, stored, expected):
    for shown in formats.split():
        table = formatted(tmp_path, ending, shown, [stored, None])
        assert table.column("a").to_list() == [expected, None], shown
        assert table.values("a").to_list() == [expected, None], shown


def test_a_missing_code_is_the_count_or_the_date(tmp_path):
    table = formatted(tmp_path, "dta", "%tdCCYY", [-99, 0, DAYS], missing=[-99, "1960-01-01"])
    assert table.column("a").to_list() == [None, None, DAY]


@pytest.mark.parametrize(
    ("ending", "shown", "stored", "expected"),
    [
        ("xpt", "DATE9.", SECONDS, "impossible_date"),
        ("sav", "DATETIME20", 1e30, "impossible_date"),
        ("dta", "%tm", 1e12, "impossible_date"),
        ("dta", "%th", -1e12, "impossible_date"),
        ("dta", "%tbward", 5, "business_dates"),
    ],
)
def test_counts_that_name_no_date(tmp_path, ending, shown, stored, expected):
    assert code(formatted(tmp_path, ending, shown, [stored])) == expected


def test_dates_beyond_any_calendar(tmp_path):
    assert code(text(tmp_path, ["1e12"], date_format="sas")) == "impossible_date"
    for far in (pl.Series([2**31 - 1]).cast(pl.Date), pl.Series([2**62]).cast(pl.Datetime("ms"))):
        assert code(Table({"a": far})) == "impossible_date"
        assert Table({"a": far}).values("a").dt.year()[0] > 9999


def test_a_zone_that_is_only_an_offset(tmp_path):
    frame = pd.DataFrame({"a": pd.to_datetime(["2020-07-01 00:00+05:30"]), "b": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    for source in (frame, tmp_path / "a.parquet"):
        assert Table(source).column("a").to_list() == [DAY]
    utc = Table(Reading(path=tmp_path / "a.parquet", time_zone="UTC"))
    assert utc.column("a")[0] == datetime(2020, 6, 30, 18, 30)


def test_two_digit_years(tmp_path):
    cells = ["16/07/48", "01/01/05", "31/12/06", None]
    for pattern in ("%d/%m/%Y", "%d/%m/%y"):
        assert code(text(tmp_path, cells, date_format=pattern)) == "two_digit_year"
    assert text(tmp_path, cells, date_format="%d/%m/%Y").values("a").count() == 0
    assert code(text(tmp_path, ["48-07-16"], date_format="%F")) == "two_digit_year"
    born = text(tmp_path, cells, date_format="%d/%m/%y", latest_year=2005).column("a")
    assert born.dt.year().to_list() == [1948, 2005, 1906, None]
    assert text(tmp_path, ["01/01/0001"], date_format="%d/%m/%Y").column("a")[0].year == 1


def test_a_zoned_time_is_read_on_its_own_clock(tmp_path):
    days = pd.to_datetime(["2020-01-01", "2020-08-01"])
    frame = pd.DataFrame({"a": days.tz_localize("Europe/London"), "b": 1})
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "b.csv")
    for source in (frame, frame.astype(object), tmp_path / "a.parquet", tmp_path / "b.csv"):
        assert Table(source).column("a").to_list() == list(days)
    stated = text(tmp_path, frame["a"].astype(str).to_list(), date_format="%Y-%m-%d %H:%M:%S%:z")
    assert stated.column("a").to_list() == list(days)
    for name in ("a.parquet", "b.csv"):
        utc = Table(Reading(path=tmp_path / name, time_zone="UTC"))
        assert utc.column("a")[1] == datetime(2020, 7, 31, 23)


def test_a_stated_zone_moves_only_the_times_that_have_one(tmp_path):
    cells = ["2020-07-31T23:00:00Z", "2020-07-31 18:00-05:00", "2020-08-01 00:00", None]
    table = text(tmp_path, cells, "Europe/London")
    assert table.column("a").to_list() == [datetime(2020, 8, 1)] * 3 + [None]
    with pytest.raises(StudyError, match="not a time zone"):
        Reading.checked({"path": "a.csv", "time_zone": "London"}, "site.toml")


@pytest.mark.parametrize("as_spark", [True, False])
def test_far_dates_in_parquet(tmp_path, as_spark):
    far = [datetime(9999, 12, 31), datetime(1, 1, 1), MOMENT, None]
    path = tmp_path / "a.parquet"
    options = {"use_deprecated_int96_timestamps": as_spark, "store_schema": False}
    pq.write_table(pa.table({"a": far}), path, **options)
    assert Table(path).column("a").to_list() == far


@pytest.mark.parametrize(
    ("cells", "how", "expected"),
    [
        (["06:00", "18:00", None], {}, [0.25, 0.75, None]),
        (["6:00:00", "36:00:00", "-6:00:00"], {}, [0.25, 1.5, -0.25]),
        (["1 days 12:00:00", "-1 days +18:00:00", "1 day, 6:00:00"], {}, [1.5, -0.25, 1.25]),
        (["3 days", "0 days"], {}, [3, 0]),
        (["PT36H00M00S"], {}, [1.5]),
        (["6:00 PM"], {"date_format": "%I:%M %p"}, [0.75]),
        (["1:20", "1:40"], {}, ["1:20", "1:40"]),
        (["1/31/2020 6:30 PM"], {}, [datetime(2020, 1, 31, 18, 30)]),
    ],
)
def test_times_and_durations_in_text(tmp_path, cells, how, expected):
    assert text(tmp_path, cells, **how).column("a").to_list() == expected


@pytest.mark.parametrize("count", [40, 5000])
@pytest.mark.parametrize("shown", ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S", " %d/%m/%Y"])
def test_a_long_column_of_dates_with_few_or_many_repeats(tmp_path, count, shown):
    days = [None, *(DAY + timedelta(k % count) for k in range(5000))]
    cells = [day.strftime(shown) if day else "NA" for day in days]
    assert text(tmp_path, cells).column("a").to_list() == days
    stray = text(tmp_path, [*cells, cells[1].replace("01", "32")]).column("a")
    assert stray[:2].to_list() == [None, cells[1].strip()]


def test_times_of_day_in_frames():
    frame = pl.DataFrame({"a": [time(6), None]})
    for source in (frame, frame.to_pandas()):
        assert Table(source).column("a").to_list() == [0.25, None]


@pytest.mark.parametrize("date_1904", [False, True])
def test_times_and_durations_in_a_workbook(tmp_path, date_1904):
    columns = {
        "stay": ("[h]:mm", [1.5, 0.25, 75.5]),
        "long": ("[h]:mm:ss", [400.5, 800.25, 3000]),
        "at": ("hh:mm", [0.25, 0, 0.75]),
        "born": ("yyyy-mm-dd", [datetime(1905, 1, 1), datetime(1920, 1, 1), DAY]),
    }
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": date_1904}) as book:
        sheet = book.add_worksheet()
        for position, (name, (shown, values)) in enumerate(columns.items(), 1):
            sheet.write(2, position, name)
            sheet.write_column(3, position, values, book.add_format({"num_format": shown}))
    table = Table(tmp_path / "a.xlsx")
    assert table.column("born").to_list() == columns.pop("born")[1]
    for name, (_, values) in columns.items():
        assert table.column(name).to_list() == close(values)
