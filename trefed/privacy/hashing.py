"""Digests and key derivation over lists of parts, encoded so that no two lists collide."""

import hashlib
import hmac
from collections.abc import Iterable

import msgpack


def digest(purpose: str, *parts: object) -> bytes:
    """Return the SHA-256 of plain values."""
    return hashlib.sha256(msgpack.packb([purpose, *parts])).digest()


def derive(secret: bytes, purpose: str, *parts: object) -> bytes:
    """Return a 32-byte key for one purpose, by HMAC-SHA-256."""
    return derive_each([secret], purpose, *parts)[0]


def derive_each(secrets: Iterable[bytes], purpose: str, *parts: object) -> list[bytes]:
    """Do what `derive` does, for each of some secrets."""
    message = msgpack.packb([purpose, *parts])
    # `hmac.digest` would give up the interpreter's lock each time, which simulated sites share.
    return [hmac.new(secret, message, "sha256").digest() for secret in secrets]
