"""How site.toml describes a dataset."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from trefed.data.dataset import Dataset
from trefed.data.readers import reader_for
from trefed.data.reading import Reading
from trefed.data.tables import Table, described
from trefed.errors import Refusal


class DatasetSettings(Reading):
    """A `[datasets.NAME]` table. `path` is relative to site.toml."""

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
        return Dataset(Table(self.within(folder)), self.person, self.units)

    def stamp(self, folder: Path) -> object:
        """Return something cheap that differs once an open dataset may be out of date."""
        reading = described(self.within(folder))
        try:
            return reader_for(reading).stamp(reading)
        except Refusal as refusal:
            return refusal.code
