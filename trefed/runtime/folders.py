"""The folders of a whole federation on one machine, as `trefed init` would leave them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from trefed.privacy.policy import Policy
from trefed.runtime.certificates import write_certificates
from trefed.runtime.keys import Key
from trefed.runtime.project import Project, SiteCard, SuperLinkCard

RESEARCHER = "researcher"


@dataclass(frozen=True)
class Folders:
    """`sites` gives each site's site.toml. The researcher's key lies beside `project`."""

    project: Path
    coordinator: Path
    sites: dict[str, Path]


def write_federation(
    root: Path,
    files: Mapping[str, Path],
    policy: Policy,
    address: str = "127.0.0.1:8000",
    *,
    signed: bool = True,
) -> Folders:
    """Write a simulated site for each data file. Unless `signed`, they answer anyone's study."""
    root = root.absolute()
    folders = Folders(
        project=root / "project.toml",
        coordinator=root / "coordinator",
        sites={name: root / f"site{k}" / "site.toml" for k, name in enumerate(files)},
    )
    cards = {}
    for name, path in folders.sites.items():
        path.parent.mkdir(parents=True)
        cards[name] = SiteCard.of(Key.create(path.parent / "site.key"))
        settings = {
            "name": name,
            "project": "../project.toml",
            "simulated": True,
            "policy": policy.model_dump(mode="json", exclude_none=True, by_alias=True),
            "datasets": {"data": {"path": str(files[name].absolute()), "one_row_per_person": True}},
        }
        path.write_text(tomli_w.dumps(settings), encoding="utf-8")
    folders.coordinator.mkdir()
    ca = write_certificates(folders.coordinator, address.rpartition(":")[0])
    researchers = {RESEARCHER: Key.create(root / "researcher.key").identity.card} if signed else {}
    superlink = SuperLinkCard(address=address, ca=ca)
    Project(superlink=superlink, sites=cards, researchers=researchers).save(folders.project)
    return folders
