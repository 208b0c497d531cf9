"""Each of a researcher's envelopes starts a run once, since others can copy it from a SuperLink."""

from pathlib import Path

from trefed.errors import FederationError
from trefed.privacy.envelope import read_envelope
from trefed.privacy.hashing import digest
from trefed.runtime.link.internals import get_flwr_home


def begin_attempt(study: bytes) -> None:
    """Use up a study's envelope. Its researcher seals another to resume the run."""
    try:
        _mark(study).touch(exist_ok=False)
    except FileExistsError:
        raise FederationError(
            "this is a copy of an earlier submission; its researcher can resume the run with "
            "`trefed attach`"
        ) from None


def cancel_attempt(study: bytes) -> None:
    """Use up the envelope of a run that is stopped, which the host may never have begun."""
    _mark(study).touch()


def _mark(study: bytes) -> Path:
    """The same envelope can be packed in many ways, but its ciphertext is signed."""
    folder = get_flwr_home() / "trefed" / "attempts"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder / digest("attempt", read_envelope(study).ciphertext).hex()
