"""Options that several commands share."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

StudyFile = Annotated[Path, typer.Argument(help="The study file.")]
SiteToml = Annotated[Path, typer.Argument(help="The site's site.toml.")]
Out = Annotated[Path, typer.Option(help="The folder for results.")]
ProjectFile = Annotated[Path, typer.Option(help="The federation's project.toml.")]
KeyFile = Annotated[
    Path | None,
    typer.Option(help="Your private key.", show_default="researcher.key beside project.toml"),
]
RunName = Annotated[str, typer.Argument(help="The run's name.", show_default="the latest")]
By = Annotated[str, typer.Option(help="Who decides.")]
Why = Annotated[str, typer.Option(help="The reason, for the audit log.")]
Account = Annotated[str, typer.Option(help="Who decides.", show_default="your account")]
Monitor = Annotated[
    str | None,
    typer.Option(help="Serve /health and /metrics at this loopback port, or at HOST:PORT."),
]

HERE = Path()
RESULTS = Path("results")
SITE = Path("site.toml")
PROJECT = Path("project.toml")


def account(given: str) -> str:
    """Return who decides, for an `Account` option."""
    return given.strip() or getpass.getuser()
