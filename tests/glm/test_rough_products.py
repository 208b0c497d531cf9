"""Products in single precision, which only steer a step."""

import numpy as np
import pytest

from trefed.stats.products import rough_gram, rough_product


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
def test_they_keep_five_digits_in_any_units(unit):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(50, 300)) * unit, rng.random(300)
    expected = np.einsum("ai,bi,i->ab", x, x, weights)
    for found in (rough_gram(x, weights), rough_product(x * weights, x)):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * expected.max())
