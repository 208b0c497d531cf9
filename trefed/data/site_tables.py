"""A simulated site's data: one table, a folder of tables, or a mapping of them."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import polars as pl

from trefed.data.readers.base import files_of
from trefed.data.reading import COMPRESSIONS, LABELLED, PARQUET, TEXT, WORKBOOKS, Reading
from trefed.data.tables import Source
from trefed.errors import Refusal, StudyError

ONLY_TABLE = "data"
_ENDINGS = (*TEXT, *PARQUET, *WORKBOOKS, *LABELLED, ".toml")


def tables_of(source: Source) -> dict[str, Source]:
    """Return a site's tables by name."""
    if isinstance(source, Mapping) and source and all(map(_is_table, source.values())):
        return dict(source)
    is_folder = isinstance(source, str | PathLike) and Path(source).is_dir()
    return (is_folder and _tables_in(Path(source))) or {ONLY_TABLE: source}


def name_of(path: Path) -> str:
    """Return the name of the site or table that a file holds."""
    return Path(path.stem).stem if path.suffix.lower() in COMPRESSIONS else path.stem


def _is_table(given: object) -> bool:
    kinds = (str, PathLike, Reading, Mapping, pl.DataFrame, pl.LazyFrame)
    return isinstance(given, kinds) or hasattr(given, "columns")


def _tables_in(folder: Path) -> dict[str, Source]:
    entries = [
        entry
        for entry in sorted(folder.iterdir())
        if ("=" in entry.name or not entry.name.startswith(("_", ".", "~$")))
        and (entry.is_dir() or Reading(path=entry).suffix in _ENDINGS)
    ]
    if (folder / "_delta_log").is_dir() or _are_parts(entries):
        return {}
    # events.toml holds the settings of events.csv, and stands for it.
    described = {name_of(entry) for entry in entries if entry.suffix.lower() == ".toml"}
    tables: dict[str, Source] = {}
    for entry in entries:
        name = name_of(entry)
        if name not in described or entry.suffix.lower() == ".toml":
            if name in tables:
                raise StudyError(f"{tables[name]} and {entry} would both be the table '{name}'")
            tables[name] = entry
    return tables


def _are_parts(entries: list[Path]) -> bool:
    """Tell whether Parquet files are one table's: partitioned, numbered, or alike in columns."""
    if not all(entry.is_dir() or entry.suffix.lower() in PARQUET for entry in entries):
        return False
    starts = {re.split("[0-9]", entry.stem)[0] for entry in entries}
    if any("=" in entry.name for entry in entries) or starts <= {"", "part-", "part_", "part."}:
        return True
    from trefed.data.readers.parquet import ParquetReader

    try:
        firsts = (Reading(path=files[0]) for files in map(files_of, entries) if files)
        columns = [{*ParquetReader(first).names} for first in firsts]
    except (OSError, Refusal):
        return True
    return all(names <= max(columns, key=len) for names in columns)
