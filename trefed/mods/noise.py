"""Differential privacy at the site: clip each person's part, pay, and add noise before masking."""

from importlib.util import find_spec

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable

from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST
from trefed.clients.declaration import Step, Value
from trefed.clients.private.base import PrivateClient
from trefed.clients.private.clipping import ClippingAccumulator
from trefed.clients.private.sampling import Sampled, SamplingAccumulator, has_samples
from trefed.errors import Reason, Refusal
from trefed.privacy.noise import add_noise, noise_sd
from trefed.protocol import NOISE, NORMS, Refused
from trefed.site.ledger import Charge, Ledger
from trefed.site.sampled_releases import SampledReleases, take_release
from trefed.site.turn import Answer, Turn, current_turn

NO_NOISE = Reason(
    "no_noise",
    "it cannot add noise; install trefed there with the `privacy` extra, as 'trefed[privacy]'",
)
# Shares that add up to 1 may pass it by rounding, so each buys this much less.
_WHOLE = 1 + 1e-9


def noise_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Make everything that an analysis with `privacy` releases differentially private."""
    turn = current_turn.get()
    _check_budget(turn)
    turn.each(_pay_and_clip)
    reply = call_next(message, context)
    turn.each(_add_noise)
    return reply


def _charge(turn: Turn, answer: Answer) -> Charge | None:
    privacy = answer.analysis.options.privacy
    if privacy is None:
        return None
    samples = any(map(has_samples, answer.analysis.steps.values()))
    return Charge(turn.run.id, answer.analysis.name, privacy.epsilon, privacy.delta, samples)


def _check_budget(turn: Turn) -> None:
    """Refuse a study's private analyses at the opening if the site cannot pay for them all."""
    paying = (a for a in turn.answers.values() if a.opens and a.analysis.is_chosen)
    opening = [(answer, charge) for answer in paying if (charge := _charge(turn, answer))]
    if not opening:
        return
    try:
        if not all(map(find_spec, ("opendp", "dp_accounting"))):
            raise Refusal(NO_NOISE)
        for dataset in {name for answer, _ in opening for name in answer.analysis.datasets_read}:
            due = [charge for answer, charge in opening if dataset in answer.analysis.datasets_read]
            Ledger(turn.site.store).check(dataset, due, turn.site.policy.budget)
    except Refusal as refusal:
        for answer, _ in opening:
            answer.refuse(Refused.of(refusal))


def _pay_and_clip(turn: Turn, answer: Answer) -> None:
    asks, record, charge = answer.task.asks, answer.analysis.record, _charge(turn, answer)
    if any(bool(ask.spend) != bool(charge) for ask in asks):
        raise Refusal(BAD_REQUEST, "(spend)")
    if not asks or not charge:
        return
    share = _share_due(turn, answer, charge)
    if not 0 < record.spent + share <= _WHOLE:
        raise Refusal(BAD_REQUEST, "(spend)")
    if not record.spent and answer.analysis.is_chosen:
        # The ledger and the reply are committed together, before the reply leaves.
        ledger, budget = Ledger(turn.site.store), turn.site.policy.budget
        for dataset in answer.analysis.datasets_read:
            ledger.check(dataset, [charge], budget)
        for dataset in answer.analysis.datasets_read:
            ledger.charge(dataset, charge, budget)
        answer.decisions.append(f"charged epsilon {charge.epsilon:g}, delta {charge.delta:g}")
    record.spent += share

    client = turn.client(answer)
    if not isinstance(client, PrivateClient):
        raise TypeError("an analysis with privacy needs a PrivateClient")
    answer.sums = [
        client.accumulator(sums.step, {k: v.shape for k, v in sums.values.items()}, ask.spend)
        for ask, sums in zip(asks, answer.sums, strict=True)
    ]


def _share_due(turn: Turn, answer: Answer, charge: Charge) -> float:
    """Add up a task's shares. Only a sum that the client samples gets credit for sampling."""
    due = 0.0
    for ask, sums in zip(answer.task.asks, answer.sums, strict=True):
        for name, spend in ask.spend.items():
            if name not in sums or isinstance(sums.step.releases[name], Sampled) != bool(
                spend.sampling
            ):
                raise Refusal(BAD_REQUEST, "(spend)")
            if spend.sampling:
                due += take_release(turn.site.store, charge, spend, charge.cost / _WHOLE)
            else:
                due += spend.share + spend.norms_share
    return due


def _add_noise(turn: Turn, answer: Answer) -> None:
    charge = _charge(turn, answer)
    if charge:
        # Under masking no one sees less than the honest sites' noise together. Sampling
        # still counts, since each release is one sample's sum and no site steps on its own noise.
        masked = turn.run.study.secure_aggregation and answer.sums
        sharing = _honest_among_chosen(turn, answer) if masked else 1
        series = SampledReleases.stored(turn.site.store, charge) if charge.samples else None
        answer.sums = [_noised(sums, charge.cost / _WHOLE, series, sharing) for sums in answer.sums]


def _honest_among_chosen(turn: Turn, answer: Answer) -> int:
    """A site that is not chosen adds no noise, and may be one of the honest ones."""
    everyone = len(turn.site.roster)
    silent = everyone - len(answer.analysis.sites)
    return max(min(turn.run.keys.honest_sites, everyone) - silent, 1)


def _noised(
    sums: Accumulator, cost: float, series: SampledReleases | None, sharing: int
) -> Accumulator:
    """Return the sums that were paid for, each with noise and with that noise's variance."""
    if not isinstance(sums, ClippingAccumulator):
        raise TypeError("only clipped sums can be made private")
    declared, values = {}, {}
    for name, spend in sums.spend.items():
        value, whole = sums.step.releases[name], cost
        if spend.sampling:
            if series is None or not isinstance(sums, SamplingAccumulator):
                raise TypeError("a sampled sum needs a SamplingClient")
            # The sum and its histogram are together one release with the series' noise.
            whole = series.noise**-2 / series.share
        sizes = Value(f"a histogram of the sizes of the contributions to: {value.meaning}")
        for label, meaning, exact, sensitivity, share in (
            (name, value, sums.values[name], sums.sensitivity(name), spend.share),
            (
                name + NORMS,
                sizes,
                sums.norms[name],
                sums.norms_sensitivity(name),
                spend.norms_share,
            ),
        ):
            if share:
                sd = noise_sd(sensitivity, exact.size, share * whole) / sharing**0.5
                declared[label], values[label] = meaning, add_noise(exact, sensitivity, sd)
                declared[label + NOISE] = Value("the variance of the noise that this site added")
                values[label + NOISE] = np.array(sd**2)
    noised = Accumulator(Step(sums.step.name, sums.step.meaning, sums.step.takes, declared), {})
    noised.values = values
    return noised
