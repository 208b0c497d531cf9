"""Conditional logistic regression. Figures are from `clogit`, by tests/r/clogit.R."""

import numpy as np
import polars as pl
import pytest
from support import (
    close,
    errors,
    estimates,
    failure,
    fit,
    forget_between_rounds,
    r_figures,
    rdata,
    split,
)

import trefed
from trefed.errors import StudyError

SEVERAL = "death ~ size + nodes + hormon + offset(grade / 4) + strata(year, age - age %% 10)"
PAIRS = {"method": "clogit", "formula": "case ~ x + strata(pair)"}


def agrees(result, case):
    expected = r_figures("clogit")[case]
    assert estimates(result) == close(expected["estimate"])
    assert errors(result) == close(expected["std_error"])
    assert [result.null_log_likelihood, result.log_likelihood] == close(expected["likelihoods"])


def pairs(case_only, control_only, both=30):
    """Return pairs by who in them is exposed, each pair at one of three sites."""
    x = np.repeat([[1, 0], [0, 1], [1, 1], [0, 0]], [case_only, control_only, both, both], axis=0)
    frame = pl.DataFrame({"x": x.ravel(), "case": [1, 0] * len(x), "pair": np.arange(x.size) // 2})
    return split(frame, by="pair")


def test_sets_of_three_agree_with_r(monkeypatch):
    forget_between_rounds(monkeypatch)
    sites = split(rdata("datasets", "infert"), by="stratum")
    # Each site numbers its own sets from 1.
    sites = {k: rows.with_columns(pl.col("stratum").rank("dense")) for k, rows in sites.items()}
    model = {"method": "clogit", "formula": "case ~ spontaneous + induced + strata(stratum)"}
    # The counts would say that just one case has lost a control.
    shown = fit(sites, **model)
    assert "in 'the counts and likelihoods'," in shown.blur_reason
    assert (shown.n % 5, shown.events % 5, shown.sets % 5) == (0, 0, 0)
    assert shown.null_log_likelihood != close(-82 * np.log(3) - np.log(2), 1e-4)
    assert not fit(
        split(rdata("datasets", "infert"), by="stratum"), **model, where="stratum != 74"
    ).blurred
    result = fit(sites, {"differencing": False}, **model)
    agrees(result, "one")
    assert (result.n, result.events, result.sets) == (248, 83, 83)
    assert estimates(shown) + errors(shown) == close(estimates(result) + errors(result))


def test_a_control_left_out_among_many_unmatched_people_blurs_the_estimates():
    frame = rdata("datasets", "infert").filter(pl.col("stratum") != 74).with_row_index("id")
    unmatched = frame.filter(case=0)[:40].with_columns(pl.col("id", "stratum") + 1000)
    federation = trefed.simulate(split(pl.concat([frame, unmatched]), by="stratum"))
    formula = "case ~ spontaneous + strata(stratum)"
    assert not federation.clogit(formula).blurred
    second = federation.clogit(formula, where="id < 1000 & id != 200")
    assert "So, counts have noise" in second.blur_reason


@pytest.mark.parametrize("ties", ["exact", "efron", "breslow"])
def test_several_cases_a_set_agree_with_r(ties):
    sites = split(rdata("survival", "rotterdam"), by="year")
    options = {} if ties == "exact" else {"ties": ties}
    result = fit(sites, method="clogit", formula=SEVERAL, **options)
    agrees(result, ties)
    assert result.tests["score"].statistic == close(r_figures("clogit")[ties]["score"])


def test_weights_and_clusters_agree_with_r():
    sites = split(rdata("survival", "rotterdam").with_columns(w=1 + pl.col("pid") % 3), by="year")
    options = {"ties": "efron", "weights": "w", "weight_type": "sampling"}
    agrees(
        fit(sites, method="clogit", formula=SEVERAL + " + cluster(year)", **options), "clustered"
    )


def test_pairs_give_mcnemars_ratio_unless_that_would_show_a_few():
    result = fit(pairs(40, 16), **PAIRS)
    assert estimates(result) + errors(result) == close([np.log(40 / 16), (1 / 40 + 1 / 16) ** 0.5])
    assert "discordant in x" in failure(pairs(40, 2), **PAIRS)


def test_failures_say_why():
    assert "'x'" in failure(pairs(40, 0), **PAIRS)
    rows = pl.concat(pairs(40, 16).values())
    assert "within one site" in failure(split(rows, 2, by="case"), **PAIRS)
    assert "1 for a case" in failure({"a": rows.with_columns(pl.col("case") + 1)}, **PAIRS)
    matched_on = {"a": rows.with_columns(x=pl.col("pair") % 7)}
    assert "within a matched set" in failure(matched_on, **PAIRS)
    with pytest.raises(StudyError, match="name the matched sets"):
        fit({"a": rows}, method="clogit", formula="case ~ x")
    with pytest.raises(StudyError, match="need ties = 'efron'"):
        fit({"a": rows}, **PAIRS, robust=True)
