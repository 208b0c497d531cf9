"""A site's record of the privacy that each dataset has spent.

Every charge is a Gaussian cost, and one with sampling also has a slack: a chance of failing
altogether. A fixed part of each δ is set aside for slack, whether or not any is used. So the two
limits do not depend on each other, and hold when each analysis is chosen after seeing the last.
"""

import math
import time
from dataclasses import astuple, dataclass

from trefed.errors import Reason, Refusal, StudyError
from trefed.options.privacy import Privacy
from trefed.site.store import Store
from trefed.stats.private.gaussian_privacy import affordable_cost, epsilon_at

OVERSPENT = Reason(
    "overspent",
    "the study would overspend the dataset's privacy budget, which has room for {subject}; lower "
    "epsilon or drop an analysis",
)

NO_SLACK = Reason(
    "no_slack",
    "the dataset's privacy budget has too little delta left for an analysis that samples; use a "
    "smaller delta than {subject}",
)

FORMAT = 1

_FOR_SLACK = 0.01
# A dataset has slack for this many analyses that sample, at its budget's own δ.
_SAMPLED_ANALYSES = 100


@dataclass(frozen=True)
class Charge:
    """One analysis's whole guarantee. It is paid before its first release and never refunded."""

    run: str
    analysis: str
    epsilon: float
    delta: float
    samples: bool = False

    @property
    def cost(self) -> float:
        """The charge in the units that add up."""
        return affordable_cost(self.epsilon, _for_costs(self.delta))

    @property
    def slack(self) -> float:
        """The chance with which its sampled releases may reveal more than their cost allows."""
        return self.samples * self.delta * _FOR_SLACK / _SAMPLED_ANALYSES


def _for_costs(delta: float) -> float:
    return delta * (1 - _FOR_SLACK)


class Ledger:
    """Stores the charges and derives ε from them. Use it inside the store's transaction."""

    def __init__(self, store: Store) -> None:
        self._connection = store.connection
        store.table(
            "ledger",
            "format INTEGER NOT NULL, time REAL NOT NULL, dataset TEXT NOT NULL,"
            " run TEXT NOT NULL, analysis TEXT NOT NULL,"
            " epsilon REAL NOT NULL, delta REAL NOT NULL, samples INTEGER NOT NULL",
        )
        if self._connection.execute("SELECT 1 FROM ledger WHERE format > ?", (FORMAT,)).fetchone():
            raise StudyError("the privacy ledger was written by a later trefed; upgrade to open it")

    def datasets(self) -> list[str]:
        """Return the datasets that have been charged."""
        return [name for (name,) in self._connection.execute("SELECT DISTINCT dataset FROM ledger")]

    def charges(self, dataset: str) -> list[Charge]:
        """Return a dataset's charges, oldest first."""
        query = """
            SELECT run, analysis, epsilon, delta, samples FROM ledger
            WHERE dataset = ? ORDER BY rowid
        """
        rows = self._connection.execute(query, (dataset,))
        return [
            Charge(run, name, epsilon, delta, bool(samples))
            for run, name, epsilon, delta, samples in rows
        ]

    def spent(self, dataset: str, delta: float) -> float:
        """Return the ε of all a dataset's charges together."""
        charges = self.charges(dataset)
        left = min(_for_costs(delta), delta - sum(charge.slack for charge in charges))
        return epsilon_at(sum(charge.cost for charge in charges), left) if left > 0 else math.inf

    def check(self, dataset: str, charges: list[Charge], budget: Privacy | None) -> None:
        """Refuse charges that the budget cannot meet together."""
        if budget:
            allowed, past = (
                affordable_cost(budget.epsilon, _for_costs(budget.delta)),
                self.charges(dataset),
            )
            left = allowed - sum(charge.cost for charge in past)
            if sum(charge.cost for charge in charges) > left:
                room = epsilon_at(max(left, 0.0), _for_costs(budget.delta))
                raise Refusal(OVERSPENT, f"epsilon {room:.3g} at delta {budget.delta:g}")
            if math.fsum(charge.slack for charge in past + charges) > _FOR_SLACK * budget.delta * (
                1 + 1e-12
            ):
                raise Refusal(NO_SLACK, f"{max(charge.delta for charge in charges):g}")

    def charge(self, dataset: str, charge: Charge, budget: Privacy | None) -> None:
        """Record a charge, or refuse it."""
        self.check(dataset, [charge], budget)
        row = (FORMAT, time.time(), dataset, *astuple(charge))
        self._connection.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def exhaust(self, dataset: str, why: str, budget: Privacy) -> None:
        """Charge all that is left of a budget, when no one can say how much was spent."""
        delta = _for_costs(budget.delta)
        left = affordable_cost(budget.epsilon, delta) - sum(c.cost for c in self.charges(dataset))
        if left > 0 and (epsilon := epsilon_at(left, delta)) > 0:
            self.charge(dataset, Charge("", why, epsilon, budget.delta), None)
