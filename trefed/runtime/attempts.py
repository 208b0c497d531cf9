"""Each of a researcher's envelopes starts a run once, since others can copy it from a SuperLink."""

import time
from collections.abc import Collection
from pathlib import Path

from trefed.errors import FederationError
from trefed.privacy.envelope import read_envelope
from trefed.privacy.hashing import digest
from trefed.runtime.link.internals import get_flwr_home

# By then a study's signature has expired, so a copy can only resume a run that the host keeps.
KEEP_ATTEMPTS_FOR = 365 * 24 * 3600


def begin_attempt(study: bytes) -> None:
    """Use up a study's envelope. Its researcher seals another to resume the run."""
    try:
        _mark(study, "x")
    except FileExistsError:
        raise FederationError(
            "this is a copy of an earlier submission; its researcher can resume the run with "
            "`trefed attach`"
        ) from None


def cancel_attempt(study: bytes) -> None:
    """Use up the envelope of a run that is stopped, which the host may never have begun."""
    _mark(study, "w")


def tidy_attempts(kept: Collection[str]) -> None:
    """Forget the old attempts, except those at runs that are `kept`."""
    for mark in _marks().iterdir():
        if time.time() - mark.stat().st_mtime > KEEP_ATTEMPTS_FOR and mark.read_text() not in kept:
            mark.unlink()


def _mark(study: bytes, mode: str) -> None:
    """The same envelope can be packed in many ways, but its ciphertext is signed."""
    envelope = read_envelope(study)
    with (_marks() / digest("attempt", envelope.ciphertext).hex()).open(mode) as mark:
        mark.write(envelope.run)


def _marks() -> Path:
    folder = get_flwr_home() / "trefed" / "attempts"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
