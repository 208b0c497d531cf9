"""Results and progress in the terminal. Names from data or studies are never read as markup."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from trefed.results.base import Cell, Failure, Result, Table
from trefed.results.study import StudyResults
from trefed.strategies.loop import Progress


def plain(text: str, style: str = "") -> Text:
    """Return text that can neither style the terminal nor control it."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)


def format_cell(value: Cell) -> str:
    """Show a value to four significant figures, or to two decimal places if it is large."""
    if value is None:
        return "–"
    if isinstance(value, float):
        return f"{value:,.2f}" if 100 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else value


def render(result: Result) -> Iterator[RenderableType]:
    """Yield one result's tables, figures and notes."""
    yield plain(result.title())
    yield from map(_table, result.tables())
    yield plain("; ".join(f"{k} {format_cell(v)}" for k, v in result.statistics().items()))
    yield from (plain(note, "dim") for note in result.notes())


def show(results: StudyResults, out: Console, errors: Console) -> None:
    """Print every analysis's result or failure."""
    for name, outcome in results.analyses.items():
        if isinstance(outcome, Failure):
            errors.print(plain(f"Analysis '{name}' failed: {outcome.error}", "red"), soft_wrap=True)
            continue
        out.rule(plain(name, "bold"), align="left")
        for piece in render(outcome):
            out.print(piece)
        out.print()


@contextmanager
def live_progress(console: Console) -> Iterator[Callable[[Progress], None]]:
    """Show a status line, and yield the function that updates it."""
    with console.status("Opening") as status:
        yield lambda progress: status.update(plain(describe(progress)))


def describe(progress: Progress) -> str:
    """Say in a line where a run has got to."""
    line = f"Exchange {progress.exchanges + 1}: {', '.join(progress.running)}"
    if progress.in_review:
        return f"{line}; waiting for review at {', '.join(progress.in_review)}"
    return (
        f"{line}; waiting for {', '.join(progress.waiting_for)}" if progress.waiting_for else line
    )


def _table(table: Table) -> RichTable:
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, heading in enumerate(table.columns):
        is_text = all(isinstance(row[position], str) for row in table.rows)
        shown.add_column(plain(heading), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        shown.add_row(*(plain(format_cell(value)) for value in row))
    return shown
