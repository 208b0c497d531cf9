"""The test on the span, against brute force, and what a site's history survives."""

import hashlib
import sqlite3
from contextlib import closing
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probing import Rounds, deal, glm, grid_of, least_squares, people

import trefed
from trefed.clients.measures import Measure
from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.privacy.sketches import LENGTH, Sketcher
from trefed.site.store import FILE, Store
from trefed.stats.span import Span

PEOPLE = people()
SITES = deal(PEOPLE)
SEEDS = st.integers(0, 2**32 - 1)


def fewest_people(earlier, vector, most):
    """Try every set of people, and see whether the rest put the vector in the span."""
    for count in range(most + 1):
        for chosen in combinations(range(len(vector)), count):
            rest = np.delete(np.array([*earlier, vector]), chosen, axis=1)
            if np.linalg.matrix_rank(rest) == np.linalg.matrix_rank(rest[:-1]):
                return count
    return None


@given(SEEDS, st.integers(0, 3))
def test_the_fewest_people_are_those_that_brute_force_finds(seed, changed):
    rng = np.random.default_rng(seed)
    earlier = [np.ones(40), rng.normal(size=40), rng.permutation(40) % 2.0]
    vector = rng.normal(size=3) @ earlier
    vector[rng.choice(40, changed, replace=False)] += rng.choice([-1, 1], changed)
    span = Span(40, enough=3)
    span.extend([*earlier, vector])
    assert span.fits[-1].remainder.people == (fewest_people(earlier, vector, 2) or 0)
    assert (span.fits[-1].remainder.total == 0) == (changed == 0)


@given(SEEDS, st.integers(1, 9))
def test_the_combination_found_leaves_just_the_few_after_a_long_history(seed, changed):
    rng = np.random.default_rng(seed)
    earlier = rng.normal(size=(90, 1000)) * 10.0 ** rng.integers(-3, 4, (90, 1))
    few = rng.choice(1000, changed, replace=False)
    vector = 2 * earlier[5] / earlier[5].std() - earlier[80] / earlier[80].std()
    vector[few] += 1
    span = Span(1000, enough=10)
    span.extend([*earlier[:70], rng.normal(size=1000)])
    span.truncate(70)
    span.extend([*earlier[70:], vector])
    fit = span.fits[-1]
    left = vector - sum(weight * earlier[k] for k, weight in fit.combination.items())
    assert set(np.flatnonzero(np.abs(left) > 1e-6)) == set(few)
    assert (fit.remainder.people, fit.exposed, span.exposes) == (changed, False, True)


def test_a_persons_place_depends_on_their_id_and_the_secret_alone():
    def placed(secret, ids):
        sketcher = Sketcher.of_ids(secret, pl.Series(ids))
        return dict(zip(ids, zip(sketcher.places, sketcher.weights), strict=True))  # noqa: B905

    short, long = placed(b"key", ["7", "a"]), placed(b"key", ["x" * 40, "a", "7"])
    assert short.items() <= long.items()
    assert placed(b"key", [7, 12])[7] == placed(b"key", [7.0])[7.0] == short["7"]
    assert placed(b"other", ["7"])["7"] != short["7"]


@pytest.mark.parametrize("rows", [5_000, 120_000])
def test_a_sketch_is_the_weighted_sum_in_each_place(rows):
    rng, sketcher = np.random.default_rng(0), Sketcher.of_positions(b"key", rows)
    values, groups = rng.normal(size=rows), rng.integers(-1, 2, rows)
    values[::7] = np.nan
    expected = np.zeros((3, LENGTH))
    np.add.at(expected, (groups, sketcher.places), np.nan_to_num(values) * sketcher.weights)
    assert np.allclose(sketcher.sketch(Measure(["a", "b"], values, groups), LENGTH), expected[:2])


def women(grid):
    return Rounds(grid, main=glm("income ~ age", where="sex == 'F'")).until_held().outcome()


@pytest.mark.parametrize(("withdrawn", "blurred"), [(0, False), (1, True), (60, False)])
def test_with_a_person_column_it_survives_a_new_order_extract_and_name(withdrawn, blurred):
    gone = PEOPLE.filter(sex="F")["id"][:withdrawn].to_list()
    with grid_of(SITES) as grid:
        for site in grid.sites.values():
            site.datasets = {"first": Dataset(Table(SITES[site.name]), "id")}
        assert not women(grid).blurred
        for site in grid.sites.values():
            extract = SITES[site.name].filter(~pl.col("id").is_in(gone)).sort("bmi")
            extract = extract.rename({"sex": "gender"}).with_columns(female=pl.col("gender") == "F")
            site.datasets = {"second": Dataset(Table(extract), "id")}
        other_words = glm("income ~ age", where="female == 1")
        assert Rounds(grid, main=other_words).until_held().outcome().blurred == blurred


def test_a_few_missed_visits_leave_the_estimates_exact():
    visits = pl.concat([PEOPLE[:90].with_columns(week=week) for week in range(4)])
    visits = visits.filter((pl.col("id") > 2) | (pl.col("week") < 3))
    sites = {f"s{k}": visits.filter(pl.col("id") % 3 == k) for k in range(3)}
    with trefed.simulate(sites, cohort={"person": "id"}) as federation:
        first = federation.glm("income ~ week + sex", cluster="id")
        second = federation.glm("income ~ week + sex", cluster="id", where="id != 50")
    visits = visits.with_columns(male=pl.col("sex") == "M")
    assert list(first.params) == pytest.approx(least_squares(visits, "income", "week", "male"))
    assert "So, counts have noise" in second.blur_reason


def write_format_1(folder, dataset, chosen):
    """The tables of release 0.1.0, after one analysis of the chosen rows."""
    folder.mkdir()
    bits = np.packbits(chosen).tobytes()
    digest = hashlib.sha256(bits).digest()
    with closing(sqlite3.connect(folder / FILE)) as store, store:
        store.executescript("""
            PRAGMA user_version = 1;
            CREATE TABLE runs (run TEXT, key TEXT, written REAL, value BLOB,
                PRIMARY KEY (run, key));
            CREATE TABLE ended (run TEXT PRIMARY KEY);
            CREATE TABLE row_set_owners (owner BLOB PRIMARY KEY);
            CREATE TABLE row_set_bits (digest BLOB PRIMARY KEY, bits BLOB);
            CREATE TABLE row_sets (dataset TEXT, size INTEGER, owner BLOB, kind TEXT, label TEXT,
                columns TEXT, digest BLOB, extract BLOB);
            INSERT INTO runs VALUES ('under way', 'run', 0, 'secret');
        """)
        store.execute("INSERT INTO row_set_bits VALUES (?, ?)", (digest, bits))
        row = dataset, int(chosen.sum()), b"owner", "used", "the rows used", "", digest, b""
        store.execute("INSERT INTO row_sets VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


@pytest.mark.parametrize("person", [None, "id"])
def test_the_row_sets_of_a_format_1_store_still_count(tmp_path, person):
    with grid_of(SITES) as grid:
        for site in grid.sites.values():
            frame = SITES[site.name]
            write_format_1(tmp_path / site.name, "data", (frame["id"] >= 100).to_numpy())
            site.store = Store(tmp_path / site.name)
            site.datasets = {"data": Dataset(Table(frame), person)}
            assert site.store.has_ended("under way")
        for where, blurred in [("id > 100", True), ("id >= 100", False)]:
            outcome = Rounds(grid, main=glm("income ~ 1", where=where)).until_held().outcome()
            assert outcome.blurred == blurred


def test_a_reply_does_not_grow_with_the_history():
    def reply_bytes(grid, where):
        rounds = Rounds(grid, main=glm("income ~ age", where=where)).step(2)
        size = len(rounds.replies["s0"].pack())
        rounds.until_held()
        return size

    with grid_of(SITES) as grid:
        first = reply_bytes(grid, "id >= 0")
        sizes = [reply_bytes(grid, f"(id * {k}) %% 101 < 60") for k in range(2, 40)]
    assert max(sizes) < 1.1 * first
