"""The ClientApp that every engine runs."""

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from trefed.clients.declaration import applicable
from trefed.privacy.mods import MODS
from trefed.privacy.mods.turn import TurnMod
from trefed.site.offers import make_offers
from trefed.site.turn import Answer, Turn, current_turn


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
        client = turn.client(answer)
        client.sums = sums
        names = applicable(sums.step.takes, client.options)
        client.fit([ask.parameters[name] for name in names], {"step": ask.step})
        client.sums = None
