"""site.toml: what a TRE's operator decides."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from trefed.data.dataset import Dataset
from trefed.data.source import DatasetSettings
from trefed.errors import Reason, Refusal, StudyError
from trefed.options.settings import Settings
from trefed.privacy.envelope import site_address
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.runtime.keys import SITE_KEY, Key
from trefed.runtime.monitor import listening_at
from trefed.runtime.notify import Notifier
from trefed.runtime.project import Project, SiteCard
from trefed.runtime.project_changes import take_up
from trefed.runtime.proxy import ProxySettings
from trefed.runtime.review_settings import ReviewSettings
from trefed.runtime.state_folder import StateFolder
from trefed.site.clerk import Clerk
from trefed.site.facts import EXTRACT, Facts
from trefed.site.site import Site
from trefed.site.store import Store

NEW_EXTRACT = Reason(
    "new_extract",
    "its dataset '{subject}' has changed, and its operator has yet to run `trefed accept extract`",
)


class AirlockSettings(Settings):
    """The folders that files are carried to and from."""

    incoming: Path = Field(default=Path("in"), alias="in")
    outgoing: Path = Field(default=Path("out"), alias="out")

    @model_validator(mode="after")
    def _are_two(self) -> Self:
        if self.incoming == self.outgoing:
            raise ValueError("`in` and `out` must be different folders")
        return self


class SiteSettings(Settings):
    """Paths are relative to site.toml."""

    name: str
    key: Path = Path(SITE_KEY)
    project: Path = Path("project.toml")
    state: Path = Path("state")
    mark: Path | None = None
    monitor: int | str | None = None
    simulated: bool = False
    airlock: AirlockSettings | None = None
    proxy: ProxySettings = Field(default_factory=ProxySettings)
    policy: Policy = Field(default_factory=Policy)
    review: ReviewSettings = Field(default_factory=ReviewSettings)
    datasets: Annotated[dict[str, DatasetSettings], Field(min_length=1)]

    @field_validator("monitor")
    @classmethod
    def _is_an_address(cls, monitor: int | str | None) -> int | str | None:
        if monitor is not None:
            listening_at(monitor)
        return monitor

    @model_validator(mode="after")
    def _has_a_gate(self) -> Self:
        if self.policy.on_finding == "exact" and not self.simulated:
            raise ValueError('on_finding = "exact" is for simulations; use "ask"')
        return self

    def state_folder(self, path: Path) -> StateFolder:
        """Return the state folder, given where these settings were read from."""
        return StateFolder(path, self.state, self.policy, simulated=self.simulated, mark=self.mark)

    def desk_folder(self, path: Path) -> Path:
        """Return the folder of the checkers' desk."""
        return path.absolute().parent / (self.review.desk or self.state / "desk")

    def clerk(self, path: Path, store: Store, identity: Identity | None) -> Clerk:
        """Return what keeps the desk. Only a node has the `identity` to take decisions in."""
        folder, review = path.absolute().parent, self.review
        announce = Notifier(review.notify if identity else None, folder, self.name, review.url)
        checkers = folder / review.checkers
        return Clerk(store, self.policy, self.desk_folder(path), checkers, identity, announce)

    def web_proxy(self, path: Path) -> ProxySettings:
        """Return the web proxy's settings, with the whole path to its certificate authority."""
        ca = self.proxy.ca and path.absolute().parent / self.proxy.ca
        return ProxySettings(url=self.proxy.url, ca=ca)


def check_extract(name: str, dataset: Dataset, accepted: dict[str, Any] | None) -> None:
    """Refuse a dataset that is not the extract that the operator accepted, if they did."""
    if accepted and dataset.table.fingerprint.hex() != accepted["digest"]:
        raise Refusal(NEW_EXTRACT, name)


class _CurrentDatasets(Mapping[str, Dataset]):
    """Keeps each dataset warm, and opens it again for a later run if it may have changed.

    A run that is warm keeps the data that it began with. One that is rebuilt checks that they
    are the same.
    """

    def __init__(self, settings: Mapping[str, DatasetSettings], folder: Path, store: Store) -> None:
        self._settings, self._folder, self._store = settings, folder, store
        self._open: dict[str, tuple[object, Dataset]] = {}

    def __getitem__(self, name: str) -> Dataset:
        stamp = self._settings[name].stamp(self._folder)
        if name not in self._open or self._open[name][0] != stamp:
            self._open[name] = stamp, self._settings[name].open(self._folder)
        dataset = self._open[name][1]
        check_extract(name, dataset, Facts(self._store).get(EXTRACT.format(name)))
        return dataset

    def __contains__(self, name: object) -> bool:
        return name in self._settings

    def __iter__(self) -> Iterator[str]:
        return iter(self._settings)

    def __len__(self) -> int:
        return len(self._settings)


class SiteFile:
    """A site.toml, with the key and the project that it names, or another `project`."""

    def __init__(self, path: Path, project: Path | None = None) -> None:
        self.path = path.absolute()
        self.settings = settings = SiteSettings.load(path)
        self.folder = path.absolute().parent
        self.state = settings.state_folder(path)
        self.proxy = settings.web_proxy(path)
        self.key = Key.load(self.folder / settings.key)
        project = project or self.folder / settings.project
        self.project = Project.load(project)
        if settings.name not in self.project.sites:
            raise StudyError(f"{project} has no site '{settings.name}'")
        card, has_airlock = self.project.sites[settings.name], settings.airlock is not None
        if bool(card.airlock) != has_airlock:
            raise StudyError(
                f"{path} needs a table [airlock] exactly when {project} has `airlock = true` "
                f"for site '{settings.name}'; change one or the other"
            )
        if card.model_dump(exclude={"airlock"}) != SiteCard.of(self.key).model_dump(
            exclude={"airlock"}
        ):
            raise StudyError(
                f"{project} lists another key for site '{settings.name}' than {settings.key}"
            )

    def open(self) -> Site:
        """Return the site. No data is read until it is used."""
        settings, project = self.settings, self.project
        in_the_clear = settings.simulated and project.host is None
        store = self.state.open_to_answer()
        store.keeps_runs_for = project.keeps_runs_for
        if not self.state.has_node():
            take_up(store, project)
        clerk = settings.clerk(self.path, store, self.key.identity)
        clerk.follow_commits()
        return Site(
            name=settings.name,
            identity=self.key.identity,
            roster=self.project.sites,
            datasets=_CurrentDatasets(settings.datasets, self.folder, store),
            policy=settings.policy,
            store=store,
            simulated=settings.simulated,
            clerk=clerk,
            researchers=self.project.researchers,
            post=None if in_the_clear else project.post(site_address(settings.name), self.key),
        )


def load_site(path: Path) -> Site:
    """Open the site that a site.toml describes."""
    return SiteFile(path).open()
