"""Design matrices against formulaic and R."""

import numpy as np
import polars as pl
import pytest
from formulaic import model_matrix

from trefed.data.design import Design
from trefed.data.rows import Rows
from trefed.formula.terms import parse_formula

# d <- expand.grid(a=c("p","q","r"), b=c("u","v"), k=1:2); d$x <- (1:12)/2; d$z <- (1:12)%%5
FRAME = pl.DataFrame(
    {
        "a": list("pqr" * 4),
        "b": list("uuuvvv" * 2),
        "k": [1] * 6 + [2] * 6,
        "x": np.arange(1, 13) / 2,
        "z": np.arange(1, 13) % 5,
    }
)
LEVELS = {"a": list("pqr"), "b": list("uv"), "C(k)": ["1", "2"]}


def design(right):
    rows = Rows(FRAME, np.arange(12), levels=LEVELS)
    made = Design(rows, parse_formula(f"y ~ {right}").predictors)
    return made.layout.names, made.block(slice(None))


@pytest.mark.parametrize(
    "right",
    [
        "a * b",
        "a * b * x",
        "0 + a + b",
        "a + a:b",
        "a / x",
        "x:a",
        "C(k) * z - 1",
        "(a + b + x)**2 - a:b",
        "log(x) + I(x ** 2) + exp(z) + I(x * z - 1):b",
    ],
)
def test_names_and_values_are_formulaics(right):
    expected = model_matrix(right, FRAME.to_pandas())
    names, columns = design(right)
    assert sorted(names) == sorted(expected.columns)
    np.testing.assert_allclose(columns.T, expected[names].to_numpy(float), rtol=1e-14)


# crossprod(model.matrix(formula, d), (1:12)^2)
@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("a:b", [650, 50, 68, 90, 116, 146, 180]),
        ("0 + a:b", [50, 68, 90, 116, 146, 180]),
        ("x + x:a", [650, 3042, 988, 1350]),
        ("0 + x + a + b", [3042, 166, 214, 270, 442]),
        ("0 + x:a + b", [208, 442, 704, 988, 1350]),
        ("0 + x:a + x:b", [704, 988, 1350, 2232]),
        ("x:a + x:b", [650, 704, 988, 1350, 2232]),
        ("a/b", [650, 214, 270, 116, 146, 180]),
        ("a*b - a", [650, 442, 68, 90, 146, 180]),
        ("x:z + x:a", [650, 5247.5, 988, 1350]),
        ("0 + a*b", [166, 214, 270, 442, 146, 180]),
        ("(a+b+x)^2 - a:b", [650, 214, 270, 442, 3042, 988, 1350, 2232]),
        ("b:a + a", [650, 214, 270, 116, 146, 180]),
        ("x:z:a + a", [650, 214, 270, 471.5, 1441.5, 3334.5]),
        ("0 + x + x:a", [3042, 704, 988, 1350]),
        ("a + b - 1 + 1", [650, 214, 270, 442]),
    ],
)
def test_columns_and_their_order_are_rs(right, expected):
    assert list(design(right)[1] @ np.arange(1, 13) ** 2) == expected
