"""What a command that runs a study shows."""

import atexit
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from trefed.report.painter import Painter
    from trefed.results.study import StudyResults
    from trefed.strategies.loop.study_strategy import Progress

_PLAIN_PROGRESS_EVERY = 5.0


@contextmanager
def show_progress() -> Iterator[Callable[["Progress"], None]]:
    """Yield a function that keeps a status line, or in a log file adds a line now and then."""
    from rich.console import Console

    from trefed.report.terminal import describe, live_progress, plain

    console = Console(stderr=True)
    shown, when = "", time.monotonic()

    def add_line(progress: "Progress") -> None:
        nonlocal shown, when
        line = describe(progress)
        if line != shown and time.monotonic() - when > _PLAIN_PROGRESS_EVERY:
            console.print(plain(line), soft_wrap=True)
            shown, when = line, time.monotonic()

    if console.is_terminal:
        with live_progress(console) as update:
            yield update
    else:
        yield add_line


def finish(results: "StudyResults", out: Path, painter: "Painter | None" = None) -> NoReturn:
    """Save and show results. The exit status is 0 only if every analysis gave a valid one."""
    from rich.console import Console

    from trefed.report.files import write_results
    from trefed.report.folder import EARLIER
    from trefed.report.page import left_out
    from trefed.report.terminal import plain, show

    file = write_results(results, out, painter)
    console = Console()
    show(results, console, Console(stderr=True))
    took = f"{len(results.sites)} sites, {results.exchanges} exchanges, {results.seconds:.2f} s"
    console.print(plain(f"{took}. Results are in {file.parent}; see {file.name}"), soft_wrap=True)
    if note := left_out():
        console.print(plain(note), soft_wrap=True)
    if (out / EARLIER).is_dir():
        console.print(plain(f"Earlier runs are kept in {out / EARLIER}"), soft_wrap=True)
    # Python's last search for cycles would take up to a sixth of a small study's time.
    atexit.register(gc.freeze)
    raise typer.Exit(0 if results.ok else 1)


def show_site_logs() -> None:
    """Print what simulated sites log, which a real site would keep to itself."""
    from trefed.runtime.logs import log_to_stderr

    log_to_stderr("trefed.site")
    log_to_stderr("trefed.coordinator")
