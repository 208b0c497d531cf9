"""A file that a person carries: a plain statement, and then an envelope in base 64.

The envelope holds the statement too, so whoever opens it knows that the carrier read the truth.
The file is all text, and survives a change of line endings.
"""

import base64
import binascii
import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import quote

from trefed.errors import FederationError, printable
from trefed.privacy.envelope import HOST, EnvelopeError, Post, read_envelope
from trefed.protocol import Packed

Kind = Literal["study", "request", "reply", "results", "stop"]

SUFFIX = ".trefed.txt"
_CARRIED = "carried file"
_TITLE = "A trefed file, to be carried as it is."
_BEGIN, _END = "-----BEGIN TREFED FILE-----", "-----END TREFED FILE-----"
_RUN_ID = re.compile("[0-9a-f]{32}")
_AGAIN = "Carry it again, in place of this copy"


class ParcelError(FederationError):
    """A file cannot be used. The message says why, and what to do."""


class _Contents(Packed):
    kind: Kind
    to: str
    statement: str
    content: bytes


@dataclass(frozen=True)
class Parcel:
    """`content` is the envelope that a connection would have carried. Rounds count from 0."""

    kind: Kind
    run: str
    round: int
    sender: str
    to: str
    content: bytes
    statement: str = ""

    @property
    def name(self) -> str:
        """The file's name. Nothing depends on a file keeping it."""
        return file_name(
            self.kind, self.run, self.round, self.to if self.sender == HOST else self.sender
        )

    @property
    def title(self) -> str:
        """What a message calls it."""
        when = f"round {self.round + 1} of " if self.kind in ("request", "reply") else ""
        what = "call to stop" if self.kind == "stop" else self.kind
        return f"the {what} for {when}run {self.run[:8]}"


def file_name(kind: Kind, run: str, round: int, member: str) -> str:
    """Name a file that passes between the host and another member."""
    what = f"round-{round + 1}" if kind in ("request", "reply") else kind
    way = "to" if kind in ("request", "results") else "from"
    return f"{run[:8]}-{what}{file_ending(way, member)}"


def file_ending(way: str, member: str) -> str:
    """Return how the name of a file ends that goes to a member, or comes from one."""
    role, _, name = member.partition(" ")
    return f"-{way}-{role}-{quote(name, safe='')}{SUFFIX}"


@dataclass(frozen=True)
class Wrapper:
    """One member's means of writing and reading files. `project` is the project's fingerprint."""

    post: Post
    project: str

    def wrap(self, parcel: Parcel, holds: list[str]) -> bytes:
        """Return a file that its recipient and its sender can open, stating what it `holds`."""
        lines = [
            _TITLE,
            "",
            f"From:     {parcel.sender}",
            f"To:       {parcel.to}",
            f"It is:    {parcel.title}",
            f"Project:  {self.project}",
            f"Written:  {datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            "",
            "It holds:",
            *(f"- {item}" for item in holds),
            "",
            "All of that is encrypted. Inside the TRE, `trefed airlock open FILE` shows it, and",
            "whether this statement is the sender's own.",
        ]
        statement = "\n".join(map(printable, lines))
        inside = _Contents(
            kind=parcel.kind, to=parcel.to, statement=statement, content=parcel.content
        )
        readers = [parcel.to, parcel.sender]
        sealed = self.post.seal(_CARRIED, parcel.run, parcel.round, inside.pack(), readers)
        armour = base64.encodebytes(hashlib.sha256(sealed).digest() + sealed).decode()
        return f"{statement}\n\n{_BEGIN}\n{armour}{_END}\n".encode()

    def unwrap(self, file: bytes) -> Parcel:
        """Open a file that this member wrote or was sent, or raise `ParcelError`."""
        statement, sealed = _split(file)
        try:
            letter = self.post.open(sealed, _CARRIED)
            inside = _Contents.unpack(letter.content)
            held = read_envelope(inside.content) if inside.kind == "request" else letter
        except EnvelopeError as error:
            raise ParcelError(self._unopened(error, statement, sealed)) from None
        except ValueError:
            raise ParcelError(_OTHER_VERSION) from None
        if statement.split() != inside.statement.split():
            raise ParcelError(f"its statement is not the one that its sender wrote. {_AGAIN}")
        # The run names files, and the log and the reply's statement go by it.
        if not _RUN_ID.fullmatch(letter.run) or (held.run, held.round) != (
            letter.run,
            letter.round,
        ):
            raise ParcelError(
                f"its run or round is not one that trefed would write. Remove it, and tell "
                f"{letter.sender}"
            )
        return Parcel(
            inside.kind,
            letter.run,
            letter.round,
            letter.sender,
            inside.to,
            inside.content,
            inside.statement,
        )

    def _unopened(self, error: EnvelopeError, statement: str, sealed: bytes) -> str:
        if error.fault == "damaged":
            return _OTHER_VERSION
        if error.fault == "misplaced":
            to = printable(next(iter(read_envelope(sealed).keys), "no one"))
            return f"it is for {to}, and not for {self.post.address}. Carry it there instead"
        stated = re.search(r"^Project: +([0-9a-f-]+)", statement, re.MULTILINE)
        if stated and stated[1] != self.project:
            return (
                f"it is from another project, or another version of project.toml: its fingerprint "
                f"is {stated[1]}, and the one here is {self.project}. Remove it, or have everyone "
                "pin the same project.toml"
            )
        return "no member of this project signed it as it is. Remove it, and tell the host"


_OTHER_VERSION = "it is from another version of trefed. Have everyone install the same one"


def _split(file: bytes) -> tuple[str, bytes]:
    statement, begins, rest = file.decode("utf-8-sig", "replace").partition(_BEGIN)
    if not begins and not _TITLE.startswith(statement[: len(_TITLE)]):
        raise ParcelError(
            "it is not a trefed file. Unpack it if it is an archive, or else remove it"
        )
    armour, ends, after = rest.partition(_END)
    if not ends:
        raise ParcelError(f"it is cut short, unless it is still being copied. {_AGAIN}")
    if after.strip():
        raise ParcelError(f"something has been added after its end. {_AGAIN}")
    try:
        checked = base64.b64decode("".join(armour.split()), validate=True)
    except (binascii.Error, ValueError):
        checked = b""
    if hashlib.sha256(checked[32:]).digest() != checked[:32]:
        raise ParcelError(f"it was damaged on the way. {_AGAIN}")
    return statement, checked[32:]
