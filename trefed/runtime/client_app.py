"""The ClientApp that every engine runs."""

from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from trefed.clients.accumulator import Accumulator
from trefed.clients.base import SumClient
from trefed.clients.declaration import applicable
from trefed.mods import MODS
from trefed.mods.turn import TurnMod
from trefed.protocol import Ask
from trefed.site.turn import Answer, Turn, current_turn
from trefed.site.types_and_levels import make_offers


def make_client_app(turn_mod: TurnMod) -> ClientApp:
    """Put the analyses' clients behind the mods."""
    app = ClientApp(mods=[turn_mod, *MODS])

    @app.train()
    def answer_request(message: Message, context: Context) -> Message:
        current_turn.get().each(_answer)
        return Message(RecordDict(), reply_to=message)

    return app


def _answer(turn: Turn, answer: Answer) -> None:
    if turn.is_opening:
        answer.part.offers = make_offers(answer.analysis)
    for ask, sums in zip(answer.task.asks, answer.sums, strict=True):
        run_step(turn.client(answer, ask.table), ask, sums)


def run_step(client: SumClient[Any], ask: Ask, sums: Accumulator) -> None:
    """Call a client's `fit`, with the accumulator that the mods have supplied."""
    client.sums = sums
    names = applicable(sums.step.takes, client.options)
    client.fit([ask.parameters[name] for name in names], {"step": ask.step})
    client.sums = None
