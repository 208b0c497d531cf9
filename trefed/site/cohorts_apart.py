"""A site's half of the test for two cohorts that differ by a small cell of a model's tables.

Sketching every cell of every two terms would fill the history. So a site remembers the rows of each
result, and counts a new model's cells among the rows that are in just one of the two.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from trefed.arrays import Flags, Integers
from trefed.clients.base import SumClient
from trefed.clients.regression.crossings import Crossings
from trefed.data.rows import Rows
from trefed.site.analysis import SiteAnalysis

# The later results share the last slot, so that no reply grows with the history.
_MOST_SLOTS, _MOST_COUNTS = 16, 4096
_FIRST_LOOK = 2048


def members(analysis: SiteAnalysis) -> Flags:
    """Flag the dataset's rows that an analysis uses."""
    used = np.zeros(analysis.dataset.table.height, bool)
    used[analysis.rows.positions] = True
    return used


def cells_apart(analysis: SiteAnalysis, client: SumClient[Any]) -> Integers:
    """Return the people by whom each cell differs from each earlier result's that has its table.

    That is shaped (2, cells, slots). The second line has a 1 where the people are a few.
    """
    history, study, enough = analysis.site.history, analysis.study, client.min_count
    part = next(part for part in client.parts if isinstance(part, Crossings))
    notes, own = history.products(), members(analysis)
    earlier = list(notes)[: list(notes).index(analysis.owner)]
    slots = _MOST_COUNTS // sum(math.prod(table.values()) for table in part.counted)
    slots = min(max(slots, 1), _MOST_SLOTS)

    @cache
    def everyone() -> Rows:
        rows = analysis.unfiltered_rows(study.names(analysis.options))
        return replace(rows, levels=client.rows.levels, learned=client.rows.learned, lenient=True)

    @cache
    def apart_from(owner: bytes) -> Callable[[int], Rows] | None:
        """Return what gives so many of the rows that are in one cohort alone."""
        theirs = history.members(owner)
        if theirs is not None and not theirs.any():
            theirs = np.zeros_like(own)
        if theirs is None or len(theirs) != len(own):
            return None
        rows = everyone() if (theirs & ~own).any() else client.rows
        differing = np.flatnonzero((theirs ^ own)[rows.positions])
        return cache(lambda first: rows.take(differing[:first]))

    found = []
    for table in part.counted:
        lines = np.zeros((2, math.prod(table.values()), slots), np.int64)
        lines[0], columns = enough, study.sources(list(table))
        for k, owner in enumerate(one for one in earlier if notes[one].tabulates(columns)):
            if (first_rows := apart_from(owner)) is None:
                continue
            first, slot = _FIRST_LOOK, lines[..., min(k, slots - 1)]
            people = part.people_in(table, first_rows(first))
            while people.min() < enough and len(first_rows(first)) == first:
                first *= 8
                people = part.people_in(table, first_rows(first))
            slot[0] = np.minimum(slot[0], people)
            slot[1] |= (people > 0) & (people < enough)
        found.append(lines)
    return np.concatenate(found, axis=1)
