"""Encrypting and signing what passes between a project's members, whatever carries it.

The content is encrypted once, by AES-256-GCM under a fresh key. That key goes to each recipient by
HPKE (RFC 9180: X25519, HKDF-SHA-256, AES-256-GCM), and the sender signs the whole with Ed25519.
All three cover the kind, run, round, sender and recipients.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from trefed.errors import FederationError, printable
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Card, Identity
from trefed.protocol import Envelope

HOST = "the host"
REQUEST, REPLY = "request", "reply"

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)
# Each key encrypts one message.
_NONCE = bytes(12)

Fault = Literal["damaged", "unsigned", "misplaced", "other key"]


class EnvelopeError(FederationError):
    """Why an envelope does not open. The message says what is wrong with "it"."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(printable(message))
        self.fault = fault


def site_address(name: str) -> str:
    """Return what envelopes call a site."""
    return f"site {name}"


def researcher_address(name: str) -> str:
    """Return what envelopes call a researcher."""
    return f"researcher {name}"


@dataclass(frozen=True)
class Letter:
    """What an envelope held. All of it is the sender's word."""

    sender: str
    run: str
    round: int
    content: bytes


@dataclass(frozen=True)
class Post:
    """One member's end. `cards` pins each member whom it writes to or hears from, by address."""

    address: str
    identity: Identity
    cards: Mapping[str, Card]

    def seal(self, kind: str, run: str, round: int, content: bytes, to: Iterable[str]) -> bytes:
        """Return one envelope that each recipient can open. The sender can only if it is one."""
        keys = dict.fromkeys(to, b"")
        envelope = Envelope(kind=kind, run=run, round=round, sender=self.address, keys=keys)
        head, key = _head(envelope), AESGCM.generate_key(256)
        for address in keys:
            public = bytes.fromhex(self.cards[address].exchange_key)
            envelope.keys[address] = _SUITE.encrypt(
                key, X25519PublicKey.from_public_bytes(public), digest("key", head, address)
            )
        envelope.ciphertext = AESGCM(key).encrypt(_NONCE, content, head)
        envelope.signature = self.identity.sign(_signed(envelope))
        return envelope.pack()

    def open(
        self,
        sealed: bytes,
        kind: str,
        *,
        sender: str | None = None,
        run: str | None = None,
        round: int | None = None,
    ) -> Letter:
        """Return what a pinned member sealed for this one, and check whatever else is given."""
        envelope = read_envelope(sealed)
        card = self.cards.get(envelope.sender)
        if card is None or not card.signed(envelope.signature, _signed(envelope)):
            raise EnvelopeError(
                "unsigned", "it was altered, or is not signed by a key in the reader's project.toml"
            )
        found = envelope.kind, envelope.sender, envelope.run, envelope.round
        expected = zip((kind, sender, run, round), found, strict=True)
        is_expected = all(wanted in (None, given) for wanted, given in expected)
        if not is_expected or self.address not in envelope.keys:
            raise EnvelopeError(
                "misplaced",
                f"it is the {envelope.kind} from {envelope.sender} to {', '.join(envelope.keys)} "
                f"in round {envelope.round} of run {envelope.run[:8]}",
            )
        head = _head(envelope)
        try:
            bound = digest("key", head, self.address)
            key = _SUITE.decrypt(envelope.keys[self.address], self.identity.exchange_key, bound)
            content = AESGCM(key).decrypt(_NONCE, envelope.ciphertext, head)
        except (InvalidTag, ValueError):
            raise EnvelopeError(
                "other key",
                f"it is sealed for another key: the project.toml of {envelope.sender} has a "
                f"different one for {self.address}",
            ) from None
        return Letter(envelope.sender, envelope.run, envelope.round, content)


def read_envelope(sealed: bytes) -> Envelope:
    """Return an envelope unopened. Nothing that it says has been checked."""
    try:
        return Envelope.unpack(sealed)
    except ValueError:
        raise EnvelopeError(
            "damaged", "it is cut short or damaged, or is not from this version of trefed"
        ) from None


def _head(envelope: Envelope) -> bytes:
    place = envelope.format, envelope.kind, envelope.run, envelope.round
    return digest("envelope", *place, envelope.sender, list(envelope.keys))


def _signed(envelope: Envelope) -> bytes:
    content = hashlib.sha256(envelope.ciphertext).digest()
    return digest("signed envelope", _head(envelope), list(envelope.keys.values()), content)
