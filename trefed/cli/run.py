"""`trefed run`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from trefed.cli.arguments import PROJECT, RESULTS, KeyFile, Out, ProjectFile, StudyFile
from trefed.cli.output import finish, show_progress
from trefed.errors import FederationError, with_way_back

if TYPE_CHECKING:
    from trefed.results.study import StudyResults
    from trefed.runtime.submit import Report, Researcher, Ticket


def run(
    study: StudyFile,
    project: ProjectFile = PROJECT,
    out: Out = RESULTS,
    key: KeyFile = None,
    wait: Annotated[
        float, typer.Option(min=1, help="Seconds to wait for an offline site or SuperLink.")
    ] = 120,
    timeout: Annotated[
        float, typer.Option(min=1, help="Seconds that a site may take over one round.")
    ] = 3600,
    detach: Annotated[
        bool, typer.Option("--detach", help="Submit the study, and do not wait for it.")
    ] = False,
) -> None:
    """Run a study on a real federation."""
    from trefed.analyses import load_study
    from trefed.runtime.submit import Researcher
    from trefed.strategies.loop.transport import Patience

    researcher = Researcher(project, key)
    ticket = researcher.sign(load_study(study), Patience(offline=wait, round=timeout))
    if researcher.project.link is None:
        from trefed.runtime.airlock.researcher_end import ResearcherEnd

        end = ResearcherEnd(researcher)
        typer.echo(end.submit(ticket).text)
        typer.echo(
            f"Put what comes back in {end.trays.incoming}, and run `trefed attach {ticket.name}`."
        )
        return
    if not detach:
        out.mkdir(parents=True, exist_ok=True)
    researcher.submit(ticket)
    typer.echo(f"Submitted as run {ticket.name}.", err=True)
    if not detach:
        watch(researcher, ticket, researcher.follow, out)


def watch(
    researcher: "Researcher",
    ticket: "Ticket",
    follow: Callable[["Ticket", "Report"], "StudyResults"],
    out: Path,
) -> NoReturn:
    """Show a run's progress and then its results. Ctrl-C offers to stop it."""
    from trefed.report.painter import warm_painter

    with warm_painter() as painter:
        finish(_results(researcher, ticket, follow), out, painter)


def _results(
    researcher: "Researcher",
    ticket: "Ticket",
    follow: Callable[["Ticket", "Report"], "StudyResults"],
) -> "StudyResults":
    again = f"`trefed attach {ticket.name}`"
    try:
        with show_progress() as progress:
            return follow(ticket, progress)
    except FederationError as error:
        raise FederationError(with_way_back(error, ticket.name)) from None
    except KeyboardInterrupt:
        if _wants_to_stop():
            researcher.stop(ticket)
            typer.echo(f"Stopped run {ticket.name}.", err=True)
        else:
            typer.echo(f"The run goes on. Get its results with {again}.", err=True)
        raise typer.Exit(130) from None


def _wants_to_stop() -> bool:
    try:
        return typer.confirm("Stop the run?", err=True)
    except typer.Abort:
        return False
