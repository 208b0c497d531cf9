"""A federation that studies run on, simulated or real."""

import json
import warnings
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, Literal, Self, overload

from trefed.analyses import find_analysis, load_study, parse_results, parse_study
from trefed.api import comparisons, refits
from trefed.api.methods import Methods
from trefed.data.codelist_files import with_codes_read
from trefed.data.dataset import Dataset
from trefed.data.site_tables import tables_of
from trefed.data.tables import Source, Table
from trefed.errors import StudyError
from trefed.options.base import Options
from trefed.options.study import Setting, Study
from trefed.privacy.policy import Policy
from trefed.results.base import FORMAT, Result
from trefed.results.hypotheses import JointTest
from trefed.results.regression import RegressionResult
from trefed.results.study import StudyResults
from trefed.runtime.embedded import EmbeddedGrid, simulated_sites


class StudyReport(StudyResults):
    """A study's results, which can be saved with their report."""

    @classmethod
    def of(cls, results: StudyResults) -> Self:
        """Take results as the coordinator gives them."""
        return cls(**dict(results))

    def save(self, folder: str | Path) -> Path:
        """Write results.json, report.html, the tables and any models. Return the report's path."""
        from trefed.report.files import write_results
        from trefed.report.page import left_out

        report = write_results(self, Path(folder))
        if note := left_out():
            warnings.warn(note, stacklevel=2)
        return report


class Federation(Methods):
    """Each method of a study file is a method here, such as `fed.glm("y ~ x")`.

    Each call is a study of one analysis, in the federation's `setting`. `run` takes a whole study,
    whose analyses share their rounds.
    """

    def __init__(
        self,
        runner: Callable[[Study], StudyResults],
        setting: Mapping[str, Any],
        release: Callable[[], object] = lambda: None,
    ) -> None:
        self._runner, self._release = runner, release
        self.setting = Setting.checked(with_codes_read(setting, Path()), "setting")
        self.fits: dict[str, Result] = {}

    def using(self, *, fits: Mapping[str, Result] | None = None, **setting: Any) -> Self:
        """Return the same federation with other `variables`, `derive` or `cohort` tables.

        `fits` gives earlier results names, for `predict(name)` and options such as `of`.
        """
        other = copy(self)
        other.fits = self.fits | refits.checked(fits or {})
        tables = {**dict(self.setting), **with_codes_read(setting, Path())}
        other.setting = Setting.checked(tables, "setting")
        return other

    def run(self, study: Study | Mapping[str, Any] | str | Path) -> StudyReport:
        """Run a study file as it is, or a mapping of the same tables on top of `setting`."""
        if isinstance(study, Mapping):
            tables = {**dict(self.setting), **with_codes_read(study, Path())}
            return StudyReport.of(self._run_tables(tables))
        whole = study if isinstance(study, Study) else load_study(Path(study))
        return StudyReport.of(self._runner(whole))

    def analyse(self, options: Options) -> Result:
        """Run one analysis. It raises `AnalysisError` if there is no valid result."""
        name = options.method
        while name in self.fits:
            name += "'"
        table = options.model_dump(exclude_none=True, by_alias=True)
        return self.run({"analyses": {name: table}})[name]

    def _run_tables(self, tables: Mapping[str, Any]) -> StudyResults:
        study = parse_study(refits.beside(tables, self.fits))
        return refits.run(self._runner, study, tables["analyses"], self.fits)

    def lr_test(self, fit: RegressionResult, terms: str) -> JointTest:
        """Test whole terms by likelihood ratio, refitting without them on the same rows."""
        return comparisons.likelihood_ratio(self._run_tables, fit, terms)

    def site_test(self, fit: RegressionResult, term: str) -> JointTest:
        """Test whether a term's effect differs between sites, by Wald's test of `site:term`."""
        return comparisons.difference_between_sites(self._run_tables, fit, term)

    def close(self) -> None:
        """Release what the federation holds."""
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Simulation(Federation):
    """A federation in this process. `grid` is a Flower Grid that any Strategy can start on."""

    def __init__(self, grid: EmbeddedGrid, setting: Mapping[str, Any]) -> None:
        super().__init__(grid.run_study, setting, grid.close)
        self.grid = grid


@overload
def simulate(
    sites: Mapping[str, Source],
    policy: Policy | str | Path | None = None,
    *,
    exact: bool = False,
    engine: Literal["embedded"] = "embedded",
    **setting: Any,
) -> Simulation: ...


@overload
def simulate(
    sites: Mapping[str, Source],
    policy: Policy | str | Path | None = None,
    *,
    exact: bool = False,
    engine: Literal["airlock", "direct", "nodes"],
    lead: str | None = None,
    **setting: Any,
) -> Federation: ...


def simulate(
    sites: Mapping[str, Source],
    policy: Policy | str | Path | None = None,
    *,
    exact: bool = False,
    engine: str = "embedded",
    lead: str | None = None,
    **setting: Any,
) -> Federation:
    """Rehearse on this machine, with a file or a pandas or polars frame for each site.

    A site with several tables is a folder of files, or a mapping from their names to frames.
    `policy` is the rules of every site, or a file of them. With `exact`, results that the gate
    would blur come as a checker could release them. Other keywords are a study file's
    tables, such as `variables`, `derive` and `cohort`.

    The `engine` "nodes" runs real processes until the federation is closed. So does "direct",
    whose host is the site `lead`, or else the first. "airlock" has no network, and carries
    each round as files.
    """
    if engine not in ("embedded", "airlock", "direct", "nodes"):
        raise StudyError("engine must be 'embedded', 'airlock', 'direct' or 'nodes'")
    if lead is not None and engine != "direct":
        raise StudyError("lead needs engine='direct'")
    if not isinstance(sites, Mapping) or not sites or not all(isinstance(k, str) for k in sites):
        raise StudyError("sites must map each site's name to its file or data frame")
    rules = Policy.load(Path(policy)) if isinstance(policy, str | Path) else policy or Policy()
    if engine == "airlock":
        from trefed.runtime.airlock.rehearsal import AirlockRehearsal

        carried = AirlockRehearsal(sites, rules.rehearsed(exact=exact))
        return Federation(carried.run_study, setting, carried.close)
    if engine != "embedded":
        from trefed.runtime.engines import Rehearsal

        Setting.checked(setting, "setting")  # Fail before any process starts.
        if engine == "direct" and lead is None:
            lead = next(iter(sites))
        rehearsal = Rehearsal(sites, rules.rehearsed(exact=exact), lead=lead)
        return Federation(rehearsal.run_study, setting, rehearsal.close)
    datasets = {
        site: {name: Dataset(Table(table)) for name, table in tables_of(source).items()}
        for site, source in sites.items()
    }
    return Simulation(
        EmbeddedGrid(simulated_sites(datasets, rules.rehearsed(exact=exact))), setting
    )


def connect(project: str | Path, key: str | Path | None = None, **setting: Any) -> Federation:
    """Work on a real federation. `key` defaults to researcher.key beside the project file."""
    from trefed.runtime.submit import Remote

    # An analyst thinks between models, and the hub's nginx keeps an idle connection for 75 s.
    remote = Remote(Path(project).resolve(), Path(key).resolve() if key else None, keeps_open=60)
    return Federation(remote.run_study, setting)


def load(path: str | Path) -> Any:
    """Open a saved `Result`, or a study's results.json as a `StudyReport`."""
    text = Path(path).read_bytes()
    try:
        given = json.loads(text)
        if given["format"] <= FORMAT:
            if "analyses" in given:
                return StudyReport.of(parse_results(text))
            return find_analysis(given["method"]).result.model_validate(given)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise StudyError(f"{path} is not a result that trefed saved") from error
    raise StudyError(f"{path} was saved by a later trefed; upgrade to open it")
