"""What `trefed init` writes for each role. A private key is made where it stays."""

import hashlib
import re
import ssl
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trefed.analyses import find_analysis
from trefed.errors import StudyError
from trefed.runtime import certificates
from trefed.runtime.airlock.run_folder import make_folders
from trefed.runtime.keys import HOST_KEY, RESEARCHER_KEY, SITE_KEY, Key
from trefed.runtime.project import (
    Cards,
    HostCard,
    Project,
    ResearcherCard,
    SiteCard,
    SuperLinkCard,
    host_and_port,
)
from trefed.runtime.services import (
    HOST_UNIT,
    host_files,
    node_files,
    render,
    superlink_files,
    write_files,
)
from trefed.runtime.site_file import SiteSettings


def init_site(
    folder: Path,
    name: str,
    data: Path,
    person: str | None,
    methods: Sequence[str],
    *,
    airlock: bool = False,
) -> Path:
    """Write a site's key, site.toml and systemd unit, and return the path of its card."""
    if not data.exists():
        raise StudyError(f"there is no data file {data}")
    for method in methods:
        find_analysis(method)
    given = {"name": name, "data": str(data.absolute()), "person": person, "methods": methods}
    settings = render("site.toml", folder, airlock=airlock, **given)
    checked = SiteSettings.checked(tomllib.loads(settings), "site.toml")
    if (folder / "site.toml").exists():
        raise StudyError(
            f"{folder / 'site.toml'} already exists; choose another --folder, or give that site a "
            "new key with `trefed renew key`"
        )
    card = _claim(folder, name, [SITE_KEY])
    Cards(sites={name: SiteCard.of(Key.create(folder / SITE_KEY), airlock=airlock)}).save(card)
    (folder / "site.toml").write_text(settings, encoding="utf-8")
    checked.state_folder(folder / "site.toml").prepare()
    if checked.airlock:
        (folder / checked.airlock.incoming).mkdir(exist_ok=True)
        (folder / checked.airlock.outgoing).mkdir(exist_ok=True)
    else:
        write_files(folder, node_files(folder, checked))
    return card


def init_researcher(folder: Path, name: str) -> Path:
    """Write a researcher's key, and return the path of the card."""
    card = _claim(folder, name, [RESEARCHER_KEY])
    Cards(researchers={name: ResearcherCard.of(Key.create(folder / RESEARCHER_KEY))}).save(card)
    return card


def init_coordinator(folder: Path, address: str, port: int, lead: str | None = None) -> Path:
    """Set up a SuperLink with the host beside it, and return the path of their one card.

    The proxy listens at `address`, and the SuperLink on the loopback `port`.
    """
    card = _claim(folder, "superlink", [certificates.KEY, HOST_KEY])
    superlink = _write_superlink(folder, address, port, is_relay=False)
    Cards(superlink=superlink, host=_host_card(folder, lead)).save(card)
    write_files(folder, host_files(folder, port))
    return card


def init_relay(folder: Path, address: str, port: int) -> Path:
    """Set up a SuperLink whose host connects to it from elsewhere, and return its card's path."""
    card = _claim(folder, "superlink", [certificates.KEY])
    Cards(superlink=_write_superlink(folder, address, port, is_relay=True)).save(card)
    return card


def init_host(folder: Path, lead: str | None = None) -> Path:
    """Write the host's key, and return the path of its card.

    Unless the folder is a coordinator's, which has a unit already, it will connect to a relay.
    """
    card = _claim(folder, "host", [HOST_KEY])
    Cards(host=_host_card(folder, lead)).save(card)
    if not (folder / HOST_UNIT).exists():
        write_files(folder, host_files(folder, None))
    return card


def _host_card(folder: Path, lead: str | None) -> HostCard:
    return HostCard.of(Key.create(folder / HOST_KEY)).model_copy(update={"site": lead})


def _write_superlink(folder: Path, address: str, port: int, *, is_relay: bool) -> SuperLinkCard:
    try:
        host, public_port = host_and_port(address)
    except ValueError as error:
        raise StudyError(f"address: {error}") from None
    if port == public_port:
        raise StudyError(f"the proxy will use port {port}; give the SuperLink another with --port")
    ca = certificates.write_certificates(folder, host)
    write_files(folder, superlink_files(folder, address, port, is_relay=is_relay))
    return SuperLinkCard(address=address, ca=ca)


def init_project(folder: Path, cards: Sequence[Path]) -> Project:
    """Join cards, or an earlier project and new cards, into project.toml and the proxy's lists."""
    tables: dict[str, Any] = {"sites": {}, "researchers": {}}
    for path in cards:
        given = Cards.load(path)
        if given.superlink and tables.setdefault("superlink", given.superlink) != given.superlink:
            raise StudyError(f"{path} describes a second SuperLink")
        if given.host and tables.setdefault("host", given.host) != given.host:
            raise StudyError(
                f"{path} describes a second host; to change the host, delete the table [host] "
                "from the card or project.toml that has the old one"
            )
        for kind in ("sites", "researchers"):
            for name, card in getattr(given, kind).items():
                if tables[kind].setdefault(name, card) != card:
                    raise StudyError(f"{path} gives '{name}' another key than an earlier card does")
    is_connected = not all(card.airlock for card in tables["sites"].values())
    for kind in ("superlink", "sites", "researchers") if is_connected else ("sites", "researchers"):
        if not tables.get(kind):
            raise StudyError(f"a project needs a card for its {kind}")
    if "host" not in tables:
        raise StudyError(
            "a project needs a card for its host; run `trefed init host` in the coordinator's "
            "folder, or `trefed init host --lead NAME` in the lead TRE, and add host.card"
        )
    project = Project.checked(tables, "the cards")
    write_project(folder / "project.toml", project)
    return project


def write_project(path: Path, project: Project) -> None:
    """Write a project, and for the proxy its fingerprint, whom to admit, and who is the host."""
    folder, host = path.parent, project.named_host()
    project.save(path)
    if project.airlocks and (folder / HOST_KEY).exists():
        make_folders(folder)
    if project.link is None:
        return
    (folder / "fingerprint").write_text(f"{project.fingerprint}\n")
    (folder / "fingerprint").chmod(0o644)
    cards = [*project.researchers.values(), host]
    (folder / "researchers.pem").write_text("".join(card.certificate for card in cards))
    # nginx gives no other digest of a certificate, and anyone can copy a subject's name.
    fingerprint = hashlib.sha1(ssl.PEM_cert_to_DER_cert(host.certificate)).hexdigest()
    (folder / "host.conf").write_text(render("host.conf", folder, fingerprint=fingerprint))


def _claim(folder: Path, name: str, files: Sequence[str]) -> Path:
    """Return the path for a new card, once it is clear that nothing would be overwritten."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise StudyError(f"'{name}' is not a usable name; use letters, digits, '.', '-' and '_'")
    for file in files:
        if (folder / file).exists():
            raise StudyError(f"{folder / file} already exists; choose another --folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.card"
