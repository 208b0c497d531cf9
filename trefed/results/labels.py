"""What a paper calls a study's variables and their levels."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from trefed.errors import StudyError
from trefed.formula.syntax import Node, column, parse
from trefed.formula.time_scales import SINCE, TIME_SCALES, TimeScale
from trefed.options.study import Setting

# These calls change how a variable is coded, and not what it is.
_CODINGS = ("I", "factor", "C", "relevel", "as.factor", "as.numeric", "ns", "bs", "poly", "cut")
_SIGNS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥", "<": "<", ">": ">"}
_TIME_UNIT = re.compile("years|months|weeks|days|hours", re.IGNORECASE)
_NAME = re.compile(
    r"""`(?P<quoted>[^`]+)`|"[^"]*"|'[^']*'|(?<![\w.])(?P<plain>[^\W\d][\w.]*+)(?!\(|=[^=])"""
)


@dataclass(frozen=True)
class Labels:
    """Labels by the study's names. What has none keeps its name."""

    variables: Mapping[str, str]
    levels: Mapping[str, Mapping[str, str]]
    units: Mapping[str, str]

    @classmethod
    def in_setting(cls, setting: Setting) -> Self:
        """Gather a study's labels."""
        variables = setting.variables.items()
        return cls(
            {name: variable.label for name, variable in variables if variable.label},
            {name: variable.labels for name, variable in variables if variable.labels},
            {name: variable.unit for name, variable in variables if variable.unit},
        )

    def __bool__(self) -> bool:
        return bool(self.variables or self.levels)

    def of(self, variable: Node | str) -> str:
        """Name a variable, or an expression or a condition with its variables' labels in it."""
        node = self._node(variable)
        text, inner = variable if isinstance(variable, str) else node.label, _uncoded(node)
        if inner.kind == "name":
            return self.variables.get(inner.value, text)
        if inner.calls(*TIME_SCALES):
            return self._of_scale(TimeScale.of(inner))
        if not self.variables.keys() & node.columns():
            return text
        if node.calls("I") and node.args:
            return self.of(node.args[0])
        if node.kind == "infix" and node.value == ":":
            return " × ".join(map(self.of, node.args))

        def labelled(match: re.Match[str]) -> str:
            return self.variables.get(match["quoted"] or match["plain"], match[0])

        return _NAME.sub(labelled, text)

    def _of_scale(self, scale: TimeScale) -> str:
        origin = self.of(scale.origin) if scale.origin else "entry"
        return {
            SINCE: f"after {origin}",
            "age_band": "attained age",
            "period": "calendar period",
            "time_band": f"time since {origin}",
        }[scale.call.value]

    def condition(self, condition: Node | str) -> str:
        """Put a condition into words, as far as its variables or their levels have labels."""
        node = self._node(condition)
        if not (self.variables.keys() | self.levels.keys()) & set(node.columns()):
            return self.of(condition)
        if node.kind == "infix" and node.value in ("&", "&&", "and"):
            sides = [(self.condition(side), side.binding < node.binding) for side in node.args]
            return " and ".join(f"({text})" if is_loose else text for text, is_loose in sides)
        if node.kind == "infix" and node.value in ("|", "||", "or"):
            return " or ".join(map(self.condition, node.args))
        if node.kind == "infix" and node.value in _SIGNS and node.args[0].kind == "name":
            subject, other = node.args
            is_level = node.value in ("==", "!=") and other.kind in ("text", "number")
            value = self.level(subject, other.value) if is_level else self.of(other)
            return f"{self.of(subject)} {_SIGNS[node.value]} {value}"
        return self.of(condition)

    def time(self, variable: Node) -> str:
        """Name a time axis. A name such as `et` tells a reader nothing, but `years` does."""
        if self.has(variable):
            return self.with_unit(variable)
        unit = _TIME_UNIT.search(variable.label) if variable.kind == "name" else None
        known = self.units.get(variable.label) or (unit and unit[0].lower())
        return f"Time ({known})" if known else "Time"

    def bare(self, variable: Node | str) -> str:
        """Name a variable without the call that codes it, labelled or not."""
        return self.of(_uncoded(self._node(variable)))

    def with_unit(self, variable: Node | str) -> str:
        """Name a number for an axis or a row, with its unit if the study gives one."""
        node = self._node(variable)
        unit = self.units.get(node.value) if node.kind == "name" else None
        return f"{self.of(variable)} ({unit})" if unit else self.of(variable)

    def level(self, variable: Node | str, level: str) -> str:
        """Name one of a factor's levels."""
        node = _uncoded(self._node(variable))
        named = {"0": "no", "1": "yes"} if node.calls(SINCE) else self.levels.get(node.label, {})
        return named.get(level, level)

    def group(self, levels: Mapping[str, str], equals: str = "=") -> str:
        """Name the people who have some levels of some factors."""
        return ", ".join(
            f"{self.of(name)}{': ' if self.has(name) else equals}{self.level(name, level)}"
            for name, level in levels.items()
        )

    def has(self, variable: Node | str) -> bool:
        """Tell whether a variable has a label of its own."""
        node = _uncoded(self._node(variable))
        return node.label in self.variables or node.calls(*TIME_SCALES)

    def _node(self, variable: Node | str) -> Node:
        if not isinstance(variable, str):
            return variable
        if variable not in self.variables and variable not in self.levels:
            with suppress(StudyError):
                return parse(variable)
        return column(variable)


def _uncoded(node: Node) -> Node:
    while node.calls(*_CODINGS) and node.args:
        node = node.args[0]
    return node
