"""The `trefed` command. Commands import what they need when they run, to keep `--help` quick."""

import io
import sys
from importlib import import_module
from pkgutil import iter_modules
from platform import python_version
from typing import Annotated

import typer

from trefed import __version__
from trefed.errors import TrefedError, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in iter_modules(__path__):
    # A module that has a function of its own name is a command, and a Typer a group of them.
    _command = getattr(import_module(f"{__name__}.{_module.name}"), _module.name, None)
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_module.name)
    elif _command:
        app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"trefed {__version__} (Flower {version('flwr')}, Python {python_version()})")
        raise typer.Exit


@app.callback()
def overview(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Statistics across Trusted Research Environments, with no row leaving any of them."""


def main() -> None:
    """Run a command, and end any expected failure with one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on standard error, a character that the encoding lacks is spelt out.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (TrefedError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
