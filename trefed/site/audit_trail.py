"""What the audit log says of one turn, and the operator's log of each study."""

import hashlib
from collections import Counter
from typing import Any

import numpy as np

from trefed.arrays import AnyArray
from trefed.errors import printable
from trefed.protocol import Coefficients, Fitted, Part, Task
from trefed.site.audit import Audit
from trefed.site.run import SiteRun
from trefed.site.turn import Turn, log

# A larger array is logged by its shape and digest.
_MOST_VALUES = 256


def log_turn(turn: Turn, request: bytes, reply: bytes) -> None:
    """Log what came in, what was decided and what is about to leave.

    A call for a reply that is still waiting for a person changes nothing, and is not logged.
    """
    audit, run = Audit(turn.site.store), turn.run
    place: dict[str, Any] = {"run": run.id, "round": turn.request.round}
    if turn.is_opening:
        if turn.site.store.folder:
            log.info("%s", printable(_study_line(run)))
        audit.add(
            "ingress",
            f"a study from {run.researcher or 'an unsigned request'}",
            **place,
            researcher=run.researcher,
            dataset=run.dataset_name,
            sites=run.record.opening.sites,
            study=run.record.opening.study,
            policy=turn.site.policy.model_dump(),
            request=request.hex(),
        )
        audit.add("egress", "the site's signed key for the run", **place)
    elif turn.request.greetings and not turn.is_again:
        audit.add("ingress", "the sites' signed keys for the run", **place)
    sent = {"reply_sha256": hashlib.sha256(reply).hexdigest(), "reply_bytes": len(reply)}
    for name, answer in turn.answers.items():
        here, part = place | {"analysis": name}, answer.part
        if part.refused and not answer.sums and not answer.was_pending:
            # What was turned away at the door could be anything, and of any size.
            taken = {}
            audit.add("ingress", "a task that was not taken in", **here, request=request.hex())
        elif taken := taken_in(answer.task):
            steps = dict.fromkeys(ask.step for ask in answer.task.asks)
            summary = ", ".join([*steps, *(key for key in taken if key != "asks")])
            audit.add("ingress", summary, **here, **taken, request=request.hex())
        decisions = answer.decisions + ([f"refused: {part.refused}"] if part.refused else [])
        if decisions:
            audit.add("decision", "; ".join(decisions), **here, withheld=answer.withheld)
        if decisions or taken or part.status != "review":
            summary, details = leaving(part, run.study.secure_aggregation)
            audit.add("egress", summary, **here, **details, **sent)


def _study_line(run: SiteRun) -> str:
    methods = Counter(options.method for options in run.study.analyses.values())
    listed = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in methods.items())
    who = run.researcher or "an unsigned request"
    return f"study {run.id[:8]} from {who}, on dataset '{run.dataset_name}': {listed}"


def taken_in(task: Task) -> dict[str, Any]:
    """Return what a task brings, by its name in the log."""
    asks = [
        {"step": ask.step, "parameters": {k: _described(v) for k, v in ask.parameters.items()}}
        for ask in task.asks
    ]
    taken = {
        "levels named so far": task.naming and task.naming.known,
        "tokens of common levels": task.naming and len(task.naming.proofs),
        "levels": task.levels,
        "predictors": {name: _fitted(one) for name, one in task.predictors.items()},
        "learned": {call: _described(state) for call, state in task.learned.items()},
        "kept": {name: _described(array) for name, array in task.keep.items()},
        "kept for later tables": [
            {name: _described(array) for name, array in keep.items()}
            for keep in task.later_keeps
            if keep
        ],
        "asks": asks,
        "sealed counts": [sealed.site for sealed in task.relay],
        "ruling": task.ruling and task.ruling.model_dump(exclude={"relay"}, exclude_defaults=True),
        "a call to blur": task.blurring and task.blurring.model_dump(),
        "results": task.finished and task.finished.model_dump(exclude={"figures", "model"}),
    }
    return {name: value for name, value in taken.items() if value}


def _fitted(fitted: Fitted) -> dict[str, Any]:
    shown = {"beta": _described(fitted.beta)} if isinstance(fitted, Coefficients) else {}
    return {"kind": fitted.kind, **shown, "sha256": hashlib.sha256(fitted.pack()).hexdigest()}


def _described(array: AnyArray) -> Any:
    if array.size <= _MOST_VALUES and np.isfinite(array).all():
        return array.tolist()
    return {"shape": array.shape, "sha256": hashlib.sha256(array.tobytes()).hexdigest()}


def leaving(part: Part, masked: bool) -> tuple[str, dict[str, Any]]:
    """Return a summary of what a part holds, and the details."""
    words: list[str] = [part.status]
    details: dict[str, Any] = {}
    if part.offers:
        words.append("types and common levels")
        details["offers"] = {label: offer.model_dump() for label, offer in part.offers.items()}
    if part.tokens:
        words.append("masked tokens of unnamed levels")
    if part.share:
        words.append("masked sums" if masked else "unmasked sums")
        details["sums"] = {slot.name: slot.shape for slot in part.share.slots}
    if part.is_owed:
        words.append("sent before their pooled counts are checked")
    if part.sealed:
        words.append("counts sealed for the other sites")
    if part.measured:
        words.append("combinations sealed for the other sites")
        details["measures"] = part.measured.labels
    if part.tried:
        words.append("masked trials of the other sites' combinations")
    if part.consent:
        words.append("consent to exact figures" if part.consent.exact else "a key for noise")
    if part.release:
        words.append(f"the checker's choice of {part.release} figures")
    return ", ".join(words), details
