"""Stata, SPSS and SAS files, with their value labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import pyreadstat

from trefed.data.readers.base import FileReader, check_size

_READ = {
    ".dta": pyreadstat.read_dta,
    ".sav": pyreadstat.read_sav,
    ".zsav": pyreadstat.read_sav,
    ".sas7bdat": pyreadstat.read_sas7bdat,
    ".xpt": pyreadstat.read_xport,
}


class LabelledReader(FileReader):
    """Values that the file itself marks as missing are missing. SAS keeps labels in a catalog."""

    faults = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError, OverflowError)

    def open(self) -> None:
        _, about = self._read(metadataonly=True)
        self.names = list(about.column_names)
        check_size(rows=about.number_rows or 0)
        self._labels = about.variable_value_labels
        if self.reading.catalog:
            _, catalog = pyreadstat.read_sas7bcat(self.reading.catalog, self.reading.encoding)
            formats = {_format_name(name): found for name, found in catalog.value_labels.items()}
            self._labels = {
                name: formats.get(_format_name(used or ""), {})
                for name, used in about.original_variable_types.items()
            }

    def load(self, positions: Sequence[int]) -> list[pl.Series]:
        names = [self.names[position] for position in positions]
        frame, _ = self._read(usecols=names)
        return [frame[name] for name in names]

    def labels(self, position: int) -> Mapping[float | str, str]:
        return dict(self._labels.get(self.names[position], {}))

    def _read(self, **options: Any) -> tuple[pl.DataFrame, Any]:
        read: Any = _READ[self.path.suffix.lower()]
        frame, about = read(
            self.path, encoding=self.reading.encoding, output_format="polars", **options
        )
        return frame, about


def _format_name(written: str) -> str:
    """Strip the width from a SAS format, whose own name cannot end in a digit."""
    return written.upper().rstrip("0123456789.")
