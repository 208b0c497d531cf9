"""Reading code lists from the researcher's files, so that the codes travel in the study."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import polars as pl

from trefed.data.codes import is_whole
from trefed.data.names import Names
from trefed.data.tables import Table
from trefed.data.text import tidy
from trefed.errors import Refusal, StudyError, did_you_mean, nearest
from trefed.options.codelists import Code, CodeList
from trefed.options.settings import Settings

_MONTH = "(?i:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_MANGLED = {
    r"[0-9]([.,][0-9]+)?E[-+][0-9]+": "a number that a spreadsheet has rounded",
    r"[1-9][0-9]{14}0{2,3}": "a long code whose last digits a spreadsheet has made zeros",
    r"[1-9][0-9]{0,2}(,[0-9]{3})+": "a code that a spreadsheet has given thousands marks",
    rf"[0-9]+-{_MONTH}(-[0-9]+)?|{_MONTH}-[0-9]+|[0-9]+/[0-9]+/[0-9]+": (
        "a code that a spreadsheet has made a date"
    ),
    r"#(NAME\?|VALUE!|REF!|NUM!)": "a spreadsheet's error",
}
_ANCESTOR, _DESCENDANT = "ancestor_concept_id", "descendant_concept_id"


class _Source(Settings):
    """Where a list's codes are. `descendants` is a file of OMOP's `concept_ancestor`."""

    codes: list[Code] | dict[Code, Code] | None = None
    file: Path | None = None
    column: str = "code"
    category: str | None = None
    match: Literal["exact", "prefix"] = "exact"
    descendants: Path | None = None


def with_codes_read(tables: Mapping[str, Any], folder: Path) -> Mapping[str, Any]:
    """Return a study's tables with codes in place of the files that its lists name."""
    given = tables.get("codelists")
    if not isinstance(given, Mapping):
        return tables
    ancestries: dict[Path, Table] = {}
    read = {}
    for name, entry in given.items():
        if isinstance(entry, Mapping) and entry.keys() - {"codes", "match", "categories"}:
            where = f"codelists.{name}"
            read[name] = _read(_Source.checked(entry, where), folder, ancestries, where)
    return {**tables, "codelists": {**given, **read}}


def _read(source: _Source, folder: Path, ancestries: dict[Path, Table], where: str) -> CodeList:
    if (source.codes is None) == (source.file is None):
        raise StudyError(f"{where}: state either codes or file")
    if source.file is None and source.model_fields_set & {"column", "category"}:
        raise StudyError(f"{where}: column and category go with file")
    codes = source.codes or []
    try:
        if source.file:
            codes = _codes_in(folder / source.file, source)
        if source.descendants:
            path = folder / source.descendants
            codes = _with_descendants(codes, ancestries.setdefault(path, Table(path)), source)
    except (Refusal, StudyError) as error:
        raise StudyError(f"{where}: {error}") from None
    return CodeList.checked({"codes": codes, "match": source.match}, where)


def _codes_in(path: Path, source: _Source) -> list[str] | dict[str, str]:
    columns = [source.column, *filter(None, [source.category])]
    found: dict[str, str] = {}
    for line, (code, *category) in _rows(path, columns):
        if not code:
            if any(category):
                raise StudyError(f"line {line} of {path} has a category but no code")
            continue
        for shape, what in _MANGLED.items():
            if re.fullmatch(shape, code):
                raise StudyError(
                    f"line {line} of {path} has {code!r}, which looks like {what}; make the file "
                    "again from its source, with that column as text"
                )
        if category == [""]:
            raise StudyError(f"line {line} of {path} gives {code!r} no category")
        if found.setdefault(code, "".join(category)) != "".join(category):
            raise StudyError(f"line {line} of {path} gives {code!r} a second category")
    if not found:
        raise StudyError(f"{path} has no codes")
    return found if source.category else list(found)


def _rows(path: Path, columns: list[str]) -> list[tuple[int, list[str]]]:
    """Return some columns of each row below the header, with its line's number."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StudyError(f"cannot read {path}: {error.strerror}") from None
    # A description in another encoding does no harm, and a code in one is noticed below.
    is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")
    if not text.strip():
        raise StudyError(f"{path} is empty")
    seen: list[str] = []
    for separator in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
        except csv.Error:
            seen = seen or [f"(a quote is out of place by line {reader.line_num})"]
            continue
        for start, (_, header) in enumerate(rows[:20]):
            names = Names([name.strip() for name in header])
            if all(map(names.positions, columns)):
                places = [names.position(name) or 0 for name in columns]
                return _cells(path, rows[start + 1 :], places, len(header))
        seen = max(seen, rows[0][1] if rows else [], key=len)
    lacking = next((name for name in columns if not Names(seen).positions(name)), columns[0])
    hint = did_you_mean(nearest(lacking, seen)) or f"; its first row is {', '.join(seen)[:200]}"
    raise StudyError(f"{path} has no column '{lacking}'{hint}")


def _cells(
    path: Path, rows: list[tuple[int, list[str]]], places: list[int], width: int
) -> list[tuple[int, list[str]]]:
    for line, row in rows:
        if len(row) < width or any(row[width:]):
            raise StudyError(f"line {line} of {path} has {len(row)} fields, not {width}")
        if any("\ufffd" in row[place] for place in places):
            raise StudyError(f"line {line} of {path} is not UTF-8 text; save it as UTF-8")
    cells = (pl.Series([row[place] for _, row in rows], dtype=pl.String) for place in places)
    # ="007" is how a spreadsheet is told to keep the zeros.
    tidied = (tidy(column.str.replace(r'^\s*="(.*)"\s*$', "$1"), []) for column in cells)
    return [(line, row) for (line, _), *row in zip(rows, *tidied, strict=True)]


def _with_descendants(
    codes: list[str] | dict[str, str], ancestry: Table, source: _Source
) -> list[str] | dict[str, str]:
    """Add every concept below some. A listed concept's own category comes before its ancestors'."""
    if source.match != "exact" or not all(map(is_whole, codes)):
        raise StudyError("descendants needs concept ids, matched exactly")
    try:
        ancestry.prefetch([_ANCESTOR, _DESCENDANT])
        pairs = pl.DataFrame([ancestry.column(_ANCESTOR), ancestry.column(_DESCENDANT)])
    except Refusal as refusal:
        raise StudyError(f"{source.descendants} cannot be used, since {refusal}") from None
    ids = pl.all().cast(pl.Int64, strict=False)
    pairs = pairs.select(ids).filter(pl.col(_ANCESTOR).is_in(list(map(int, codes)))).drop_nulls()
    below: dict[str, set[str]] = {code: {code} for code in codes}
    for above, concept in pairs.cast(pl.String).iter_rows():
        below[above].add(concept)
    # The table lists each standard concept as its own descendant.
    for code in set(codes) - set(pairs[_ANCESTOR].cast(pl.String)):
        raise StudyError(f"{source.descendants} has no concept {code}; use a standard concept's id")
    if not isinstance(codes, dict):
        return sorted(set().union(*below.values()), key=int)
    found = {}
    for concept in set().union(*below.values()):
        over = [code for code in codes if concept in below[code]]
        nearest_over = {codes[k] for k in over if not any(j != k and j in below[k] for j in over)}
        if len(nearest_over) != 1:
            raise StudyError(f"concept {concept} falls in two categories; list it with its own")
        found[concept] = nearest_over.pop()
    return codes | dict(sorted(found.items()))
