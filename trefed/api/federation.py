"""A federation that studies run on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from trefed.analyses import load_study, parse_study
from trefed.data.dataset import Dataset
from trefed.data.tables import Source, Table
from trefed.options.study import Study
from trefed.privacy.policy import Policy
from trefed.results.study import StudyResults
from trefed.runtime.embedded import EmbeddedGrid, simulated_sites


class Federation:
    """Runs studies. Use it in a `with` block."""

    def __init__(self, grid: EmbeddedGrid) -> None:
        self.grid = grid

    def run(self, study: Study | Mapping[str, Any] | str | Path) -> StudyResults:
        """Run a study, given as a file or as the same tables in a mapping."""
        if not isinstance(study, Study):
            study = parse_study(study) if isinstance(study, Mapping) else load_study(Path(study))
        return self.grid.run_study(study)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.grid.close()


def simulate(sites: Mapping[str, Source], policy: Policy | None = None) -> Federation:
    """Rehearse on this machine, with a file or a data frame for each site."""
    datasets = {name: Dataset(Table(source)) for name, source in sites.items()}
    return Federation(EmbeddedGrid(simulated_sites(datasets, policy or Policy())))
