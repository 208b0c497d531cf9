"""The pooled number at risk through time, closely enough for Kaplan-Meier's estimate."""

from dataclasses import dataclass, replace

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.survival.kaplan_meier import FEWEST_LEFT, MAX_CELLS, WEIGHED, Spans, in_cells
from trefed.strategies.rounds import Rounds, ask

_EVEN_CELLS = 224
# Cuts that close in on the first time serve a grid that runs far beyond most follow-up.
_EARLY_SHARES = 2.0 ** -np.arange(8, 40)
_MOST_VALUES = 2**19
_MOST_PIECES = 256
_MOST_ROUNDS = 6
_TOLERATED_BIAS = 0.1
_MOST_SHARE = 0.02
_ALIGNMENTS = 4
# Events that crowd into a cell this narrow, for its time, are taken to be tied.
_TIED_WIDTH = 5e-4
# Among the edges of the places: before each cell's events, after them, and after its losses.
_STARTS, _STOPS, _ENDS = slice(1, -2, 2), slice(2, -1, 2), slice(3, None, 2)


@dataclass(frozen=True)
class RiskCurves:
    """By group and cell, the number at risk that a row with an event there should expect.

    `before` is before the cell's events, and `after` is after them. `doubt` is their variance, if
    rows fall independently within a span. `pieces` is how many the cell should be divided into.
    `at_risk` and `died` are the rows and events that any other row should expect there.
    `exits` are the running totals that they come from.
    If rows have weights, `weighed` has the figures that `weight_at_events` takes.
    """

    cuts: Floats
    before: Floats
    after: Floats
    doubt: Floats
    pieces: Floats
    at_risk: Floats
    died: Floats
    exits: Floats
    weighed: Floats | None = None

    def handed(self) -> dict[str, Floats]:
        """Return the parameters that give a step the numbers at risk."""
        handed = {"cuts": self.cuts, "before": self.before, "after": self.after}
        return handed if self.weighed is None else handed | {"weighed": self.weighed}

    def aligned(self) -> "RiskCurves":
        """Spread each group's spans over the times at which any group's rows leave.

        Alone, a thin span is smoothed over the gaps between whole years, where one group would
        seem to leave before another with which it is tied.
        """
        edges = np.arange(-0.5, self.exits.shape[1], dtype=np.float64)
        has_rows = self.at_risk.any(axis=1)
        exits = self.exits[has_rows]
        smooth = np.array([np.diff(Spans.of(edges, one).passed(edges)[0]) for one in exits])
        leaving = smooth
        for _ in range(_ALIGNMENTS):
            leaving = np.array([in_cells(one, leaving.sum(axis=0)) for one in exits])
        stay = np.zeros((len(self.exits), len(edges)))
        stay[has_rows, 1:] = np.cumsum(smooth - leaving, axis=1)
        died = np.zeros(self.died.shape)
        died[has_rows] = leaving[:, _STARTS.start : -1 : 2]
        died *= np.minimum(self.died.sum(axis=1) / np.maximum(died.sum(axis=1), 1), 1)[:, None]
        at_risk = np.maximum(self.at_risk + stay[:, _STARTS], 0.0)
        return replace(
            self,
            before=self.before + at_risk - self.at_risk,
            after=np.maximum(self.after + stay[:, _STOPS], FEWEST_LEFT),
            at_risk=at_risk,
            died=died,
        )


def risk_curves(grid: list[float], *, ranked: bool = False) -> Rounds[RiskCurves]:
    """Count in cells of time, and divide those in which the order of rows could matter.

    If groups are to be `ranked`, that includes the order of one group's events among another's.
    """
    shares = np.append(_EARLY_SHARES, np.arange(1, _EVEN_CELLS) / _EVEN_CELLS)
    edges = np.union1d(grid, grid[0] + (grid[-1] - grid[0]) * shares)
    for _ in range(_MOST_ROUNDS):
        found = yield from _count(edges, grid)
        more = found.pieces.max(axis=0) - 1
        if ranked:
            more = np.maximum(more, _rank_pieces(found, edges) - 1)
        room = max(min(MAX_CELLS, _MOST_VALUES // len(found.pieces)) - len(more), 0)
        more = (more * min(room / max(more.sum(), 1), 1)).astype(int)
        if not more.any():
            break
        edges = np.unique(np.concatenate(list(map(np.linspace, edges, edges[1:], more + 2))))
    return found


def _count(edges: Floats, grid: list[float]) -> Rounds[RiskCurves]:
    totals = yield from ask("risk_sets", places=np.repeat(edges, 2))
    exits, cuts = totals["exits"], edges[1:]
    entries = totals["entries"] if "entries" in totals else [None] * len(exits)
    asked = np.searchsorted(cuts, grid[1:])
    to_tie = _to_tie(edges)
    groups = zip(exits, entries, totals["events"], strict=True)
    lines = np.stack([_curve(*sums, asked, to_tie) for sums in groups], axis=1)
    before, after, doubt, pieces, at_risk, died = lines
    found = RiskCurves(cuts, before, after, doubt, pieces, at_risk, died, exits)
    if "weighted_exits" not in totals:
        return found
    entries = totals["weighted_entries"] if "entries" in totals else entries
    return replace(found, weighed=np.stack(list(map(_weighed, totals["weighted_exits"], entries))))


def _weighed(exits: Floats, entries: Floats | None) -> Floats:
    """Return one group's weight at risk, from running totals over the same spans as its rows'."""
    edges = np.arange(-0.5, len(exits), dtype=np.float64)
    places = edges[_STARTS] + 0.5
    if np.isnan(exits[-1, 0] + (0 if entries is None else entries[-1, 0])):
        return np.ones((len(places), WEIGHED))
    leaving = Spans.of(edges, exits)
    entered = exits[-1, 0] if entries is None else Spans.of(edges, entries).passed(edges)[0]
    at_risk = entered - leaving.passed(edges)[0]
    gone = [leaving.shares(edges[side], places) for side in (_STARTS, _STOPS)]
    return np.column_stack([at_risk[_STARTS], at_risk[_STOPS], *gone])


def _curve(
    exits: Floats, entries: Floats | None, events: float, asked: Integers, to_tie: Floats
) -> Floats:
    """Return one group's lines of `RiskCurves`. With too few rows, no one is at risk."""
    edges = np.arange(-0.5, len(exits), dtype=np.float64)
    places = edges[_STARTS] + 0.5
    if not events > 0 or np.isnan(exits[-1, 0] + (0 if entries is None else entries[-1, 0])):
        return np.tile([[1.0], [FEWEST_LEFT], [0.0], [1.0], [0.0], [0.0]], len(places))
    leaving = Spans.of(edges, exits)
    gone, doubts = leaving.passed(edges)
    doubt, at_risk = np.maximum(doubts[_STARTS], doubts[_STOPS]), exits[-1, 0] - gone
    if entries is not None:
        entered, doubts = Spans.of(edges, entries).passed(edges)
        doubt, at_risk = doubt + doubts[_STARTS], entered - gone
    # A long span shows nothing of which of its rows had an event, so scale them to the total.
    died = gone[_STOPS] - gone[_STARTS]
    died *= min(events / max(died.sum(), 1), 1)
    # Once a cell is narrow, more cuts would not divide a span that runs beyond it.
    lost = np.where((to_tie <= 1) & (doubt > 1), 0.0, at_risk[_STOPS] - at_risk[_ENDS])
    pieces = _pieces(died, at_risk[_STARTS], lost, asked, to_tie)

    # The row itself is one of its span, and is known to leave just here.
    before = at_risk[_STARTS] + leaving.shares(edges[_STARTS], places)
    after = at_risk[_STOPS] + leaving.shares(edges[_STOPS], places) - 1
    return np.array([before, np.maximum(after, FEWEST_LEFT), doubt, pieces, at_risk[_STARTS], died])


def _pieces(died: Floats, at_risk: Floats, lost: Floats, asked: Integers, to_tie: Floats) -> Floats:
    """Return the pieces of each cell that leave about a third of the tolerated bias in all.

    A cell's d events are taken to come before its c losses, which are net of entries. If they are
    mixed, that moves -log S by about dc/(2n(n - c/2)). This falls as one over the pieces, so they
    go as its square root, until each holds one loss. A cell with far more events than its
    neighbours gets the `to_tie` pieces that show whether they are tied.
    """
    n = np.maximum(at_risk, 1.0)
    variance = np.cumsum(died / n**2)[asked]
    crowded = _is_crowded(died)
    matters = (np.abs(lost) > 1) & ~(crowded & (to_tie <= 1))
    shifts = matters * died * np.abs(lost) / (2 * n * np.maximum(n - lost / 2, n / 2))
    errors = np.sqrt(np.maximum(variance, 1 / n.max() ** 2))
    is_biased = np.cumsum(shifts)[asked] > _TOLERATED_BIAS * errors
    roots = np.sqrt(shifts)
    # Each cell serves the most demanding of the times that follow it.
    demands = is_biased * 3 * np.cumsum(roots)[asked] / (_TOLERATED_BIAS * errors)
    demand = np.maximum.accumulate(demands[::-1])[::-1][np.searchsorted(asked, range(len(died)))]
    wanted = np.minimum(roots * demand, np.abs(lost))
    wanted = np.where(crowded & (wanted > 1), np.maximum(wanted, to_tie), wanted)
    return np.asarray(np.ceil(np.clip(wanted, 1, _MOST_PIECES)))


def _rank_pieces(found: RiskCurves, edges: Floats) -> Floats:
    """Divide a cell whose events, if taken for tied when they are not, would shrink a variance."""
    died, to_tie = found.died.sum(axis=0), _to_tie(edges)
    share = died / np.maximum(found.at_risk.sum(axis=0), 1.0)
    wanted = np.where(_is_crowded(died), to_tie, np.minimum(2 * share / _MOST_SHARE, to_tie))
    matters = (share > _MOST_SHARE) & (died > _MOST_SHARE * died.sum()) & (died > 2)
    return np.asarray(np.ceil(np.clip(wanted * matters, 1, _MOST_PIECES)))


def _to_tie(edges: Floats) -> Floats:
    return np.asarray(np.diff(edges) / (edges[1:] - edges[0]) / _TIED_WIDTH)


def _is_crowded(died: Floats) -> Flags:
    padded = np.pad(died, 1)
    return np.asarray(died > 4 * np.maximum(padded[:-2], padded[2:]))
