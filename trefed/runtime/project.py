"""project.toml: the public facts that every member of a federation pins."""

import json
import re
import ssl
from pathlib import Path
from typing import Annotated, Literal, Self

import tomli_w
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_ssh_public_key
from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from trefed.errors import StudyError
from trefed.options.settings import Settings
from trefed.privacy.envelope import HOST, Post, researcher_address, site_address
from trefed.privacy.hashing import digest
from trefed.privacy.identity import Card
from trefed.runtime.keys import Key
from trefed.site.store import KEEP_RUNS_FOR
from trefed.whole_files import write_whole

_NO_HOST = (
    "project.toml names no host, so nothing can be encrypted for it. The coordinator must run "
    "`trefed init host` and then `trefed init project project.toml host.card` in its folder, "
    "and send the new project.toml to everyone"
)
_NO_NETWORK = (
    "this project has no SuperLink, and every message is a file that someone carries; see "
    "`trefed airlock --help`"
)
_DAY = 24 * 3600


def host_and_port(address: str) -> tuple[str, int]:
    """Split an address, raising `ValueError` if it is not one."""
    found = re.fullmatch(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\]):([0-9]{1,5})", address)
    if not found or not 0 < int(found[2]) < 2**16:
        raise ValueError("it must be HOST:PORT, such as flower.example.org:443")
    return found[1], int(found[2])


def _address(address: str) -> str:
    host_and_port(address)
    return address


def _certificate(pem: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError):
        raise ValueError("it must be a certificate in PEM") from None
    return pem


Certificate = Annotated[str, AfterValidator(_certificate)]


class SiteCard(Card):
    """`node_key` is what the SuperLink authenticates the site's node by.

    A site with an `airlock` has no node, and takes part by files.
    """

    node_key: str
    airlock: bool | None = None

    @classmethod
    def of(cls, key: Key, *, airlock: bool = False) -> Self:
        """Return the public half of a key."""
        return cls(**key.identity.card.model_dump(), node_key=key.node_key, airlock=airlock or None)

    @property
    def node_pem(self) -> bytes:
        """`node_key` as the SuperLink holds it."""
        key = load_ssh_public_key(self.node_key.encode())
        return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    @field_validator("node_key")
    @classmethod
    def _is_a_key(cls, node_key: str) -> str:
        load_ssh_public_key(node_key.encode())
        return node_key


class ResearcherCard(Card):
    """`certificate` is what the coordinator's proxy admits the researcher by."""

    certificate: Certificate

    @classmethod
    def of(cls, key: Key) -> Self:
        """Return the public half of a key."""
        from trefed.runtime.certificates import client_certificate

        return cls(**key.identity.card.model_dump(), certificate=client_certificate(key))


class HostCard(ResearcherCard):
    """Whoever reads the totals: the lead TRE `site`, or else a coordinator.

    A relay's proxy admits it by its `certificate`.
    """

    site: str | None = None


class SuperLinkCard(Settings):
    """`ca` is the only certificate authority that is trusted for `address`, in PEM."""

    address: Annotated[str, AfterValidator(_address)]
    ca: Certificate


class _Members(Settings):
    """Format 1 had no `host`."""

    model_config = ConfigDict(serialize_by_alias=True)

    format: Literal[1, 2] = 2
    host: HostCard | None = None
    sites: dict[str, SiteCard] = {}
    researchers: dict[str, ResearcherCard] = {}

    def save(self, path: Path) -> None:
        """Write the file."""
        given = self.model_dump(exclude_none=True)
        tables = {name: table for name, table in given.items() if table}
        write_whole(path, tomli_w.dumps(tables, multiline_strings=True).encode())


class Cards(_Members):
    """Any part of a project, such as a member's public card."""

    superlink: SuperLinkCard | None = None


class Project(_Members):
    """A whole federation. It needs no SuperLink if every site has an airlock."""

    link: SuperLinkCard | None = Field(default=None, alias="superlink")
    sites: Annotated[dict[str, SiteCard], Field(min_length=1)]

    @property
    def superlink(self) -> SuperLinkCard:
        """The SuperLink, for whatever cannot do without one."""
        if self.link is None:
            raise StudyError(_NO_NETWORK)
        return self.link

    @property
    def airlocks(self) -> list[str]:
        """The sites that take part by files."""
        return [name for name, card in self.sites.items() if card.airlock]

    @property
    def connected(self) -> dict[str, SiteCard]:
        """The other sites, which have nodes."""
        return {name: card for name, card in self.sites.items() if not card.airlock}

    @property
    def valid_for(self) -> int:
        """The seconds for which a signed study can be begun."""
        return (90 if self.airlocks else 1) * _DAY

    @property
    def keeps_runs_for(self) -> int:
        """The seconds for which a site and the host remember a run that is idle."""
        return 180 * _DAY if self.airlocks else KEEP_RUNS_FOR

    @property
    def fingerprint(self) -> str:
        """What members compare, by some other channel, to know that they pin the same keys."""
        text = json.dumps(self.model_dump(exclude_none=True), sort_keys=True)
        return digest("project", text)[:16].hex("-", 2)

    def at(self, address: str) -> Self:
        """Return the project with another address for the same SuperLink."""
        moved = SuperLinkCard.checked({"address": address, "ca": self.superlink.ca}, "SuperLink")
        return self.model_copy(update={"link": moved})

    def named_host(self) -> HostCard:
        """Return the host's card, or say how an older project gets one."""
        if self.host is None:
            raise StudyError(_NO_HOST)
        return self.host

    @property
    def who_hosts(self) -> str:
        """A sentence for whoever is about to pin the project."""
        lead = self.named_host().site
        host = "a coordinator" if lead is None else f"the lead TRE, {lead}"
        words = f"The host, which reads every total, is {host}."
        if lead is not None and len(others := self.sites.keys() - {lead}) == 1:
            words += f" It can subtract its own part, and so has the sums of {others.pop()} alone."
        return words

    def post(self, address: str, key: Key) -> Post:
        """Return a member's end of the project's exchanges."""
        cards: dict[str, Card] = {HOST: self.host} if self.host else {}
        cards |= {site_address(name): card for name, card in self.sites.items()}
        cards |= {researcher_address(name): card for name, card in self.researchers.items()}
        return Post(address, key.identity, cards)

    def certificate(self, key: Key) -> str | None:
        """Return the certificate with which a key's holder passes the proxy."""
        held, cards = key.identity.card.signing_key, [self.host, *self.researchers.values()]
        return next((card.certificate for card in cards if card and card.signing_key == held), None)

    def researcher(self, key: Key) -> str | None:
        """Return the name of the researcher who holds a key."""
        held = key.identity.card.signing_key
        return next((k for k, card in self.researchers.items() if card.signing_key == held), None)

    @model_validator(mode="after")
    def _one_key_each(self) -> Self:
        holders: dict[str, str] = {}
        for name, card in self.sites.items():
            for key in (card.signing_key, card.node_key):
                if holders.setdefault(key, name) != name:
                    raise ValueError(f"sites {holders[key]} and {name} have the same key")
        return self

    @model_validator(mode="after")
    def _all_can_be_reached(self) -> Self:
        if self.link is None and self.connected:
            raise ValueError(
                "a project needs a card for its superlink, unless every site has `airlock = true`"
            )
        return self

    @model_validator(mode="after")
    def _host_is_sound(self) -> Self:
        if self.host is None:
            return self
        if self.host.site is not None and self.host.site not in self.sites:
            raise ValueError(f"the lead TRE '{self.host.site}' is not one of the sites")
        for name, card in [*self.sites.items(), *self.researchers.items()]:
            if self.host.exchange_key == card.exchange_key:
                raise ValueError(f"the host and {name} have the same key")
        return self
