"""A federation with no network, in which every party starts afresh for each thing that it does."""

from collections import Counter
from contextlib import closing

from trefed.analyses import parse_study
from trefed.privacy.policy import Policy
from trefed.runtime.airlock.host_end import HostEnd
from trefed.runtime.airlock.researcher_end import ResearcherEnd
from trefed.runtime.airlock.site_end import SiteEnd
from trefed.runtime.folders import as_files, write_federation
from trefed.runtime.host import Host
from trefed.runtime.site_file import SiteFile, load_site
from trefed.runtime.submit import Researcher
from trefed.site.reviews import Reviews


def words(notices):
    return "\n".join(notice.text for notice in notices)


def answer_files(site_file):
    with closing(SiteEnd(SiteFile(site_file))) as end:
        return end.work()


def decide_all(site_file, *, approved=True):
    """Decide all that waits for a site's checker, and return the kinds of the items."""
    store = load_site(site_file).store
    with closing(store.connection), store.transaction():
        waiting = Reviews(store).waiting()
        for number in waiting:
            Reviews(store).decide(number, approved=approved, by="checker", why="as agreed")
    return [item.kind for item in waiting.values()]


def move(files, folder):
    folder.mkdir(exist_ok=True)
    return [file.replace(folder / file.name) for file in list(files)]


class Carried:
    """`transfers` counts the files that went in to each site, and out."""

    def __init__(self, root, frames, lead=None, **policy):
        files, rules = as_files(frames, root), Policy(**policy)
        self.folders = write_federation(root, files, rules, None, lead=lead, airlocks=frames)
        self.sites = {site: path for site, path in self.folders.sites.items() if site != lead}
        self.researcher = Researcher(self.folders.project)
        self.own = ResearcherEnd(self.researcher)
        self.host_in, self.host_out = self.folders.host / "in", self.folders.host / "out"
        self.transfers = Counter()

    def host_end(self):
        return closing(HostEnd(Host.load(self.folders.host / "project.toml")))

    def host(self):
        with self.host_end() as end:
            return end.work()

    def status(self):
        with self.host_end() as end:
            return words(end.status())

    def site(self, name):
        return answer_files(self.sites[name])

    def submit(self, **analyses):
        self.ticket = self.researcher.sign(parse_study({"analyses": analyses}))
        self.own.submit(self.ticket)
        move(self.own.trays.outgoing.iterdir(), self.host_in)
        return self.host()

    def carry_in(self, site):
        files = move(self.host_out.glob(f"*-to-site-{site}.*"), self.sites[site].with_name("in"))
        self.transfers[site, "in"] += len(files)
        return files

    def carry_out(self, site):
        files = move(self.sites[site].with_name("out").glob("*"), self.host_in)
        self.transfers[site, "out"] += len(files)
        return files

    def round(self, sites=None):
        """Carry a round to some sites and back. Their checkers approve whatever waits."""
        for site in self.sites if sites is None else sites:
            self.carry_in(site)
            while "waits for the output checker" in words(self.site(site)):
                assert decide_all(self.sites[site])
            self.carry_out(site)
        return self.host()

    def results(self):
        """Return the latest results that the host has put out, if there are any."""
        move(self.host_out.glob("*-results-*"), self.own.trays.incoming)
        assert not self.own.take_files()
        return self.own.results(self.ticket) if self.own.has_results(self.ticket) else None

    def finish(self):
        for _ in range(30):
            if any(self.host_out.glob("*-results-*")):
                return self.results()
            self.round()
        raise AssertionError(self.status())
