"""`trefed checkers`."""

import re
import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import SITE, SiteToml
from trefed.errors import StudyError

if TYPE_CHECKING:
    from trefed.privacy.checkers import Checkers

checkers = typer.Typer(no_args_is_help=True, help="Say who a site's output checkers are.")

Name = Annotated[str, typer.Argument(help="The checker's name, as the audit log will give it.")]
_SHORTEST_PASSWORD = 12


@checkers.command()
def add(name: Name, site: SiteToml = SITE) -> None:
    """Add a checker, or give one a new password. They type it, or it comes on standard input."""
    from trefed.privacy.checkers import Account, Checkers
    from trefed.runtime.checking import save_checkers

    path, known = _read(site)
    if not re.fullmatch(r"\w[\w .'@-]{0,62}\w", name):
        raise StudyError(f"'{name}' is not a usable name; use 2 to 64 letters, digits and spaces")
    if known.proxy:
        raise StudyError(f"this site's checkers come through its proxy; delete {path} to end that")
    for other in known.accounts:
        if other != name and other.casefold() == name.casefold():
            raise StudyError(f"there is already a checker '{other}'")
    password = read_password(name, twice=True)
    if len(password) < _SHORTEST_PASSWORD:
        raise StudyError(f"a password needs at least {_SHORTEST_PASSWORD} characters")
    save_checkers(path, Checkers(accounts=known.accounts | {name: Account.of(password)}))
    typer.echo(f"{name} can now sign in to `trefed review {site} --web`.")


@checkers.command()
def remove(name: Name, site: SiteToml = SITE) -> None:
    """Remove a checker. They are signed out, and a first approval of theirs no longer counts."""
    from trefed.privacy.checkers import Checkers
    from trefed.runtime.checking import save_checkers

    path, known = _read(site)
    if name not in known.accounts:
        raise StudyError(f"{path} has no checker '{name}'")
    if len(known.accounts) == 1:
        raise StudyError(
            f"with no checker, a bare name could decide; add another before {name} goes"
        )
    save_checkers(path, Checkers(accounts={k: v for k, v in known.accounts.items() if k != name}))
    typer.echo(f"{name} is no longer a checker.")


@checkers.command("list")
def show(site: SiteToml = SITE) -> None:
    """List the checkers."""
    _, known = _read(site)
    if known.proxy:
        typer.echo(f"Whoever the proxy names in {known.proxy.header}.")
    else:
        typer.echo("\n".join(known.accounts) or "The site lists no checkers.")


@checkers.command()
def proxy(
    header: Annotated[str, typer.Argument(help="The header in which the proxy names a checker.")],
    site: SiteToml = SITE,
) -> None:
    """Let the TRE's own proxy sign checkers in, in place of accounts. This prints its secret."""
    from trefed.console.sessions import SECRET_HEADER
    from trefed.privacy.checkers import Checkers, Proxy
    from trefed.runtime.checking import save_checkers

    path, known = _read(site)
    if known.accounts:
        raise StudyError(f"this site's checkers have accounts; delete {path} to end those")
    secret = secrets.token_urlsafe(32)
    save_checkers(path, Checkers(proxy=Proxy.of(header, secret)))
    typer.echo(f"Have the proxy set {header} to the checker's name, and also send:", err=True)
    typer.echo(f"{SECRET_HEADER}: {secret}")


def read_password(name: str, *, twice: bool = False) -> str:
    """Ask for a password, or take the first line of standard input if that is no terminal."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    return str(typer.prompt(f"Password for {name}", hide_input=True, confirmation_prompt=twice))


def _read(site: Path) -> tuple[Path, "Checkers"]:
    from trefed.privacy.checkers import Checkers
    from trefed.runtime.site_file import SiteSettings

    path = site.parent / SiteSettings.load(site).review.checkers
    return path, Checkers.read(path)
