"""The listing of columns travels in the opening exchange, so it has no step."""

from trefed.clients.base import SumClient
from trefed.clients.declaration import Disclosure, Step
from trefed.options.base import Options
from trefed.options.variables import VariablesOptions


class VariablesClient(SumClient[VariablesOptions]):
    """Releases no sum, not even a count of rows."""

    disclosure = Disclosure(
        rounds="none after the opening",
        usual=(0, 0),
        risks=(
            "The name, type and common levels of every column that the policy allows leave "
            "unmasked, site by site.",
        ),
    )

    @classmethod
    def steps(cls, options: Options) -> dict[str, Step]:
        return {}
