"""Sums that match a cross-product of plain variables, but for a few people.

A model's covariance gives Σ ab for any two of its columns, and sketching them all would cost too
much. So an analysis only says which columns it crosses. Whatever a study makes from several
columns, be it a variable, a weight or a filter, is set beside the products of its own parts.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from itertools import combinations
from typing import Any, Self

import numpy as np

from trefed.arrays import Floats
from trefed.clients.base import SumClient
from trefed.clients.cells import has_three_values
from trefed.clients.regression.crossings import Crossings
from trefed.data.rows import Rows
from trefed.errors import Refusal
from trefed.formula import grammar
from trefed.formula.factors import values_of
from trefed.formula.names import folded
from trefed.formula.syntax import Node, column
from trefed.options.base import Options, WeightedOptions
from trefed.options.clustering import ClusteringOptions
from trefed.options.computed import is_linear, plain_source
from trefed.options.correlations import CorrelationsOptions
from trefed.options.linked import Summary
from trefed.options.measured import measured_by
from trefed.options.study import Setting
from trefed.options.summaries import ColumnOptions
from trefed.privacy.rules.subexpressions import Subexpression, subexpressions_of, weight_of
from trefed.protocol import Packed

_MOST_PARTS = {2: 24, 3: 8}
_FIRST_LOOK = 2048
_JOINS = (*grammar.CONJUNCTIONS, *grammar.DISJUNCTIONS, *grammar.NEGATIONS)

Factor = tuple[Node, bool]
"""A plain variable, and whether it is a condition that counts where it is false."""


class Likeness(Packed):
    """How many `people` keep a sum from being the product of some `columns`.

    For a filter, that product is `without` some of its conditions.
    """

    columns: list[str]
    without: list[str] = []
    people: int


class Products(Packed):
    """What an analysis multiplies, and what it is like.

    It gives products of up to `degree` of its `crossed` columns, among the rows that pass some
    `conditions` on the columns `within`. Its rows are those of a `dataset`, and it uses some
    `summaries`, each a table and a definition, of records that are not its rows one for one.
    Those that are `picks` take one of a person's own rows' values of some columns.
    It counts people by the columns that it `reads`, and summarises others by those that it
    `splits` by. Its `open_tables` have a small cell, beside which it is exact.
    """

    crossed: list[str]
    degree: int
    within: list[str]
    conditions: list[str]
    is_weighted: bool
    likenesses: list[Likeness]
    dataset: str = ""
    summaries: list[tuple[str, str]] = []
    picks: dict[str, list[str]] = {}
    mixes_levels: bool = False
    reads: list[str] = []
    splits: list[str] = []
    open_tables: list[list[str]] = []
    is_linear: bool = False

    def completes(self, model: "Products") -> bool:
        """Tell whether it gives margins from which a model's small cells could be solved.

        A linear model needs only each level's size or mean outcome. Any other needs the means of
        its terms in a level. A model that has the whole table gives no more than the first did.
        """
        shown = set(self.reads if model.is_linear else self.splits)
        shown -= {name for name in shown if {name, _cut(name)} & set(model.within)}
        return any(
            not shown.isdisjoint(table) and not set(table) <= set(self.crossed)
            for table in model.open_tables
        )

    def tabulates(self, columns: Sequence[str]) -> bool:
        """Tell whether it may count the people in each cell of some columns."""
        is_split = not set(columns).isdisjoint(self.splits)
        return set(columns) <= set(self.reads if is_split else self.crossed)

    def regroups(self, other: "Products") -> bool:
        """Tell whether it summarises the other's rows, in a way that the other does not.

        Their totals may differ by one record. No sketch shows that, since it weighs each of a
        person's rows differently. A pick from columns that the other does not read totals nothing
        of the other's, and is measured like any variable.
        """
        read = set(map(folded, other.reads))
        return any(
            table == other.dataset
            and (table, words) not in other.summaries
            and not (words in self.picks and read.isdisjoint(self.picks[words]))
            for table, words in self.summaries
        )

    def also_named(self, names: Mapping[str, str]) -> Self:
        """Let some of its columns be known by other names too."""
        names = {**names, **{_cut(old): _cut(new) for old, new in names.items()}}

        def renamed(columns: list[str]) -> list[str]:
            return [k if k in self.within else names.get(k, k) for k in columns]

        again = [
            likeness.model_copy(update={"columns": renamed(likeness.columns)})
            for likeness in self.likenesses
            if renamed(likeness.columns) != likeness.columns
        ]
        crossed = sorted({*self.crossed, *renamed(self.crossed)})
        return self.model_copy(update={"crossed": crossed, "likenesses": self.likenesses + again})

    def gives(self, likeness: Likeness) -> bool:
        """Tell whether its result may hold the product that something is like."""
        others = set(likeness.columns) - set(self.within)
        return (
            2 <= len(others) <= self.degree
            and others <= set(self.crossed)
            and set(self.within) <= set(likeness.columns)
            and set(self.conditions).isdisjoint(likeness.without)
        )


def products_of(client: SumClient[Any], unfiltered: Callable[[], Rows]) -> Products:
    """Describe an analysis. Only a summary or a long filter needs the `unfiltered` rows."""
    study, rows, enough = client.study, client.rows, client.min_count
    conditions = study.conditions(client.options)
    tests = list(dict.fromkeys(f for node in conditions for f in _factors(node, study)))
    within, likenesses = _columns(tests, study), []
    unfiltered = cache(unfiltered)
    if any(map(study.summary, study.needed(conditions))):
        tests = list(dict.fromkeys([*tests, *_in_summaries(conditions, study, unfiltered())]))
    inputs = [item.node for item in client.options.inputs() if item.role != "group"]
    inputs = list(filter(client.is_ready, dict.fromkeys(inputs)))
    for made in dict.fromkeys(whole for node in inputs for whole in _wholes(node, study)):
        factors = [*dict.fromkeys([*_factors(made, study), *_in_summaries([made], study, rows)])]
        if len(factors) > 1:
            values = Subexpression(made, "summand").values(rows)
            for chosen, people in _beside(rows, values, factors, _subsets(factors), enough):
                columns = sorted({*within, *_columns(chosen, study)})
                likenesses.append(Likeness(columns=columns, people=people))
    if len(tests) > 2:
        everyone = unfiltered()
        passes = np.all(list(map(everyone.holds, conditions)), axis=0).astype(float)
        subsets = dict.fromkeys([*_subsets(tests), *combinations(tests, len(tests) - 1)])
        fewer = [chosen for chosen in subsets if len(chosen) < len(tests)]
        for chosen, people in _beside(everyone, passes, tests, fewer, enough):
            without = [test[0].text for test in tests if test not in chosen]
            columns = _columns(chosen, study)
            likenesses.append(Likeness(columns=columns, without=without, people=people))
    options, degree = client.options, _degree(client.options)
    groups = [node for node in [measured_by(options)] if node]
    tables = [one for part in client.parts if isinstance(part, Crossings) for one in part.left_open]
    return Products(
        crossed=sorted({key for node in inputs if degree for key in _crossed(client, node)}),
        degree=degree,
        within=within,
        conditions=[node.text for node, _ in tests],
        is_weighted=weight_of(client) is not None,
        likenesses=likenesses,
        reads=[] if options.follows() else study.sources([*inputs, *conditions]),
        splits=study.sources([*groups, *conditions]) if isinstance(options, ColumnOptions) else [],
        open_tables=[study.sources(table) for table in tables],
        is_linear=is_linear(options),
    )


def _degree(options: Options) -> int:
    if isinstance(options, WeightedOptions):
        widest = max(map(len, options.model.predictors.terms), default=1)
        return 2 * widest + bool(options.weights)
    return 2 if isinstance(options, CorrelationsOptions | ClusteringOptions) else 0


def _crossed(client: SumClient[Any], node: Node) -> list[str]:
    """A factor, or a number with two values, also gives the products of conditions on it."""
    rows, names = client.rows, client.study.sources([node])
    is_cut = node.label in rows.levels or not has_three_values(rows.number(node))
    return [*names, *map(_cut, names)] if is_cut else names


def _cut(name: str) -> str:
    return f"a condition on {name}"


def _columns(factors: Sequence[Factor], setting: Setting) -> list[str]:
    found = set()
    for node, _ in factors:
        is_test = _is_test(plain_source(setting, node) or node)
        found |= {_cut(name) if is_test else name for name in setting.sources([node])}
    return sorted(found)


def _is_test(node: Node) -> bool:
    return bool(node.args) and (node.value in grammar.TESTS or node.calls("ifelse"))


def _wholes(node: Node, setting: Setting) -> list[Node]:
    """A variable may be text, whose levels count the conditions inside it."""
    inner = subexpressions_of(node, setting)
    return [values_of(node), *(sub.node for sub in inner if sub.kind == "condition")]


def _factors(whole: Node, setting: Setting) -> list[Factor]:
    """Return the plain parts of an expression. Those of an `or` multiply where they are false."""
    waiting, found = [(whole, False)], []
    for node, is_negated in waiting:
        definition = setting.definition(node.value) if node.kind == "name" else None
        source = node if node.kind == "name" and not definition else plain_source(setting, node)
        is_joined = bool(source and source.args and source.value in _JOINS)
        if source and not is_joined and len(setting.sources([node])) == 1:
            # Logs add up to the product of the columns themselves.
            found += [(node, is_negated)] if _is_test(source) else [(node, False), (source, False)]
            continue
        if definition and setting.prediction(node.value):
            continue
        if node.args and node.value in _JOINS:
            is_negated = node.value not in grammar.CONJUNCTIONS
        inner = [(n, is_negated) for n in ([definition] if definition else node.args)]
        waiting += [
            pair for pair in dict.fromkeys(inner) if pair[0].columns() and pair not in waiting
        ]
    return list(dict.fromkeys(found))


def _in_summaries(wholes: Sequence[Node], setting: Setting, rows: Rows) -> list[Factor]:
    """Return the plain parts of some expressions' summaries that are of the cohort's variables."""
    summaries = filter(None, map(setting.summary, setting.needed(wholes)))
    nodes = [_unqualified(node, summary) for summary in summaries for node in summary.nodes]
    factors = dict.fromkeys(factor for node in nodes for factor in _factors(node, setting))
    return [factor for factor in factors if set(factor[0].columns()) <= set(rows.frame.columns)]


def _values(node: Node, rows: Rows) -> Floats:
    """A summary may compare in ways that a filter may not, as with another spelling."""
    for attempt in (rows, replace(rows, lenient=True)):
        with suppress(Refusal):
            return Subexpression(node, "operand").values(attempt)
    return np.zeros(len(rows))


def _unqualified(node: Node, summary: Summary) -> Node:
    if node.kind == "name":
        return column(summary.owner(node.value)[1])
    return replace(node, args=tuple(_unqualified(arg, summary) for arg in node.args))


def _subsets(factors: Sequence[Factor]) -> list[tuple[Factor, ...]]:
    return [
        some for size, most in _MOST_PARTS.items() for some in combinations(factors[:most], size)
    ]


def _beside(
    rows: Rows,
    values: Floats,
    factors: Sequence[Factor],
    subsets: Sequence[tuple[Factor, ...]],
    enough: int,
) -> Iterator[tuple[tuple[Factor, ...], int]]:
    """Count the people whose values are off a line in each product, up to `enough`."""
    if len(values) and np.isnan(values).all():
        return
    numbers = {}
    for node, is_negated in factors:
        x = _values(node, rows)
        numbers[node, is_negated] = np.nan_to_num(1 - x if is_negated else x)
    values = np.nan_to_num(values)
    for chosen in subsets:
        product = reduce(np.multiply, map(numbers.__getitem__, chosen))
        yield chosen, min(_off_a_line(rows, product, values, enough), enough)


def _off_a_line(rows: Rows, x: Floats, y: Floats, enough: int) -> int:
    """The line is through the usual y at two of x's inner values, so a few cannot move it."""
    if not len(x):
        return 0
    some = np.union1d(np.arange(min(len(x), _FIRST_LOOK)), np.flatnonzero(x)[:_FIRST_LOOK])
    ends = np.quantile(np.unique(x[some]), [0.25, 0.75], method="nearest")
    low, high = (np.quantile(y[some][x[some] == end], 0.5, method="lower") for end in ends)
    slope = (high - low) / (ends[1] - ends[0]) if ends[1] > ends[0] else 0.0
    tolerance = 1e-7 * (abs(low) + abs(high))

    def count(first: int) -> int:
        line = low + slope * (x[:first] - ends[0])
        return rows.count_people(~np.isclose(y[:first], line, rtol=1e-7, atol=tolerance))

    return people if (people := count(_FIRST_LOOK)) >= enough else count(len(x))
