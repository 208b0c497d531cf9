"""What the readers of databases share: one snapshot of just the columns that a study uses."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property

import polars as pl

from trefed.data.readers.base import Reader, check_size
from trefed.data.reading import Reading


class DatabaseReader(Reader):
    """Reads its columns at one go, since a later query might see other rows.

    Rows are sorted, because a database promises no order and a run must be repeatable.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.names = self.open()
        self.kept: Sequence[int] = range(len(self.names))
        self._is_keyed = True

    @staticmethod
    @abstractmethod
    def stamp(reading: Reading) -> object:
        """Return what changes when the table may have."""

    @abstractmethod
    def open(self) -> list[str]:
        """Find the columns' types, and return their names."""

    @abstractmethod
    def snapshot(self, positions: Sequence[int], *, by_all: bool) -> pl.DataFrame:
        """Fetch some columns. With `by_all`, the database sorts the rows by all that it has."""

    def narrow(self, positions: Collection[int], *, is_keyed: bool) -> None:
        """Keep to some columns. Unless one identifies people, a row's place must stand for it."""
        self.kept, self._is_keyed = sorted(positions) or self.kept[:1], is_keyed

    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        return [self._frame.to_series(self.kept.index(position)) for position in positions]

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr([self.names[k] for k in self.kept]).encode())
        for rows in self._frame.select(self._plain(self._frame)).iter_slices():
            digest.update(rows.write_csv().encode())
        return digest.digest()

    @cached_property
    def _frame(self) -> pl.DataFrame:
        frame = self.snapshot(self.kept, by_all=not self._is_keyed)
        check_size(rows=frame.height)
        return frame.sort(self._plain(frame)) if self._is_keyed and self._plain(frame) else frame

    @staticmethod
    def _plain(frame: pl.DataFrame) -> list[pl.Expr]:
        """Return the columns that a study could use, in a form that can be sorted and written."""
        return [
            pl.col(name).bin.encode("hex") if kind == pl.Binary else pl.col(name).to_physical()
            for name, kind in frame.schema.items()
            if not kind.is_nested()
        ]
