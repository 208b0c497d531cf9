"""The checks on an analysis's terms: those made once, and those on each round's weights."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.clients.base import SumClient
from trefed.clients.cells import factor_cells, id_cells, number_cells
from trefed.clients.declaration import Cells, Summed
from trefed.formula.bases import basis_of
from trefed.formula.syntax import Node
from trefed.formula.terms import Term, term_label
from trefed.options.glm import FamilyOptions
from trefed.privacy.checks import CellCheck, Check, DominanceCheck, ParameterCheck, Usual
from trefed.privacy.policy import Policy
from trefed.privacy.rules.dominance import Groups
from trefed.privacy.rules.subexpressions import (
    checked_parts,
    id_parts,
    subexpressions_of,
    weight_of,
)
from trefed.protocol import sum_name

# Probabilities stop short of 0 and 1, so a saturated fit leaves every row this little weight.
_SATURATED = 1e-9


class _Spread(NamedTuple):
    subject: str
    values: Floats
    watched: Flags
    typical: float = 0.0
    usual: Usual | None = None


class DesignRules:
    """Turns what one client declares into checks under a site's policy."""

    def __init__(self, client: SumClient[Any], policy: Policy, pools_counts: bool) -> None:
        self._client, self._policy, self._rows = client, policy, client.rows
        self._everyone, self._pools_counts = Groups(client.rows), pools_counts

    def standing(self, cleared: list[str]) -> list[Check]:
        """Return the checks behind every step that are not yet `cleared`, and add them to it.

        A term is checked once its pooled state is known.
        """
        client, done = self._client, set(cleared)

        def is_new(*name: str) -> bool:
            key = " ".join(name)
            if key in done:
                return False
            done.add(key)
            cleared.append(key)
            return True

        checks: list[Check] = [
            self.cells(cells) for cells in client.standing_cells() if is_new("cells", cells.subject)
        ]
        if len(self._rows.learned) == len(client.options.learned()) and is_new("parameters"):
            checks.append(self._parameters())
        ids = [part for part in id_parts(client) if is_new("ids", part.label)]
        checks += [self.cells(id_cells(self._rows, part, client.min_count)) for part in ids]
        summed = [term for term in self._summed_terms if self._is_ready(term)]
        new = [term for term in summed if is_new("squares", term_label(term))]
        spreads = [spread for term in new for spread in self._term_squares(term)]
        summed_parts = {part for term in self._summed_terms for part in term}
        for part in checked_parts(client):
            for sub in subexpressions_of(part, client.study):
                is_summed = sub.kind == "summand" and part in summed_parts
                is_ready = self._is_ready(sub.nodes)
                if is_ready and is_new("piece", sub.label, str(is_summed)):
                    x = sub.values(self._rows)
                    cells = number_cells(self._rows, sub.label, x, client.min_count)
                    checks.append(self.cells(cells))
                    spreads += [self._squares(Summed(sub.label, x))] if is_summed else []
        if spreads:
            checks.append(self._dominance(spreads))
        return checks

    def cells(self, cells: Cells, ask: int = 0, table: int = 0) -> CellCheck:
        """Check declared cells."""
        return CellCheck(
            subject=cells.subject,
            numbers=np.asarray(np.minimum(cells.people, self._client.min_count), np.int64),
            # Sites with different thresholds would merge differently, and share no ends.
            min_count=self._client.min_count if cells.merges else self._policy.min_count,
            hides=[sum_name(ask, name) for name in cells.hides],
            known_margin=cells.known_margin,
            none_is_small=np.asarray(cells.none_is_small),
            merges=cells.merges,
            steers=cells.steers,
            alone=not self._pools_counts,
            own=cells.own,
            jointly=cells.jointly,
            noted_as=cells.noted_as,
            can_wait=cells.can_wait,
            table=table,
        )

    def summed(self, summed: Summed, ask: int) -> DominanceCheck:
        """Check declared values."""
        hides = [sum_name(ask, name) for name in summed.hides]
        return self._dominance(
            [self._squares(summed)], hides=hides, hides_all=summed.groups is None
        )

    def weights(self, weights: Floats | None, hides: list[str]) -> DominanceCheck:
        """Check a round's weights, if any count, over all the rows and within each term's cells.

        A site answers for a cell only if it holds `min_count` people there. Otherwise a level
        that is rare at one site would cost a pooled check in every round.
        """
        options = self._client.options
        is_binomial = isinstance(options, FamilyOptions) and options.is_binomial
        spreads: list[_Spread] = []
        nothing = (np.zeros((3, 2)), np.zeros(2, bool))
        largest = 0.0 if weights is None else weights.max(initial=0.0)
        for subject, groups in self._weighed.items():
            if groups is None:
                spread, watched = nothing
            elif weights is None:
                spread, watched = np.zeros((3, groups.size)), np.zeros(groups.size, bool)
            else:
                spread, watched = groups.of_weights(weights, largest), groups.hold(1)
                if groups is not self._everyone:
                    watched = groups.hold(self._policy.min_count) & (spread[0] != 0)
                if is_binomial:
                    spread = np.where(spread[1] < _SATURATED, 0.0, spread)
            typical = spreads[0].typical if spreads else self._everyone.typical(spread)
            spreads.append(_Spread(subject, spread, watched, typical))
        return self._dominance(spreads, of_weights=True, hides=hides, hides_all=True)

    def fits(self, spread: Floats, hides: list[str]) -> DominanceCheck:
        """Check the weights of each of a batch of fits."""
        return self._dominance(
            [_Spread("a fit", spread, np.ones(spread.shape[1], bool))], hides=hides
        )

    def _parameters(self) -> ParameterCheck:
        """A site whose own sums can be told answers for the parameters that bear on its rows."""
        check = ParameterCheck(
            parameters=self._client.parameter_count(),
            people=self._rows.count_people(np.ones(len(self._rows), bool)),
            ratio=self._policy.max_parameters_per_row,
        )
        if not self._pools_counts and not check.passes_alone():
            check.parameters -= self._client.idle_parameters()
        return check

    @cached_property
    def _summed_terms(self) -> list[Term]:
        return list(dict.fromkeys(self._client.summed_terms()))

    @cached_property
    def _weighed(self) -> dict[str, Groups | None]:
        """Everyone, the cells of each term with factors, and those of each number if it is 0/1."""
        found: dict[str, Groups | None] = {"the fit": self._everyone}
        for term in self._summed_terms:
            factors, numbers = self._split(term)
            subject = f"one group of '{term_label(tuple(factors) or term)}'"
            if factors:
                found[subject] = Groups(self._rows, *factor_cells(self._rows, factors))
            elif len(term) == 1 and not basis_of(term[0]):
                x = self._rows.number(numbers[0])
                found[subject] = (
                    Groups(self._rows, x.astype(np.int8), 2) if self._rows.is_binary(x) else None
                )
        return found

    def _term_squares(self, term: Term) -> Iterator[_Spread]:
        factors, numbers = self._split(term)
        if term == (weight_of(self._client),):
            # Weights multiply other values, so it is their size that counts and not their spread.
            yield self._squares(Summed(term_label(term), self._rows.number(term[0])), centred=False)
        elif numbers:
            groups, size = factor_cells(self._rows, factors) if factors else (None, 1)
            for x in self._columns(numbers):
                yield self._squares(Summed(term_label(term), x, groups, size))

    def _squares(self, summed: Summed, *, centred: bool = True) -> _Spread:
        groups = self._everyone
        if summed.groups is not None:
            groups = Groups(self._rows, summed.groups, summed.size)
        x = summed.values
        usual = groups.usual(x if centred else np.zeros(len(x)), self._client.min_count)
        spread = groups.of_squares(x, usual.value[0] if groups.size else 0.0)
        typical = 1.0 if self._rows.is_binary(x) else groups.typical(spread)
        return _Spread(summed.subject, spread, spread[0] != 0, typical, usual)

    def _columns(self, numbers: list[Node]) -> list[Floats]:
        """Return a lone basis's columns, or else the product of the variables."""
        variables = [self._rows.number(n.args[0] if basis_of(n) else n) for n in numbers]
        if len(numbers) == 1 and (basis := basis_of(numbers[0])):
            state = self._rows.learned[numbers[0].text] if basis.learns else np.zeros(0)
            return list(basis.evaluate(variables[0], state))
        return [reduce(np.multiply, variables)]

    def _split(self, term: Term) -> tuple[list[Node], list[Node]]:
        factors = [part for part in term if part.label in self._rows.levels]
        return factors, [part for part in term if part not in factors]

    def _is_ready(self, term: Term) -> bool:
        return all(map(self._client.is_ready, term))

    def _dominance(self, spreads: list[_Spread], **how: Any) -> DominanceCheck:
        usual = [dict(spread.usual) for spread in spreads if spread.usual]
        joined = {k: np.hstack([one[k] for one in usual]) for k in Usual.model_fields if usual}
        return DominanceCheck(
            typical=np.repeat([s.typical for s in spreads], [len(s.watched) for s in spreads]),
            usual=Usual(**joined) if joined else None,
            subjects=[spread.subject for spread in spreads for _ in spread.watched],
            spread=np.hstack([spread.values for spread in spreads]),
            watched=np.concatenate([spread.watched for spread in spreads]),
            share=self._policy.max_dominance,
            min_count=self._policy.min_count,
            **how,
        )
