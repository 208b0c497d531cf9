"""What may leave a TRE: the site's rules, applied to what each client declares."""

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.clients.declaration import Cells
from trefed.errors import Reason, Refusal
from trefed.privacy.checks import CellCheck
from trefed.protocol import sum_name
from trefed.site.turn import Answer, Turn, current_turn

TOO_MANY_PARAMETERS = Reason(
    "too_many_parameters",
    "the model has too many parameters for its rows (the max_parameters_per_row rule); use fewer "
    "terms or levels",
)


def egress_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Refuse what the site can judge alone, and list the checks that may need pooled counts."""
    reply = call_next(message, context)
    current_turn.get().each(_apply_rules)
    return reply


def _apply_rules(turn: Turn, answer: Answer) -> None:
    if not answer.sums:
        return
    client, record = turn.client(answer), answer.analysis.record
    if client.parameter_count() > turn.site.policy.max_parameters_per_row * len(client.rows):
        raise Refusal(TOO_MANY_PARAMETERS)
    if not record.cleared or any(name.startswith("learned/") for name in answer.task.keep):
        standing = [
            cells for cells in client.standing_cells() if cells.subject not in record.cleared
        ]
        answer.checks += [_cell_check(turn, cells, 0) for cells in standing]
        record.cleared += [cells.subject for cells in standing]
    for position, sums in enumerate(answer.sums):
        answer.checks += [_cell_check(turn, cells, position) for cells in sums.cells]


def _cell_check(turn: Turn, cells: Cells, ask: int) -> CellCheck:
    return CellCheck(
        subject=cells.subject,
        numbers=np.asarray(np.minimum(cells.people, turn.run.keys.highest_min_count), np.int64),
        min_count=turn.site.policy.min_count,
        hides=[sum_name(ask, name) for name in cells.hides],
        known_margin=cells.known_margin,
        merges=cells.merges,
        none_is_small=np.asarray(cells.none_is_small),
    )
