"""A researcher's signature on one run of one study, for exactly one roster."""

import time
from collections.abc import Mapping

from trefed.errors import Reason, Refusal
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Card, Identity
from trefed.protocol import Approval, Open

UNSIGNED = Reason("unsigned", "it answers only a study that a listed researcher has signed")
NOT_LISTED = Reason("not_listed", "its project.toml does not list that researcher")
BAD_SIGNATURE = Reason(
    "bad_signature",
    "the researcher's signature does not match: the study was edited after it was signed, or the "
    "site's project.toml has other keys than the researcher's",
)
EXPIRED = Reason("expired", "the researcher's signature has expired; submit the study again")


def approve(
    run: str, study: str, roster: Mapping[str, Card], name: str, identity: Identity, expires: int
) -> Open:
    """Return the signed opening of a run."""
    signature = identity.sign(_signed(run, study, roster, name, expires))
    approval = Approval(researcher=name, expires=expires, signature=signature)
    return Open(study=study, sites=sorted(roster), approval=approval)


def check_approval(
    run: str, opening: Open, roster: Mapping[str, Card], researchers: Mapping[str, Card]
) -> None:
    """Refuse an opening unless its signature is good, and has not expired."""
    if check_signature(run, opening, roster, researchers).expires < time.time():
        raise Refusal(EXPIRED)


def check_signature(
    run: str, opening: Open, roster: Mapping[str, Card], researchers: Mapping[str, Card]
) -> Approval:
    """Refuse an opening unless a listed researcher signed it, for this run and roster."""
    approval = opening.approval
    if approval is None:
        raise Refusal(UNSIGNED)
    if approval.researcher not in researchers:
        raise Refusal(NOT_LISTED)
    signed = _signed(run, opening.study, roster, approval.researcher, approval.expires)
    if not researchers[approval.researcher].signed(approval.signature, signed):
        raise Refusal(BAD_SIGNATURE)
    return approval


def _signed(run: str, study: str, roster: Mapping[str, Card], name: str, expires: int) -> bytes:
    cards = [[site, card.signing_key, card.exchange_key] for site, card in sorted(roster.items())]
    return digest("approval", run, study, cards, name, expires)
