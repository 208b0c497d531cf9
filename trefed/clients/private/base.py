"""The base of every client under differential privacy."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.base import OptionsT, SumClient
from trefed.clients.declaration import Step, Value, step
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.data.declared import declared_rows, span
from trefed.data.rows import Rows
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.protocol import Spend


class PrivateClient(SumClient[OptionsT]):
    """Its steps hand a `ClippingAccumulator` what each row, or each group, contributes.

    A row's contribution may depend on that row, the study and the request, and on nothing else in
    the data: no local mean, maximum or count. The rows may be none.
    """

    @classmethod
    def steps(cls, options: Options) -> dict[str, Step]:
        exact = SumClient.steps(options)
        return {name: s for name, s in super().steps(options).items() if name not in exact}

    def valid(self, rows: Rows) -> Flags:
        """Tell which rows the method can use. Where it would otherwise refuse, it drops them."""
        return np.ones(len(rows), bool)

    def grouped_by(self) -> Node | None:
        """Return the id whose values are the groups of `ByGroup` sums, if there is one."""
        return None

    def arrange(self, rows: Rows) -> Rows:
        """Keep the valid rows, and of each person only those in their first row's group."""
        with np.errstate(all="ignore"):
            rows = rows.take(np.flatnonzero(self.valid(rows)))
        node = self.grouped_by()
        if node is None or rows.people is None:
            return rows
        _, first, person = np.unique(rows.people, return_index=True, return_inverse=True)
        groups = rows.groups(node)
        return rows.take(np.flatnonzero(groups == groups[first][person]))

    @cached_property
    def people(self) -> Integers:
        """Each row's person, numbered from 0."""
        return np.unique(self.rows.persons, return_inverse=True)[1]

    @property
    def groups_are_people(self) -> bool:
        """Whether each group is one person.

        The study alone decides, since sites that share their noise must agree on its size.
        """
        node, person = self.grouped_by(), self.study.cohort.person
        return node is not None and node.kind == "name" and node.value == person

    def groups(self) -> Integers | None:
        """Return each row's group, numbered from 0. All of a person's rows must share one."""
        if self.groups_are_people:
            return self.people
        node = self.grouped_by()
        return None if node is None else self.rows.groups(node)

    def accumulator(
        self, step: Step, shapes: Mapping[str, tuple[int, ...]], spend: Mapping[str, Spend]
    ) -> ClippingAccumulator:
        """Return an accumulator that knows whose each row is."""
        return ClippingAccumulator(
            step,
            shapes,
            spend,
            self.people,
            self.groups(),
            groups_are_people=self.groups_are_people,
        )

    def draw(self, purpose: str) -> Floats:
        """Return a uniform number for each row's person, the same all through the analysis.

        They are independent and secret. A public seed would not do: one more person would shift
        everyone else's number in a way that an observer could follow.
        """
        if "secret" not in self.memory:
            self.memory["secret"] = np.frombuffer(os.urandom(32), np.uint8)
        stream = hashlib.shake_256(self.memory["secret"].tobytes() + purpose.encode())
        persons = self.rows.persons
        words = np.frombuffer(stream.digest(8 * (int(persons.max(initial=0)) + 1)), "<u8")
        return np.asarray((words[persons] >> 11) * 2.0**-53)

    @cached_property
    def declared(self) -> Rows:
        """Public rows that span the study's bounds."""
        rows = declared_rows(self.study, self.options, self.rows.levels)
        return rows.with_learned(self.rows.learned)

    def span(self, node: Node) -> tuple[Floats, Floats]:
        """Return the middle and half-width of the values that the study allows an expression."""
        return span(self.declared.number(node))

    @step(releases={"rows": Value("rows used"), "people": Value("people that they belong to")})
    def headcount(self, sums: ClippingAccumulator) -> None:
        """Count the rows and the people."""
        sums.total("rows", np.ones(len(self.rows)))
        sums.whole("people", np.ones(self.people.max(initial=-1) + 1))
