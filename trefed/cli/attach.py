"""`trefed attach`."""

from trefed.cli.arguments import PROJECT, RESULTS, KeyFile, Out, ProjectFile, RunName
from trefed.cli.run import watch


def attach(
    run: RunName = "", project: ProjectFile = PROJECT, out: Out = RESULTS, key: KeyFile = None
) -> None:
    """Get the results of a run that you submitted, resuming it if it was cut short."""
    from trefed.runtime.submit import Researcher

    researcher = Researcher(project, key)
    ticket = researcher.ticket(run)
    out.mkdir(parents=True, exist_ok=True)
    watch(researcher, ticket, researcher.attach, out)
