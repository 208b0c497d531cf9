"""What a Parquet file says of itself that polars does not pass on, such as a factor's order."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cramjam
import nanoarrow
from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TType
from thrift.transport.TTransport import TBufferedTransport, TFileObjectTransport

_INT96, _DICTIONARY_PAGE = 3, 2
_INTEGER, _OFFSET = (TType.I32, None), (TType.I64, None)
_TEXT, _BYTES = (TType.STRING, "UTF8"), (TType.STRING, "BINARY")
_DECOMPRESS: dict[int, Any] = {
    0: lambda page, output_len: page,
    1: cramjam.snappy.decompress_raw,
    2: cramjam.gzip.decompress,
    4: cramjam.brotli.decompress,
    6: cramjam.zstd.decompress,
    7: cramjam.lz4.decompress_block,
}


def _struct(**fields: tuple[int, Any]) -> Any:
    """Describe some fields of a Thrift structure, each by its number in parquet.thrift and type."""
    known = {k: (k, kind, name, parts, None) for name, (k, (kind, parts)) in fields.items()}
    spec = tuple(map(known.get, range(max(known, default=0) + 1)))
    made = type("Struct", (TBase,), {"thrift_spec": spec, **dict.fromkeys(fields)})
    return TType.STRUCT, [made, spec]


def _list(of: Any) -> Any:
    return TType.LIST, (*of, False)


_CHUNK = _struct(
    path=(3, _list(_TEXT)), codec=(4, _INTEGER), data_at=(9, _OFFSET), dictionary_at=(11, _OFFSET)
)
_COLUMN = _struct(type=(1, _INTEGER), name=(4, _TEXT), logical=(10, _struct(uuid=(14, _struct()))))
_FILE = _struct(
    schema=(2, _list(_COLUMN)),
    notes=(5, _list(_struct(key=(1, _BYTES), value=(2, _BYTES)))),
    writer=(6, _BYTES),
)
_GROUP = _struct(chunks=(1, _list(_struct(about=(3, _CHUNK)))), rows=(3, _OFFSET))
_GROUPS = _struct(groups=(4, _list(_GROUP)))
_PAGE = _struct(type=(1, _INTEGER), size=(2, _INTEGER), stored=(3, _INTEGER))


class FooterError(Exception):
    """A file's description of itself is damaged."""


@contextmanager
def _as_footer_error() -> Iterator[None]:
    """A damaged structure may lack any field, or ask any of the libraries for anything."""
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise FooterError(repr(error)) from error


class Footer:
    """`offsets` are the columns' zones that are only an offset, such as +05:30."""

    @_as_footer_error()
    def __init__(self, path: Path) -> None:
        self._path = path
        about = _footer(_FILE, path)
        self._notes = {note.key: note.value for note in about.notes or ()}
        self.is_by_polars = (about.writer or b"").startswith(b"Polars")
        self.is_by_pandas_or_r = bool({b"pandas", b"r"} & self._notes.keys())
        self.uuids = {c.name for c in about.schema if c.logical and c.logical.uuid is not None}
        self.wide_stamps = {column.name for column in about.schema if column.type == _INT96}
        self._arrow = b"" if self.is_by_polars else self._notes.get(b"ARROW:schema", b"")
        schema = base64.b64decode(self._arrow)
        fields = nanoarrow.ArrayStream.from_readable(schema).schema.fields if schema else []
        self.ordered = {field.name for field in fields if field.dictionary_ordered}
        self.offsets = {f.name: f.timezone for f in fields if (f.timezone or " ")[0] in "+-"}

    def source(self) -> Path | bytes:
        """Return the file, or its bytes with offsets zeroed, since polars panics on some."""
        if not self.offsets:
            return self._path
        schema = base64.b64decode(self._arrow)
        for offset in self.offsets.values():
            zeroed = "+" + "".join("0" if mark.isdigit() else mark for mark in offset[1:])
            schema = schema.replace(_stored(offset), _stored(zeroed))
        return self._path.read_bytes().replace(self._arrow, base64.b64encode(schema))


@_as_footer_error()
def dictionary(path: Path, name: str) -> list[str]:
    """Return the values that a column of text lists ahead of its first rows."""
    groups = _footer(_GROUPS, path).groups
    chunks = (chunk.about for group in groups if group.rows for chunk in group.chunks)
    if not (chunk := next((chunk for chunk in chunks if chunk.path == [name]), None)):
        return []
    with path.open("rb") as file:
        file.seek(chunk.dictionary_at or chunk.data_at)
        page = _read(_PAGE, stream := _buffered(file))
        if page.type != _DICTIONARY_PAGE:
            return []
        plain = _DECOMPRESS[chunk.codec](stream.readAll(page.stored), output_len=page.size)
    values = io.BytesIO(bytes(plain))
    sizes = iter(lambda: values.read(4), b"")
    return [values.read(int.from_bytes(size, "little")).decode() for size in sizes]


def _footer(struct: Any, path: Path) -> Any:
    with path.open("rb") as file:
        file.seek(-8, io.SEEK_END)
        file.seek(-8 - int.from_bytes(file.read(4), "little"), io.SEEK_END)
        return _read(struct, _buffered(file))


def _buffered(file: Any) -> Any:
    return TBufferedTransport(TFileObjectTransport(file))


def _read(struct: Any, stream: Any) -> Any:
    found = struct[1][0]()
    found.read(TCompactProtocolAccelerated(stream))
    return found


def _stored(text: str) -> bytes:
    return len(text).to_bytes(4, "little") + text.encode()
