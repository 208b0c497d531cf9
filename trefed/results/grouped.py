"""What summaries by several factors share."""

import math
from typing import Any, Self

from trefed.options.summaries import GroupedOptions
from trefed.results.base import Result


class GroupedResult(Result):
    """A combination of levels that no one has must look like one that a few have."""

    options: GroupedOptions
    groups: dict[str, Any]

    @property
    def lacks_a_group(self) -> bool:
        """Whether some combination of the levels of `by` is not shown."""
        if len(self.options.by_names) < 2 or self.options.privacy:
            return False
        shown = [self.options.levels_in(group) for group in self.groups]
        sizes = [len({levels.get(name) for levels in shown}) for name in self.options.by_names]
        return math.prod(sizes) != len(shown)

    def small_parts(self, min_count: int) -> set[str]:
        return {""} if self.lacks_a_group else set()

    def without_small(self, min_count: int) -> Self:
        blank = self.lacks_a_group and not self.dropped
        return self.model_copy(update={"dropped": None}) if blank else self

    def notes(self) -> list[str]:
        left_out = (
            "A combination of levels that is not shown has no one or too few people (the min_count "
            "rule). Any rows that it has are dropped."
        )
        return super().notes() + [left_out] * self.lacks_a_group
