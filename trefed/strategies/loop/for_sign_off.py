"""A result as it is sent for the sites' checkers to read."""

from typing import Any

from pydantic_core import to_json

from trefed.protocol import Finished
from trefed.results.base import Result
from trefed.results.learner import LearnerResult
from trefed.results.tables import format_cell


def for_sign_off(result: Result, *, may_be_exact: bool) -> Finished:
    """Give all that a report would show. Tables keep the study's names, which no label can hide."""
    tables = [*result.tables(), *result.report_tables()]
    files = [f"a {suffix} file of {len(data):,} bytes" for suffix, data in result.files().items()]
    files += [f"{len(one.rows):,} rows of {one.name} in a CSV file" for one in result.file_tables()]
    is_exposed = isinstance(result, LearnerResult) and not result.options.privacy
    return Finished(
        title=result.title(),
        tables={
            table.name: [table.columns, *(list(map(format_cell, row)) for row in table.rows)]
            for table in tables
        },
        minor=[table.name for table in tables if table.minor],
        statistics={name: format_cell(value) for name, value in result.statistics().items()},
        remarks=[*result.notes(), *(f"The researcher also gets {file}." for file in files)],
        figures=to_json(result.figures(), fallback=_plain).decode(),
        blurred=result.blurred,
        may_be_exact=may_be_exact,
        model=result.predictor().fitted if is_exposed else None,
    )


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)
