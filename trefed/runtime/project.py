"""project.toml: the public facts that every member of a federation pins."""

import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from cryptography.hazmat.primitives.serialization import load_ssh_public_key
from pydantic import AfterValidator, Field, field_validator, model_validator

from trefed.options.settings import Settings
from trefed.privacy.identity import Card
from trefed.runtime.keys import Key


def _host_and_port(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdigit() or not 0 < int(port) < 2**16:
        raise ValueError("it must be HOST:PORT, such as flower.example.org:443")
    return address


Address = Annotated[str, AfterValidator(_host_and_port)]


class SiteCard(Card):
    """`node_key` is what the SuperLink authenticates the site's node by."""

    node_key: str

    @classmethod
    def of(cls, key: Key) -> Self:
        """Return the public half of a key."""
        return cls(**key.identity.card.model_dump(), node_key=key.node_key)

    @field_validator("node_key")
    @classmethod
    def _is_a_key(cls, node_key: str) -> str:
        load_ssh_public_key(node_key.encode())
        return node_key


class SuperLinkCard(Settings):
    """`ca` is the only certificate authority that is trusted for `address`, in PEM."""

    address: Address
    ca: str

    @field_validator("ca")
    @classmethod
    def _is_a_certificate(cls, ca: str) -> str:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=ca)
        except (ssl.SSLError, TypeError):
            raise ValueError("it must be a certificate in PEM") from None
        return ca


class Cards(Settings):
    """Any part of a project. A member's public card is one of these with one entry."""

    format: Literal[1] = 1
    superlink: SuperLinkCard | None = None
    sites: dict[str, SiteCard] = {}
    researchers: dict[str, Card] = {}

    def save(self, path: Path) -> None:
        """Write the file."""
        tables = {name: table for name, table in self.model_dump().items() if table}
        path.write_text(tomli_w.dumps(tables, multiline_strings=True), encoding="utf-8")


class Project(Cards):
    """A whole federation."""

    superlink: SuperLinkCard
    sites: Annotated[dict[str, SiteCard], Field(min_length=1)]

    @model_validator(mode="after")
    def _one_key_each(self) -> Self:
        holders: dict[str, str] = {}
        for name, card in self.sites.items():
            for key in (card.signing_key, card.node_key):
                if holders.setdefault(key, name) != name:
                    raise ValueError(f"sites {holders[key]} and {name} have the same key")
        return self
