"""From a study to its dummy sites."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from trefed.arrays import Flags
from trefed.dummy.goals import settle
from trefed.dummy.needs import Column, Need, Needs, places_in
from trefed.dummy.population import Design, Population
from trefed.dummy.shapes import Released, Shape, shapes_of
from trefed.dummy.uses import Uses, uses_of
from trefed.errors import Refusal, StudyError
from trefed.formula.inputs import DUMMY, SITE
from trefed.formula.literals import level_name
from trefed.formula.names import folded
from trefed.formula.syntax import column
from trefed.options.study import Study
from trefed.results.variables import VariablesResult

Tables = dict[str, pl.DataFrame]

FEWEST_ROWS, MOST_ROWS = 100, 10_000_000
_USUAL_ROWS, _PRIVATE_ROWS, _ROWS_A_LEVEL, _ROWS_A_SITE = 6_000, 30_000, 100, 1_000
_FEWEST_SITES = 3
# What is a date, and how large things are, spreads one expression further each time.
_PASSES = 4


def dummy_tables(
    study: Study, variables: VariablesResult | None, rows: int | None, seed: int
) -> dict[str, pl.DataFrame | Tables]:
    """Return each site's table, or its tables by name if the study links any."""
    if rows is not None and not FEWEST_ROWS <= rows <= MOST_ROWS:
        raise StudyError(f"rows must be from {FEWEST_ROWS} to {MOST_ROWS:,}")
    if seed < 0:
        raise StudyError("the seed cannot be negative")
    if study.summaries and not (study.cohort.person and study.cohort.dataset):
        raise StudyError("to rehearse linked tables, name the dataset and its person in [cohort]")
    design, uses, named = _design(study, variables)
    sites = variables.sites if variables else _with_spare_sites(named)
    levels = max((len(shape.groups) for shape in design.shapes.values()), default=0)
    is_private = any(options.privacy for options in study.analyses.values())
    usual = _PRIVATE_ROWS if is_private else _USUAL_ROWS
    rows = rows or max(usual, _ROWS_A_LEVEL * levels, _ROWS_A_SITE * len(sites))
    shares = np.linspace(2, 1, len(sites))
    sizes = np.diff(np.rint(np.cumsum([0, *shares]) * rows / shares.sum())).astype(int)
    population = Population(design, dict(zip(sites, sizes.tolist(), strict=True)), seed)
    try:
        broken = settle(population, uses)
    except Refusal as refusal:
        raise StudyError(
            f"no dummy data suit the study: {refusal}. If the study is right, declare that "
            "column's levels or bounds under [variables]"
        ) from None
    for rule, wrong in broken.items():
        if wrong.mean() > 0.5:
            raise StudyError(
                f"no dummy data suit the study: few rows have {rule.text}. If the study is right, "
                "declare the bounds or levels of the columns behind that under [variables]"
            )
    is_invalid = np.logical_or.reduce([np.zeros(rows, bool), *broken.values()])
    valid = ~np.isin(population.persons, population.persons[is_invalid])
    return {
        site: _tables(population, valid & (population.sites == site).to_numpy()) for site in sites
    }


def _design(
    study: Study, variables: VariablesResult | None
) -> tuple[Design, dict[str, Uses], list[str]]:
    """Return how to make people, what each analysis asks of them, and the sites that are named."""
    plain = [study.definition(name) for name in study.derive]
    for options in study.analyses.values():
        plain += [*(item.node for item in study.inputs(options)), *study.conditions(options)]
    written = [name for node in plain if node for name in node.columns()]
    held = dict(_released(variables, [*written, *study.variables]))
    places = places_in(study, {*written, *(place.name for place in held)} - study.derive.keys())
    dates = {place for place, found in held.items() if found.type == "date"}
    middles: dict[Column, float] = {}
    for _ in range(_PASSES):
        needs = Needs(study, places, dates, middles)
        uses = {name: uses_of(options, needs) for name, options in study.analyses.items()}
        for name in [*study.derive, *(place.name for place in held)]:
            needs.want(column(name), Need())
        named = needs.columns.get(Column("", SITE), Need()).values
        if Column("", SITE) not in held:
            needs.columns.pop(Column("", SITE), None)
        shapes = shapes_of(needs, held)
        dates = {place for place, shape in shapes.items() if shape.is_date}
        middles = {place: _middle(shape) for place, shape in shapes.items()}
    ids = _ids(study, uses, shapes)
    visits = {use.visit: use.ids[-1] for use in uses.values() if use.visit and use.ids}
    clumps = {
        Column("", source): use.clumps[1]
        for use in uses.values()
        if use.clumps
        for source in study.needed(map(column, use.clumps[0]))
    }
    visits = {k: of for k, of in visits.items() if of in ids and Column("", k) in shapes}
    chosen = [options.sites for options in study.analyses.values()]
    sites = [site for some in [study.cohort.sites, *chosen] for site in some or ()]
    design = Design(study, shapes, places, ids, visits, clumps, needs.counts)
    return design, uses, list(dict.fromkeys([*sites, *map(level_name, named)]))


def _middle(shape: Shape) -> float:
    return 1.0 if shape.groups else float(np.median(shape.knots))


def _ids(study: Study, uses: Mapping[str, Uses], shapes: Mapping[Column, Shape]) -> list[str]:
    """Order the groups from the outside in. One with declared levels is only a factor."""
    longest_first = sorted((use.ids for use in uses.values()), key=len, reverse=True)
    ids = list(dict.fromkeys(name for some in longest_first for name in some))
    visited = [use.ids[-1] for use in uses.values() if use.visit and use.ids]
    ids.sort(key=lambda name: (name == study.cohort.person, name in visited))
    return [name for name in ids if not shapes[Column("", name)].groups]


def _released(
    variables: VariablesResult | None, names: list[str]
) -> Iterator[tuple[Column, Released]]:
    """Yield each column's commonest type and all its levels, as the study spells it."""
    spellings = {folded(name): name for name in names}
    for name, found in variables.columns.items() if variables else ():
        held = [one for one in found.sites.values() if one.type in ("number", "text", "date")]
        if held and name != DUMMY:
            types = [one.type for one in held]
            kind = max(types, key=types.count)
            levels = dict.fromkeys(k for one in held if one.type == kind for k in one.levels)
            yield Column("", spellings.get(folded(name), name)), Released(kind, list(levels))


def _with_spare_sites(named: list[str]) -> list[str]:
    """A study that names some sites probably leaves another out."""
    spare = (name for k in range(1, len(named) + 4) if (name := f"site{k}") not in named)
    return [*named, *(next(spare) for _ in range(max(_FEWEST_SITES - len(named), 1)))]


def _tables(population: Population, chosen: Flags) -> pl.DataFrame | Tables:
    cohort, sample = population.design.study.cohort, population.sample(np.flatnonzero(chosen))
    tables = {}
    for name, frame in sample.frames.items():
        whole = [k for k in frame if k.dtype.is_float() and (k == k.round()).all()]
        frame = frame.with_columns(values.cast(pl.Int64) for values in whole)
        frame = frame.cast({pl.selectors.datetime(): pl.Date})
        if cohort.person:
            ids = population.persons[sample.rows[sample.cells[name][0]]] + 1
            frame = pl.DataFrame({cohort.person: ids}).hstack(
                frame.drop(cohort.person, strict=False)
            )
        tables[name or cohort.dataset or ""] = frame.with_columns(
            pl.Series(DUMMY, [1] * frame.height)
        )
    return tables if len(tables) > 1 else next(iter(tables.values()))


def unlisted(study: Study, variables: VariablesResult) -> Iterator[str]:
    """Say where the dummy sites suit the study, and the real ones may not."""
    listed = {folded(name): found for name, found in variables.columns.items()}
    asked = variables.options.columns
    for name in sorted(study.all_columns() - {SITE}):
        if asked and folded(name) not in map(folded, asked):
            continue
        found = listed.get(folded(name))
        if found is None:
            yield f"no site listed the column '{name}', which the study reads"
        elif found.disagreements:
            yield f"the sites disagree on '{name}': {'; '.join(found.disagreements)}"
