"""Dummy sites to rehearse a study on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from trefed.analyses import load_study, parse_study
from trefed.api.federation import load
from trefed.dummy.sites import Tables, dummy_tables
from trefed.errors import StudyError
from trefed.options.study import Study
from trefed.results.study import StudyResults
from trefed.results.variables import VariablesResult

Listing = VariablesResult | StudyResults | str | Path


def dummy_sites(
    study: Study | Mapping[str, Any] | str | Path,
    *,
    variables: Listing | None = None,
    rows: int | None = None,
    seed: int = 0,
) -> dict[str, pl.DataFrame | Tables]:
    """Make up sites on which a study runs, for `trefed.simulate`. Their results are marked.

    They rest on the study alone, and on any `variables` result, or file that holds one. `rows` is
    about how many the cohort's table has in all. A site with linked tables is a mapping of them.
    """
    if not isinstance(study, Study):
        study = parse_study(study) if isinstance(study, Mapping) else load_study(Path(study))
    return dummy_tables(study, None if variables is None else listing_in(variables), rows, seed)


def listing_in(given: Listing) -> VariablesResult:
    """Return a `variables` result, or the first that a study's results hold."""
    found = load(given) if isinstance(given, str | Path) else given
    for result in found.analyses.values() if isinstance(found, StudyResults) else [found]:
        if isinstance(result, VariablesResult):
            return result
    raise StudyError("variables must be a result of the method 'variables', or results with one")
