"""The tables that are saved as CSV: a result's own, and the figures that they leave out."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from trefed.report.regression_figures import tests_of_terms
from trefed.results.base import Cell, Failure, Result, Table
from trefed.results.regression import RegressionResult
from trefed.results.study import StudyResults

if TYPE_CHECKING:
    from trefed.results.describe import DescribeResult
    from trefed.results.elastic_net import ElasticNetResult


def overview(results: StudyResults, stems: Mapping[str, str]) -> Table:
    """List every analysis, with the start of its files' names or the reason that it has none."""
    rows: list[list[Cell]] = [
        [name, outcome.method, outcome.status, None, None, outcome.error]
        if isinstance(outcome, Failure)
        else [name, outcome.method, outcome.status, outcome.n, stems[name], None]
        for name, outcome in results.analyses.items()
    ]
    return Table("analyses", ["analysis", "method", "status", "rows", "files", "error"], rows)


def shown_tables(result: Result) -> list[Table]:
    """Return the tables that the report shows."""
    return result.tables() + (
        tests_of_terms(result) if isinstance(result, RegressionResult) else []
    )


def tidy_tables(result: Result) -> list[Table]:
    """Return all of a result's tables."""
    figures: list[list[Cell]] = [list(pair) for pair in result.statistics().items()]
    tables = [*shown_tables(result), Table("statistics", ["statistic", "value"], figures)]
    any_result: Any = result
    if result.method == "describe":
        columns = ["column", "group", "level", "statistic", "value"]
        tables.append(Table("figures", columns, list(_described(any_result))))
    if result.method == "elastic_net":
        tables.append(_path_coefficients(any_result))
    return tables


def _described(result: "DescribeResult") -> Iterator[list[Cell]]:
    """Yield Table 1's figures one to a row. An empty group is all the rows."""
    for name, column in result.columns.items():
        for group, part in [(None, column.overall), *column.groups.items()]:
            figures = dict(part)
            counts = figures.pop("levels", {})
            yield from ([name, group, None, label, value] for label, value in figures.items())
            yield from ([name, group, level, "count", count] for level, count in counts.items())
        if column.groups:
            yield [name, None, None, "smd", column.smd]


def _path_coefficients(result: "ElasticNetResult") -> Table:
    rows: list[list[Cell]] = [
        [penalty, term, line[place]]
        for place, penalty in enumerate(result.path.penalties)
        for term, line in result.path.coefficients.items()
    ]
    return Table("path_coefficients", ["penalty", "term", "estimate"], rows)
