"""`trefed simulate`."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trefed.cli.arguments import RESULTS, Out, StudyFile
from trefed.cli.output import finish, show_progress, show_site_logs
from trefed.errors import StudyError

if TYPE_CHECKING:
    from trefed.options.study import Study
    from trefed.privacy.policy import Policy
    from trefed.results.study import StudyResults
    from trefed.runtime.submit import Report

_NO_CHECKER = "No one reviews a rehearsal: it acts as though the study were approved."


class Engine(StrEnum):
    """What runs the ServerApp and the ClientApps."""

    EMBEDDED = "embedded"
    AIRLOCK = "airlock"
    DIRECT = "direct"
    FLWR = "flwr"
    NODES = "nodes"
    SUPERNODES = "supernodes"


def _splitting(meaning: str) -> object:
    return typer.Option(help=meaning, rich_help_panel="Splitting one file into sites")


def simulate(
    study: StudyFile,
    files: Annotated[
        list[Path], typer.Argument(help="A data file, or a folder of tables, a site.")
    ],
    engine: Annotated[Engine, typer.Option(help="What runs the federation.")] = Engine.EMBEDDED,
    lead: Annotated[
        str | None, typer.Option(help="With --engine direct, the lead TRE if not the first.")
    ] = None,
    policy: Annotated[Path | None, typer.Option(help="A policy for every site.")] = None,
    out: Out = RESULTS,
    exact: Annotated[
        bool, typer.Option("--exact", help="Act as though a checker released exact figures.")
    ] = False,
    site_logs: Annotated[
        bool, typer.Option("--site-logs", help="Show the sites' own logs, which may quote data.")
    ] = False,
    split_by: Annotated[str | None, _splitting("A site for each value of this column.")] = None,
    sites: Annotated[int | None, _splitting("This many sites, at random.")] = None,
    skew: Annotated[float | None, _splitting("How unlike they are, from 0 to 1.")] = None,
    skew_by: Annotated[str | None, _splitting("The column that differs, or else size.")] = None,
    together: Annotated[str | None, _splitting("Rows that share its value stay together.")] = None,
    seed: Annotated[int | None, _splitting("The seed of the random split.")] = None,
) -> None:
    """Rehearse a study on this machine."""
    from trefed.report.painter import warm_painter

    if lead is not None and engine != Engine.DIRECT:
        raise StudyError("--lead needs --engine direct")
    with warm_painter() as painter:
        from trefed.analyses import load_study
        from trefed.privacy.policy import Policy

        parsed = load_study(study)
        given = Policy.load(policy) if policy else Policy()
        rules = given.rehearsed(exact=exact)
        if policy and given.rehearsed() != given:
            typer.echo(_NO_CHECKER, err=True)
        splitting = {"split_by": split_by, "sites": sites, "skew": skew, "skew_by": skew_by}
        splitting |= {"together": together, "seed": seed}
        out.mkdir(parents=True, exist_ok=True)
        with _sites(files, parsed, splitting) as by_name, show_progress() as progress:
            results = _run(engine, parsed, by_name, rules, progress, site_logs, lead)
        finish(results, out, painter)


def _run(
    engine: Engine,
    study: "Study",
    sites: dict[str, Path],
    policy: "Policy",
    progress: "Report",
    site_logs: bool,
    lead: str | None,
) -> "StudyResults":
    if engine == Engine.EMBEDDED:
        from trefed.api.federation import simulate as embed

        if site_logs:
            show_site_logs()
        with embed(sites, policy) as federation:
            return federation.grid.run_study(study, progress)

    if engine == Engine.AIRLOCK:
        from trefed.runtime.airlock.rehearsal import AirlockRehearsal

        if site_logs:
            show_site_logs()
        with closing(AirlockRehearsal(sites, policy)) as carried:
            return carried.run_study(study, progress)

    from trefed.runtime.engines import Rehearsal, run_on_flwr

    if engine == Engine.FLWR:
        return run_on_flwr(study, sites, policy, progress, site_logs=site_logs)
    if engine == Engine.DIRECT and lead is None:
        lead = next(iter(sites))
    stock = engine == Engine.SUPERNODES
    with closing(Rehearsal(sites, policy, stock=stock, lead=lead)) as rehearsal:
        results = rehearsal.run_study(study, progress)
        if site_logs:
            rehearsal.print_site_logs()
        return results


@contextmanager
def _sites(
    files: list[Path], study: "Study", splitting: Mapping[str, object]
) -> Iterator[dict[str, Path]]:
    by_name = _by_stem(files)
    given = {name: value for name, value in splitting.items() if value is not None}
    if not given:
        yield by_name
        return
    from trefed.data.splitting import Split, split_to_files
    from trefed.runtime.processes import scratch_folder

    if len(files) > 1:
        raise StudyError("only one file can be split into sites")
    with scratch_folder() as folder:
        yield split_to_files(files[0], Split.checked(given, "the split"), study, folder)


def _by_stem(files: list[Path]) -> dict[str, Path]:
    from trefed.data.site_tables import name_of

    sites: dict[str, Path] = {}
    for file in files:
        if not file.exists():
            raise StudyError(f"there is no data file {file}")
        name = name_of(file)
        if name in sites:
            raise StudyError(f"{sites[name]} and {file} would both be site '{name}'")
        sites[name] = file
    return sites
