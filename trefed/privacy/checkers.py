"""A site's output checkers, and how a node knows that a decision is one of theirs.

A password's scrypt hash seeds a signing key, and only the public key is kept. So the key exists
only while its owner is signed in, and no one can decide in their name by writing to a file.
"""

import hashlib
import os
import unicodedata
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from trefed.options.settings import Settings
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Card, Identity

# OWASP's figures for scrypt: 128 MiB, and some tenths of a second.
_COST, _BLOCK = 17, 8


class Account(Card):
    """One checker. Their hash takes 2^`cost` blocks of 1 KiB."""

    salt: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
    cost: Annotated[int, Field(ge=10, le=20)]

    @classmethod
    def of(cls, password: str) -> Self:
        """Make an account with a fresh salt."""
        salt = os.urandom(16).hex()
        card = _hashed(password, salt, _COST).card
        return cls(
            signing_key=card.signing_key, exchange_key=card.exchange_key, salt=salt, cost=_COST
        )

    def unlock(self, password: str) -> Identity | None:
        """Return the checker's keys, if this is their password."""
        identity = _hashed(password, self.salt, self.cost)
        return identity if identity.card.signing_key == self.signing_key else None


class Proxy(Card):
    """The TRE's own proxy, which names the checker in a `header` and proves itself by a secret."""

    header: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9-]*$")]

    @classmethod
    def of(cls, header: str, secret: str) -> Self:
        """Describe a proxy. Its secret is random, so it needs no slow hash."""
        card = Identity(digest("proxy", secret)).card
        return cls.checked({**card.model_dump(), "header": header}, "the proxy")

    def unlock(self, secret: str) -> Identity | None:
        """Return the keys that sign for those whom the proxy names, if this is its secret."""
        identity = Identity(digest("proxy", secret))
        return identity if identity.card.signing_key == self.signing_key else None


class Checkers(Settings):
    """checkers.toml. With no one in it, whoever can reach the desk decides, under any name."""

    accounts: dict[str, Account] = {}
    proxy: Proxy | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.accounts and self.proxy:
            # One person could otherwise approve twice, under two names.
            raise ValueError("checkers have accounts or come through a proxy, and not both")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the file, which need not exist."""
        return cls.load(path) if path.exists() else cls()

    @property
    def are_known(self) -> bool:
        """Whether a decision must be signed."""
        return bool(self.accounts or self.proxy)

    def card_of(self, name: str) -> Card | None:
        """Return the key that signs a checker's decisions."""
        return self.proxy or self.accounts.get(name)

    def unlock(self, name: str, password: str) -> Identity | None:
        """Return a checker's keys. An unknown name takes as long as a wrong password."""
        if account := self.accounts.get(name):
            return account.unlock(password)
        _hashed(password, "", _COST)
        return None


def _hashed(password: str, salt: str, cost: int) -> Identity:
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return Identity(
        hashlib.scrypt(
            typed, salt=bytes.fromhex(salt), n=1 << cost, r=_BLOCK, p=1, maxmem=2**31 - 1, dklen=32
        )
    )
