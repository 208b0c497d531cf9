"""site.toml: what a TRE's operator decides."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from trefed.data.source import DatasetSettings
from trefed.errors import StudyError
from trefed.options.settings import Settings
from trefed.privacy.policy import Policy
from trefed.runtime.keys import SITE_KEY, Key
from trefed.runtime.project import Project, SiteCard
from trefed.site.site import Site
from trefed.site.store import Store


class SiteSettings(Settings):
    """Paths are relative to site.toml."""

    name: str
    key: Path = Path(SITE_KEY)
    project: Path = Path("project.toml")
    state: Path = Path("state")
    simulated: bool = False
    policy: Policy = Field(default_factory=Policy)
    datasets: Annotated[dict[str, DatasetSettings], Field(min_length=1)]


class SiteFile:
    """A site.toml, with the key and the project that it names."""

    def __init__(self, path: Path) -> None:
        self.settings = settings = SiteSettings.load(path)
        self.folder = path.absolute().parent
        self.state = self.folder / settings.state
        self.key = Key.load(self.folder / settings.key)
        project = self.folder / settings.project
        self.project = Project.load(project)
        if settings.name not in self.project.sites:
            raise StudyError(f"{project} has no site '{settings.name}'")
        if self.project.sites[settings.name] != SiteCard.of(self.key):
            raise StudyError(
                f"{project} lists another key for site '{settings.name}' than {settings.key}"
            )

    def stamp(self, dataset: str) -> object:
        """Return something cheap that differs once a dataset may have changed."""
        try:
            return self.settings.datasets[dataset].stamp(self.folder)
        except OSError:
            return None

    def open(self) -> Site:
        """Return the site. No data is read until it is used."""
        settings = self.settings
        return Site(
            name=settings.name,
            identity=self.key.identity,
            roster=self.project.sites,
            datasets={name: given.open(self.folder) for name, given in settings.datasets.items()},
            policy=settings.policy,
            store=Store(self.state),
            simulated=settings.simulated,
            researchers=self.project.researchers,
        )


def load_site(path: Path) -> Site:
    """Open the site that a site.toml describes."""
    return SiteFile(path).open()
