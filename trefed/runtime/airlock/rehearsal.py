"""The airlock engine: real keys, stores and files, with this process as the carrier."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack, closing
from itertools import count

from trefed.data.tables import Source
from trefed.errors import FederationError, StudyError
from trefed.options.study import Study
from trefed.privacy.envelope import HOST
from trefed.privacy.policy import Policy
from trefed.results.study import StudyResults
from trefed.runtime.airlock.host_end import HostEnd
from trefed.runtime.airlock.parcel import SUFFIX, file_ending
from trefed.runtime.airlock.researcher_end import ResearcherEnd
from trefed.runtime.airlock.site_end import SiteEnd
from trefed.runtime.airlock.trays import Trays
from trefed.runtime.folders import as_files, write_federation
from trefed.runtime.host import Host
from trefed.runtime.processes import scratch_folder
from trefed.runtime.site_file import SiteFile
from trefed.runtime.submit import Report, Researcher
from trefed.strategies.loop.study_strategy import Progress


class AirlockRehearsal:
    """A federation with no network, which lasts until it is closed."""

    def __init__(self, sites: Mapping[str, Source], policy: Policy) -> None:
        with ExitStack() as starting:
            root = starting.enter_context(scratch_folder())
            folders = write_federation(root, as_files(sites, root), policy, None, airlocks=sites)
            host = HostEnd(Host.load(folders.host / "project.toml"))
            self._host = starting.enter_context(closing(host))
            self._sites = [
                starting.enter_context(closing(SiteEnd(SiteFile(path))))
                for path in folders.sites.values()
            ]
            self._researcher = Researcher(folders.project)
            self.close = weakref.finalize(self, starting.pop_all().close)

    def run_study(self, study: Study, progress: Report = lambda progress: None) -> StudyResults:
        """Run a study to its end. Each exchange is one transfer each way at every site."""
        if not self.close.alive:
            raise StudyError("the federation has been closed")
        own, ticket = ResearcherEnd(self._researcher), self._researcher.sign(study)
        trays = [own.trays, self._host.trays, *(site.trays for site in self._sites)]
        own.submit(ticket)
        for exchanges in count():
            is_moving = carry_all(trays)
            notices = self._host.work()
            is_moving |= carry_all(trays)
            own.take_files()
            if own.has_results(ticket):
                break
            progress(Progress(exchanges, list(study.analyses), [], []))
            notices += [notice for site in self._sites for notice in site.work()]
            if not is_moving:
                raise FederationError(" ".join(n.text for n in notices).removesuffix("."))
        return own.results(ticket).model_copy(update={"simulated": True})


def carry_all(trays: list[Trays]) -> bool:
    """Move each outgoing file to where its name says, and tell whether there was any."""
    files = [path for one in trays for path in one.outgoing.glob(f"*{SUFFIX}")]
    folders = {one.wrapper.post.address: one.incoming for one in trays}
    for path in files:
        to = next((one for one in folders if path.name.endswith(file_ending("to", one))), HOST)
        folder = folders[to]
        folder.mkdir(exist_ok=True)
        path.replace(folder / path.name)
    return bool(files)
