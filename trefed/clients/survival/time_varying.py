"""The cells and measures of a Cox model's terms that change during follow-up."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from trefed.clients.cells import term_cells
from trefed.clients.declaration import Cells
from trefed.clients.measures import Measure
from trefed.clients.parts import Part
from trefed.data.episodes import Episodes, split
from trefed.formula.terms import term_label
from trefed.formula.time_scales import time_scales_in, varies
from trefed.options.survival import HazardsOptions


class TimeVarying(Part[HazardsOptions]):
    """The client's rows stay whole, as they are at exit, so that the rules and gate see people.

    Only the risk sets are of episodes. This adds what the values at exit do not tell.
    """

    @cached_property
    def episodes(self) -> Episodes:
        """The rows' episodes. Where nothing changes, each row is one."""
        episodes = split(self.rows, self.options.clock())
        for item in self.options.inputs():
            if varies(item.node):
                episodes.refuse_missing(item.node)
        return episodes

    def standing_cells(self) -> list[Cells]:
        """Count those who are ever in a term's cell, and those who have an event in it.

        A window of time can be aimed at one event, whose values its coefficient would then give.
        """
        terms = self.options.model.predictors.terms
        terms = tuple(t for t in terms if varies(*t) and all(map(self.client.is_ready, t)))
        if not terms:
            return []
        cases = self.rows.take(np.flatnonzero(self.episodes.whole.event))
        windows = dict.fromkeys(tuple(filter(varies, term)) for term in terms)
        counted = [("those at risk in", self.episodes.rows, term) for term in terms]
        counted += [("the events in", cases, window) for window in windows]
        return [
            Cells(f"{who} {term_label(term)}", term_cells(rows, term, self.min_count).people)
            for who, rows, term in counted
        ]

    def measures(self) -> Iterator[Measure]:
        """Measure when each row passes the cuts, and the events between the cuts of terms."""
        in_terms = time_scales_in(self.options.model.predictors.parts)
        for scale in self.options.clock().scales:
            episodes, label = self.episodes, scale.call.label
            band = episodes.bands[scale]
            yield Measure([f"the timing of {label}"], episodes.mean_by_row(band.astype(float)))
            if scale in in_terms:
                labels = [f"events in band {k} of {label}" for k in range(len(scale.cuts) + 1)]
                yield Measure(labels, episodes.whole.event.astype(float), band[episodes.last])
