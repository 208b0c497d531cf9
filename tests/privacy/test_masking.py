import math
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trefed.errors import AnalysisError, Refusal
from trefed.privacy.fixed_point import Numbers, fits
from trefed.privacy.identity import Identity
from trefed.privacy.masking import Totals, mask, withhold
from trefed.privacy.run_keys import Handshake
from trefed.protocol import Slot
from trefed.stats import exact


def handshakes(count, opening=b"study"):
    rng = np.random.default_rng(count)
    identities = {f"s{k:03}": Identity(rng.bytes(32)) for k in range(count)}
    roster = {name: identity.card for name, identity in identities.items()}
    return {
        name: Handshake(name, identity, roster, opening, rng.bytes(32))
        for name, identity in identities.items()
    }


def agreed_keys(count):
    sites = handshakes(count)
    greetings = [site.greet(10) for site in sites.values()]
    return {name: site.finish(greetings) for name, site in sites.items()}


def shares_of(values, keys, bits=None, questions=None):
    slots = [Slot(name="v", shape=list(values.shape[1:]), bits=bits)]
    questions = questions or [b"q"] * len(keys)
    return [
        mask(slots, {"v": own}, name, keys[name].pairs, question)
        for name, own, question in zip(keys, values, questions, strict=True)
    ]


def looks_random(data):
    return stats.chisquare(np.bincount(np.frombuffer(data, np.uint8), minlength=256)).pvalue > 1e-4


@pytest.mark.parametrize("sites", [2, 3, 10, 100])
def test_totals_equal_fsum_from_1e_minus_20_to_1e30(sites):
    rng = np.random.default_rng(0)
    size = 10.0 ** np.concatenate(
        [np.tile(np.arange(-20, 30), (sites, 1)), rng.uniform(-20, 29, (sites, 50))], 1
    )
    values = rng.choice([-1, 1], size.shape) * rng.uniform(1, 10, size.shape) * size
    values[:2, 0] = 1e30, -1e30
    total = Totals.of(shares_of(values, agreed_keys(sites)))["v"]
    assert total.tolist() == [math.fsum(column) for column in values.T]


@given(st.lists(st.floats(1e-20, 1e38) | st.floats(-1e38, -1e-20) | st.just(0.0), min_size=1))
def test_encoding_is_exact(values):
    slot = Slot(name="v", shape=[len(values)])
    numbers = Numbers([slot])
    numbers.write(slot, np.array(values))
    assert numbers.exact(slot).tolist() == [Fraction(value) * 2**120 for value in values]


def test_long_sums_round_as_python_does_at_every_size_and_tie():
    ties = [
        (2**53 + odd << bits) + nudge
        for odd in (1, 3)
        for bits in range(200)
        for nudge in (-1, 0, 1)
    ]
    whole = [sign * n for n in [0, 1, 2**32, 2**254 - 1, *ties] for sign in (1, -1)]
    slot = Slot(name="v", shape=[len(whole)])
    numbers = Numbers([slot])
    numbers.write(slot, np.array(whole, object))
    assert numbers.read(slot).tolist() == [n / 2**120 for n in whole]


def test_narrow_totals_are_exact_on_their_scale():
    values = np.random.default_rng(0).integers(-(2**40), 2**40, (4, 100)) / 2**16
    total = Totals.of(shares_of(values, agreed_keys(4), bits=16))["v"]
    assert total.tolist() == [math.fsum(column) for column in values.T]


@pytest.mark.parametrize("bits", [None, 0])
def test_a_share_alone_looks_random_in_every_byte(bits):
    keys = agreed_keys(3)
    for share in shares_of(np.ones((3, 20_000)), keys, bits):
        data = np.frombuffer(share.wide or share.narrow, np.uint8).reshape(
            -1, 8 if bits == 0 else 32
        )
        assert all(looks_random(place.tobytes()) for place in data.T)


@pytest.mark.parametrize("questions", [[b"a", b"a", b"b"], [b"a", b"a"]], ids=["differ", "missing"])
def test_sites_asked_different_questions_or_too_few_yield_noise(questions):
    shares = shares_of(np.ones((3, 2000)), agreed_keys(3), questions=[*questions, b"a"][:3])
    shares = shares[: len(questions)]
    with pytest.raises(AnalysisError, match="did not cancel"):
        Totals.of(shares)
    numbers = Numbers(shares[0].slots)
    for share in shares:
        numbers.add(share.wide, share.narrow)
    assert looks_random(numbers.to_bytes()[0])


def test_a_withheld_value_is_blank_and_the_rest_add_up():
    shares = shares_of(np.arange(12.0).reshape(3, 2, 2), agreed_keys(3))
    shares[1] = withhold(shares[1], {"v": np.array([False, True])})
    assert shares[1].wide[64:] == bytes(64)
    np.testing.assert_array_equal(Totals.of(shares)["v"], [[12, 15], [np.nan, np.nan]])


def test_values_that_could_overflow_the_total_do_not_fit():
    assert fits(np.array([1e38]), None, 100)
    assert not fits(np.array([1e39]), None, 100)
    assert not fits(np.array([-(2.0**45)]), 16, 3)
    assert not fits(np.array([1.0, np.nan]), None, 2)


def test_sites_share_pair_keys_and_one_group_key():
    a, b, c = agreed_keys(3).values()
    assert a.pairs["s001"] == b.pairs["s000"] != c.pairs["s000"]
    assert a.group == b.group == c.group


@pytest.mark.parametrize("change", ["key", "threshold", "dropped", "other study"])
def test_altered_greetings_are_refused(change):
    sites = handshakes(3)
    greetings = [site.greet(10) for site in sites.values()]
    if change == "key":
        greetings[1].public_key = greetings[2].public_key
    elif change == "threshold":
        greetings[1].min_count = 1
    elif change == "dropped":
        del greetings[1]
    else:
        greetings[1] = handshakes(3, b"another")["s001"].greet(10)
    with pytest.raises(Refusal, match="pinned"):
        sites["s000"].finish(greetings)


def test_moments_far_from_zero_lose_no_digits():
    parts = [1.7e9 + np.random.default_rng(k).normal(k, 10, 50) for k in range(3)]
    lines = [np.stack([np.ones(50), x - x[0]]) for x in parts]
    raw = sum(
        exact.shift(exact.to_fixed(u @ u.T), x[:1]) for u, x in zip(lines, parts, strict=True)
    )
    mean, gram = exact.about_mean(raw)
    values = list(map(Fraction, np.concatenate(parts)))
    true_mean = sum(values) / 150
    assert mean[0] == pytest.approx(float(true_mean), rel=1e-15)
    assert gram[1, 1] == pytest.approx(float(sum((v - true_mean) ** 2 for v in values)), rel=1e-13)


def test_an_oversized_signature_is_refused_and_not_remembered():
    card = Identity.generate().card
    tracemalloc.start()
    try:
        assert not card.signed(bytes(2**22), b"data")
        assert tracemalloc.get_traced_memory()[0] < 2**20
    finally:
        tracemalloc.stop()
