"""Each site's fit is a branch that runs the model's own client, so this one has no step."""

from trefed.clients.base import SumClient
from trefed.clients.declaration import Disclosure, Step
from trefed.options.base import Options
from trefed.options.by_site import BySiteOptions


class BySiteClient(SumClient[BySiteOptions]):
    """Releases no sum of its own."""

    disclosure = Disclosure(
        rounds="those of the model again, shared by all the sites' fits", usual=(0, 0)
    )

    @classmethod
    def steps(cls, options: Options) -> dict[str, Step]:
        return {}
