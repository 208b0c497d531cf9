"""`trefed stop`."""

import typer

from trefed.cli.arguments import PROJECT, KeyFile, ProjectFile, RunName


def stop(run: RunName = "", project: ProjectFile = PROJECT, key: KeyFile = None) -> None:
    """Stop a run that you submitted."""
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    ticket = researcher.ticket(run)
    was_going = researcher.stop(ticket)
    typer.echo(f"Stopped run {ticket.name}." if was_going else f"Run {ticket.name} had ended.")
