"""A site's long-lived keys, and the public card by which others know it."""

import os
from functools import lru_cache
from typing import Annotated, Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import Field

from trefed.options.settings import Settings
from trefed.privacy.hashing import derive

PublicKey = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_SIGNATURE_BYTES = 64


class Card(Settings):
    """The public half of an identity, in hexadecimal."""

    signing_key: PublicKey
    exchange_key: PublicKey

    def signed(self, signature: bytes, data: bytes) -> bool:
        """Tell whether the card's holder signed the data."""
        # The cache would otherwise hold whatever a request sent in a signature's place.
        return len(signature) == _SIGNATURE_BYTES and _verifies(self.signing_key, signature, data)


@lru_cache(maxsize=1024)  # Simulated sites share a process, and all check the same signatures.
def _verifies(key: str, signature: bytes, data: bytes) -> bool:
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, data)
    except InvalidSignature:
        return False
    return True


class Identity:
    """An Ed25519 key that signs and an X25519 key that receives, both from one 32-byte seed."""

    def __init__(self, seed: bytes) -> None:
        self.seed = seed
        self._signing = Ed25519PrivateKey.from_private_bytes(derive(seed, "signing key"))
        self.exchange_key = X25519PrivateKey.from_private_bytes(derive(seed, "exchange key"))
        self.card = Card(
            signing_key=self._signing.public_key().public_bytes_raw().hex(),
            exchange_key=self.exchange_key.public_key().public_bytes_raw().hex(),
        )

    @classmethod
    def generate(cls) -> Self:
        """Make a new identity."""
        return cls(os.urandom(32))

    def sign(self, data: bytes) -> bytes:
        """Sign data."""
        return self._signing.sign(data)


def agree(private: X25519PrivateKey, public: bytes) -> bytes:
    """Return the Diffie-Hellman secret of two keys."""
    return private.exchange(X25519PublicKey.from_public_bytes(public))
