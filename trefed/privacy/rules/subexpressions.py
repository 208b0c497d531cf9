"""What is written inside a term.

`I(age + (id == 7))` looks like any other number, yet beside `age` it isolates one person. So the
conditions and operands inside a term, derived variables included, face the rules themselves.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from trefed.arrays import Floats
from trefed.clients.base import SumClient
from trefed.clients.measures import SQUARE, Measure, arbitrary
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula import grammar
from trefed.formula.bases import basis_of
from trefed.formula.factors import FACTOR_FUNCTIONS, values_of
from trefed.formula.syntax import Node, column
from trefed.formula.time_scales import BANDS
from trefed.options.base import WeightedOptions
from trefed.options.computed import is_computed, plain_source
from trefed.options.study import Setting
from trefed.options.summaries import SummaryWeights

TOO_INTRICATE = Reason("too_intricate", "'{subject}' has too many parts to check; simplify it")

_MAX_SUBEXPRESSIONS = 2_000

Kind = Literal["condition", "summand", "operand"]
Branch = tuple[tuple[Node, bool], ...]
"""The tests of the enclosing `ifelse` calls, and the answers that lead to a subexpression."""


@dataclass(frozen=True)
class Subexpression:
    """A `summand` reaches the term's value through sums alone, and an `operand` some other way."""

    node: Node
    kind: Kind
    branch: Branch = ()

    @property
    def label(self) -> str:
        """Name it in the study's words."""
        tests = [test.text if answer else f"not ({test.text})" for test, answer in self.branch]
        return " where ".join(filter(None, [self.node.label, " and ".join(tests)]))

    @property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that its values depend on."""
        return (self.node, *(test for test, _ in self.branch))

    def values(self, rows: Rows) -> Floats:
        """Return its numbers, with NaN for text and wherever it has no effect."""
        values = _numbers(rows, self.node)
        for test, answer in self.branch:
            values = np.where(_numbers(rows, test) == answer, values, np.nan)
        return values


def subexpressions_of(part: Node, setting: Setting) -> list[Subexpression]:
    """Return what is inside one part of a term. A plain column has nothing."""
    if not is_computed(part, setting):
        return []
    whole = part.args[0] if basis_of(part) else values_of(part)
    waiting = [Subexpression(whole, "summand")]
    seen = set(waiting)
    found = []
    for sub in waiting:
        is_test = sub.node.kind != "name" and sub.node.value in grammar.TESTS
        inner = [] if is_test or sub.kind == "condition" else _inside(sub, setting)
        if is_test:
            found.append(Subexpression(sub.node, "condition", sub.branch))
        elif sub.node != whole and not sub.node.calls("I"):
            found.append(sub)
        fresh = [item for item in dict.fromkeys(inner) if item not in seen and item.node.columns()]
        seen.update(fresh)
        waiting += fresh
        if len(waiting) > _MAX_SUBEXPRESSIONS:
            raise Refusal(TOO_INTRICATE, part.label)
    return list(dict.fromkeys(found))


def checked_parts(client: SumClient[Any]) -> list[Node]:
    """Return the variables whose insides face the rules.

    A client that leaves an input out of its terms withholds that input's own small cells. That
    settles a factor or a lone condition, but not a number that has more inside it. A weight
    has no coefficient, so a condition inside it makes no cell.
    """
    parts = [part for term in client.terms() for part in term]
    others = [
        item.node
        for item in client.options.inputs()
        if item.role != "group" and item.node.label not in client.rows.levels
    ]
    intricate = [node for node in others if len(subexpressions_of(node, client.study)) > 1]
    weight = weight_of(client)
    return [p for p in dict.fromkeys(parts + intricate) if p != weight] + id_parts(client)


def subexpression_measures(client: SumClient[Any]) -> Iterator[Measure]:
    """Measure what is inside each number computed from several columns, or made with a power.

    Its sum weighs one column by a function of others, and may hide one person under something
    else whose sum is known. Either shows in a subexpression, however wide the whole number is.
    """
    study, rows = client.study, client.rows
    numbers = [item.node for item in client.options.inputs() if item.role != "group"]
    numbers += [call.args[0] for call in client.options.learned()]
    # A model that is judged or averaged here may have been fitted on other rows.
    if (name := client.options.follows()) and name in client.options.needs():
        model = study.analyses[name]
        numbers += [item.node for item in model.predictor_inputs() if item.role != "factor"]
        numbers += [call.args[0] for call in model.learned()]
    if (weight := weight_of(client)) and client.is_ready(weight):
        yield from _values_in_weight(client, weight)
    for node in dict.fromkeys(n for n in numbers if n != weight):
        columns = study.sources([node])
        if node.label in rows.levels or not client.is_ready(node):
            continue
        # A made square can match the sum of squares that an SD gives, but for one person.
        is_simple = len(columns) < 2 and not any(map(study.pieces, columns))
        if is_simple and (plain_source(study, node) or not _multiplies(node, study)):
            continue
        inner = subexpressions_of(node, study)
        logged = _logged([values_of(node), *(sub.node for sub in inner)], study)
        for sub in (sub for sub in inner if sub.node not in logged):
            yield Measure([f"{sub.label}, inside {node.label}"], sub.values(rows))
        # The SD of a sum gives the product of its parts.
        if len(columns) > 1 and (node,) in client.summed_terms():
            yield Measure([f"the square of {node.label}"], rows.number(node) ** 2, tail=SQUARE)


def _multiplies(node: Node, setting: Setting) -> bool:
    """Tell whether a variable holds a power, or a product or ratio of two things that vary."""
    derived = filter(None, map(setting.definition, setting.needed([node])))
    return any(
        part.value in ("^", "**", "exp")
        or (part.value in ("*", "/") and all(operand.columns() for operand in part.args))
        for whole in (node, *derived)
        for part in whole.walk()
        if part.args
    )


def _values_in_weight(client: SumClient[Any], weight: Node) -> Iterator[Measure]:
    """Measure whose values each part of a weight takes in, since the weights' sum is shown.

    Trimming, or a rare level of a propensity, changes a few weights by constants, and may. So
    conditions are passed over, and arbitrary amounts keep the parts from being combined.
    """
    for sub in subexpressions_of(weight, client.study):
        source = plain_source(client.study, sub.node)
        if source and (source.kind != "name" or not sub.branch):
            continue
        x, label = sub.values(client.rows), f"{sub.label}, inside {weight.label}"
        taken = ~np.isnan(x) if source else ~np.isnan(x) & (x != 0) & (x != 1)
        amounts = arbitrary(client.rows.positions, zlib.crc32(label.encode()))
        yield Measure([label], amounts * taken)


def _logged(nodes: list[Node], setting: Setting) -> list[Node]:
    """Return what has its log taken, and so may have outliers that stand out in no sum."""
    found = [node.args[0] for node in nodes if node.kind == "call" and "log" in node.value]
    for node in found:
        if node.kind == "name" and (definition := setting.definition(node.value)):
            found.append(definition)
    return found


def weight_of(client: SumClient[Any]) -> Node | None:
    """Return the variable that weighs the rows, unless the model uses it in another way too."""
    options = client.options
    if not isinstance(options, SummaryWeights | WeightedOptions) or not options.weights:
        return None
    written = [item.node for item in options.inputs()]
    if column(options.weights) in written:
        written.remove(column(options.weights))
    is_modelled = any(options.weights in node.columns() for node in written)
    return None if is_modelled else column(options.weights)


def id_parts(client: SumClient[Any]) -> list[Node]:
    """Return the strata, clusters and the like, which are not terms but still shape every sum.

    A stratum made for one person takes them out of the risk sets, as a filter would.
    """
    ids = [item for item in client.options.inputs() if item.role == "group"]
    return [node for item in ids for node in item.made_of or [item.node]]


def _inside(sub: Subexpression, setting: Setting) -> list[Subexpression]:
    node, kind, branch = sub.node, sub.kind, sub.branch
    if node.kind == "name" and (summary := setting.summary(node.value)):
        pieces = (
            [] if summary.counts else [*setting.made_from(node.value), *setting.pieces(node.value)]
        )
        return [Subexpression(piece, "operand", branch) for piece in pieces]
    if node.kind == "name":
        # What a model reads faces the rules as if the study had written its prediction out.
        inner: Kind = "operand" if setting.prediction(node.value) else kind
        sources = setting.made_from(node.value)
        return [Subexpression(values_of(source), inner, branch) for source in sources]
    if node.calls("cut", *BANDS):
        return []
    if node.calls("interaction", *FACTOR_FUNCTIONS):
        return [Subexpression(values_of(arg), kind, branch) for arg in node.args]
    if node.calls("ifelse"):
        test, yes, no = node.args
        return [
            Subexpression(test, "condition", branch),
            Subexpression(yes, kind, (*branch, (test, True))),
            Subexpression(no, kind, (*branch, (test, False))),
        ]
    # A constant factor or divisor leaves a sum a sum.
    scales = node.value in ("*", "/") and not node.args[1].columns()
    scales |= node.value == "*" and not node.args[0].columns()
    is_linear = scales or node.value in ("+", "-", "I", "scale")
    return [Subexpression(arg, kind if is_linear else "operand", branch) for arg in node.args]


def _numbers(rows: Rows, node: Node) -> Floats:
    values = rows.values(node)
    if values.dtype == pl.String and values.cast(pl.Float64, strict=False).count() < values.count():
        return np.full(len(rows), np.nan)
    numbers = values.cast(pl.Float64).to_numpy()
    return np.where(np.isinf(numbers), np.nan, numbers)
