"""Cutting delimited text into blocks of rows that keep strictly to RFC 4180.

Polars reads nothing else rightly: it pads a short row, cuts a long one, and after a stray quote
may lose rows, all without a word. To be quick, the checks work on masks with a bit for each byte.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import numpy as np

from trefed.arrays import Integers
from trefed.errors import Reason, Refusal

RAGGED = Reason(
    "ragged",
    "a row of its data file has more or fewer fields than the others, or a quote is not closed; "
    "the site's log has the row",
)

_LONGEST_ROW, _IN_CACHE = 2**24, 2**18
_QUOTED = rb'"((?:[^"]++|"")*+)"'


def whole_rows(
    pieces: Iterable[bytes], separator: str, width: int, is_aside: Callable[[str, int], bool]
) -> Iterator[bytes]:
    """Yield blocks that hold a blank line, and then rows of `width` fields.

    A row of another width is left out if it `is_aside`, given its text and width, or else refused.
    The blank line keeps polars from taking the first bytes for a mark of compression.
    """
    mark, rest = separator.encode(), b""
    for piece in chain(pieces, [b"\n"]):
        cut = piece.rfind(b"\n") + 1 or len(piece)
        rows = _Rows(b"".join([b"\n", rest, memoryview(piece)[:cut]]), mark)
        rest = piece[cut:]
        if rows.has_strays:
            mended, unfinished = _mended(rows.text, mark)
            rows, rest = _Rows(mended, mark), unfinished + rest
        rest = rows.text[rows.ends[-1] + 1 :] + rest
        if len(rest) > _LONGEST_ROW:
            break
        rows.refuse_swallowed(width)
        if len(block := rows.of_width(width, is_aside)) > 1:
            yield block
    if rest:
        raise Refusal(RAGGED) from ValueError(f"a quote is open in {rest[:200]!r}")


class _Rows:
    """Where the rows of some text end, and their widths. Both are wrong if it `has_strays`."""

    def __init__(self, text: bytes, separator: bytes) -> None:
        self.text, self._separator = text, separator
        separators, ends = self._where(separator), self._where(b"\n")
        returns = self._where(b"\r")
        self._broken: Integers = np.empty(0, np.int64)
        strays = returns & ~_before(ends)
        if b'"' in text:
            quotes = self._where(b'"')
            inside, edges = _inside(quotes), separators | ends | returns | quotes
            strays &= ~inside
            strays |= quotes & (inside & ~_after(edges) | ~inside & ~_before(edges))
            self._broken = _positions((ends | returns) & inside)
            separators, ends = separators & ~inside, ends & ~inside
        self.has_strays = bool(strays.any())
        self.ends = _positions(ends)
        self._widths = np.diff(_counts_before(separators, self.ends)) + 1

    def _where(self, byte: bytes) -> Integers:
        bits = np.zeros(len(self.text) // 64 + 1, np.uint64)
        if byte in self.text:
            data, out = np.frombuffer(self.text, np.uint8), bits.view(np.uint8)
            for at in range(0, len(data), _IN_CACHE):
                packed = np.packbits(data[at : at + _IN_CACHE] == byte[0], bitorder="little")
                out[at // 8 : at // 8 + len(packed)] = packed
        return bits

    def _row(self, row: int) -> bytes:
        return self.text[self.ends[row] + 1 : self.ends[row + 1]].removesuffix(b"\r")

    def refuse_swallowed(self, width: int) -> None:
        """Notice a quote left open in the last column, which takes the next rows for its text."""
        broken = np.unique(self.ends.searchsorted(self._broken[self._broken < self.ends[-1]]))
        for row in map(self._row, broken - 1):
            lines = re.findall(_QUOTED, row)[-1].splitlines() if row.endswith(b'"') else []
            if {line.count(self._separator) for line in lines[1:] if line} == {width - 1}:
                raise Refusal(RAGGED) from ValueError(f"a quote is open in {row[:200]!r}")

    def of_width(self, width: int, is_aside: Callable[[str, int], bool]) -> bytes:
        """Return the finished rows, less those of another width."""
        fits = self._widths == width
        if fits.all():
            return self.text[: self.ends[-1] + 1]
        for row in np.flatnonzero(~fits).tolist():
            text, found = self._row(row).decode(errors="replace"), self._widths[row]
            if not is_aside(text, found):
                raise Refusal(RAGGED) from ValueError(f"{found} fields, not {width}: {text[:200]}")
        kept = np.repeat(fits, np.diff(self.ends))
        return b"\n" + bytes(np.frombuffer(self.text, np.uint8, len(kept), 1)[kept])


def _mended(text: bytes, separator: bytes) -> tuple[bytes, bytes]:
    """Return fields with stray quotes quoted and CR made LF, and then any unfinished field."""
    names = {b"mark": re.escape(separator), b"quoted": _QUOTED}
    names[b"space"] = b"(?!)" if separator == b" " else b" "
    sound = re.compile(
        rb'(?:[^"\r]*[%(mark)s\n]|(?:"(?:[^"]++|"")*+"|[^"\r\n%(mark)s]*+)(?:%(mark)s|\r?\n))*+'
        % names
    )
    faulty = re.compile(
        rb'(?:%(quoted)s|%(space)s++"((?:[^"\r\n]++|"")*+)"(?=%(space)s*+[%(mark)s\r\n])|(?!"))'
        rb"([^%(mark)s\r\n]*+)(%(mark)s|\r\n?|\n)" % names
    )
    parts, at = [], 0
    while run := sound.match(text, at):
        parts.append(run[0])
        at = run.end()
        if not (field := faulty.match(text, at)):
            break
        quoted, spaced, bare, end = field.groups()
        is_quoted = quoted is not None or spaced is not None or b'"' in bare
        value = (quoted or spaced or b"") + bare.replace(b'"', b'""')
        parts += [b'"%s"' % value if is_quoted else value, end if end == separator else b"\n"]
        at = field.end()
    return b"".join(parts), text[at:]


def _inside(quotes: Integers) -> Integers:
    """Mark each byte up to which there is an odd number of quotes."""
    odd = quotes.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        odd ^= odd << shift
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd


def _after(bits: Integers) -> Integers:
    moved = bits << 1
    moved[1:] |= bits[:-1] >> 63
    return moved


def _before(bits: Integers) -> Integers:
    moved = bits >> 1
    moved[:-1] |= bits[1:] << 63
    return moved


def _positions(bits: Integers) -> Integers:
    packed = bits.view(np.uint8)
    filled = np.flatnonzero(packed != 0)
    within = np.flatnonzero(np.unpackbits(packed[filled], bitorder="little").view(bool))
    positions: Integers = 8 * filled[within >> 3] + (within & 7)
    return positions


def _counts_before(bits: Integers, positions: Integers) -> Integers:
    words = positions >> 6
    later = np.bitwise_count(bits[words] >> (positions & 63).astype(np.uint64))
    counts: Integers = np.bitwise_count(bits).cumsum(dtype=np.int64)[words] - later
    return counts
