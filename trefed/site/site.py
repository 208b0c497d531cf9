"""One TRE: everything that its operator decides, and nothing that a request can change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from trefed.data.dataset import Dataset
from trefed.errors import Reason, Refusal, nearest
from trefed.privacy.envelope import Post
from trefed.privacy.hashing import derive
from trefed.privacy.identity import Card, Identity
from trefed.privacy.policy import Policy
from trefed.site.clerk import Clerk
from trefed.site.history import History
from trefed.site.store import Store

NO_DATASET = Reason("no_dataset", "it has no dataset '{subject}'")
WHICH_DATASET = Reason("which_dataset", "it holds several datasets; name one under [cohort]")

_DRAWS = "draws"


@dataclass
class Site:
    """`roster` pins the card of every site in the project, this one included.

    A `simulated` site's only dataset answers to any name. If it lists no `researchers`, it
    needs no signature on a study. It waits for a person only if its policy states a `review` mode.
    With a `post`, it deals only in envelopes, and only with the host that is pinned there.
    """

    name: str
    identity: Identity
    roster: Mapping[str, Card]
    datasets: Mapping[str, Dataset]
    policy: Policy
    store: Store
    simulated: bool = False
    researchers: Mapping[str, Card] = field(default_factory=dict)
    post: Post | None = None
    clerk: Clerk | None = None

    def __post_init__(self) -> None:
        if self.simulated and "review" not in self.policy.model_fields_set:
            self.policy = self.policy.model_copy(update={"review": "automated"})

    @cached_property
    def history(self) -> History:
        """What it has released."""
        return History(self.store)

    @property
    def draws_secret(self) -> bytes:
        """What keeps its random draws from a researcher. A simulated site's can be repeated."""
        if self.simulated:
            return derive(b"simulated", "draws", self.name)
        return self.store.secret(_DRAWS) or _first_draws_secret(self.name, self.identity)

    @property
    def needs_approval(self) -> bool:
        """Whether it answers only signed studies."""
        return bool(self.researchers) or not self.simulated

    def dataset_name(self, asked: str | None) -> str:
        """Return the name of the dataset that a study means."""
        asked = None if self.simulated and len(self.datasets) == 1 else asked
        if asked is None and len(self.datasets) > 1:
            raise Refusal(WHICH_DATASET)
        return next(iter(self.datasets)) if asked is None else self.held(asked)

    def held(self, name: str) -> str:
        """Return a name, unless it has no such dataset."""
        if name not in self.datasets:
            raise Refusal(NO_DATASET, name, nearest(name, self.datasets))
        return name


def keep_secrets(store: Store, name: str, identity: Identity | None) -> None:
    """Put the keys of a site's noise and draws in its store, to outlive its key and be backed up.

    With new ones, a repeated question would get fresh noise, which could be averaged away.
    """
    _ = History(store).secret
    if identity:
        store.keep_secret(_DRAWS, _first_draws_secret(name, identity))


def _first_draws_secret(name: str, identity: Identity) -> bytes:
    return derive(identity.seed, "draws", name)
