"""Parts of a methods section: a formula and its options, as a paper would put them."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trefed.arrays import Floats
from trefed.formula.bases import NaturalSpline, Spline, basis_of
from trefed.formula.random_effects import Grouping
from trefed.formula.surv import Surv
from trefed.formula.syntax import Node
from trefed.formula.terms import Term, Terms
from trefed.formula.time_scales import SINCE, TimeScale
from trefed.results.labels import Labels

Learned = Mapping[str, Sequence[float]]

_CENSORINGS = {"left": "left-censored ", "interval2": "interval-censored "}
_FAMILIES = {"gaussian": "Gaussian", "poisson": "Poisson", "inverse_gaussian": "inverse Gaussian"}


def listed(items: Iterable[object]) -> str:
    """Join items as a sentence does."""
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def capitalised(text: str) -> str:
    """Begin with a capital, and leave the other letters as they are."""
    return text[:1].upper() + text[1:]


def family(name: str) -> str:
    """Name a family of distributions."""
    return _FAMILIES.get(name, name.replace("_", " "))


def outcome(response: Node, labels: Labels) -> str:
    """Name an outcome that is not a survival time."""
    if response.calls("cbind"):
        return f"{labels.of(response.args[0])} against {labels.of(response.args[1])}"
    return labels.of(response) if response.calls("cut") else labels.bare(response)


def survival_outcome(surv: Surv, labels: Labels) -> str:
    """Name a time to an event."""
    times = " to ".join(labels.of(node) for node in (surv.start, surv.time) if node)
    event = f" to {labels.of(surv.event)}" if surv.event else ""
    return f"{_CENSORINGS.get(surv.censoring, '')}time{event} ({times})"


def predictors(terms: Terms, learned: Learned, labels: Labels) -> str:
    """List a model's terms, with the knots that its splines came to have."""
    words = [_term(term, learned, labels) for term in terms.terms] or ["a constant"]
    return listed(words + [f"an offset of {labels.of(node)}" for node in terms.offsets])


def strata(nodes: Iterable[Node], labels: Labels) -> str:
    """Say what a model that each site stratifies is stratified by."""
    return f"stratified by {listed(['site', *map(labels.of, nodes)])}"


def splitting(scales: Iterable[TimeScale], labels: Labels) -> str:
    """Say where follow-up was split."""
    places = [
        f"at {labels.of(scale.call.args[0])}"
        if scale.call.calls(SINCE)
        else f"by {labels.of(scale.call)} ({', '.join(scale.levels)})"
        for scale in scales
    ]
    return f"Follow-up was split {listed(places)}"


def standard_errors(kind: str, cluster: str | None, labels: Labels) -> str:
    """Return the clause for errors that are "robust" or "cluster", and nothing for "model"."""
    if kind == "cluster" and cluster:
        return f", with standard errors clustered by {labels.of(cluster)}"
    return ", with robust (sandwich) standard errors" if kind == "robust" else ""


def random_effects(groupings: Iterable[Grouping], labels: Labels) -> str:
    """Describe a mixed model's random terms."""
    described = []
    for grouping in groupings:
        effects = ["a random intercept" for block in grouping.blocks if block.intercept]
        effects += [
            f"a random slope for {product(term, labels)}"
            for block in grouping.blocks
            for term in block.terms
        ]
        described.append(f"{listed(effects)} by {labels.of(grouping.label)}")
    return ", and ".join(described)


def product(term: Term, labels: Labels) -> str:
    """Name a term by its variables."""
    return " × ".join(labels.of(part) if part.calls("cut") else labels.bare(part) for part in term)


def as_arrays(learned: Learned) -> dict[str, Floats]:
    """Return a result's learned states as a basis takes them."""
    return {text: np.array(state) for text, state in learned.items()}


def _term(term: Term, learned: Learned, labels: Labels) -> str:
    name = product(term, labels)
    if len(term) > 1:
        return f"the {name} interaction"
    basis = basis_of(term[0])
    if not isinstance(basis, Spline):
        return f"{name} (polynomial of degree {basis.size})" if basis else name
    kind = "natural cubic spline"
    if not isinstance(basis, NaturalSpline):
        kind = f"B-spline of degree {basis.degree}"
    low, *inner, high = (f"{knot:.5g}" for knot in basis.all_knots(as_arrays(learned)))
    knots = f"{'knots' if len(inner) > 1 else 'a knot'} at {listed(inner)}, and " if inner else ""
    return f"{name} ({kind} with {knots}boundary knots at {low} and {high})"
