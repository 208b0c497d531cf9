"""Levels that no site can name alone. Each expected figure is from the pooled rows."""

import numpy as np
import polars as pl
import pytest
from formulaic import model_matrix
from hypothesis import given, settings
from hypothesis import strategies as st
from support import close, failure, fit, forget_between_rounds, rdata, run, split

from trefed.privacy import tokens
from trefed.privacy.masking import Totals
from trefed.protocol import Naming, from_content
from trefed.runtime.embedded import EmbeddedGrid
from trefed.strategies import base

MODEL = {"method": "glm", "formula": "y ~ g"}
COMMON = {"a": 40, "b": 40}


def sites(*counts, dtype=None):
    """Make a site from each mapping of levels to their numbers of rows."""
    rng = np.random.default_rng(0)
    made = {}
    for k, held in enumerate(counts):
        g = pl.Series([level for level, n in held.items() for _ in range(n)], dtype=dtype)
        made[f"s{k}"] = pl.DataFrame({"g": g, "y": rng.normal(size=len(g))})
    return made


def spread(level, *counts):
    return sites(*(COMMON | {level: n} for n in counts))


def assert_pooled(result, data, formula="y ~ g"):
    y, x = model_matrix(formula, pl.concat(data.values(), how="vertical_relaxed").to_pandas())
    expected = np.linalg.lstsq(x.to_numpy(float), y.to_numpy(float)[:, 0])[0]
    assert result.params.to_dict() == close(dict(zip(x.columns, expected, strict=True)))


@pytest.fixture
def replies(monkeypatch):
    """Every reply's bytes, as the coordinator gets them."""
    seen, pull = [], EmbeddedGrid.pull_messages

    def listen(grid, ids):
        messages = list(pull(grid, ids))
        seen.extend(from_content(message.content) for message in messages)
        return messages

    monkeypatch.setattr(EmbeddedGrid, "pull_messages", listen)
    return seen


@settings(max_examples=15)
@given(st.lists(st.integers(0, 9), min_size=3, max_size=5))
def test_a_level_is_named_just_when_enough_people_hold_it(counts):
    data = spread("unusual", *counts)
    if 0 < sum(counts) < 10:
        message = failure(data, **MODEL)
        assert "too rare" in message
        assert "unusual" not in message
    else:
        assert_pooled(fit(data, **MODEL), data)


def test_the_second_of_two_levels_may_be_rare_at_each_site(monkeypatch):
    forget_between_rounds(monkeypatch)
    rows = rdata("AER", "RecreationDemand").with_columns(pl.col("userfee").cast(pl.String))
    free, paid = (rows.filter(userfee=answer) for answer in ("no", "yes"))
    homes = zip(split(free).items(), [paid[:9], paid[9:11], paid[11:]], strict=True)
    data = {name: pl.concat([many, few]) for (name, many), few in homes}
    formula = "trips ~ quality + userfee"
    assert_pooled(fit(data, method="glm", formula=formula), data, formula)


def test_a_rare_value_is_in_no_reply(replies):
    data = sites(*[COMMON | {"shared": 4, "Secretive": 3, f"only here {k}": 9} for k in range(3)])
    counts = fit(data, method="describe", columns=["g"]).columns["g"].overall
    assert (counts.levels, counts.unnamed) == ({"a": 120, "b": 120, "shared": 12}, 36)
    assert any(b"shared" in reply for reply in replies)
    rare = (b"secretive", b"only here")  # Too long for masks to spell by chance.
    assert not any(word in reply.lower() for reply in replies for word in rare)


def test_people_are_counted_and_not_rows():
    data = {
        name: rows.with_row_index().with_columns(
            person=pl.when(g="unusual").then(0).otherwise(pl.col("index") + 1)
        )
        for name, rows in spread("unusual", 9, 9, 9).items()
    }
    assert "too rare" in failure(data, study={"cohort": {"person": "person"}}, **MODEL)


def test_spellings_are_counted_together_and_a_declared_order_is_kept():
    data = sites(COMMON | {"Odd": 3, "odd": 1}, COMMON | {"ODD": 3}, COMMON | {"Odd": 3})
    assert fit(data, **MODEL).levels == {"g": ["Odd", "a", "b"]}
    data = sites(*[COMMON | {"odd": 4}] * 3, dtype=pl.Enum(["b", "odd", "a"]))
    assert fit(data, **MODEL).levels == {"g": ["b", "odd", "a"]}


def test_only_rare_levels_at_two_sites_cost_an_exchange():
    def extra(*counts):
        declared = {"variables": {"g": {"levels": ["a", "b", "c"]}}}
        data = spread("c", *counts)
        return run(data, **MODEL).exchanges - run(data, study=declared, **MODEL).exchanges

    assert [extra(20, 20, 0), extra(20, 20, 3), extra(20, 3, 3)] == [0, 0, 1]


def test_fifty_one_states_each_rare_at_most_sites():
    data = split(rdata("AER", "Guns").with_columns(pl.col("state", "law").cast(pl.String)), 4)
    formula = "violent ~ law + state"
    assert_pooled(fit(data, method="glm", formula=formula), data, formula)
    assert "max_levels rule" in failure(data, {"max_levels": 40}, method="glm", formula=formula)


@pytest.mark.parametrize(("size", "exchanges"), [(30, 2), (900, 3), (5000, 1)])
def test_an_id_is_refused_before_any_sum(size, exchanges, replies):
    data = sites(*[{f"patient-{k}-{n}": 1 for n in range(size)} for k in range(3)])
    results = run(data, **MODEL)
    assert "an id or free text" in results.analyses["main"].error
    assert results.exchanges == exchanges
    assert not any(b"patient-" in reply for reply in replies)


@pytest.mark.parametrize(
    "counts",
    [
        [{"0": 265, "1": 30}, {"0": 265, "1": 30}, {"2": 30, "3+": 30}],
        [{"0": 265, "1": 30}, {"2": 30, "3+": 30}],
        [{"1": 30, "2": 30}, {"1": 30, "2": 30, ">3": 7}, {"2": 30, "3": 12, ">3": 6}],
        [{"1": 30, "2": 4}, {"1": 30, "2": 4}, {"2": 4, ">3": 20}],
    ],
)
def test_a_site_with_only_the_numbers_among_the_levels_names_them(counts):
    clean = sites(*counts)
    data = {
        name: rows if rows["g"].str.contains(r"\D").any() else rows.cast({"g": pl.Int8})
        for name, rows in clean.items()
    }
    assert_pooled(fit(data, **MODEL), clean)


def test_one_level_and_a_rare_second_look_alike():
    one, two = (sites(*[{"a": 50, "secret": n}] * 3) for n in (0, 3))
    assert "only one level" in failure(one, **MODEL)
    assert failure(one, **MODEL) == failure(two, **MODEL)
    outcome = {"method": "glm", "formula": "g ~ y", "family": "binomial"}
    assert "outcome 'g' has only one level" in failure(two, **outcome)


def test_where_each_site_must_pass_alone_no_token_leaves(replies):
    assert "too rare" in failure(spread("unusual", 9, 9), **MODEL)
    assert not any(b"unusual" in reply or b"0/tokens" in reply for reply in replies)


def test_a_site_names_nothing_on_too_few_tokens(monkeypatch, replies):
    """Nine tokens, shown twice, asked for twice, or with one altered, are still nine people."""

    def press(study, options, offers):
        known, found = {"g": ["a", "b"]}, []
        for cells in (128, 256):
            answers = yield Naming(known=known, cells=cells)
            table = Totals.of([part.tokens for part in answers.values()]).exact("0/tokens")
            found += tokens.read_table(table)
        assert len(found) == 18
        altered = [token[:8] + bytes(8) + token[16:] for token in found]
        yield Naming(known=known, proofs=found + altered)
        yield Naming(known={"g": ["a", "b", "a guess"]}, cells=128)

    monkeypatch.setattr(base, "complete_offers", press)
    assert "(naming)" in failure(spread("unusual", 3, 3, 3), **MODEL)
    assert not any(b"unusual" in reply for reply in replies)


def test_tags_differ_from_run_to_run():
    first, second = (tokens.Mint(key).tokens(b"site", 1)[0] for key in (b"one run", b"another"))
    assert tokens.tag_of(first) != tokens.tag_of(second)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=5), st.sampled_from([1, 16, 128]))
def test_a_sum_of_tables_gives_back_every_token_or_nothing(counts, cells):
    made = [tokens.Mint(b"key").tokens(bytes([k]), count) for k, count in enumerate(counts)]
    table = sum(tokens.table_of(some, cells) for some in made)
    assert tokens.token_count(table) == sum(counts)
    found = tokens.read_table(table)
    assert found == sorted(token for some in made for token in some) or (
        found is None and sum(counts) > cells
    )


def test_an_unstructured_correlation_has_a_bound_of_its_own():
    rows = pl.DataFrame({"time": np.arange(1212) % 101, "id": np.arange(1212) // 101})
    rows = rows.with_columns(y=np.random.default_rng(0).normal(size=1212))
    model = {"method": "gee", "formula": "y ~ 1", "cluster": "id", "time": "time"}
    message = failure(split(rows, by="id"), correlation="unstructured", **model)
    assert "100 values of 'time' at most" in message
