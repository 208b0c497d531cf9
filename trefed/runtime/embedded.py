"""The default engine: an in-process Grid, with the sites in threads."""

import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from typing import NoReturn

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from threadpoolctl import ThreadpoolController

from trefed.analyses import strategies_for
from trefed.data.dataset import Dataset
from trefed.data.site_tables import ONLY_TABLE
from trefed.mods.turn import TurnMod
from trefed.options.study import Study
from trefed.privacy.identity import Identity
from trefed.privacy.policy import Policy
from trefed.results.study import StudyResults
from trefed.runtime.client_app import make_client_app
from trefed.runtime.cores import CORES
from trefed.runtime.link.internals import TaskIdentity
from trefed.site.site import Site
from trefed.site.store import Store
from trefed.strategies.loop.study_strategy import Progress, StudyStrategy

_FIRST_NODE = 2  # Flower keeps 1 for the SuperLink.


def simulated_sites(
    datasets: Mapping[str, Dataset | Mapping[str, Dataset]], policy: Policy
) -> list[Site]:
    """Make a site in memory for each dataset or mapping of them, with keys that the others pin."""
    held = {k: v if isinstance(v, Mapping) else {ONLY_TABLE: v} for k, v in datasets.items()}
    identities = {site: Identity.generate() for site in datasets}
    roster = {site: identity.card for site, identity in identities.items()}
    return [
        Site(site, identities[site], roster, held[site], policy, Store(None), simulated=True)
        for site in datasets
    ]


class EmbeddedGrid(Grid):
    """Runs each site's ClientApp in this process. Close it to end its threads."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self.sites = dict(enumerate(sites, _FIRST_NODE))
        self._mods = {node: TurnMod(self._site_for) for node in self.sites}
        self._apps = {node: make_client_app(mod) for node, mod in self._mods.items()}
        # A few sites share the cores evenly only if all run at once. Many would just contend.
        threads = len(self.sites) if len(self.sites) <= 2 * CORES else CORES
        self._threads = ThreadPoolExecutor(threads or 1, "trefed-site")
        self._replies: dict[str, Future[Message]] = {}
        try:
            _ = TaskIdentity.run_id
        except RuntimeError:
            # Message() reads these, and only Flower's own runtimes set them.
            TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1

    def run_study(
        self, study: Study, progress: Callable[[Progress], None] = lambda progress: None
    ) -> StudyResults:
        """Run a study to its end."""
        names = [site.name for site in self.sites.values()]
        strategy = StudyStrategy(study, strategies_for(study), names, progress)
        # Products are of small blocks. More threads gain little, and stall on a busy machine.
        with _thread_pools().limit(limits=1, user_api="blas"):
            strategy.start(self)
        self.restart()
        return strategy.results()

    def restart(self) -> None:
        """Have every site forget all but what it has stored."""
        for mod in self._mods.values():
            mod.forget()

    def close(self) -> None:
        """End the sites' threads."""
        self._threads.shutdown(cancel_futures=True)

    def get_node_ids(self) -> list[int]:
        return list(self.sites)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            # Flower's own grids set the id this way.
            ids.append(uuid.uuid4().hex)
            vars(message.metadata)["_message_id"] = ids[-1]
            node = message.metadata.dst_node_id
            context = Context(message.metadata.run_id, node, {}, RecordDict(), {})
            self._replies[ids[-1]] = self._threads.submit(self._apps[node], message, context)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        asked = list(message_ids)
        wait([self._replies[name] for name in asked], timeout=0.5)
        return [self._replies.pop(name).result() for name in asked if self._replies[name].done()]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return [self._replies.pop(name).result(timeout) for name in self.push_messages(messages)]

    def _site_for(self, context: Context) -> Site:
        return self.sites[context.node_id]

    def _unsupported(self, *args: object, **kwargs: object) -> NoReturn:
        raise NotImplementedError("the embedded engine has no SuperLink")

    set_run = create_message = _unsupported
    run = property(_unsupported)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
