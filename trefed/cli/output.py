"""How a command that runs a study ends."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import typer

if TYPE_CHECKING:
    from trefed.results.study import StudyResults


def finish(results: "StudyResults", out: Path) -> NoReturn:
    """Save and show results. The exit status is 0 only if every analysis gave a valid one."""
    from rich.console import Console

    from trefed.report.files import write_results
    from trefed.report.terminal import plain, show

    file = write_results(results, out)
    console = Console()
    show(results, console, Console(stderr=True))
    took = f"{len(results.sites)} sites, {results.exchanges} exchanges, {results.seconds:.2f} s"
    console.print(plain(f"{took}. Results are in {file}"), soft_wrap=True)
    raise typer.Exit(0 if results.ok else 1)


def show_site_logs() -> None:
    """Print what simulated sites log, which a real site would keep to itself."""
    logging.getLogger("trefed.site").addHandler(logging.StreamHandler())
