"""`trefed stop`."""

import typer

from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile, RunName


def stop(run: RunName = "", project: ProjectFile = PROJECT, key: KeyFile = None) -> None:
    """Stop a run that you submitted."""
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    ticket = researcher.ticket(run)
    if researcher.project.link is None:
        from trefed.runtime.airlock.researcher_end import ResearcherEnd

        typer.echo(ResearcherEnd(researcher).stop(ticket).text)
        return
    was_going = researcher.stop(ticket)
    typer.echo(f"Stopped run {ticket.name}." if was_going else f"Run {ticket.name} had ended.")
