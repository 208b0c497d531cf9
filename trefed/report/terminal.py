"""Results and progress in the terminal. Names from data or studies are never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from trefed.errors import printable
from trefed.results.base import DUMMY_NOTE, Failure
from trefed.results.study import StudyResults
from trefed.strategies.loop.study_strategy import Progress

_MOST_ROWS = 60


def plain(text: str, style: str = "") -> Text:
    """Return text that can neither style the terminal nor control it."""
    return Text(printable(text), style)


def show(results: StudyResults, out: Console, errors: Console) -> None:
    """Print every analysis's result or failure."""
    for name, outcome in results.analyses.items():
        if isinstance(outcome, Failure):
            errors.print(plain(f"Analysis '{name}' failed: {outcome.error}", "red"), soft_wrap=True)
            continue
        out.rule(plain(name, "bold"), align="left")
        out.print(Text(outcome.summary(_MOST_ROWS)), soft_wrap=True, end="\n\n")
    if results.dummy:
        out.print(plain(DUMMY_NOTE, "bold yellow"), soft_wrap=True)


@contextmanager
def live_progress(console: Console) -> Iterator[Callable[[Progress], None]]:
    """Show a status line, and yield the function that updates it."""
    with console.status("Opening") as status:
        yield lambda progress: status.update(plain(describe(progress)))


def describe(progress: Progress) -> str:
    """Say in a line where a run has got to."""
    line = f"Exchange {progress.exchanges + 1}: {', '.join(progress.running)}"
    if progress.files_from:
        line += f"; waiting for the file from {', '.join(progress.files_from)}"
    if progress.in_review:
        return f"{line}; waiting for review at {', '.join(progress.in_review)}"
    return (
        f"{line}; waiting for {', '.join(progress.waiting_for)}" if progress.waiting_for else line
    )
