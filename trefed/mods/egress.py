"""What may leave a TRE: the site's rules, applied to what each client declares."""

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.arrays import AnyArray
from trefed.errors import Reason, Refusal
from trefed.protocol import sum_name
from trefed.site.checker_view import show_asks
from trefed.site.turn import Answer, Turn, current_turn

NO_CELLS_NAMED = Reason(
    "no_cells_named",
    "the method does not say which people are behind its sum '{subject}'; its step must call "
    "`rests_on`, or declare `no_cells`",
)


def egress_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """List each reply's checks, and what the site finds wrong with it by itself."""
    reply = call_next(message, context)
    turn = current_turn.get()
    with np.errstate(all="ignore"):
        turn.each(_apply_rules)
    return reply


def _apply_rules(turn: Turn, answer: Answer) -> None:
    if not answer.sums:
        return
    analysis, policy = answer.analysis, turn.site.policy
    client, record = turn.client(answer), analysis.record
    if policy.review != "automated":
        answer.shown = show_asks(client, answer.task.asks, answer.sums)
    if analysis.options.privacy:
        # The noise protects people, and a rule that looked at the data would give them away.
        return
    by_table = [analysis.rules(turn.client(answer, table), table) for table in analysis.tables]
    if not record.cleared or answer.task.learned:
        before = record.cleared
        for rules in by_table:
            record.cleared = list(before)
            answer.checks += rules.standing(record.cleared)
    for position, (ask, sums) in enumerate(zip(answer.task.asks, answer.sums, strict=True)):
        rules = by_table[ask.table]
        if unaccounted := sums.unaccounted():
            raise Refusal(NO_CELLS_NAMED, f"{sums.step.name}.{unaccounted[0]}")
        answer.checks += [rules.cells(cells, position, ask.table) for cells in sums.cells]
        answer.checks += [rules.summed(summed, position) for summed in sums.summed]
        names = [sum_name(position, name) for name in sums.values]
        if sums.fit_weights is not None:
            answer.checks.append(rules.fits(sums.fit_weights, names))
        for declared in sums.row_weights:
            is_void = sums.step.trial and not all(map(_is_finite, sums.values.values()))
            # Sums outside the model's domain are withheld in any case.
            weights = None if is_void else declared
            # An honest search overshoots at times, and steps back when it is told nothing.
            can_step_back = sums.step.trial and policy.review != "manual"
            answer.checks.append(rules.weights(weights, names if can_step_back else []))


def _is_finite(array: AnyArray) -> bool:
    return array.dtype == object or bool(np.isfinite(array).all())
