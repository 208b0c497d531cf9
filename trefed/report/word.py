"""tables.docx: numbered tables with three rules and notes, and then the figures' legends."""

import io
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Mm, Pt

from trefed.errors import printable
from trefed.report.contents import Contents, NotedTable
from trefed.report.layout import ShownTable
from trefed.report.models import model_table
from trefed.results.base import DUMMY_NOTE
from trefed.results.regression import RegressionResult
from trefed.results.tables import Table
from trefed.results.words import capitalised

_A4, _MARGIN = (210, 297), 20
_LETTER, _CELL_MARGINS = 1.65, 4.5
_WIDEST_TEXT, _WIDEST_HEADING = 40, 16
_SYMBOLS = ("p", "n", "z", "t", "k", "df")
_MOST_KEPT_TOGETHER = 45
_RULE = '<w:{} w:val="single" w:sz="{}" w:space="0" w:color="000000"/>'


def word_file(contents: Contents) -> bytes:
    """Return the document. Every name is plain text, and nothing in it is a field or a link."""
    document = _blank()
    if contents.results.dummy:
        document.sections[0].header.paragraphs[0].add_run(DUMMY_NOTE).bold = True
    is_sideways = False
    for number, noted in enumerate(_paper_tables(contents), 1):
        table = ShownTable.of(_without_blanks(noted.table)).with_intervals()
        widths = _widths(table)
        if (sum(widths) > 1.15 * (_A4[0] - 2 * _MARGIN)) != is_sideways:
            is_sideways = not is_sideways
            _turn(document, is_sideways, is_new=number > 1)
        caption = document.add_paragraph(style="Table title")
        caption.add_run(f"Table {number}. ").bold = True
        caption.add_run(printable(table.heading))
        room = _A4[is_sideways] - 2 * _MARGIN
        _add_table(document, table, [width * room / sum(widths) for width in widths])
        more = [f"The CSV file has {table.left_out:,} more rows."] if table.left_out else []
        document.add_paragraph(printable(" ".join([*noted.notes, *more])), "Table note")
    if figures := [named for named in contents.figures if not named.figure.minor]:
        document.add_paragraph(style="Table title").add_run("Figure legends").bold = True
    for named in figures:
        legend = document.add_paragraph()
        legend.add_run(f"{named.stem}. ").bold = True
        legend.add_run(printable(f"{contents.titles[named.analysis]}. {named.figure.caption}"))
    return _saved(document)


def _paper_tables(contents: Contents) -> Iterator[NotedTable]:
    """Yield each analysis's main table with its notes, and the others that are not minor."""
    for name, result in contents.main.items():
        tables, title = list(map(result.labelled, result.tables())), contents.titles[name]
        if isinstance(result, RegressionResult):
            tables = [model_table(result), *(t for t in tables if t.name != "coefficients")]
        counts = f" ({text})" if (text := result.counts_text()) else ""
        where = result.options.where
        rows = f", in records with {result.labels.condition(where)}" if where else ""
        notes = [f"We {result.methods_text()}{rows}{counts}.", *result.notes()]
        yield from (NotedTable(replace(first, heading=title), notes) for first in tables[:1])
        for table in tables[1:]:
            if not table.minor:
                heading = f"{title}. {ShownTable.heading_of(table)}"
                yield NotedTable(replace(table, heading=heading), [])
    yield from contents.side_by_side


def _without_blanks(table: Table) -> Table:
    kept = [k for k in range(len(table.columns)) if any(row[k] is not None for row in table.rows)]
    rows = [[row[k] for k in kept] for row in table.rows]
    return replace(table, columns=[table.columns[k] for k in kept], rows=rows) if kept else table


def _blank() -> Document:
    document = docx.Document()
    properties = document.core_properties
    properties.title, properties.author, properties.comments = "Tables", "", ""
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Times New Roman", Pt(10)
    spacing = {"Table title": (18, 4), "Table text": (1, 1), "Table note": (4, 0)}
    for name, (before, after) in spacing.items():
        style = document.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        style.base_style, layout = normal, style.paragraph_format
        layout.space_before, layout.space_after, layout.line_spacing = Pt(before), Pt(after), 1
    document.styles["Table title"].paragraph_format.keep_with_next = True
    document.styles["Table text"].font.size = Pt(9.5)
    document.styles["Table note"].font.size = Pt(8.5)
    _turn(document, is_sideways=False, is_new=False)
    return document


def _turn(document: Document, is_sideways: bool, *, is_new: bool) -> None:
    """Set the way that the pages lie from here on."""
    page = document.add_section() if is_new else document.sections[-1]
    page.orientation = WD_ORIENT.LANDSCAPE if is_sideways else WD_ORIENT.PORTRAIT
    page.page_width, page.page_height = map(Mm, _A4[::-1] if is_sideways else _A4)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(_MARGIN)


def _widths(table: ShownTable) -> list[float]:
    """Return the millimetres that each column would like. Text and headings can wrap."""
    widths = []
    for k, (heading, is_text) in enumerate(zip(table.columns, table.is_text, strict=True)):
        longest = max((len(row[k]) for row in table.rows), default=0)
        letters = min(longest, _WIDEST_TEXT) if is_text else longest
        widths.append(_CELL_MARGINS + _LETTER * max(letters, min(len(heading), _WIDEST_HEADING)))
    return widths


def _add_table(document: Document, shown: ShownTable, widths: Sequence[float]) -> None:
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = Mm(width)
    style = document.styles["Table text"].style_id
    headings = [
        text if text.split(" ")[0] in _SYMBOLS else capitalised(text) for text in shown.columns
    ]
    for place, texts in enumerate([headings, *shown.rows], -1):
        row, rules = table.add_row(), []
        if place < 0:
            row._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))
            rules = [_RULE.format("top", 8), _RULE.format("bottom", 4)]
        elif place == len(shown.rows) - 1:
            rules = [_RULE.format("bottom", 8)]
        for k, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            if rules:
                borders = f"<w:tcBorders {nsdecls('w')}>{''.join(rules)}</w:tcBorders>"
                cell._tc.get_or_add_tcPr().append(parse_xml(borders))
            paragraph = cell.paragraphs[0]
            # Setting a style by its name searches all the styles, for every cell.
            paragraph._p.style = style
            run = paragraph.add_run(printable(text))
            if place < 0:
                run.bold = True
            if not shown.is_text[k]:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if k == 0:
                paragraph.paragraph_format.keep_with_next = len(shown.rows) < _MOST_KEPT_TOGETHER
                paragraph.paragraph_format.left_indent = Mm(3) if place in shown.indented else None


def _saved(document: Document) -> bytes:
    """Leave out the clock, so that the same results give the same bytes."""
    timed, timeless = io.BytesIO(), io.BytesIO()
    document.save(timed)
    with zipfile.ZipFile(timed) as source, zipfile.ZipFile(timeless, "w") as copy:
        for name in source.namelist():
            copy.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return timeless.getvalue()
