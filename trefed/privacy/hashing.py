"""Digests and key derivation over lists of parts, encoded so that no two lists collide."""

import hashlib
import hmac

import msgpack


def digest(purpose: str, *parts: object) -> bytes:
    """Return the SHA-256 of plain values."""
    return hashlib.sha256(msgpack.packb([purpose, *parts])).digest()


def derive(secret: bytes, purpose: str, *parts: object) -> bytes:
    """Return a 32-byte key for one purpose, by HMAC-SHA-256."""
    return hmac.digest(secret, msgpack.packb([purpose, *parts]), "sha256")
