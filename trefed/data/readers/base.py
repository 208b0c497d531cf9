"""What every reader offers, and the limits on a table's size."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import polars as pl

from trefed.data.columns import Declared
from trefed.data.reading import PARQUET, Reading
from trefed.errors import Reason, Refusal
from trefed.extras import extra_of, install_command

MAX_ROWS = 200_000_000
MAX_COLUMNS = 50_000
MAX_BYTES = 2**37

NO_FILE = Reason("no_file", "its data file is missing, or it may not read it")
UNREADABLE = Reason("unreadable", "its data file cannot be read as {subject}")
FILE_CHANGED = Reason("file_changed", "its data file changed after it was opened; start again")
TOO_LARGE = Reason("too_large", "its data has more than the limit of {subject}")
# A coordinator words these too, and need not have the readers' libraries.
MISSING_EXTRA = Reason(
    "missing_extra", f"to read its data it needs: {install_command('{subject}')}"
)
NO_SHEET = Reason("no_sheet", "its workbook has no sheet of the name that its settings give")
WHICH_SHEET = Reason("which_sheet", "its workbook has several sheets of data; state the sheet")
NO_MEMBER = Reason(
    "no_member", "its transport file has no member of the name that its settings give"
)
WHICH_MEMBER = Reason("which_member", "its transport file holds several datasets; state the member")
BUSINESS_DATES = Reason(
    "business_dates", "'{subject}' counts days on a Stata business calendar; convert it with dofb()"
)
VERSIONED_FOLDER = Reason(
    "versioned_folder",
    "its data folder is a Delta table, which also holds old rows; export it as plain Parquet",
)
NO_DATABASE = Reason("no_database", "it cannot connect to its database; the site's log says why")
NO_TABLE = Reason("no_table", "it cannot read its table in the database; the site's log says why")


class Reader(ABC):
    """A table's raw columns, by position.

    `marks` holds the decimal marks that its text may use. `header_is_certain` is false where
    the names might be the first person's values.
    """

    marks = ""
    header_is_certain = True
    names: list[str]

    @abstractmethod
    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        """Return some columns."""

    @abstractmethod
    def digest(self) -> bytes:
        """Return a digest of the data that `read` returns."""

    def read_as_written(self, position: int) -> pl.Series:
        """Return a column in which no word, such as NA, has been taken for a missing value."""
        return self.read([position])[0]

    def declared(self, position: int) -> Declared:
        """Return what the data say about a column, beyond its values."""
        return Declared()


class FileReader(Reader):
    """Reads columns as they are needed, and refuses once the file is not the one it opened."""

    faults: ClassVar[tuple[type[BaseException], ...]] = ()
    """What the library raises for a malformed file."""

    def __init__(self, reading: Reading) -> None:
        assert reading.path is not None
        self.reading, self.path = reading, reading.path
        self._stamp = self.stamp(reading)
        with self.guarded():
            check_size(size=sum(path.stat().st_size for path in files_of(self.path)))
            self.open()

    @staticmethod
    def stamp(reading: Reading) -> object:
        """Return what changes when a table's files are written or replaced."""
        try:
            found = {path: path.stat() for path in _files(reading) if os.access(path, os.R_OK)}
        except OSError as error:
            raise Refusal(NO_FILE) from error
        return [(p, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in found.items()]

    @abstractmethod
    def open(self) -> None:
        """Read the names, and whatever else the file says about itself."""

    @abstractmethod
    def load(self, positions: Sequence[int]) -> list[pl.Series]:
        """Read some columns from the file."""

    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        with self.guarded():
            return self.load(positions)

    def digest(self) -> bytes:
        digests = []
        with self.guarded():
            for path in _files(self.reading):
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").digest())
                if self.path in path.parents:
                    # The names of a partition's folders are data too.
                    digests.append(os.fsencode(path.relative_to(self.path)))
        return b"".join(digests)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Refuse if what is done within finds the file faulty, or changed."""
        # A library's message quotes the file, so it stays in the site's log as the cause.
        faults: tuple[type[BaseException], ...] = (OSError, pl.exceptions.PolarsError, *self.faults)
        try:
            yield
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise Refusal(NO_FILE) from error
        except faults as error:
            raise Refusal(
                UNREADABLE, PARQUET[0] if self.path.is_dir() else self.reading.suffix
            ) from error
        finally:
            if self.stamp(self.reading) != self._stamp:
                raise Refusal(FILE_CHANGED)


@contextmanager
def needing_extras() -> Iterator[None]:
    """Refuse if what is done within imports a library of an extra that the site lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if not (extra := extra_of(error.name or "")):
            raise
        raise Refusal(MISSING_EXTRA, extra) from None


def check_size(*, rows: int = 0, columns: int = 0, size: int = 0) -> None:
    """Refuse a table beyond the limits. Readers call it as soon as they know a figure."""
    for found, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (size, MAX_BYTES, "bytes"),
    ):
        if found > limit:
            raise Refusal(TOO_LARGE, f"{limit:,} {unit}")


def files_of(path: Path) -> list[Path]:
    """Return a file, or a folder's files less such bookkeeping as `_SUCCESS` and `.crc` files."""
    if not path.is_dir():
        return [path]
    found = []
    for entry in sorted(path.iterdir()):
        if not entry.name.startswith(("_", ".")) or "=" in entry.name:
            found += files_of(entry)
    return found


def _files(reading: Reading) -> list[Path]:
    return [file for path in (reading.path, reading.catalog) if path for file in files_of(path)]
