"""The folders of a whole federation on one machine, as `trefed init` would leave them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
import tomli_w

from trefed.data.readers.frames import FrameReader
from trefed.data.site_tables import ONLY_TABLE, tables_of
from trefed.data.tables import Source
from trefed.errors import StudyError
from trefed.privacy.policy import Policy
from trefed.runtime.certificates import write_certificates
from trefed.runtime.keys import HOST_KEY, RESEARCHER_KEY, SITE_KEY, Key
from trefed.runtime.link.internals import get_flwr_home
from trefed.runtime.project import HostCard, Project, ResearcherCard, SiteCard, SuperLinkCard
from trefed.runtime.state_folder import StateFolder

RESEARCHER = "researcher"


@dataclass(frozen=True)
class Folders:
    """`sites` gives each site's site.toml. The researcher's key lies beside `project`.

    The `host` folder has the host's key and its copy of the project.
    """

    project: Path
    coordinator: Path
    host: Path
    sites: dict[str, Path]


def site_path(root: Path, position: int) -> Path:
    """Return where a site's site.toml goes. A site's name need not be fit for a folder."""
    return root / f"site{position}" / "site.toml"


def simulation_root(run_id: int) -> Path:
    """Return where a run of Flower's Simulation Runtime keeps its sites."""
    return get_flwr_home() / "trefed" / "simulations" / str(run_id)


def policy_table(policy: Policy) -> dict[str, Any]:
    """Return the rules that a policy states, as TOML can hold them."""
    return policy.model_dump(mode="json", exclude_unset=True, exclude_none=True, by_alias=True)


def as_files(sites: Mapping[str, Source], spare: Path) -> dict[str, Path]:
    """Return each site's file or folder. Frames are written to a `spare` folder."""
    return {
        name: _as_file(source, spare / f"data{k}") for k, (name, source) in enumerate(sites.items())
    }


def _as_file(source: Source, spare: Path) -> Path:
    if isinstance(source, str | PathLike):
        return Path(source)
    if (tables := tables_of(source)).get(ONLY_TABLE) is not source:
        spare.mkdir()
        for k, (name, table) in enumerate(tables.items()):
            # Files of settings, since Parquet files with the same columns would be one table.
            file = _as_file(table, spare.with_name(f"{spare.name}-{k}"))
            (spare / f"{name}.toml").write_text(
                tomli_w.dumps({"path": str(file.absolute())}), "utf-8"
            )
        return spare
    frame = FrameReader(source)
    if len(set(frame.names)) < len(frame.names):
        raise StudyError("a frame has two columns of one name; rename or drop one")
    columns = frame.read(range(len(frame.names)))
    path = spare.with_suffix(".parquet")
    pl.DataFrame(dict(zip(frame.names, columns, strict=True))).write_parquet(path)
    return path


def write_federation(
    root: Path,
    files: Mapping[str, Path],
    policy: Policy,
    address: str | None = "127.0.0.1:8000",
    *,
    signed: bool = True,
    lead: str | None = None,
    airlocks: Collection[str] = (),
) -> Folders:
    """Write a simulated site for each data file, of which one may be the `lead`.

    Unless `signed` there is no host or researcher, and the sites answer anyone in the clear.
    Some sites may have `airlocks`. If all do, there need be no SuperLink's `address`.
    """
    root = root.absolute()
    sites = {name: site_path(root, k) for k, name in enumerate(files)}
    folders = Folders(
        project=root / "project.toml",
        coordinator=root / "coordinator",
        host=root / "coordinator" if lead is None else sites[lead].parent,
        sites=sites,
    )
    cards = {}
    for name, path in folders.sites.items():
        path.parent.mkdir(parents=True)
        cards[name] = SiteCard.of(Key.create(path.parent / SITE_KEY), airlock=name in airlocks)
        settings: dict[str, Any] = {
            "name": name,
            "project": "../project.toml",
            "simulated": True,
            "policy": policy_table(policy),
            "datasets": {
                table: {"path": str(file.absolute()), "one_row_per_person": True}
                for table, file in tables_of(files[name]).items()
            },
        }
        settings |= {"airlock": {}} if name in airlocks else {}
        path.write_text(tomli_w.dumps(settings), encoding="utf-8")
        StateFolder(path, Path("state"), policy, simulated=True).prepare()
    folders.coordinator.mkdir()
    superlink = None
    if address:
        ca = write_certificates(folders.coordinator, address.rpartition(":")[0])
        superlink = SuperLinkCard(address=address, ca=ca)
    host, researchers = None, {}
    if signed:
        host = HostCard.of(Key.create(folders.host / HOST_KEY)).model_copy(update={"site": lead})
        researchers[RESEARCHER] = ResearcherCard.of(Key.create(root / RESEARCHER_KEY))
    project = Project(superlink=superlink, host=host, sites=cards, researchers=researchers)
    project.save(folders.project)
    project.save(folders.host / "project.toml")
    return folders
