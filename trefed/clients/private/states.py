"""The state of `scale()` and the bases, which under differential privacy may be hostile."""

from collections.abc import Mapping

import numpy as np

from trefed.arrays import AnyArray, Floats
from trefed.clients.base import BAD_REQUEST
from trefed.data.declared import is_usable
from trefed.data.rows import Rows
from trefed.errors import Refusal
from trefed.formula.bases import Spline, basis_of
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.study import Study


def with_states(rows: Rows, study: Study, options: Options, given: Mapping[str, AnyArray]) -> Rows:
    """Return the rows to which the states give finite values.

    A state could make a term overflow for just the people beyond some value, so a refusal would
    reveal them. Only a state's own form is ever refused.
    """
    calls = options.learned()
    if not calls:
        return rows
    rows = rows.with_learned({call.text: _checked(call, given.get(call.text)) for call in calls})
    usable = [is_usable(rows, study, item) for item in options.inputs()]
    rows = rows.take(np.flatnonzero(np.logical_and.reduce(usable)))
    finite = np.ones(len(rows), bool)
    for call in calls:
        if basis := basis_of(call):
            x = rows.number(call.args[0])
            with np.errstate(all="ignore"):
                columns = basis.evaluate(x, rows.learned[call.text])
            finite &= np.isfinite(columns).all(axis=0) | np.isnan(x)
    return rows.take(np.flatnonzero(finite))


def _checked(call: Node, state: AnyArray | None) -> Floats:
    """Until a state arrives, a plain one stands in, so that the design has its shape."""
    basis, plain = basis_of(call), np.array([0.0, 1.0])
    if isinstance(basis, Spline):
        plain = np.linspace(0.0, 1.0, 2 + len(basis.knots or basis.probabilities))
    elif basis:
        plain = np.append(plain, np.eye(basis.size + 1)[1:])
    state = plain if state is None else state.astype(float)
    if state.shape != plain.shape:
        raise Refusal(BAD_REQUEST, "(learned)")
    if isinstance(basis, Spline):
        sound = state[0] < state[1] and state[-2] < state[-1] and (state[:-1] <= state[1:]).all()
    else:
        sound = state[1] > 0
    if not sound:
        raise Refusal(BAD_REQUEST, "(learned)")
    return state
