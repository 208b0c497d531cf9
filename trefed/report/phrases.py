"""Sentences that quote a study, so that its words can never pass for trefed's own."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from string import Formatter
from typing import NamedTuple

from trefed.errors import printable

_MOST_LISTED = 12


class Piece(NamedTuple):
    """Some words, which are the study's if they are `quoted`."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Phrase:
    """A sentence, in pieces."""

    pieces: tuple[Piece, ...]

    def __add__(self, other: "Phrase") -> "Phrase":
        return Phrase((*self.pieces, Piece(" "), *other.pieces))

    def markdown(self) -> str:
        """Write it with the study's words as code."""
        return "".join(code(text) if quoted else text for text, quoted in self.pieces)


def phrase(template: str, **quoted: str | Iterable[str]) -> Phrase:
    """Fill each {name} in trefed's own words with a quotation, or with a list of them."""
    pieces: list[Piece] = []
    for words, name, _, _ in Formatter().parse(template):
        pieces.append(Piece(words))
        if name is not None:
            given = quoted[name]
            pieces += _listed([given] if isinstance(given, str) else list(dict.fromkeys(given)))
    return Phrase(tuple(pieces))


def _listed(names: list[str]) -> Iterator[Piece]:
    items = [Piece(name, quoted=True) for name in names] or [Piece("nothing else")]
    if len(items) > _MOST_LISTED:
        items[_MOST_LISTED - 1 :] = [Piece(f"{len(items) - _MOST_LISTED + 1} more")]
    for position, item in enumerate(items):
        if position:
            yield Piece(" and " if position == len(items) - 1 else ", ")
        yield item


def code(text: str) -> str:
    """Quote text from a study as Markdown."""
    fence = "`" * (text.count("`") + 1)
    space = " " * ("`" in text)
    return f"{fence}{space}{printable(text)}{space}{fence}"
