"""This site's own part in a finished result, for its checker alone. None of this leaves."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from trefed.arrays import Floats
from trefed.clients.base import SumClient
from trefed.errors import AnalysisError, Refusal
from trefed.predictors.received import predictor_of
from trefed.protocol import AnyFitted, Packed

if TYPE_CHECKING:
    from trefed.clients.learning.learner import LearnerClient

_MOST_LEVELS = 50
# Of people who were not trained on, the share that a careful accuser would wrongly name.
FALSE_ALARMS = 0.05


class Recall(Packed):
    """How well a model's errors tell the people that it was trained on from those `held_out`.

    This is the loss attack of Yeom et al. (2018). `auc` is the chance that a trained person's mean
    loss is below a held-out person's, with ties as a half, and `error` is its standard error if
    the model remembers nothing. `caught` is the share of trained people whose loss is below that
    of all but `FALSE_ALARMS` of the held-out.
    """

    trained: int
    held_out: int
    auc: float
    error: float
    caught: float

    @classmethod
    def of(cls, trained: Floats, held_out: Floats) -> "Recall":
        """Compare the two groups' losses."""
        n, m, ordered = len(trained), len(held_out), np.sort(held_out)
        below = np.searchsorted(ordered, trained, "left") + np.searchsorted(
            ordered, trained, "right"
        )
        return cls(
            trained=n,
            held_out=m,
            auc=1 - float(below.mean()) / (2 * m),
            error=((n + m + 1) / (12 * n * m)) ** 0.5,
            caught=float((trained < ordered[int(FALSE_ALARMS * m)]).mean()),
        )


class OwnPart(Packed):
    """`levels` counts the people in each level of each factor.

    A result that `is_model` has its `recall`, unless no one here was held out or it was not sent.
    """

    rows: int
    people: int
    levels: dict[str, dict[str, int]] = {}
    is_model: bool = False
    recall: Recall | None = None


def own_part(client: SumClient[Any], model: AnyFitted | None) -> OwnPart:
    """Count this site's people, and try a large model on them."""
    rows, inputs = client.rows, {item.node.label: item.node for item in client.options.inputs()}
    part = OwnPart(
        rows=len(rows),
        people=rows.count_people(np.ones(len(rows), bool)),
        is_model=len(rows) > 0 and client.disclosure.is_large_model,
    )
    for label, names in rows.levels.items():
        if label in inputs and len(names) <= _MOST_LEVELS:
            people = rows.people_by(rows.codes(inputs[label]), len(names)).tolist()
            part.levels[label] = dict(zip(names, people, strict=True))
    if part.is_model and model and model.kind == client.options.predicts:
        with suppress(AnalysisError, Refusal), np.errstate(all="ignore"):
            part.recall = _recall(cast("LearnerClient[Any]", client), model)
    return part


def _recall(client: "LearnerClient[Any]", model: AnyFitted) -> Recall | None:
    from trefed.stats.learning.losses import row_losses

    predictor, rows = predictor_of(client.options, model), client.rows
    if not (predictor.is_sound() and len(client.held_out) and len(client.training)):
        return None
    losses = row_losses(client.options.family, client.y, predictor.response(rows))
    people = np.arange(len(rows)) if rows.people is None else rows.people
    _, first, codes = np.unique(people, return_index=True, return_inverse=True)
    means, is_held_out = np.bincount(codes, losses) / np.bincount(codes), client.is_held_out[first]
    return Recall.of(means[~is_held_out], means[is_held_out])
