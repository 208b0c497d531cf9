"""What a researcher hands the host, and what comes back. All of it travels in envelopes."""

import base64
import os
import time
import zlib
from typing import Any, Literal, Self

from pydantic import model_validator

from trefed import __version__
from trefed.errors import FederationError
from trefed.privacy.approval import approve
from trefed.privacy.envelope import HOST, EnvelopeError, Post
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Identity
from trefed.protocol import Open, Packed
from trefed.runtime.bundle import app_config, bundle
from trefed.runtime.link.control import Control
from trefed.runtime.project import Project
from trefed.strategies.loop.transport import Patience

STUDY = "study"
# The kinds of event in a run's stream, and of the envelopes in them.
PROGRESS, RESULTS, FAILED = "trefed.progress", "trefed.results", "trefed.failed"
# The one event that is not sealed, since the host could not tell whose study it was.
TURNED_AWAY = "trefed.turned-away"


class Submission(Packed):
    """One signed run of a study."""

    format: Literal[2] = 2
    version: str
    nonce: bytes
    reply_key: bytes
    opening: Open
    patience: Patience

    @model_validator(mode="before")
    @classmethod
    def _from_first_format(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("format") == 1:
            return {k: v for k, v in given.items() if k not in ("format", "node_keys")}
        return given

    @classmethod
    def sign(
        cls, study: str, project: Project, name: str, identity: Identity, patience: Patience
    ) -> Self:
        """Sign a new run of a study, which sites will start only until it expires."""
        signed = cls(
            version=__version__,
            nonce=os.urandom(16),
            reply_key=bytes.fromhex(identity.card.exchange_key),
            opening=Open(study=study, sites=[]),
            patience=patience,
        )
        expires = int(time.time()) + project.valid_for
        signed.opening = approve(signed.run, study, project.sites, name, identity, expires)
        return signed

    @property
    def run(self) -> str:
        """The run's id. The researcher signs it, so no one else can redirect the results."""
        return digest("run id", self.nonce, self.reply_key, self.opening.study)[:16].hex()

    @property
    def researcher(self) -> str:
        """The name that it is signed with."""
        return self.opening.approval.researcher if self.opening.approval else ""

    def seal(self, researcher: Post) -> bytes:
        """Return the submission as only the host can open it."""
        return researcher.seal(STUDY, self.run, 0, self.pack(), [HOST])

    def told(self, researcher: Post, kind: str, sealed: bytes) -> bytes:
        """Open what the host has said of this run."""
        try:
            return zlib.decompress(researcher.open(sealed, kind, sender=HOST, run=self.run).content)
        except EnvelopeError as error:
            raise FederationError(f"what came from the host cannot be opened: {error}") from None


def start_run(control: Control, sealed: bytes) -> int:
    """Have the SuperLink hand an envelope to the host, and return Flower's id for the run."""
    app = bundle(app_config({"submission": ""}))
    return control.start(app, {"submission": base64.b64encode(sealed).decode()})
