"""The same awkward records on every engine, against answers worked by hand."""

import math
import socket
import unicodedata
from datetime import UTC, date, datetime
from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from linking import ENGINES, place, summarised

from benchmarks.servers import LOOPBACK, Meter
from trefed.data.linked.sql import Dialect
from trefed.data.readers.base import NO_DATABASE, NO_TABLE
from trefed.data.tables import Table
from trefed.errors import Refusal

ODD = 'it\'s "odd" \\ 100%_ $1 :p1 ${x} {y}; --'
CAFE = unicodedata.normalize("NFD", "café")
BIG = 999_999_999_999_999_901

# Person 1 has two rows, person 4 has no records, and person 9 is not in the cohort.
PEOPLE = pl.DataFrame(
    {
        "id": [1, 2, 3, 4, 1],
        "start": [date(2020, 3, 1), date(2020, 1, 1), None, date(2020, 1, 1), date(2020, 1, 31)],
        "born": [date(1980, 2, 29)] * 5,
        "wanted": ["E11", "e11", None, "E11", "I10"],
        "x": [100, 200, 300, 400, 500],
    }
)
EVENTS = pl.DataFrame(
    [
        (1, "E11", date(2020, 1, 31), 2.5, 7, "b", True),
        (1, "E119", date(2020, 2, 29), -1.0, BIG, "B", False),
        (1, " I10 ", date(2020, 2, 29), 0.0, BIG + 1, "a", None),
        (1, None, None, 4.0, None, "z", True),
        (2, "e11", date(2019, 12, 31), None, 70, "é", False),
        (2, "007", date(2021, 2, 28), math.nan, 7, "z", True),
        (2, CAFE, date(2021, 2, 28), 0.5, 8, "Z", True),
        (2, "", date(1969, 12, 31), 1.5, 8, None, False),
        (3, ODD, date(2020, 6, 1), math.inf, 9, "a", True),
        (3, "7", date(2020, 6, 2), 1e300, 9, "a", True),
        (9, "E11", date(2020, 1, 1), 1.0, 7, "a", True),
        (None, "E11", date(2020, 1, 1), 1.0, 7, "a", True),
    ],
    schema=["id", "code", "day", "x", "concept", "word", "flag"],
    orient="row",
).with_columns(
    at=pl.col("day").cast(pl.Datetime("us"))
    + pl.duration(hours=23, minutes=30, microseconds=500_000),
    written=pl.col("day").cast(pl.String),
    figures=pl.col("concept").clip(0, 99).cast(pl.String),
    single=pl.lit(1.2, pl.Float32),
    money=pl.lit(Decimal("0.10")),
    **{'odd "name" %s': pl.lit(3, pl.Int64)},
)
CODELISTS = {
    "diabetes": ["E11", "E10"],
    "chapter": {"codes": {"E": "endocrine", "E119": "plain", "I1": "pressure"}, "match": "prefix"},
    "padded": ["007"],
    "odd": [ODD, "café"],
    "wild": ["E1_", "E%", "%", ".*"],
    "concepts": [7, BIG],
    "sevens": {"codes": ["7"], "match": "prefix"},
}


def count(where=None):
    return {"take": "count"} | ({"where": where} if where else {})


def take(how, value, where=None, order_by=None):
    given = {"take": how, "value": value, "where": where, "order_by": order_by}
    return {key: option for key, option in given.items() if option}


def of_first(value):
    """Evaluate something on person 1's first record, in which x is 2.5."""
    return take("max", value, "code == 'E11'")


def only_first(value):
    return [value, None, None, None, value]


def at(*parts):
    return datetime(*parts)


N = None
CASES = {
    "all": (count(), [4, 4, 2, 0, 4]),
    "any": ({"take": "any", "where": "x < 0"}, [1, 0, 0, 0, 1]),
    "case_counts": (count("code == 'e11'"), [0, 1, 0, 0, 0]),
    "padding": (count("code == 'I10'"), [1, 0, 0, 0, 1]),
    "accents": (count("code == 'café' | word == 'e'"), [0, 1, 0, 0, 0]),
    "missing_is_not_unequal": (count("code != 'E11'"), [2, 3, 2, 0, 2]),
    "empty_is_missing": (count("is_missing(code)"), [1, 1, 0, 0, 1]),
    "missing_numbers": (count("is.na(x)"), [0, 2, 2, 0, 0]),
    "or_missing": (count("x > 3 | day > '2021-01-01'"), [1, 2, 0, 0, 1]),
    "not_missing": (count("!(x > 1 & flag)"), [2, 3, 0, 0, 2]),
    "quotes": (count("code == \"it's\" | code == '\\' | code == '%'"), [0, 0, 0, 0, 0]),
    "listed": (count("code in diabetes"), [1, 0, 0, 0, 1]),
    "any_listed": ({"take": "any", "where": "code in diabetes & day < start"}, [1, 0, 0, 0, 0]),
    "any_prefix": ({"take": "any", "where": "x <= 0 & code in chapter"}, [1, 0, 0, 0, 1]),
    "any_odd": ({"take": "any", "where": "code in odd & day < start"}, [0, 0, 0, 0, 0]),
    "any_at_all": ({"take": "any", "where": "code in odd"}, [0, 1, 1, 0, 0]),
    "not_listed": (count("!(code in diabetes)"), [2, 3, 2, 0, 2]),
    "prefixes": (count("code in chapter"), [3, 0, 0, 0, 3]),
    "zeros": (count("code in padded"), [0, 1, 0, 0, 0]),
    "odd_codes": (count("code in odd"), [0, 1, 1, 0, 0]),
    "no_wildcards": (count("code in wild"), [0, 0, 0, 0, 0]),
    "long_ids": (count("concept in concepts"), [2, 1, 0, 0, 2]),
    "long_id": (count(f"concept == {BIG + 1}"), [1, 0, 0, 0, 1]),
    "numbered_prefix": (count("concept in sevens"), [1, 2, 0, 0, 1]),
    "inline": (count("concept in [8, -1, '9']"), [0, 2, 2, 0, 0]),
    "text_beside_number": (count("code == 7"), [0, 1, 1, 0, 0]),
    "category": (
        take("last", "category(code, chapter)", "code != 'I10'", "day"),
        only_first("plain"),
    ),
    "before": (count("day < start"), [3, 2, 0, 0, 0]),
    "window": (count("day >= start - 30 & day <= start"), [3, 1, 0, 0, 1]),
    "same_day": (count("date(at) == start"), [0, 0, 0, 0, 1]),
    "on_date": (count("day == '2020-02-29'"), [2, 0, 0, 0, 2]),
    "text_dates": (count("written <= start"), [3, 2, 0, 0, 1]),
    "cohort_text": (count("code == wanted"), [1, 1, 0, 0, 1]),
    "cohort_listed": (count("wanted in diabetes"), [4, 0, 0, 0, 0]),
    "onset": (
        take("min", "day"),
        [at(2020, 1, 31), at(1969, 12, 31), at(2020, 6, 1), N, at(2020, 1, 31)],
    ),
    "after_onset": (count("day > onset & day <= onset + 29"), [2, 0, 1, 0, 2]),
    "time": (of_first("at"), only_first(at(2020, 1, 31, 23, 30, 0, 500_000))),
    "text_date": (take("first", "written", "x == 2.5", "x"), only_first(at(2020, 1, 31))),
    "mean_day": (take("mean", "day", "concept == 9"), [N, N, at(2020, 6, 1, 12), N, N]),
    "least": (take("min", "x"), [-1, 0.5, N, N, -1]),
    "most": (take("max", "events.x + cohort.x"), [104, 201.5, N, N, 504]),
    "total": (take("sum", "x"), [5.5, 2, N, N, 5.5]),
    "average": (take("mean", "x"), [1.375, 1, N, N, 1.375]),
    "share": (take("mean", "flag"), [2 / 3, 0.5, 1, N, 2 / 3]),
    "text_numbers": (take("sum", "figures"), [205, 93, 18, N, 205]),
    "some_numbers": (take("sum", "as.numeric(code)"), [N, 7, 7, N, N]),
    "tie_last": (take("last", "x", order_by="day"), [0, 0.5, N, N, 0]),
    "tie_first": (take("first", "x", "day > '2020-02-01'", "day"), [-1, 0.5, N, N, -1]),
    "tie_broken": (take("last", "x", order_by=["day", "-x"]), [-1, 0.5, N, N, -1]),
    "text_tie_last": (take("last", "word", order_by="day"), ["a", "z", "a", N, "a"]),
    "text_tie_first": (take("first", "word", "day > '2020-02-01'", "day"), ["B", "Z", "a", N, "B"]),
    "chosen": (
        take("first", "ifelse(x > 1, 'high', 'low')", order_by="x"),
        ["low", "low", N, N, "low"],
    ),
    "filled": (take("sum", "coalesce(x, 10)"), [5.5, 22, 20, N, 5.5]),
    "as_entered": (of_first("single"), only_first(1.2)),
    "decimal": (of_first("money"), only_first(0.1)),
    "odd_name": (of_first('`odd "name" %s`'), only_first(3)),
    "over_zero": (take("sum", "1 / x"), [1 / 2.5 - 1 + 1 / 4, 2 + 1 / 1.5, N, N, -0.35]),
    "logs": (count("!is.na(log(x))"), [2, 2, 0, 0, 2]),
    "roots": (take("min", "sqrt(x)"), [0, 0.5**0.5, N, N, 0]),
    "bad_powers": (count("is.na(x ^ 0.5) | is.na(x ^ -1)"), [2, 2, 2, 0, 2]),
    "overflow": (count("is.na(exp(x * 1000) * 1e300 * 1e300)"), [4, 4, 2, 0, 4]),
    "underflow": (of_first("x * 1e-300 * 1e-300"), only_first(0)),
    "half_even": (take("sum", "round(x)"), [5, 2, N, N, 5]),
    "modulo": (take("min", "x %% 3", "x < 0"), only_first(2)),
    "functions": (
        of_first("log10(x) + log2(x) + log1p(x) + exp(-x) + abs(-x) ^ 2 + floor(x) * ceiling(x)"),
        only_first(math.log10(2.5) + math.log2(2.5) + math.log(3.5) + math.exp(-2.5) + 6.25 + 6),
    ),
    "capped": (take("sum", "pmin(x, 1) + pmax(x, 0)"), [7.5, 3.5, N, N, 7.5]),
    "calendar": (take("min", "year(day) * 100 + month(day)"), [202001, 196912, 202006, N, 202001]),
    "birthday": (take("max", "age_at(born, day)"), [40, 40, 40, N, 40]),
    "gap": (take("max", "days_between(start, day)"), [-1, 424, N, N, 29]),
    "far_date": (count("is.na(year(day + 1e9))"), [4, 4, 2, 0, 4]),
    "no_such_column": (count("cdoe == 'a'"), "no_linked_column"),
    "words_as_numbers": (take("sum", "word"), "text_in_numbers"),
    "number_as_date": (count("x < start"), "not_a_date"),
    "date_beside_number": (count("day < 5"), "not_a_date"),
    "dates_added": (take("sum", "day"), "sum_of_dates"),
    "person": (take("max", "id"), "reads_person"),
}


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def found(engine, request):
    derive = {name: summary for name, (summary, _) in CASES.items()}
    return summarised(PEOPLE, place(EVENTS, engine, request), derive, CODELISTS)


@pytest.mark.parametrize("name", CASES)
def test_summary(found, name):
    expected = CASES[name][1]
    if name in ("functions", "over_zero"):
        expected = [value and pytest.approx(value, rel=1e-14) for value in expected]
    assert found[name] == expected


def test_a_sum_is_the_same_to_the_last_digit_in_any_order(engine, request):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000) * 10.0 ** rng.integers(-2, 7, 2000)
    events = pl.DataFrame({"id": [1] * 2000 + [2] * 2000, "y": np.r_[x, rng.permutation(x)]})
    totals = summarised(PEOPLE, place(events, engine, request), {"total": take("sum", "y")})[
        "total"
    ]
    assert totals[0] == totals[1] == float(sum(map(Fraction, x)))


@pytest.mark.parametrize("engine", ENGINES[1:], indirect=True)
def test_the_sites_settings_apply(engine, request):
    events = pl.DataFrame(
        {
            "id": ["1", "1", "2 ", "x"],
            "RESULT": [5.0, -99.0, 7.0, 1.0],
            "kind": [1, 2, 9, 1],
            "at": [datetime(2020, 7, 31, 23, 30, tzinfo=UTC)] * 4,
        }
    )
    columns = {
        "y": {"from": "RESULT", "missing": [-99]},
        "kind": {"recode": {"1": "low", "2": "high"}, "missing": [9]},
    }
    source = place(events, engine, request, columns=columns, time_zone="Europe/London")
    derive = {
        "y": take("sum", "y"),
        "high": count("kind == 'high'"),
        "unknown": count("is.na(kind)"),
        "local": take("min", "at"),
    }
    assert summarised(PEOPLE.head(3), source, derive) == {
        "y": [5, 7, None],
        "high": [1, 0, 0],
        "unknown": [0, 1, 0],
        "local": [at(2020, 8, 1, 0, 30)] * 2 + [None],
    }


def test_ids_of_two_kinds_are_refused_but_no_match_is_not(engine, request):
    source, none = place(EVENTS.select("id", "x"), engine, request), {"n": count("x > 1e9")}
    assert summarised(PEOPLE, source, none) == {"n": [0] * 5}
    strangers = PEOPLE.with_columns(id="P" + pl.col("id").cast(pl.String))
    assert summarised(strangers, source, none) == {"n": "not_linked"}


def test_numbered_ids_find_text_that_is_padded(engine, request):
    source = place(pl.DataFrame({"id": ["001", "1", "2.0", "03x", "004"]}), engine, request)
    assert summarised(PEOPLE, source, {"n": {"take": "count"}}) == {"n": [2, 1, 0, 1, 2]}


@pytest.mark.parametrize("engine", ENGINES[:3], indirect=True)
def test_ids_may_be_hashes_of_64_bits(engine, request):
    ids = pl.DataFrame({"id": pl.Series([2**63 + 5, 2**63 + 6, 9], dtype=pl.UInt64)})
    cohort, events = (place(frame, engine, request) for frame in (ids, ids[[0, 0, 2]]))
    assert summarised(cohort, events, {"n": {"take": "count"}}) == {"n": [2, 0, 1]}


def test_no_stored_time_fails_the_embedded_engine(request):
    times = pl.Series([0, 2**63 - 2, 2 - 2**63]).cast(pl.Datetime("us", "Asia/Tokyo"))
    source = place(pl.DataFrame({"id": [1, 2, 3], "at": times}), "parquet", request)
    found = summarised(PEOPLE.head(3), source, {"year": take("max", "year(at)")})
    assert found == {"year": [1970, None, None]}


def test_two_columns_of_long_codes_are_compared_exactly(engine, request):
    cohort = pl.DataFrame({"id": [1, 2], "own": [BIG, BIG + 1]})
    source = place(pl.DataFrame({"id": [1, 2], "code": [BIG, BIG]}), engine, request)
    assert summarised(cohort, source, {"n": count("code == own")}) == {"n": [1, 0]}


def test_one_scan_for_each_step_and_no_text_in_it(engine, request, monkeypatch):
    queries, written = [], Dialect.written

    def noted(dialect, query):
        queries.append(written(dialect, query))
        return queries[-1]

    monkeypatch.setattr(Dialect, "written", noted)
    derive = {f"secret_{k}": count(f"CO_DE == 'secret {k}' | code in secrets") for k in range(5)}
    derive |= {"secret": take("min", "x"), "later": count("x > secret")}
    source = place(EVENTS.select("id", "code", "x"), engine, request)
    assert summarised(PEOPLE, source, derive, {"secrets": ["secret"]})["later"] == [3, 1, 0, 0, 3]
    assert len(queries) == 2
    for text, _ in queries:
        assert not any(word in text for word in ("'", "secret", "CO_DE", "later"))


@pytest.mark.parametrize("engine", ["postgres", "spark"], indirect=True)
def test_records_never_reach_the_node(engine, request):
    """All that comes back is a few hundred bytes a person, however many records there are."""
    meter = Meter(request.getfixturevalue(f"{engine}_port"))
    request.addfinalizer(meter.close)
    sizes = []
    for each in (10, 10_000):
        k = np.arange(4 * each)
        events = pl.DataFrame({"id": k % 4, "y": k / 7, "code": [f"CANARY{j}" for j in k]})
        source = place(events, engine, request, meter.port)
        meter.received.clear()
        derive = {"n": count("code in all"), "y": take("last", "y", order_by="y")}
        found = summarised(PEOPLE, source, derive, {"all": {"codes": ["CAN"], "match": "prefix"}})
        assert found["n"] == [each, each, each, 0, each]
        assert b"CANARY" not in meter.received
        sizes.append(len(meter.received))
    assert 0 < sizes[1] < 1.2 * sizes[0]


@pytest.mark.parametrize("engine", ["postgres", "spark"], indirect=True)
@pytest.mark.parametrize("is_keyed", [True, False])
def test_a_plain_table_gives_only_the_columns_used(engine, request, is_keyed):
    meter = Meter(request.getfixturevalue(f"{engine}_port"))
    request.addfinalizer(meter.close)
    people = pl.DataFrame({"note": ["CANARY2", "CANARY1"], "id": [1, 2], "seen": [date.max] * 2})
    whole = Table(place(people, engine, request, meter.port))
    table = whole.narrowed(["ID", "seen", "absent"], is_keyed=is_keyed)
    # Without a person, a row has one place whichever columns are read.
    assert (table.height, table.column("id").to_list()) == (2, [1, 2] if is_keyed else [2, 1])
    assert table.column("seen")[0] == at(9999, 12, 31)
    assert table.fingerprint
    assert b"CANARY" not in meter.received
    assert whole.column("id").to_list() == [2, 1]
    assert b"CANARY" in meter.received


@pytest.mark.parametrize("engine", ["postgres", "spark"], indirect=True)
def test_a_databases_errors_stay_at_the_site(engine, request):
    source = place(EVENTS.select("id"), engine, request)
    unanswered = socket.socket()
    request.addfinalizer(unanswered.close)
    unanswered.bind((LOOPBACK, 0))
    port = str(request.getfixturevalue(f"{engine}_port"))
    faults = [
        ({"table": "absent; DROP TABLE t0"}, NO_TABLE),
        (
            {engine: getattr(source, engine).replace(port, str(unanswered.getsockname()[1]))},
            NO_DATABASE,
        ),
    ]
    for change, reason in faults:
        with pytest.raises(Refusal) as caught:
            summarised(PEOPLE, source.model_copy(update=change), {"n": count()})
        assert str(caught.value) == reason.wording
