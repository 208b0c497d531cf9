"""Keeping a second process away from what one is using."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from trefed.errors import FederationError
from trefed.site.store_faults import explained, primary_code


@contextmanager
def exclusive(path: Path, wait: float, busy: str) -> Iterator[None]:
    """Hold a lock that ends with the process, however it ends. SQLite's works on every system."""
    with ExitStack() as held:
        with explained(path):
            connection = sqlite3.connect(path, timeout=wait, isolation_level=None)
            held.callback(connection.close)
            try:
                connection.execute("BEGIN EXCLUSIVE")
            except sqlite3.Error as error:
                if primary_code(error) == sqlite3.SQLITE_BUSY:
                    raise FederationError(busy) from None
                raise
        yield


def is_held(path: Path) -> bool:
    """Tell whether a process holds a lock. It needs only to be able to read the file."""
    if not path.exists():
        return False
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with explained(path), closing(sqlite3.connect(uri, timeout=0, uri=True)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            if primary_code(error) == sqlite3.SQLITE_BUSY:
                return True
            raise
    return False
