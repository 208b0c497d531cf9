"""Labelled and categorical columns keep their order. Expected figures are from 2 by 2 tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from support import close, failure, fit

from trefed.data.reading import Reading
from trefed.data.tables import Table

# 40 of 60 exposed people are cases, and 15 of 60 others.
ROWS = pd.DataFrame({"x": [1] * 60 + [0] * 60, "case": [1] * 40 + [0] * 65 + [1] * 15})
ROWS["t"] = np.random.default_rng(0).permutation(120) + 1.0
LOG_ODDS_RATIO = np.log((40 / 20) / (15 / 45))
NAMES = ["Control", "Case"]
NOTE = "The level of 'case' that counts as 1 is Case; Control counts as 0."


def categorical(names=NAMES, ordered=True):
    return ROWS.assign(case=pd.Categorical(np.array(NAMES)[ROWS["case"]], names, ordered))


def labelled(path, codes=(0, 1)):
    write = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    labels = {"case": dict(zip(codes, NAMES, strict=True))}
    write(ROWS.assign(case=np.array(codes)[ROWS["case"]]), path, variable_value_labels=labels)
    return path


def parquet(frame, path):
    (frame.to_parquet if isinstance(frame, pd.DataFrame) else frame.write_parquet)(path)
    return path


def enum():
    return pl.from_pandas(categorical()).cast({"case": pl.String}).cast({"case": pl.Enum(NAMES)})


FORMS = {
    "stata": lambda folder: labelled(folder / "a.dta"),
    "spss": lambda folder: labelled(folder / "a.sav"),
    "ordered": lambda folder: categorical(),
    "unordered": lambda folder: categorical(ordered=False),
    "arrow": lambda folder: pa.table(categorical()).to_pandas(types_mapper=pd.ArrowDtype),
    "enum": lambda folder: enum(),
    "pandas parquet": lambda folder: parquet(categorical(ordered=False), folder / "a.parquet"),
    "polars parquet": lambda folder: parquet(enum(), folder / "a.parquet"),
}


def thrice(source):
    return dict.fromkeys("abc", source)


def logistic(sites, formula="case ~ x", run=fit, **study):
    return run(sites, study=study, method="glm", formula=formula, family="binomial")


@pytest.mark.parametrize("form", FORMS)
def test_outcome_predictor_and_event(tmp_path, form):
    sites = thrice(FORMS[form](tmp_path))
    outcome = logistic(sites)
    assert outcome.params["x"] == close(LOG_ODDS_RATIO)
    assert outcome.codes == {"case": {"Control": 0, "Case": 1}}
    assert NOTE in outcome.summary()
    assert logistic(sites, "x ~ case").params["case[T.Case]"] == close(LOG_ODDS_RATIO)
    survival = fit(sites, method="cox", formula="Surv(t, case) ~ x")
    assert survival.events == 3 * 55
    assert NOTE in survival.notes()
    assert fit(sites, method="variables").columns["case"].sites["a"].levels == NAMES


def test_a_risk_ratio_takes_the_codes(tmp_path):
    sites = thrice(labelled(tmp_path / "a.dta"))
    result = fit(sites, method="glm", formula="case ~ x", family="poisson")
    assert result.params["x"] == close(np.log(40 / 15))


def test_plain_text_is_sorted_and_says_so_or_follows_a_site_with_an_order():
    text = categorical().astype({"case": str})
    assert "counts as 1 is Control" in logistic(thrice(text)).summary()
    mixed = {"a": text, "b": text.astype({"case": "category"}), "c": categorical()}
    assert logistic(mixed).params["x"] == close(LOG_ODDS_RATIO)


def test_a_derived_copy_keeps_the_order():
    result = logistic(thrice(categorical()), "y ~ x", derive={"y": "ifelse(t > 0, case, NA)"})
    assert result.params["x"] == close(LOG_ODDS_RATIO)


def test_sites_that_disagree_get_a_message(tmp_path):
    sites = thrice(labelled(tmp_path / "a.dta")) | {"b": labelled(tmp_path / "b.dta", (1, 0))}
    assert "a has Control, Case; b has Case, Control" in logistic(sites, run=failure)
    declared = logistic(sites, variables={"case": {"levels": NAMES}})
    assert declared.params["x"] == close(LOG_ODDS_RATIO)
    message = failure(sites, method="cox", formula="Surv(t, case) ~ x")
    assert "the sites code 'case' differently: Case is 1 at a and 0 at b" in message
    assert fit(sites, method="cox", formula="Surv(t, case == 'Case') ~ x").events == 3 * 55


def test_an_event_labelled_one_and_two_must_be_compared(tmp_path):
    sites = thrice(labelled(tmp_path / "a.sav", (2, 1)))
    assert "status == 'Dead'" in failure(sites, method="cox", formula="Surv(t, case) ~ x")


def test_sites_with_different_levels_make_one_order():
    order = ["none", "low", "high", "extreme"]
    sites = {
        site: ROWS.assign(g=pd.Categorical(np.resize(held, 120), order, True))
        for site, held in {"a": order[2:], "b": order[1:3], "c": order[:2]}.items()
    }
    assert logistic(sites, "case ~ g").levels["g"] == order


def test_a_dictionary_in_parquet_has_an_order_unless_it_lists_values_as_met(tmp_path):
    path, met = tmp_path / "a.parquet", pa.array(["z", "a", "z"]).dictionary_encode()
    factor = pa.DictionaryArray.from_arrays([1, 0, 1], ["z", "a"])
    pq.write_table(pa.table({"as.met": met, "r.factor": factor}), path)
    assert Table(path).variable("as.met", None)[1] is None
    assert Table(path).variable("r.factor", None)[1].levels == ["z", "a"]
    pl.DataFrame({"g": ["z", "a", "b"]}, {"g": pl.Categorical}).tail(2).reverse().write_parquet(
        path
    )
    assert Table(path).variable("g", None)[1] is None


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"])
def test_an_ordered_dictionary_keeps_its_unused_levels_in_every_part(tmp_path, compression):
    for part, levels in enumerate([["z", "é", "unused"], ["z", "é", "unused", "a"]]):
        codes = pa.array([None, 0, 1, 3 * part], pa.int8())
        table = pa.table(
            {"n": range(4), "g": pa.DictionaryArray.from_arrays(codes, levels, ordered=True)}
        )
        pq.write_table(table, tmp_path / f"{part}.parquet", 2, compression=compression)
    values, coding = Table(tmp_path).variable("g", None)
    assert values.to_list() == [None, "z", "é", "z", None, "z", "é", "a"]
    assert coding.levels == ["z", "é", "unused", "a"]


def test_labels_on_missing_values_and_recoded_labels(tmp_path):
    path, labels = tmp_path / "a.dta", {0: "Never", 1: "Former", 2: "Current", 9: "?", "a": "Lost"}
    frame = pd.DataFrame({"g": [2, 0, 1, 9, "a"]})
    pyreadstat.write_dta(
        frame, path, variable_value_labels={"g": labels}, missing_user_values={"g": ["a"]}
    )
    how = {"missing": [9], "recode": {"Former": "Ever", "Current": "Ever"}}
    values, coding = Table(Reading(path=path, columns={"g": how})).variable("g", None)
    assert values.to_list() == ["Ever", "Never", "Ever", None, None]
    assert (coding.levels, coding.codes) == (["Never", "Ever"], {})


def test_a_rare_declared_level_is_not_named():
    rare = pd.Categorical(["secret", *["b", "a"] * 59, "b"], ["b", "secret", "a"], True)
    assert "secret" not in logistic(thrice(ROWS.assign(g=rare)), "case ~ g", failure)


def test_bands_from_pandas_cut_keep_their_order():
    banded = ROWS.assign(g=pd.cut(ROWS["t"], [0, 20, 100, 120]))
    assert logistic(thrice(banded), "case ~ g").levels["g"] == [
        "(0, 20]",
        "(20, 100]",
        "(100, 120]",
    ]


def test_a_categorical_of_numbers_is_a_factor_unless_sites_differ():
    sites = thrice(ROWS.assign(x=pd.Categorical(ROWS["x"], [1, 0])))
    assert logistic(sites).params["x[T.0]"] == close(-LOG_ODDS_RATIO)
    assert "categorical only at site a, b" in logistic(sites | {"c": ROWS}, run=failure)
    assert logistic(sites | {"c": ROWS}, "case ~ as.numeric(x)").params.iloc[1] == close(
        LOG_ODDS_RATIO
    )
