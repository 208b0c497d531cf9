"""The rows of a summary by several factors."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from trefed.clients.base import SumClient
from trefed.data.rows import Rows
from trefed.options.summaries import GroupedOptions

GroupedOptionsT = TypeVar("GroupedOptionsT", bound=GroupedOptions)


class GroupedClient(SumClient[GroupedOptionsT]):
    """Drops a combination that is too rare to be named. A refusal would tell it from none."""

    def _usable_rows(self, rows: Rows) -> Rows:
        group = self.options.group
        if group is None or len(self.options.by_names) < 2:
            return rows
        is_rare = rows.known_codes(group).is_null().to_numpy()
        if not is_rare.any():
            return rows
        return replace(
            rows.take(np.flatnonzero(~is_rare)),
            dropped=np.concatenate([rows.dropped, rows.persons[is_rare]]),
            eligible=rows.positions if rows.eligible is None else rows.eligible,
        )
