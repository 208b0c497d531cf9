"""`trefed attach`."""

import typer

from trefed.cli.arguments import PROJECT, RESULTS, KeyFile, Out, ProjectFile, RunName
from trefed.cli.output import finish
from trefed.cli.run import watch


def attach(
    run: RunName = "", project: ProjectFile = PROJECT, out: Out = RESULTS, key: KeyFile = None
) -> None:
    """Get the results of a run that you submitted, resuming it if it was cut short."""
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    ticket = researcher.ticket(run)
    if researcher.project.link is None:
        from trefed.runtime.airlock.researcher_end import ResearcherEnd

        end = ResearcherEnd(researcher)
        for fault in end.take_files():
            typer.echo(fault.text, err=True)
        finish(end.results(ticket), out)
    out.mkdir(parents=True, exist_ok=True)
    watch(researcher, ticket, researcher.attach, out)
