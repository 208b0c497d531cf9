"""One reader a format. Each loads its library only when a site holds that format."""

from importlib import import_module

from trefed.data.readers.base import FileReader, needing_extras
from trefed.data.readers.database import DatabaseReader
from trefed.data.reading import LABELLED, PARQUET, TEXT, WORKBOOKS, Reading
from trefed.errors import Reason, Refusal

_READERS = {
    "delimited.DelimitedReader": TEXT,
    "parquet.ParquetReader": PARQUET,
    "excel.ExcelReader": WORKBOOKS,
    "labelled.LabelledReader": LABELLED,
}

UNKNOWN_FORMAT = Reason(
    "unknown_format",
    "its data file's name must end in one of "
    + " ".join(suffix for suffixes in _READERS.values() for suffix in suffixes)
    + "; .gz, .bz2 or .zst may follow the ending of a text file",
)


def reader_for(reading: Reading) -> type[FileReader] | type[DatabaseReader]:
    """Return the reader that a file's suffix, or a database, calls for."""
    found = ["spark.SparkReader" if reading.spark else "postgres.PostgresReader"]
    if reading.path:
        suffix = PARQUET[0] if reading.path.is_dir() else reading.suffix
        found = [name for name, ends in _READERS.items() if suffix in ends]
    if not found:
        raise Refusal(UNKNOWN_FORMAT)
    module, _, name = found[0].partition(".")
    with needing_extras():
        reader: type[FileReader] = getattr(import_module(f"{__name__}.{module}"), name)
    return reader
