"""`trefed plan`."""

from pathlib import Path
from typing import Annotated

import typer

from trefed.errors import StudyError


def plan(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    policy: Annotated[
        Path | None, typer.Option(help="A site's policy, if not the default.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A Markdown file to write.")] = None,
    airlock: Annotated[
        bool, typer.Option("--airlock", help="As it is signed in a project with an airlock.")
    ] = False,
) -> None:
    """State what a study sends and takes in, for a governance board. It needs no data."""
    from trefed.analyses import load_study
    from trefed.options.exchanges import for_airlock
    from trefed.privacy.policy import Policy
    from trefed.report.plan import refusals, signature_block, statement
    from trefed.report.summary import Summary

    parsed = for_airlock(load_study(study)) if airlock else load_study(study)
    rules = Policy.load(policy) if policy else Policy()
    brief = Summary.of(parsed, rules).markdown()
    text = f"{brief}\n{statement(parsed, rules)}\n{signature_block(parsed)}"
    if out:
        out.write_text(text, encoding="utf-8")
    typer.echo(f"The statement is in {out}" if out else text)
    for refusal in refusals(parsed, rules):
        raise StudyError(f"the policy would refuse this study. {refusal}")
