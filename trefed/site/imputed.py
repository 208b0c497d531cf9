"""What a result shows of the rows, when it is combined from an imputation's tables.

It is a mean over the tables, so it is measured once, by the mean of their measures. The tables
are thus no findings against one another. It also shows the imputation's own models, by way of the
values that they gave, and how those varied between the tables.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from trefed.clients.measures import Measure
from trefed.data.rows import Rows
from trefed.privacy.rules.subexpressions import subexpression_measures
from trefed.site.analysis import Imputer, SiteAnalysis
from trefed.site.exposure import Exposure, Sketched

_WITH_IMPUTED = "the rows with imputed values"


def sketched_over_tables(
    exposure: Exposure,
    analysis: SiteAnalysis,
    measures: Callable[[int], Iterable[Measure]],
    rows_of: Callable[[int], Rows],
) -> list[Sketched]:
    """Sketch an analysis's new measures, given each table's measures and rows."""
    imputer = analysis.imputer
    if imputer is None:
        return exposure.sketched(measures(0), rows_of(0), analysis.dataset)
    imputed = imputer.analysis.rows.positions[
        imputer.client.lacks_any(analysis.study.names(analysis.options))
    ]
    alike: dict[str, list[Sketched]] = {}
    for table in analysis.tables:
        rows = rows_of(table)
        with_imputed = Measure([_WITH_IMPUTED], np.isin(rows.positions, imputed).astype(float))
        for item in exposure.sketched(
            chain(measures(table), [with_imputed]), rows, analysis.dataset
        ):
            alike.setdefault(item.label, []).append(item)
    source = imputer.analysis
    behind = exposure.sketched(_model_measures(imputer), source.rows, source.dataset)
    return [*map(_mean, alike.values()), *behind]


def _model_measures(imputer: Imputer) -> Iterator[Measure]:
    client = imputer.client
    for measure in chain(client.model_measures(), subexpression_measures(client)):
        yield replace(measure, labels=[f"the imputation's {label}" for label in measure.labels])


def _mean(alike: list[Sketched]) -> Sketched:
    """Keep to the last bit a sketch that all the tables share, so that a repeat is known."""
    first = alike[0].sketch
    return alike[0]._replace(sketch=first + np.mean([one.sketch - first for one in alike], axis=0))
