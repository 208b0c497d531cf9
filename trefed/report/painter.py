"""Who draws a report's figures: this process, or one that loaded matplotlib while a study ran."""

import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from trefed.extras import is_installed
from trefed.results.figures import Figure


class Painter:
    """Take an `order`, do something else, and `collect` it."""

    def __init__(self, helper: subprocess.Popen[bytes] | None = None) -> None:
        self._helper = helper
        self._order: tuple[Sequence[Figure], Sequence[str], str] = ([], [], "")

    def order(self, figures: Sequence[Figure], formats: Sequence[str], stamp: str = "") -> None:
        """Ask for some figures, with any `stamp` across each."""
        self._order = figures, formats, stamp
        if figures and self._helper and self._helper.stdin:
            with suppress(OSError), self._helper.stdin as pipe:
                pickle.dump(self._order, pipe)

    def collect(self) -> list[dict[str, bytes]]:
        """Return each figure's files by format. If the helper failed, draw them here."""
        if not self._order[0]:
            return []
        if self._helper and self._helper.stdout:
            with suppress(EOFError, pickle.UnpicklingError):
                files: list[dict[str, bytes]] = pickle.load(self._helper.stdout)
                return files
        from trefed.report.drawing.files import files_of

        return files_of(*self._order)


@contextmanager
def warm_painter() -> Iterator[Painter]:
    """Load matplotlib in another process, since that takes about as long as a small study."""
    if not is_installed("report"):
        yield Painter()
        return
    command = [sys.executable, "-P", "-m", "trefed.report.drawing.files"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as helper:
        try:
            yield Painter(helper)
        finally:
            helper.kill()
