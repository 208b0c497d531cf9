"""`trefed doctor` and `trefed status`: what they find at a site, and at a hub."""

import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import httpx

from trefed.analyses import find_analysis
from trefed.errors import StudyError, TrefedError
from trefed.extras import LIBRARIES, install_command, is_installed
from trefed.runtime import certificates
from trefed.runtime.airlock.site_end import site_trays
from trefed.runtime.checks import Check, Level, attempt, check_disk, has_fault
from trefed.runtime.faults import describe_fault, describe_node_fault
from trefed.runtime.host import Host
from trefed.runtime.hub_folder import HubFolder
from trefed.runtime.hub_health import hub_checks
from trefed.runtime.keys import Key
from trefed.runtime.link.control import connect
from trefed.runtime.link.fleet import Fleet
from trefed.runtime.link.route import Route
from trefed.runtime.link_checks import ask_hub
from trefed.runtime.node_watch import Report
from trefed.runtime.project import Project
from trefed.runtime.roll import call_roll
from trefed.runtime.site_file import SiteFile, SiteSettings
from trefed.runtime.site_health import SiteHealth
from trefed.runtime.state_folder import StateFolder
from trefed.site.audit import Audit, verify
from trefed.site.store import Store
from trefed.site.store_faults import explained

_NOT_RUNNING = "it is not running"


def examine_site(path: Path) -> Iterator[Check]:
    """Check all that a node needs, from its files. One fault does not hide the next."""
    try:
        settings = SiteSettings.load(path)
    except StudyError as error:
        yield Check("settings", Level.FAULT, str(error))
        return
    folder, state = path.absolute().parent, settings.state_folder(path)
    yield attempt("settings", lambda: _load_methods(settings))
    yield _check_extras(settings)
    yield (key := attempt("key", lambda: _load_key(folder / settings.key)))
    file = None
    try:
        project = Project.load(folder / settings.project)
        project.named_host()
        file = SiteFile(path) if key.level == Level.OK else None
    except StudyError as error:
        yield Check("project", Level.FAULT, str(error))
    store = None
    with suppress(TrefedError, OSError):
        store = state.read()
    yield attempt("store", lambda: _check_store(state, store or state.read()))
    health = SiteHealth(settings, folder, store)
    if file:
        yield from health.project_checks(file.project)
    yield check_disk(state.path if state.path.exists() else folder)
    yield from health.own_checks()
    if store:
        yield from _clock_by_log(store)
    if file:
        is_carried = file.settings.airlock is not None
        yield from (
            [attempt("airlock", lambda: _check_trays(file))] if is_carried else _node_and_link(file)
        )


def site_status(path: Path) -> list[Check]:
    """Return what a site's node last found, and whether the hub has another project."""
    settings = SiteSettings.load(path)
    report = Report.of_running_node(settings.state_folder(path))
    if report is None:
        return [Check("node", Level.FAULT, f"{_NOT_RUNNING}; `trefed doctor` may say why")]
    found = {check.name: check for check in report.current()}
    if not has_fault(check for check in found.values() if check.name == "link"):
        with suppress(TrefedError, httpx.HTTPError):
            superlink = Project.load(path.parent / settings.project).superlink
            asked = ask_hub(Route.to(superlink, settings.web_proxy(path)), report.fingerprint)
            found |= {check.name: check for check in asked}
    return list(found.values())


def _load_methods(settings: SiteSettings) -> str:
    if settings.policy.methods is None and not settings.simulated:
        raise StudyError("the policy lists no `methods`, so it refuses every study")
    for method in settings.policy.methods or ():
        if method != "by_site":
            _ = find_analysis(method).client
    return f"they are valid for site {settings.name}, and each method loads"


def _check_extras(settings: SiteSettings) -> Check:
    """A dataset's own check tells of any extra that its format needs."""
    installed = list(filter(is_installed, LIBRARIES))
    words = f"installed are {', '.join(installed)}" if installed else "none is installed"
    people = sum(bool(dataset.person) for dataset in settings.datasets.values())
    wanted = {
        "linked": people > 1 and "a study that links its tables is refused",
        "privacy": settings.policy.budget and "a private analysis is refused",
    }
    lacks = [
        f"{lost} until you run {install_command(extra)}"
        for extra, lost in wanted.items()
        if lost and extra not in installed
    ]
    return Check("extras", Level.WARNING if lacks else Level.OK, "; ".join([words, *lacks]))


def _load_key(path: Path) -> str:
    Key.load(path)
    return f"only its owner can read {path}"


def _check_store(state: StateFolder, store: Store) -> str:
    if store.folder is None:
        return "the site has not run yet"
    with explained(store.path):
        state.check_is_latest(store)
    for path in (state.path, store.path, state.mark.path):
        if path.exists() and not os.access(path, os.W_OK):
            raise StudyError(f"this account cannot write to {path}, as the node's must")
    return f"it is sound and the latest, and its {verify(store):,} audit entries are intact"


def _clock_by_log(store: Store) -> Iterator[Check]:
    """This needs no link."""
    with suppress(TrefedError, ValueError), explained(store.path):
        last = Audit(store).last_time()
        if datetime.fromisoformat(last).timestamp() > time.time() + 60:
            yield Check("clock", Level.WARNING, f"it is behind the last audit entry, of {last}")


def _check_trays(file: SiteFile) -> str:
    trays = site_trays(file)
    for folder in (trays.incoming, trays.outgoing):
        if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
            raise StudyError(f"this account cannot write to {folder}")
    return f"files come in to {trays.incoming}, and go out from {trays.outgoing}"


def _node_and_link(file: SiteFile) -> Iterator[Check]:
    project, report = file.project, Report.of_running_node(file.state)
    if report:
        yield from (check for check in report.current() if check.name in ("node", "link"))
        if report.fingerprint not in ("", project.fingerprint):
            words = f"it is {report.fingerprint}, until `trefed accept project` takes the file's"
            yield Check("node's project", Level.WARNING, words)
    else:
        yield Check("node", Level.WARNING, _NOT_RUNNING)
    try:
        route = Route.to(project.superlink, file.proxy)
        yield from ask_hub(route, project.fingerprint)
        if not report:
            with closing(Fleet(route, file.key, 0)) as fleet:
                fleet.join()
            yield Check("link", Level.OK, f"the SuperLink at {route.address} admits this key")
    except (httpx.HTTPError, TrefedError) as error:
        if not (report and has_fault(check for check in report.checks if check.name == "link")):
            yield Check("link", Level.FAULT, describe_node_fault(error, project.superlink.address))


def examine_hub(hub: HubFolder) -> Iterator[Check]:
    """Check a coordinator's, relay's or host's files and services, and list the sites."""
    try:
        project = Project.load(hub.project_file)
    except StudyError as error:
        yield Check("project", Level.FAULT, str(error))
        return
    yield Check("project", Level.OK, f"its fingerprint is {project.fingerprint}")
    if hub.has_host:
        yield attempt("host's key", lambda: _load_host(hub))
    if project.link is None:
        yield check_disk(hub.path)
        return
    if hub.has_superlink:
        yield attempt("TLS key", lambda: _load_tls(hub.path, project))
    yield from hub_checks(hub.path, project)
    try:
        yield from ask_hub(Route.to(project.superlink), project.fingerprint)
        yield Check("proxy", Level.OK, f"it answers at {project.superlink.address}")
    except httpx.HTTPError as error:
        yield Check("proxy", Level.FAULT, describe_fault(error, project.superlink.address))
    if hub.has_host:
        is_running = hub.has_coordinator
        words = "it is running" if is_running else _NOT_RUNNING
        yield Check("coordinator", Level.OK if is_running else Level.FAULT, words)
    try:
        with connect(*hub.way_in()) as control:
            roll = call_roll(control, project)
    except (TrefedError, OSError) as error:
        yield Check("SuperLink", Level.FAULT, str(error))
        return
    yield Check("SuperLink", Level.OK, "it answers")
    yield from (presence.check(site) for site, presence in roll.items())


def _load_host(hub: HubFolder) -> str:
    Host.load(hub.project_file)
    return "it is the one that the project names"


def _load_tls(folder: Path, project: Project) -> str:
    key, served = folder / certificates.KEY, folder / certificates.CERTIFICATE
    if key.stat().st_mode & 0o007:
        raise StudyError(f"others can read {key}; run chmod 600 on it")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(served, key)
    except ssl.SSLError:
        raise StudyError(f"{key} is not the key of {served}") from None
    if certificates.issuer_of(served.read_text(), project.superlink.ca) is None:
        raise StudyError(f"the project's `ca` did not issue {served}")
    return "it goes with the certificate, which the project trusts"
