"""How site.toml describes a dataset."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.options.settings import Settings


class DatasetSettings(Settings):
    """A `[datasets.NAME]` table. `path` is relative to site.toml."""

    path: Path
    person: str | None = None
    one_row_per_person: bool = False
    units: dict[str, str] = {}

    @model_validator(mode="after")
    def _says_who_is_a_person(self) -> Self:
        if (self.person is None) != self.one_row_per_person:
            raise ValueError('state either person = "COLUMN" or one_row_per_person = true')
        return self

    def open(self, folder: Path) -> Dataset:
        """Return the dataset. Nothing is read until it is used."""
        return Dataset(Table(folder / self.path), self.person, self.units)

    def stamp(self, folder: Path) -> object:
        """Return something cheap that differs once an open dataset may be out of date."""
        status = (folder / self.path).stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
