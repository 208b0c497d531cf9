"""A formula as a paper would put it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from trefed.formula.bases import NaturalSpline, Spline, basis_of
from trefed.formula.syntax import Node
from trefed.formula.terms import Term

_CENSORINGS = {"left": "left-censored ", "interval2": "interval-censored "}


def listed(items: Iterable[object]) -> str:
    """Join items as a sentence does."""
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def outcome(options: Any) -> str:
    """Name a model's outcome."""
    response = options.model.response
    if response.calls("cbind"):
        return f"{response.args[0].label} against {response.args[1].label}"
    if not response.calls("Surv"):
        return _name(response)
    surv = getattr(options, "plain", options).surv
    times = " to ".join(node.label for node in (surv.start, surv.time) if node)
    event = f" to {surv.event.label}" if surv.event else ""
    return f"{_CENSORINGS.get(surv.censoring, '')}time{event} ({times})"


def predictors(result: Any) -> str:
    """List a model's terms, with the knots that its splines came to have."""
    terms = result.options.model.predictors
    words = [_term(term, result.learned) for term in terms.terms] or ["a constant"]
    return listed(words + [f"an offset of {node.label}" for node in terms.offsets])


def random_effects(options: Any) -> str:
    """Describe a mixed model's random terms."""
    described = []
    for grouping in options.groupings:
        effects = ["a random intercept" for block in grouping.blocks if block.intercept]
        effects += [
            f"a random slope for {' × '.join(map(_name, term))}"
            for block in grouping.blocks
            for term in block.terms
        ]
        described.append(f"{listed(effects)} by {grouping.label}")
    return ", and ".join(described)


def _term(term: Term, learned: Mapping[str, Sequence[float]]) -> str:
    if len(term) > 1:
        return f"the {' × '.join(map(_name, term))} interaction"
    name, basis = _name(term[0]), basis_of(term[0])
    if not isinstance(basis, Spline):
        return f"{name} (polynomial of degree {basis.size})" if basis else name
    kind = "natural cubic spline"
    if not isinstance(basis, NaturalSpline):
        kind = f"B-spline of degree {basis.degree}"
    low, *inner, high = (f"{knot:.5g}" for knot in basis.all_knots(as_arrays(learned)))
    knots = f"{'knots' if len(inner) > 1 else 'a knot'} at {listed(inner)}, and " if inner else ""
    return f"{name} ({kind} with {knots}boundary knots at {low} and {high})"


def as_arrays(learned: Mapping[str, Sequence[float]]) -> dict[str, Any]:
    """Return a result's learned states as a basis takes them."""
    return {text: np.array(state) for text, state in learned.items()}


def _name(node: Node) -> str:
    is_wrapped = node.calls("I", "factor", "C") or basis_of(node)
    return node.args[0].label if is_wrapped else node.label
