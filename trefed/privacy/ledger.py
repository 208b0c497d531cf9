"""A site's record of the privacy that each dataset has spent."""

import time
from dataclasses import astuple, dataclass

from trefed.errors import Reason, Refusal, StudyError
from trefed.options.privacy import Privacy
from trefed.site.store import Store
from trefed.stats.gaussian_privacy import affordable_cost, epsilon_at

OVERSPENT = Reason(
    "overspent",
    "the study would overspend the dataset's privacy budget, which has room for {subject}; lower "
    "epsilon or drop an analysis",
)

FORMAT = 1


@dataclass(frozen=True)
class Charge:
    """One analysis's whole guarantee. It is paid before its first release and never refunded."""

    run: str
    analysis: str
    epsilon: float
    delta: float

    @property
    def cost(self) -> float:
        """The charge in the units that add up."""
        return affordable_cost(self.epsilon, self.delta)


class Ledger:
    """Stores the charges and derives ε from them. Use it inside the store's transaction."""

    def __init__(self, store: Store) -> None:
        self._connection = store.connection
        self._connection.execute("""
            CREATE TABLE IF NOT EXISTS ledger (
                format INTEGER NOT NULL, time REAL NOT NULL, dataset TEXT NOT NULL,
                run TEXT NOT NULL, analysis TEXT NOT NULL,
                epsilon REAL NOT NULL, delta REAL NOT NULL
            )
        """)
        if self._connection.execute("SELECT 1 FROM ledger WHERE format > ?", (FORMAT,)).fetchone():
            raise StudyError("the privacy ledger was written by a later trefed; upgrade to open it")

    def datasets(self) -> list[str]:
        """Return the datasets that have been charged."""
        return [name for (name,) in self._connection.execute("SELECT DISTINCT dataset FROM ledger")]

    def charges(self, dataset: str) -> list[Charge]:
        """Return a dataset's charges, oldest first."""
        query = "SELECT run, analysis, epsilon, delta FROM ledger WHERE dataset = ? ORDER BY rowid"
        return [Charge(*row) for row in self._connection.execute(query, (dataset,))]

    def spent(self, dataset: str, delta: float) -> float:
        """Return the ε of all a dataset's charges together."""
        return epsilon_at(sum(charge.cost for charge in self.charges(dataset)), delta)

    def check(self, dataset: str, charges: list[Charge], budget: Privacy | None) -> None:
        """Refuse charges that the budget cannot meet together."""
        if budget:
            allowed = affordable_cost(budget.epsilon, budget.delta)
            left = allowed - sum(charge.cost for charge in self.charges(dataset))
            if sum(charge.cost for charge in charges) > left:
                room = epsilon_at(max(left, 0.0), budget.delta)
                raise Refusal(OVERSPENT, f"epsilon {room:.3g} at delta {budget.delta:g}")

    def charge(self, dataset: str, charge: Charge, budget: Privacy | None) -> None:
        """Record a charge, or refuse it."""
        self.check(dataset, [charge], budget)
        row = (FORMAT, time.time(), dataset, *astuple(charge))
        self._connection.execute("INSERT INTO ledger VALUES (?, ?, ?, ?, ?, ?, ?)", row)
