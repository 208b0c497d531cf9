"""The files that a run leaves in its output folder."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trefed.extras import is_installed
from trefed.report.contents import Contents
from trefed.report.folder import OutputFolder
from trefed.report.names import file_stems
from trefed.report.page import render
from trefed.report.painter import Painter
from trefed.report.tidy import overview, tidy_tables
from trefed.results.base import Table
from trefed.results.study import StudyResults

REPORT = "report.html"


def write_results(results: StudyResults, folder: Path, painter: Painter | None = None) -> Path:
    """Write a run's files, keeping any earlier run's, and return the report's path."""
    OutputFolder(folder).replace(_files(results, painter or Painter()))
    return folder / REPORT


def _files(results: StudyResults, painter: Painter) -> Iterator[tuple[str, bytes]]:
    """Yield results.json first, since everything else can be made again from it."""
    yield "results.json", results.model_dump_json(indent=1, by_alias=True).encode()
    contents = Contents(results)
    drawn = contents.figures if is_installed("report") else []
    figures = [named.figure for named in drawn]
    painter.order(figures, contents.options.figures, "DUMMY DATA" if results.dummy else "")
    yield from _tables(contents)
    for name, result in contents.valid.items():
        for suffix, content in result.files().items():
            yield contents.stems[name] + (".dummy" if result.dummy else "") + suffix, content
    drawings = {}
    for named, files in zip(drawn, painter.collect(), strict=True):
        drawings[named.stem] = files["svg"].decode()
        if not named.figure.minor:
            yield from ((f"figures/{named.stem}.{ending}", file) for ending, file in files.items())
    yield REPORT, render(contents, drawings).encode()


def _tables(contents: Contents) -> Iterator[tuple[str, bytes]]:
    def csv(table: Table) -> bytes:
        if contents.results.dummy:
            rows = [[*row, "made up"] for row in table.rows]
            table = replace(table, columns=[*table.columns, "dummy data"], rows=rows)
        return table.csv().encode()

    yield "tables/analyses.csv", csv(overview(contents))
    for name, result in contents.valid.items():
        tables = tidy_tables(result)
        endings = file_stems(table.name for table in tables)
        for table in tables:
            yield f"tables/{contents.stems[name]}.{endings[table.name]}.csv", csv(table)
    for number, noted in enumerate(contents.side_by_side, 1):
        yield f"tables/side_by_side_{number}.csv", csv(noted.table)
    if contents.main and is_installed("report"):
        from trefed.report.word import word_file

        yield "tables.docx", word_file(contents)
