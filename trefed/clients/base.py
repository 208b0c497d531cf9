"""The base of every client."""

from collections.abc import Iterator, Mapping, MutableMapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar

from trefed.arrays import AnyArray, Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.cells import factor_cells, term_cells
from trefed.clients.declaration import Cells, Disclosure, Step, Value, applicable, step
from trefed.clients.digits import (
    BUCKETS,
    MANY,
    PLACES,
    irregularity,
    odd_fractions,
    people_by_value,
    people_with_a_third_value,
    people_with_more_places,
)
from trefed.clients.measures import SQUARE, Measure, input_measures
from trefed.clients.parts import Part, declared_steps, held_by
from trefed.clients.threshold import THRESHOLD, add_threshold
from trefed.data.episodes import rows_with_every_value
from trefed.data.rows import Rows
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import DROPPED, ROWS_USED, Input, calls_to_learn
from trefed.formula.syntax import Node, column
from trefed.formula.terms import Term, term_label
from trefed.options.base import Options
from trefed.options.computed import exposures, summands, summands_by_input
from trefed.options.study import Study
from trefed.stats.summaries.unit_sizes import size_powers, size_powers_by

OptionsT = TypeVar("OptionsT", bound=Options)

BAD_REQUEST = Reason("bad_request", "the request is not one that the analysis declares {subject}")


def position_among(count: int, asked: AnyArray, subject: str) -> int:
    """Return which of `count` things a request names, or refuse it."""
    if float(asked) not in range(count):
        raise Refusal(BAD_REQUEST, f"({subject})")
    return int(asked)


class SumClient(NumPyClient, Generic[OptionsT]):
    """Turns a site's rows into the sums that its `@step` methods, and its parts', declare.

    A site may rebuild its client before any round, as a stock SuperNode does for every one. So
    attributes are only caches. What must last is in `kept`, the pooled values that the Strategy
    handed over once and for all, or in `memory`, which the client writes and the site stores.
    """

    keeps: ClassVar[Mapping[str, Value]] = {}
    """What the Strategy may hand over. A name may be used many times, as `name/suffix`."""

    disclosure: ClassVar[Disclosure] = Disclosure()

    workspace: Path | None = None
    """A folder inside the TRE for this analysis's row-level output, if the site has one."""

    none_is_few: bool = False
    """Whether the rules take no rows for a small cell, so that the two look alike."""

    draws_secret: bytes
    """The site's own lasting key for random draws. The site supplies it."""

    def __init__(
        self,
        study: Study,
        options: OptionsT,
        rows: Rows,
        kept: Mapping[str, AnyArray],
        memory: MutableMapping[str, AnyArray],
        min_count: int,
    ) -> None:
        self.study, self.options = study, options
        self.kept, self.memory, self.min_count = kept, memory, min_count
        self.rows = self._usable_rows(rows)
        self.sums: Accumulator | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for held in held_by(cls):
            cls.keeps = {**cls.keeps, **held.kind.keeps}

    @classmethod
    def steps(cls, options: Options) -> dict[str, Step]:
        """Return the steps that an analysis with these options may ask for. It needs no data."""
        declared = declared_steps(SumClient)
        for held in held_by(cls):
            declared |= declared_steps(held.kind)
        declared |= declared_steps(cls)
        return {name: s for name, s in declared.items() if s.when(options)}

    @cached_property
    def parts(self) -> list[Part[Any]]:
        """The parts that the client holds."""
        return [getattr(self, held.name) for held in held_by(type(self))]

    def _usable_rows(self, rows: Rows) -> Rows:
        return rows

    @classmethod
    def row_order(cls, options: OptionsT, rows: Rows) -> Integers | None:
        """Return the order that the steps need, unless the rows' own will do. It has no levels."""
        return None

    def handed(self, name: str) -> AnyArray:
        """Return a pooled value that the Strategy must have handed over by now."""
        if name not in self.kept:
            raise Refusal(BAD_REQUEST, f"(a step before {name})")
        return self.kept[name]

    def dimensions(self) -> dict[str, int]:
        """Return the sizes of the named dimensions that a request cannot choose."""
        sizes = {"levels": sum(map(len, self.rows.levels.values()))}
        sizes |= {"summands": len(self._summands), "sets summed": self.sets_summed()[1]}
        sizes["kinds of unit"] = 2 + sizes["sets summed"]
        for part in self.parts:
            sizes |= part.dimensions()
        return sizes

    def readable(self, name: str, values: AnyArray) -> AnyArray:
        """Return a sum as the site's checker should see it, if it travels in another form."""
        return values

    def parameter_count(self) -> int:
        """Return how many parameters the rule on parameters a row should count."""
        return 0

    def idle_parameters(self) -> int:
        """Return how many of those bear on none of this site's rows."""
        return 0

    def terms(self) -> list[Term]:
        """Return the terms whose cells lie behind every step."""
        own: list[Term] = [(item.node,) for item in self.options.inputs() if item.role != "group"]
        return own + [term for part in self.parts for term in part.terms()]

    def summed_terms(self) -> list[Term]:
        """Return the terms whose values are summed, so that a few people must not dominate them."""
        return self.terms()

    def summed_numbers(self) -> list[Node]:
        """Return the variables whose plain sums the result gives, to the last digit."""
        return self.squared_numbers()

    def squared_numbers(self) -> list[Node]:
        """Return the variables whose spread the result may give too."""
        return [part for term in self.summed_terms() for part in term]

    def sets_summed(self) -> tuple[Integers | int, int]:
        """Return each row's place among the sets that have such sums, and how many there are."""
        return 0, 1

    def people_with_a_third_value(self, node: Node) -> Integers | int:
        """Count, in each of those sets, the people without a number's two commonest values."""
        return people_with_a_third_value(self.rows, node, self.min_count)

    @cached_property
    def _summands(self) -> list[tuple[Node, Node]]:
        return summands_by_input(self.study, self.options)

    def standing_cells(self) -> list[Cells]:
        """Return the cells behind every step. A term counts once its pooled state is known."""
        everyone = np.array([self.rows.count_people(np.ones(len(self.rows), bool))])
        ready = [term for term in dict.fromkeys(self.terms()) if all(map(self.is_ready, term))]
        cells = [term_cells(self.rows, term, self.min_count) for term in ready]
        cells += [some for part in self.parts for some in part.standing_cells()]
        return [Cells(ROWS_USED, everyone, none_is_small=self.none_is_few), *cells]

    def measures(self) -> Iterator[Measure]:
        """Yield what the result shows of the rows. A term counts once its pooled state is known."""
        yield Measure([ROWS_USED])
        # A term's pooled state holds its variable's mean. Measuring that now also keeps the
        # analysis's place in the study's order.
        learned = [Input(call.args[0], "number") for call in self.options.learned()]
        for item in filter(lambda item: self.is_ready(item.node), learned):
            yield from input_measures(self.rows, item, is_summed=True)
        yield from self.term_measures()
        for part in self.parts:
            yield from part.measures()
        eligible = self.rows.positions if self.rows.eligible is None else self.rows.eligible
        yield Measure([DROPPED], positions=eligible, part=DROPPED)

    def term_measures(self) -> Iterator[Measure]:
        """Yield the measures of the inputs."""
        return self.measures_of(self.options.inputs())

    def measures_of(self, inputs: list[Input]) -> Iterator[Measure]:
        """Measure some inputs."""
        summed = set(self.summed_terms())
        for item in dict.fromkeys(inputs):
            if self.is_ready(item.node):
                part = self.options.part_of(item.node.label, self.study.derive)
                is_summed = (item.node,) in summed
                yield from input_measures(self.rows, item, is_summed=is_summed, part=part)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Run one step into the accumulator that the site supplied. The row count never leaves."""
        if self.sums is None:
            raise ValueError("the site supplies an accumulator before each step")
        names = applicable(self.sums.step.takes, self.options)
        name = str(config["step"])
        owner = next(one for one in (self, *self.parts) if name in declared_steps(type(one)))
        with np.errstate(all="ignore"):
            getattr(owner, name)(self.sums, **dict(zip(names, parameters, strict=True)))
        return list(self.sums.values.values()), 0, {}

    @step(
        releases={
            "rows": Value("rows used", bits=0),
            "dropped": Value("rows dropped for missing values", bits=0),
            "sizes": Value("rows in each group, up to 4 times min_count", ("sets summed",), bits=0),
            "units": Value(
                "clusters, people, and people by group, with their rows and the squares of those",
                ("kinds of unit", 3),
                bits=0,
            ),
            "digits": Value(
                "people whose values have more than 0 to 2 decimal places, or are not the two "
                "commonest, up to min_count",
                ("summands", PLACES + 1, "sets summed"),
                bits=0,
            ),
            "irregular": Value(
                "how far a sample is from being mostly round, or from having few values",
                ("summands", PLACES + 1),
                bits=0,
            ),
            **THRESHOLD,
        },
        no_cells=("rows", "sizes", "units", "digits", "irregular", *THRESHOLD),
    )
    def census(self, sums: Accumulator) -> None:
        """Count the rows."""
        sums.add("rows", len(self.rows))
        sums.add("dropped", len(self.rows.dropped))
        people = np.array(len(np.unique(self.rows.dropped)))
        sums.rests_on(Cells(DROPPED, people, hides=("dropped",)))
        rows, (sets, size) = self.rows, self.sets_summed()
        sizes = np.bincount(sets, minlength=size) if size > 1 else np.array([len(rows)])
        sums.add("sizes", np.minimum(sizes, 4 * self.min_count))
        cluster = getattr(self.options, "cluster", None)
        clusters = rows.groups(column(cluster)) if cluster else None
        units = [size_powers(codes, len(rows)) for codes in (clusters, rows.people)]
        sums.add("units", np.vstack([*units, size_powers_by(rows.people, sets, sizes)]))
        numbers = [node for node in self.summed_numbers() if node.label not in rows.levels]
        logged = exposures(self.study, self.options).values()
        summed = set(summands(self.study, [*numbers, *logged]))
        digits = np.zeros((len(self._summands), PLACES + 1, size), np.int64)
        irregular, squared = np.zeros(digits.shape[:2], np.int64), self.squared_numbers()
        for k, (_, part) in enumerate(self._summands):
            if part in summed and self.is_ready(part):
                digits[k, :-1] = people_with_more_places(rows, part, sets, size, self.min_count)
                irregular[k] = irregularity(rows, part)
                irregular[k, -1] += MANY * (part not in squared)
                if part in numbers:
                    digits[k, -1] = self.people_with_a_third_value(part)
        sums.add("digits", digits)
        sums.add("irregular", irregular)
        add_threshold(sums, self.min_count)

    @step(
        takes={
            "chosen": Value(
                "1 where a number is mostly round, or has few values",
                ("summands", PLACES + 1, "sets summed"),
            )
        },
        releases={},
        no_cells=True,
    )
    def regular_numbers(self, sums: Accumulator, chosen: Floats) -> None:
        """Measure what else their sums give: the odd fractions, or the squares behind an SD."""
        sums.shows(self._regular_measures(chosen > 0))

    @step(
        takes={"number": Value("which of the numbers that are summed")},
        releases={
            "people": Value(
                "people at each of its few values, up to min_count", ("sets summed", BUCKETS), 0
            )
        },
        no_cells=True,
    )
    def rare_values(self, sums: Accumulator, number: Floats) -> None:
        """Find whether the digits of a sum of logs or powers would count a few people."""
        _, node = self._summands[position_among(len(self._summands), number, "number")]
        if node not in self.summed_numbers() or node.label in self.rows.levels:
            raise Refusal(BAD_REQUEST, "(number)")
        people = people_by_value(self.rows, node, *self.sets_summed())
        sums.add("people", np.minimum(people, self.min_count))

    def _regular_measures(self, chosen: Flags) -> Iterator[Measure]:
        sets, size = self.sets_summed()
        for (item, node), lines in zip(self._summands, chosen, strict=True):
            part = self.options.part_of(item.label, self.study.derive)
            if not (lines.any() and self.is_ready(node)):
                continue
            for places in np.flatnonzero(lines[:-1].any(axis=1)).tolist():
                odd = odd_fractions(self.rows, node, places)
                for name, cells, count in self._cells_summed():
                    label = f"the values of {node.label} past {places} places, in {name}"
                    yield Measure([f"{label} {k}" for k in range(count)], odd, cells, part=part)
            if lines[-1].any():
                labels = [f"the square of {node.label} in group {k}" for k in range(size)]
                groups = None if isinstance(sets, int) else np.where(lines[-1][sets], sets, -1)
                yield Measure(labels, self.rows.number(node) ** 2, groups, part=part, tail=SQUARE)

    def _cells_summed(self) -> Iterator[tuple[str, Integers | None, int]]:
        """Yield all the rows, and then each term's levels or the rows where it is 1."""
        yield "cohort", None, 1
        for term in dict.fromkeys(self.terms()):
            name = f"{term_label(term)}, cell"
            if factors := [part for part in term if part.label in self.rows.levels]:
                yield name, *factor_cells(self.rows, factors)
            elif len(term) == 1 and self.is_ready(term[0]):
                x = self.rows.number(term[0])
                yield name, np.where((x == 1) & self.rows.is_binary(x), 0, -1), 1

    @step(
        releases={"rows": Value("sites that hold each level of each factor", ("levels",), bits=0)},
        when=lambda options: any(item.role in ("factor", "either") for item in options.inputs()),
    )
    def level_counts(self, sums: Accumulator) -> None:
        """Find declared levels that no site holds."""
        inputs = {item.node.label: item.node for item in self.options.inputs()}
        people = []
        for label, levels in self.rows.levels.items():
            rows = rows_with_every_value(self.rows, self.options.clock(), inputs[label])
            people.append(rows.people_by(rows.codes(inputs[label]), len(levels)))
        sums.add("rows", np.concatenate(people) > 0)
        sums.rests_on(Cells("the levels", np.concatenate(people), hides=("rows",)))

    def is_ready(self, part: Node) -> bool:
        """Tell whether all the pooled state that part of a term needs has arrived."""
        return all(call.text in self.rows.learned for call in calls_to_learn([part]))
