"""`trefed simulate`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from trefed.cli.output import finish, show_site_logs
from trefed.errors import StudyError


class Engine(StrEnum):
    """What runs the ServerApp and the ClientApps."""

    EMBEDDED = "embedded"


def simulate(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    files: Annotated[list[Path], typer.Argument(help="A data file a site, named by its stem.")],
    engine: Annotated[Engine, typer.Option(help="What runs the federation.")] = Engine.EMBEDDED,
    policy: Annotated[Path | None, typer.Option(help="A policy for every site.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for results.")] = Path("results"),
    site_logs: Annotated[
        bool, typer.Option("--site-logs", help="Show the sites' own logs, which may quote data.")
    ] = False,
) -> None:
    """Rehearse a study on this machine."""
    from rich.console import Console

    from trefed.analyses import load_study
    from trefed.api.federation import simulate as embed
    from trefed.privacy.policy import Policy
    from trefed.report.terminal import live_progress

    parsed = load_study(study)
    rules = Policy.load(policy) if policy else Policy()
    sites = _by_stem(files)
    out.mkdir(parents=True, exist_ok=True)
    if site_logs:
        show_site_logs()
    with live_progress(Console(stderr=True)) as progress, embed(sites, rules) as federation:
        results = federation.grid.run_study(parsed, progress)
    finish(results, out)


def _by_stem(files: list[Path]) -> dict[str, Path]:
    sites: dict[str, Path] = {}
    for file in files:
        if not file.is_file():
            raise StudyError(f"there is no data file {file}")
        if file.stem in sites:
            raise StudyError(f"{sites[file.stem]} and {file} would both be site '{file.stem}'")
        sites[file.stem] = file
    return sites
