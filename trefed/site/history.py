"""What a site has released exactly, as sketches of vectors over its people, kept for good."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from secrets import token_bytes
from weakref import WeakKeyDictionary

import numpy as np

from trefed.arrays import Flags, Floats
from trefed.clients.measures import Measure
from trefed.clients.neighbours import Neighbours
from trefed.data.dataset import Dataset
from trefed.data.tables import Table
from trefed.privacy.hashing import digest
from trefed.privacy.rules.products import Products
from trefed.privacy.sketches import LENGTH, Sketcher
from trefed.site.store import Store
from trefed.stats.span import Projection, Span

_PRODUCTS = "owner BLOB PRIMARY KEY, note BLOB"
_QUANTILES = "name BLOB PRIMARY KEY, source TEXT, note BLOB"
_MEMBERS = "owner BLOB PRIMARY KEY, height INTEGER, bits BLOB"
_UNUSED = (
    "DELETE FROM members WHERE owner NOT IN (SELECT owner FROM measures)",
    "DELETE FROM sketches WHERE content NOT IN (SELECT content FROM measures)",
    "DELETE FROM cohorts WHERE name NOT IN (SELECT name FROM measures)",
    "DELETE FROM quantiles WHERE name NOT IN (SELECT name FROM measures)",
)


@dataclass(frozen=True)
class Released:
    """A vector, by the name that every site gives it, and the digest of its sketch here.

    It is `settled` if it is known to isolate no one: by this site alone, or by the host's ruling.
    """

    name: bytes
    owner: bytes
    content: bytes
    settled: bool


class History:
    """One history covers all of a site's datasets, so a new name or a join clears nothing.

    The store holds everything. The span, the sketchers and the products are caches.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._run = store, store.connection.execute
        self._span, self._spanned = Span(LENGTH, 1), list[bytes]()
        self._products: dict[bytes, Products] = {}
        self._sketchers: WeakKeyDictionary[Table, dict[object, Sketcher]] = WeakKeyDictionary()

    @property
    def secret(self) -> bytes:
        """The key of the hashes and the noise. It outlives the site's identity."""
        self._run("INSERT OR IGNORE INTO secrets VALUES ('history', ?)", (token_bytes(32),))
        return bytes(self._run("SELECT value FROM secrets WHERE name = 'history'").fetchone()[0])

    def sketcher(self, dataset: Dataset, person: str | None) -> Sketcher:
        """Return the places and weights of a dataset's rows."""
        table, secret = dataset.table, self.secret
        key = secret, person
        known = self._sketchers.setdefault(table, {})
        if key not in known:
            known[key] = (
                Sketcher.of_ids(secret, table.column(person))
                if person
                else Sketcher.of_positions(secret, table.height)
            )
        return known[key]

    def add(self, name: bytes, owner: bytes, sketch: Floats) -> None:
        """Remember a vector."""
        data = sketch.astype("<f8").tobytes().rstrip(b"\0")
        data += bytes(-len(data) % 8)
        content = hashlib.sha256(data).digest()[:16]
        self._run("INSERT OR IGNORE INTO sketches VALUES (?, ?)", (content, data))
        query = "INSERT OR IGNORE INTO measures (name, owner, content) VALUES (?, ?, ?)"
        self._run(query, (name, owner, content))

    def settle(self, names: Iterable[bytes], *, settled: bool = True) -> None:
        """Record whether some vectors are known to be fit to leave exactly."""
        query = "UPDATE measures SET settled = ?, withdrawn = 0 WHERE name = ?"
        self._store.connection.executemany(query, [(settled, name) for name in names])

    def withdraw(self, names: Iterable[bytes]) -> None:
        """Take out of the span some vectors that did not leave exactly."""
        query = "UPDATE measures SET withdrawn = 1 WHERE name = ?"
        self._store.connection.executemany(query, [(name,) for name in names])

    def forget(self, names: Iterable[bytes]) -> None:
        """Drop some vectors that are about to be added again, as the latest."""
        query = "DELETE FROM measures WHERE name = ?"
        self._store.connection.executemany(query, [(name,) for name in names])

    def entry(self, name: bytes) -> Released | None:
        """Return a vector, withdrawn or not."""
        query = "SELECT name, owner, content, settled FROM measures WHERE name = ?"
        return next((Released(*row) for row in self._run(query, (name,)).fetchall()), None)

    def entries(self) -> list[Released]:
        """Return the vectors that stand, oldest first."""
        query = "SELECT name, owner, content, settled FROM measures WHERE NOT withdrawn ORDER BY n"
        return [Released(*row) for row in self._run(query)]

    def sketch(self, content: bytes) -> Floats:
        """Return a stored sketch."""
        found = self._run("SELECT sketch FROM sketches WHERE content = ?", (content,)).fetchone()
        return np.frombuffer(found[0], "<f8")

    def fits(self, contents: Sequence[bytes], enough: int) -> list[Projection]:
        """Fit each of some distinct sketches to those before it."""
        if self._span.enough != enough:
            self._span, self._spanned = Span(LENGTH, enough), []
        pairs = enumerate(zip(self._spanned, contents, strict=False))
        shared = min(len(self._spanned), len(contents))
        shared = next((k for k, (old, new) in pairs if old != new), shared)
        self._span.truncate(shared)
        del self._spanned[shared:]
        self._span.extend([self.sketch(content) for content in contents[shared:]])
        self._spanned = list(contents)
        return self._span.fits

    def note_products(self, owner: bytes, products: Products) -> None:
        """Remember what an analysis multiplies. It counts while any of its vectors stands."""
        self._store.table("products", _PRODUCTS)
        self._run("INSERT OR REPLACE INTO products VALUES (?, ?)", (owner, products.pack()))

    def products(self) -> dict[bytes, Products]:
        """Return those notes by their owners, oldest first."""
        self._store.table("products", _PRODUCTS)
        query = (
            "SELECT owner, note FROM products JOIN measures USING (owner) WHERE NOT withdrawn"
            " GROUP BY owner ORDER BY min(n)"
        )
        notes = self._run(query).fetchall()
        known = self._products
        self._products = {note: known.get(note) or Products.unpack(note) for _, note in notes}
        return {owner: self._products[note] for owner, note in notes}

    def note_members(self, owner: bytes, used: Flags) -> None:
        """Remember which of a table's rows an analysis uses."""
        self._store.table("members", _MEMBERS)
        bits = zlib.compress(np.packbits(used).tobytes(), 1)
        self._run("INSERT OR REPLACE INTO members VALUES (?, ?, ?)", (owner, len(used), bits))

    def members(self, owner: bytes) -> Flags | None:
        """Return those flags, if it has any."""
        self._store.table("members", _MEMBERS)
        found = self._run("SELECT height, bits FROM members WHERE owner = ?", (owner,)).fetchone()
        if found is None:
            return None
        bits = np.frombuffer(zlib.decompress(found[1]), np.uint8)
        return np.unpackbits(bits, count=found[0]).view(bool)

    def note_quantile(self, name: bytes, neighbours: Neighbours) -> None:
        """Remember who lies on each side of the quantile that a vector stands for."""
        self._store.table("quantiles", _QUANTILES)
        query = "INSERT OR REPLACE INTO quantiles VALUES (?, ?, ?)"
        self._run(query, (name, neighbours.column, neighbours.pack()))

    def quantiles_beside(
        self, names: Iterable[bytes]
    ) -> Iterator[list[tuple[bytes, bytes, Neighbours]]]:
        """For each column that some vectors rank, yield its quantiles and owners, oldest first."""
        self._store.table("quantiles", _QUANTILES)
        query = "SELECT source FROM quantiles WHERE name = ?"
        columns = {row for name in names for row in self._run(query, (name,)).fetchall()}
        query = (
            "SELECT name, owner, note FROM quantiles JOIN measures USING (name)"
            " WHERE source = ? AND NOT withdrawn ORDER BY n"
        )
        for column in columns:
            found = self._run(query, column).fetchall()
            yield [(name, owner, Neighbours.unpack(note)) for name, owner, note in found]

    def drop_unused(self) -> None:
        """Delete what belongs to no vector."""
        self._store.table("members", _MEMBERS)
        self._store.table("quantiles", _QUANTILES)
        for statement in _UNUSED:
            self._run(statement)

    def rows_before(self, question: bytes, name: bytes, rows: int) -> list[tuple[bytes, int]]:
        """Note how many rows a cohort has. Return the sketch and size that it had each time before.

        Without ids, this is all that ties one extract to the next.
        """
        query = (
            "SELECT content, rows FROM cohorts JOIN measures ON measures.name = cohorts.name"
            " WHERE question = ? AND cohorts.name != ? AND NOT withdrawn"
        )
        found = self._run(query, (question, name)).fetchall()
        self._run("INSERT INTO cohorts VALUES (?, ?, ?)", (question, name, rows))
        return found

    def take_over_row_sets(self, name: str, dataset: Dataset) -> None:
        """Finish the migration from format 1, whose sets of rows need the dataset to be keyed."""
        query = (
            "SELECT owner, kind, label, bits FROM row_sets JOIN row_set_bits USING (digest)"
            " WHERE dataset = ? ORDER BY row_sets.rowid"
        )
        if not (sets := self._run(query, (name,)).fetchall()):
            return
        sketcher, height = self.sketcher(dataset, dataset.person), dataset.table.height
        for owner, kind, label, bits in sets:
            rows = np.flatnonzero(np.unpackbits(np.frombuffer(bits, np.uint8))[:height])
            (sketch,) = sketcher.among(rows).sketch(Measure([label]), sketcher.length)
            self.add(digest("row set", owner, kind, label)[:8], owner, sketch)
        self._run("DELETE FROM row_sets WHERE dataset = ?", (name,))
        self._run("DELETE FROM row_set_bits WHERE digest NOT IN (SELECT digest FROM row_sets)")
