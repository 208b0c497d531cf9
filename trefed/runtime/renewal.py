"""Replacing keys and certificates."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path

from trefed.errors import StudyError
from trefed.runtime import certificates
from trefed.runtime.hub_folder import HubFolder
from trefed.runtime.keys import Key
from trefed.runtime.link.control import connect
from trefed.runtime.members import change_project
from trefed.runtime.project import Cards, HostCard, Project, ResearcherCard, SiteCard, host_and_port
from trefed.runtime.roll import call_roll
from trefed.runtime.site_file import SiteSettings
from trefed.site.audit import Audit
from trefed.site.site import keep_secrets
from trefed.whole_files import write_whole


def renew_site_key(site_file: Path, *, by: str) -> Path:
    """Give a site a new key, and return the path of its card. All that is in its store stays."""
    settings = SiteSettings.load(site_file)
    store = settings.state_folder(site_file).open_to_answer()
    path, card = site_file.parent / settings.key, site_file.parent / f"{settings.name}.card"
    old = Key.load(path, exposed=True).identity if path.exists() else None
    with closing(store.connection), _replacing(path) as key, store.transaction():
        public = SiteCard.of(key, airlock=settings.airlock is not None)
        keep_secrets(store, settings.name, old)
        Audit(store).add("decision", "the site's key was replaced", by=by, card=public.model_dump())
        Cards(sites={settings.name: public}).save(card)
    return card


def renew_card(path: Path, *, with_new_key: bool) -> Path:
    """Write a researcher's or the host's card again, and return its path."""
    old = Key.load(path, exposed=with_new_key)
    name, lead = _holder(path, old)
    card = path.with_name(f"{name or 'host'}.card")
    with _replacing(path) if with_new_key else nullcontext(old) as key:
        if name is None:
            Cards(host=HostCard.of(key).model_copy(update={"site": lead})).save(card)
        else:
            Cards(researchers={name: ResearcherCard.of(key)}).save(card)
    return card


def _holder(path: Path, key: Key) -> tuple[str | None, str | None]:
    """Return a researcher's name, or None and the lead TRE for the host."""
    held = key.identity.card.signing_key
    for source in [path.with_name("project.toml"), *sorted(path.parent.glob("*.card"))]:
        with suppress(StudyError):
            cards = Cards.load(source)
            if cards.host and cards.host.signing_key == held:
                return None, cards.host.site
            for name, card in cards.researchers.items():
                if card.signing_key == held:
                    return name, None
    raise StudyError(
        f"no project.toml or card beside {path} lists it as a researcher's or the host's key; for "
        "a site's key, give its site.toml"
    )


@contextmanager
def _replacing(path: Path) -> Iterator[Key]:
    """Yield a new key, which takes the old one's place only if the block ends well."""
    fresh = path.with_name(f"{path.name}.new")
    fresh.unlink(missing_ok=True)
    try:
        yield Key.create(fresh)
        if path.exists():
            retired = (path.with_name(f"{path.name}.retired-{number}") for number in count(1))
            path.rename(next(place for place in retired if not place.exists()))
        fresh.rename(path)
    finally:
        fresh.unlink(missing_ok=True)


def prepare_certificates(hub: HubFolder, *, keep_old: bool) -> tuple[Project, list[str]]:
    """Make a new authority and certificate, and have the project trust that authority.

    With `keep_old` it trusts the present one too, so that TREs can accept it in their own time.
    """
    if not hub.has_superlink:
        raise StudyError(f"{hub.path.absolute()} is not the folder of a coordinator or relay")
    project, pending = Project.load(hub.project_file), hub.path / certificates.NEXT
    if pending.exists() and keep_old:
        raise StudyError(
            "new certificates are waiting already; once every TRE has accepted the project, run "
            "`trefed renew certificates --switch`"
        )
    served = (hub.path / certificates.CERTIFICATE).read_text()
    old = certificates.issuer_of(served, project.superlink.ca) if keep_old else None
    shutil.rmtree(pending, ignore_errors=True)
    pending.mkdir(mode=0o700)
    host, _ = host_and_port(project.superlink.address)
    trusted = (old or "") + certificates.write_certificates(pending, host)
    write_whole(hub.path / certificates.CA, trusted.encode())
    tables = project.model_dump()
    tables["superlink"]["ca"] = trusted
    renewed, changed = change_project(hub.project_file, tables)
    host_card = renewed.host if hub.has_host else None
    Cards(superlink=renewed.superlink, host=host_card).save(hub.path / "superlink.card")
    return renewed, changed


def switch_certificates(hub: HubFolder, *, check: bool) -> None:
    """Serve the certificate that is waiting. With `check`, only if no site would be cut off."""
    pending = hub.path / certificates.NEXT
    if not (pending / certificates.CERTIFICATE).exists():
        raise StudyError("no certificates are waiting; run `trefed renew certificates` first")
    if check:
        project = Project.load(hub.project_file)
        with connect(*hub.way_in()) as control:
            roll = call_roll(control, project)
        if unready := [f"{site}: {it}" for site, it in roll.items() if not it.is_ready]:
            raise StudyError(
                f"some sites may not trust the new certificate yet ({'; '.join(unready)}). Wait "
                "for them, or give --force"
            )
    # `trefed hub` watches the certificate, so it moves last.
    for name in (certificates.KEY, certificates.CERTIFICATE):
        if (pending / name).exists():
            (pending / name).replace(hub.path / name)
    shutil.rmtree(pending)
