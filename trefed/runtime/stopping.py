"""Stopping a run. A SuperLink cannot tell researchers apart, so its proxy lets only the host do it.

A researcher's signed order reaches the host as a short run of its own.
"""

import base64

from trefed.errors import FederationError, printable
from trefed.polling import polls
from trefed.privacy.envelope import HOST, EnvelopeError, Post
from trefed.runtime.attempts import cancel_attempt
from trefed.runtime.link.control import Control
from trefed.runtime.link.internals import Status, SubStatus
from trefed.runtime.submission import STUDY, TURNED_AWAY, start_run

STOP = "stop"


def order_stop(control: Control, post: Post, run: str, flower_run: int, patience: float) -> bool:
    """Have the host stop a run, and tell whether it was still going."""
    before = control.find(flower_run)
    if before is None or before.status.status == Status.FINISHED:
        return False
    # It names this attempt at the run, so that no one can use it again on a later one.
    order = start_run(control, post.seal(STOP, run, 0, str(flower_run).encode(), [HOST]))
    for _ in polls(patience):
        taken, target = control.find(order), control.find(flower_run)
        if taken is None or target is None or target.status.status == Status.FINISHED:
            return target is not None and target.status.sub_status == SubStatus.STOPPED
        if taken.status.status == Status.FINISHED:
            said = [data["error"] for kind, data in control.events(taken) if kind == TURNED_AWAY]
            why = printable("".join(said) or taken.status.details)
            raise FederationError(f"the run was not stopped: {why}")
    raise FederationError(
        "the host has not taken the order to stop, and will once `trefed coordinator` is running"
    )


def obey_stop(control: Control, post: Post, sealed: bytes) -> None:
    """Stop a run, if the order and the run's study have the same author."""
    try:
        order = post.open(sealed, STOP)
        if (target := control.find(int(order.content))) is None:
            return
        study = base64.b64decode(target.override_config["submission"].string)
        post.open(study, STUDY, sender=order.sender, run=order.run)
    except (EnvelopeError, ValueError):
        raise FederationError("only the researcher who signed a run can stop it") from None
    control.stop(target.run_id)
    cancel_attempt(study)
