"""The numbers whose distributions an analysis may learn under differential privacy."""

from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.clustering import ClusteringOptions
from trefed.options.summaries import ColumnOptions, GroupedOptions


def measured(options: Options) -> list[Node]:
    """Return a summary's or a clustering's columns, or the variables that terms learn from."""
    if isinstance(options, ColumnOptions):
        return list(options.variables)
    if isinstance(options, ClusteringOptions):
        return [item.node for item in options.inputs()]
    return [call.args[0] for call in options.learned()]


def measured_by(options: Options) -> Node | None:
    """Return the factor within whose levels they may be measured."""
    return options.group if isinstance(options, GroupedOptions) else None
