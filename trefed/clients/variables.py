"""The listing of columns travels in the opening exchange, so it has no step."""

from trefed.clients.base import SumClient
from trefed.clients.declaration import Step
from trefed.options.base import Options
from trefed.options.variables import VariablesOptions


class VariablesClient(SumClient[VariablesOptions]):
    """Releases no sum, not even a count of rows."""

    @classmethod
    def steps(cls, options: Options) -> dict[str, Step]:
        return {}
