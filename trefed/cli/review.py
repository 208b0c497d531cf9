"""`trefed review`."""

from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import SITE, SiteToml
from trefed.cli.checkers import read_password
from trefed.errors import TrefedError

if TYPE_CHECKING:
    from trefed.runtime.checking import Checker, Checking
    from trefed.site.votes import Choice

_MOST_ROWS = 60


def review(
    site: SiteToml = SITE,
    item: Annotated[int | None, typer.Argument(help="The item to show or decide.")] = None,
    web: Annotated[bool, typer.Option("--web", help="Serve the checkers' console.")] = False,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The console's port.")] = None,
    approve: Annotated[bool, typer.Option("--approve", help="Let it go ahead as shown.")] = False,
    rest: Annotated[bool, typer.Option("--rest", help="Approve the rest of its fit too.")] = False,
    standing: Annotated[
        int | None, typer.Option(metavar="DAYS", help="Approve like studies too, for so long.")
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Release the exact figures.")] = False,
    blurred: Annotated[bool, typer.Option("--blurred", help="Release them blurred.")] = False,
    reject: Annotated[bool, typer.Option("--reject", help="End its analysis or study.")] = False,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="End the standing approval that came with it.")
    ] = False,
    by: Annotated[str, typer.Option(help="Who decides.")] = "",
    why: Annotated[str, typer.Option(help="The reason, which stays in the site's log.")] = "",
    full: Annotated[bool, typer.Option("--full", help="Show all the detail.")] = False,
) -> None:
    """List what waits for a site's output checker, show one item, or decide it."""
    from trefed.report.review import describe, outcome, queue
    from trefed.runtime.checking import Checking, Terms, is_alive

    flags: dict[Choice, bool] = {
        "rest": rest,
        "standing": standing is not None,
        "exact": exact,
        "blurred": blurred,
        "reject": reject,
    }
    chosen = [choice for choice, is_given in flags.items() if is_given]
    verdicts = len(chosen) + withdraw + (approve and chosen in ([], ["reject"]))
    if (verdicts or by or why) and (verdicts != 1 or item is None):
        raise TrefedError("to decide, give an item's number and either --approve or --reject")
    if verdicts and not (by.strip() and why.strip()):
        raise TrefedError("a decision needs who made it (--by) and why (--why)")
    if (web and item is not None) or (port is not None and not web):
        raise TrefedError("--web takes no item, and --port goes with --web")
    if web:
        from trefed.console.server import serve

        serve(site, port, typer.echo)
        return
    checking = Checking.beside_the_store(site)
    if item is None:
        held = checking.queue()
        typer.echo(queue(held.waiting, is_alive, len(held.decided), checking.overview.granted))
    elif withdraw:
        checking.withdraw(_signed_in(checking, by), item, why)
        typer.echo(f"The standing approval of item {item} is withdrawn.")
    elif verdicts:
        found, seen = checking.desk.item(item)
        terms = Terms() if standing is None else Terms(standing)
        choice = (chosen or found.choices)[0]
        agreed = checking.decide(_signed_in(checking, by), item, seen, choice, why, terms)
        typer.echo(outcome(item, agreed))
    else:
        found, _ = checking.desk.item(item)
        policy, person = checking.overview.policy, checking.person_in(found.dataset)
        typer.echo(describe(item, found, policy, person, None if full else _MOST_ROWS))


def _signed_in(checking: "Checking", name: str) -> "Checker":
    from trefed.runtime.checking import Checker

    known = checking.checkers
    if known.proxy:
        raise TrefedError("this site's checkers sign in through its proxy; use the console")
    if not known.accounts:
        return Checker(name)
    if identity := known.unlock(name, read_password(name)):
        return Checker(name, identity)
    raise TrefedError("that name and password are not those of one of this site's checkers")
