"""lme4's random terms, `(1 + x | group)`, and the columns that they make."""

from collections.abc import Sequence
from dataclasses import dataclass

from trefed.errors import AnalysisError, StudyError
from trefed.formula.grammar import learned_calls
from trefed.formula.inputs import Levels
from trefed.formula.layout import INTERCEPT, Layout
from trefed.formula.syntax import Node
from trefed.formula.terms import Term, Terms, expand, term_label

MAX_COVARIANCES = 36


@dataclass(frozen=True)
class Grouping:
    """The groups that some ids make together. Effects are correlated only within a block."""

    ids: Term
    blocks: tuple[Terms, ...]

    @property
    def label(self) -> str:
        """The name that results use."""
        return term_label(self.ids)


class RandomLayout:
    """All the random effects' columns. `sizes` cuts them into blocks, and `spans` by grouping."""

    def __init__(self, groupings: Sequence[Grouping], levels: Levels) -> None:
        self.names: list[str] = []
        self.sizes: list[int] = []
        self.spans: list[slice] = []
        for grouping in groupings:
            start = len(self.names)
            for block in grouping.blocks:
                layout = Layout(block, levels)
                self.names += layout.names
                self.sizes.append(len(layout))
            self.spans.append(slice(start, len(self.names)))
        parameters = sum(size * (size + 1) // 2 for size in self.sizes)
        if parameters > MAX_COVARIANCES:
            raise AnalysisError(
                f"the random effects have {parameters} variances and covariances, and the limit "
                f"is {MAX_COVARIANCES}; use fewer, or || to leave out their correlations"
            )


def groupings(predictors: Terms) -> list[Grouping]:
    """Gather a formula's random terms by their groups, in the order written."""
    found: dict[frozenset[Node], Grouping] = {}
    for bar in predictors.specials:
        if bar.kind != "infix":
            raise StudyError(f"this method cannot use the term {bar.text}")
        for ids in _ids(bar.args[1]):
            earlier = found.get(frozenset(ids), Grouping(ids, ()))
            found[frozenset(ids)] = Grouping(earlier.ids, earlier.blocks + _blocks(bar))
    for grouping in found.values():
        _refuse_repeats(grouping)
    return list(found.values())


def _blocks(bar: Node) -> tuple[Terms, ...]:
    effects = expand(bar.args[0])
    if effects.offsets or effects.specials:
        raise StudyError(f"({bar.text}) can hold only ordinary terms before the bar")
    if not effects.intercept and not effects.terms:
        raise StudyError(f"({bar.text}) has no effects")
    if bar.value == "|":
        return (effects,)
    slopes = tuple(Terms(False, (term,)) for term in effects.terms)
    return (Terms(True, ()),) * effects.intercept + slopes


def _ids(side: Node) -> list[Term]:
    """Expand `a/b` to `a` and `b:a`, which is how lme4 names them."""
    if side.kind == "infix" and side.value == "/":
        outer = _ids(side.args[0])
        return outer + [inner + outer[-1] for inner in _ids(side.args[1])]
    if side.kind == "infix" and side.value == ":":
        left, right = _ids(side.args[0]), _ids(side.args[1])
        if len(left) == len(right) == 1:
            return [left[0] + right[0]]
    elif side.kind in ("name", "call") and expand(side).terms and not learned_calls(side):
        return [(side,)]
    raise StudyError(f"{side.text} cannot mark groups; after the bar write g, a:b or a/b")


def _refuse_repeats(grouping: Grouping) -> None:
    effects = [INTERCEPT for block in grouping.blocks if block.intercept]
    effects += [term_label(term) for block in grouping.blocks for term in block.terms]
    for effect in effects:
        if effects.count(effect) > 1:
            raise StudyError(
                f"'{grouping.label}' has the random effect '{effect}' twice; a term has an "
                "intercept unless it says 0, as in (0 + x | g)"
            )
