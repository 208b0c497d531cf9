"""Dropping from a site's store what no run and no rule can need again."""

from trefed.site.facts import TIDIED_TO, Facts
from trefed.site.history import History
from trefed.site.store import Store


def tidy(store: Store) -> None:
    """Forget idle runs, and the history's measures that never left exactly.

    Only its own run reads a withdrawn measure. So note how far the history goes and which runs are
    open, and drop the withdrawn ones up to there once all those runs are forgotten.
    """
    with store.transaction():
        store.forget_idle_runs()
        facts, run, open_runs = Facts(store), store.connection.execute, store.open_runs()
        noted = facts.get(TIDIED_TO) or {"measures": 0, "runs": []}
        if set(noted["runs"]).isdisjoint(open_runs):
            if run(
                "DELETE FROM measures WHERE withdrawn AND n <= ?", (noted["measures"],)
            ).rowcount:
                History(store).drop_unused()
            (last,) = run("SELECT coalesce(max(n), 0) FROM measures").fetchone()
            facts.put(TIDIED_TO, {"measures": last, "runs": open_runs})
