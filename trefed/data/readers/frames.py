"""Frames in memory, whose columns are typed already."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from trefed.data.columns import Declared, as_text
from trefed.data.readers.base import Reader
from trefed.errors import StudyError


class FrameReader(Reader):
    """A polars or pandas frame, or a mapping from names to arrays."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, pl.LazyFrame):
            source = source.collect()
        if isinstance(source, Mapping):
            source = pl.DataFrame(source, strict=False)
        if not isinstance(source, pl.DataFrame) and not hasattr(source, "iloc"):
            raise StudyError(f"data must be a path or a data frame, not {type(source).__name__}")
        self._frame = source
        self.names = [str(name) for name in source.columns]

    def read(self, positions: Sequence[int]) -> list[pl.Series]:
        if isinstance(self._frame, pl.DataFrame):
            return [self._frame.to_series(position) for position in positions]
        return [from_pandas(self._frame.iloc[:, position]) for position in positions]

    def declared(self, position: int) -> Declared:
        if isinstance(self._frame, pl.DataFrame):
            return Declared(is_text=True)
        from pandas.api.types import infer_dtype

        return Declared(infer_dtype(self._frame.iloc[:, position]) in ("string", "categorical"))

    def digest(self) -> bytes:
        columns = self.read(range(len(self.names)))
        frame = pl.DataFrame({str(position): column for position, column in enumerate(columns)})
        rows = frame.hash_rows().to_numpy().tobytes() if columns else b""
        return hashlib.sha256(repr(self.names).encode() + rows).digest()


def from_pandas(column: Any) -> pl.Series:
    """Return a pandas column. A categorical that declares an order becomes an Enum."""
    kind = str(column.dtype)
    if kind == "category":
        codes = pl.Series(column.array.codes).cast(pl.Int64).replace(-1, None)
        levels = from_pandas(column.cat.categories.to_series())
        return as_factor(levels, codes, is_ordered=column.cat.ordered)
    if kind.startswith("dictionary"):
        return from_pandas(column.array.__arrow_array__().to_pandas())
    if column.dtype.kind == "M" and column.dt.tz:
        # Polars knows only named zones, and a frame has no settings that could name another.
        column = column.dt.tz_localize(None)
    elif kind.startswith("period"):
        column = column.dt.start_time
    elif kind.startswith("Sparse"):
        column = column.sparse.to_dense()
    elif kind == "object" or kind.startswith(("interval", "complex")):
        # Its cells may be of any mix of types, and their text is typed like a file's.
        column = column.astype("string")
    return _from_plain(column)


def _from_plain(column: Any) -> pl.Series:
    """Polars converts most columns through pyarrow, which pandas does not need."""
    kind = column.dtype
    if getattr(kind, "storage", None) not in (None, "python"):
        return pl.Series(pl.from_pandas(column.rename("")))
    if kind.kind in "OSU":
        cells = column.to_numpy(object, na_value=None).tolist()
        return pl.Series(cells, dtype=pl.String if kind.type is str else None, strict=False)
    if hasattr(kind, "numpy_dtype") and column.hasnans:
        values = pl.Series(column.to_numpy(kind.numpy_dtype, na_value=0))
        return values.set(pl.Series(column.isna().to_numpy()), None)
    values = column.to_numpy(getattr(kind, "numpy_dtype", None))
    if kind.kind in "Mm" and np.datetime_data(values.dtype)[0] == "s":
        values = values.astype(f"{kind.kind}8[ms]")
    return pl.Series(values, nan_to_null=True)


def as_factor(levels: pl.Series, codes: pl.Series, *, is_ordered: bool) -> pl.Series:
    """Return the levels at some positions, as an Enum if their order declares anything."""
    # pandas sorts the categories that it finds for itself, so that order declares nothing.
    is_found = levels.dtype in (pl.String, pl.Boolean) and levels.is_sorted()
    if levels.dtype.is_temporal() or (is_found and not is_ordered):
        return levels.gather(codes)
    names = as_text(levels)
    return names.cast(pl.Enum(names.unique(maintain_order=True))).gather(codes)
