"""Noise for quantiles, which are people's own values."""

import numpy as np

from trefed.arrays import Floats, Integers
from trefed.results.noise import Noise
from trefed.stats.summaries.brackets import is_closed
from trefed.stats.summaries.ranks import neighbourhoods

# In people, as for a count, since a rank is one.
_RANK_SD = 2.0


def blur_quantiles(values: Floats, label: str, noise: Noise) -> Floats:
    """Move a series' quantiles, from what `Searcher.scales` holds under its label.

    All the ranks shift alike. Each value then gets noise, with an SD of half the width that holds
    `min_count` people there. One that is well inside a tie stays. Near a tie's edge the noise is
    the gap to the next value, or the side that it fell on would count the people below.
    """
    shown = np.flatnonzero(~np.isnan(values))
    if not len(shown):
        return values
    (cuts, counts), places, spacing = (
        noise.scales[f"{kind} of {label}"] for kind in ("counts", "places", "spacing")
    )
    shown, own = shown[np.argsort(places[shown])], noise.at("quantiles", label)
    rank_sd = _RANK_SD * float(spacing) / noise.min_count
    ranks = places[shown] - 0.5 + rank_sd * own.at("ranks").normal()
    ranks = np.clip(ranks, counts[0] + 0.5, counts[-1] - 0.5)
    top = counts.searchsorted(ranks)
    found = np.interp(ranks, counts, cuts)
    widths = neighbourhoods(found, cuts, counts, float(spacing))
    is_full = counts[top] - counts[top - 1] >= spacing
    tied = is_closed(cuts[top - 1], cuts[top]) & is_full
    gaps = _gaps_at_edges(cuts, counts, top, ranks, 3 * rank_sd)
    # A search pins only its own tie, but a fine one leaves the next in a very narrow range.
    empty = np.where(is_full, _empty_at_edges(cuts, counts, top, ranks, 3 * rank_sd), 0.0)
    noisy = np.where(tied, cuts[top], found)
    noisy += np.where(tied, gaps, np.maximum(widths / 2, empty)) * own.normal(len(shown))
    moved = values.copy()
    moved[shown] = np.sort(noisy)
    return moved


def _gaps_at_edges(
    cuts: Floats, counts: Floats, top: Integers, ranks: Floats, reach: float
) -> Floats:
    """Bound the gap from each tie to the nearest other value, or give 0 if no edge is in reach."""
    ends = np.concatenate([[-np.inf], cuts, [np.inf]])
    above = ends[counts.searchsorted(counts[top], "right") + 1] - cuts[top]
    below = cuts[top] - ends[counts.searchsorted(counts[top - 1])]
    near = np.isfinite(above) & (counts[top] - ranks < reach)
    near |= np.isfinite(below) & (ranks - counts[top - 1] < reach)
    return np.where(near, np.minimum(above, below), 0.0)


def _empty_at_edges(
    cuts: Floats, counts: Floats, top: Integers, ranks: Floats, reach: float
) -> Floats:
    """Return the width that is known to hold no one, beyond an edge that is in reach."""
    last, first = (
        counts.searchsorted(counts[top], "right") - 1,
        counts.searchsorted(counts[top - 1]),
    )
    near_top = (last < len(cuts) - 1) & (counts[top] - ranks < reach)
    near_bottom = (first > 0) & (ranks - counts[top - 1] < reach)
    above = np.where(near_top, cuts[last] - cuts[top], 0.0)
    return np.maximum(above, np.where(near_bottom, cuts[top - 1] - cuts[first], 0.0))
