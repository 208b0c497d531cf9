"""report.html: one file, with no script and nothing to fetch."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import tomli_w
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from trefed.errors import printable
from trefed.extras import install_command, is_installed
from trefed.report.contents import Contents
from trefed.report.layout import ShownTable
from trefed.report.methods_text import methods_paragraphs
from trefed.results.base import DUMMY_NOTE, Result
from trefed.results.study import StudyResults
from trefed.results.tables import format_cell

_UNUSED_IDS = re.compile(r'(?<=<g) id="[^"]*"')


def left_out() -> str:
    """Say what this installation leaves out of a run's files, if anything."""
    if is_installed("report"):
        return ""
    return (
        f"The figures and tables.docx are left out. To add them, run {install_command('report')} "
        "and then trefed.load('results.json').save(FOLDER) in Python."
    )


def render(contents: Contents, drawings: Mapping[str, str]) -> str:
    """Return the report. `drawings` has each figure's SVG, by the start of its files' names."""

    def tables(result: Result) -> list[ShownTable]:
        every = [*result.tables(), *result.report_tables()]
        return [ShownTable.of(result.labelled(table)) for table in every]

    return _template().render(
        contents=contents,
        results=contents.results,
        drawings={stem: _inline(svg) for stem, svg in drawings.items()},
        left_out=left_out(),
        dummy_note=DUMMY_NOTE,
        tables=tables,
        shown=ShownTable.of,
        methods=methods_paragraphs(contents.results),
        privacy=_privacy(contents.results, contents.study),
        study_lines=tomli_w.dumps(contents.study).split("\n"),
    )


def _inline(svg: str) -> Markup:
    """Drop the file's header, and the ids that every figure would repeat. Its text is escaped."""
    return Markup(_UNUSED_IDS.sub("", svg[svg.index("<svg") :]))


def _privacy(results: StudyResults, study: Mapping[str, Any]) -> str:
    """Add up the guarantees. An analysis that failed may have been charged, so it counts."""
    asked = [options.get("privacy") for options in study.get("analyses", {}).values()]
    spent = [privacy for privacy in asked if privacy]
    if not spent:
        return "None: no analysis used differential privacy. The sites' disclosure rules applied."
    epsilon, delta = (sum(privacy[part] for privacy in spent) for part in ("epsilon", "delta"))
    return (
        f"At most ε = {epsilon:g} and δ = {delta:g} for each person at each site, summed over the "
        f"{len(spent)} of {len(results.analyses)} analyses with differential privacy."
        + " That does not cover the others."
        * (len(spent) < len(asked))
    )


def _as_text(value: object) -> object:
    """Spell out control characters, such as those that reverse the text after them."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("trefed.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["cell"] = format_cell
    return templates.get_template("report.html")
