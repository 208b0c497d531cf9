"""A person's or a site's private key file."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from trefed.errors import StudyError
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Identity

SITE_KEY, RESEARCHER_KEY, HOST_KEY = "site.key", "researcher.key", "host.key"


def write_private(path: Path, data: bytes) -> None:
    """Write a new file that only its owner can ever have read."""
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)


@dataclass(frozen=True)
class Key:
    """An OpenSSH P-256 key, as `flower-supernode` reads it. The identity is derived from it."""

    private: ec.EllipticCurvePrivateKey

    @classmethod
    def create(cls, path: Path) -> Self:
        """Make a key and write it to a file that does not exist yet."""
        private = ec.generate_private_key(ec.SECP256R1())
        form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
        write_private(path, private.private_bytes(*form, serialization.NoEncryption()))
        return cls(private)

    @classmethod
    def load(cls, path: Path, *, exposed: bool = False) -> Self:
        """Read a key, refusing one that others could have read, unless it may be `exposed`."""
        try:
            private = serialization.load_ssh_private_key(path.read_bytes(), None)
        except OSError as error:
            raise StudyError(f"cannot read the key {path}: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            private = None
        if not isinstance(private, ec.EllipticCurvePrivateKey):
            raise StudyError(f"{path} is not a key that `trefed init` made")
        if os.name == "posix" and path.stat().st_mode & 0o077 and not exposed:
            raise StudyError(f"others can read the key {path}; run chmod 600 on it")
        return cls(private)

    @property
    def identity(self) -> Identity:
        """The keys that sign and receive."""
        secret = self.private.private_numbers().private_value
        return Identity(digest("identity", f"{secret:x}"))

    @property
    def node_key(self) -> str:
        """The public key by which the SuperLink knows a node."""
        form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        return self.private.public_key().public_bytes(*form).decode()
