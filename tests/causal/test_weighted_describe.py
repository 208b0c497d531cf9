"""A weighted Table 1, against R's survey."""

import numpy as np
import polars as pl
import pytest
from support import close, failure, fit, forget_between_rounds, r_figures, split
from weighted_data import treated

import trefed

SAMPLING = {"weights": "w", "weight_type": "sampling"}
TABLE = {"method": "describe", "columns": ["age", "receptor", "grading"], "by": "hormon"}
EXACT = {"differencing": False}


def test_it_agrees_with_r(monkeypatch):
    forget_between_rounds(monkeypatch)
    frame, expected = treated(), r_figures("weights")["table_1"]
    result = fit(split(frame) | {"empty": frame.clear()}, **TABLE, **SAMPLING)
    assert not result.blurred
    for name in ("age", "receptor"):
        column, (_, (m0, s0), (m1, s1)) = result.columns[name], expected[name]
        assert [[part.mean, part.sd] for part in column.parts] == list(map(close, expected[name]))
        assert column.smd == close(abs(m1 - m0) / np.sqrt((s0**2 + s1**2) / 2))
        assert column.overall.unweighted_mean == close(frame[name].mean())
        assert column.overall.median is None
    grading = result.columns["grading"]
    assert [list(p.shares.values()) for p in grading.parts] == list(map(close, expected["grading"]))
    p, q = (low / (low + high) for low, high in expected["grading"][1:])
    assert grading.smd == close(abs(p - q) / np.sqrt((p * (1 - p) + q * (1 - q)) / 2))
    assert grading.overall.levels == dict(frame["grading"].drop_nulls().value_counts().rows())
    weights = [frame["w"], *(frame.filter(hormon=k)["w"] for k in (0, 1))]
    assert result.total_weights == close([w.sum() for w in weights])
    assert result.effective_sizes == close([w.sum() ** 2 / (w**2).sum() for w in weights])


def test_frequency_weights_stand_for_copies_and_zero_takes_no_part():
    frame = pl.concat([treated(), treated().head(500).with_columns(copies=0 * pl.col("copies"))])
    result = fit(
        split(frame), method="describe", columns=["age"], weights="copies", weight_type="frequency"
    )
    age = result.columns["age"].overall
    assert [age.mean, age.sd] == close(r_figures("weights")["table_1"]["copied_age"])
    assert (result.n, result.effective_sizes) == (2982, None)


def test_the_report_draws_balance_before_and_after(tmp_path):
    sites = split(treated())
    plain, weighted = fit(sites, **TABLE), fit(sites, **TABLE, **SAMPLING)
    (figure,) = weighted.figures()
    before, after = ({row.label: row.estimate for row in rows} for rows in figure.groups.values())
    assert before == close({name: column.smd for name, column in plain.columns.items()})
    assert after["age"] < before["age"] / 2
    weighted.save(tmp_path / "table.json")
    assert trefed.load(tmp_path / "table.json") == weighted
    assert "effective n" in weighted.summary()


def test_a_small_level_is_withheld_however_much_it_weighs():
    kind = pl.when(pl.int_range(pl.len()) < 4).then(pl.lit("rare")).otherwise("size")
    study = {"variables": {"kind": {"levels": ["<=20", "20-50", ">50", "rare"]}}}
    frame = treated().with_columns(kind=kind, w=pl.col("w") * 1000)
    result = fit(split(frame), study=study, method="describe", columns=["kind"], **SAMPLING)
    shares, exact = result.columns["kind"].overall.shares, frame.group_by("kind").agg(pl.sum("w"))
    assert result.blurred
    assert shares.pop("rare") is None
    exact = {level: weight / frame["w"].sum() for level, weight in exact.rows() if level != "rare"}
    assert shares == pytest.approx(exact, abs=0.05)
    assert shares != close(exact)


def test_two_people_cannot_carry_a_group():
    one = treated().filter(hormon=1)["pid"][0]
    heavy = pl.when(pl.col("pid") == one).then(1).when(hormon=1).then(1e-5).otherwise(1)
    message = failure(split(treated().with_columns(w=heavy)), **TABLE, **SAMPLING)
    assert "max_dominance" in message


def test_one_person_cannot_carry_those_who_have_a_value():
    has, one = pl.col("pid") % 10 == 0, pl.col("pid") == 10
    frame = treated().with_columns(
        # The middle of a site's values adds nothing to a sum of squares.
        x=pl.when(one).then(0).when(has).then(pl.col("pid") % 7 - 3),
        w=pl.when(has & ~one).then(1e-6).otherwise("w"),
    )
    result = fit(split(frame), EXACT, method="describe", columns=["x", "age"], **SAMPLING)
    assert result.columns["x"].overall.mean is None
    assert result.columns["x"].overall.unweighted_mean == close(frame["x"].mean())
    assert result.columns["age"].overall.mean is not None


def test_weighted_less_unweighted_does_not_give_one_persons_value():
    person = treated().filter(hormon=1).row(0, named=True)
    extra = 0.5 * (pl.col("pid") == person["pid"])
    frame = treated().with_columns(w=2 - pl.col("hormon") + extra)
    with trefed.simulate(split(frame)) as federation:
        plain = federation.describe(["age"], by="hormon")
        weighted = federation.describe(["age"], by="hormon", **SAMPLING)
    assert weighted.blurred
    assert not plain.blurred
    before, after = (result.columns["age"].groups["1"] for result in (plain, weighted))
    guess = (after.mean * (before.n + 0.5) - before.mean * before.n) / 0.5
    assert guess != pytest.approx(person["age"], abs=0.01)
    assert weighted.total_weights[2] != close(before.n + 0.5)


def test_an_effective_size_that_would_give_one_weight_is_blurred_alone():
    # For weights of 1 or 2, the sum of (w - 1)(w - 2) is that of anyone else.
    weights = pl.when(pl.col("pid") == 7).then(3.0).otherwise(1 + pl.col("pid") % 2)
    frame = treated().with_columns(w=weights)
    result = fit(split(frame), method="describe", columns=["age"], **SAMPLING)
    w = frame["w"]
    assert "effective sizes" in result.blur_reason
    assert result.effective_sizes != close([w.sum() ** 2 / (w**2).sum()], 1e-8)
    assert result.columns["age"].overall.mean == close((w * frame["age"]).sum() / w.sum())
