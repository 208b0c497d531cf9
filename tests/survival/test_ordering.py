"""The order of many numbers, against Python's own sort."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from trefed.stats.ordering import stable_order

NEIGHBOURS = [sign * (1 + k * 2.0**-52) for k in range(4) for sign in (1, -1)]


@given(
    st.lists(st.floats(allow_nan=False) | st.sampled_from([0.0, -0.0, *NEIGHBOURS]))
    | st.lists(st.integers(2**60, 2**60 + 5))
)
@example([*NEIGHBOURS[::-1], 0.0, -0.0, 0.0, *NEIGHBOURS])
def test_the_order_is_that_of_a_stable_sort(values):
    expected = sorted(range(len(values)), key=values.__getitem__)
    assert stable_order(np.array(values)).tolist() == expected
