"""The methods that a study can name.

Each module here binds one method's options, client, Strategy and result as `ANALYSIS`. An
installed package adds its own through the entry-point group `trefed.analyses`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import iter_modules, resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from trefed.errors import StudyError, did_you_mean, nearest
from trefed.options.base import Options
from trefed.options.like import inherit
from trefed.options.settings import check_depth, read_toml
from trefed.options.study import MAX_ANALYSES, Study

if TYPE_CHECKING:
    from trefed.clients.base import SumClient
    from trefed.clients.private.base import PrivateClient
    from trefed.results.base import Result
    from trefed.results.study import StudyResults
    from trefed.strategies.base import SumStrategy
    from trefed.strategies.private.base import PrivateStrategy

ENTRY_POINTS = "trefed.analyses"

_T = TypeVar("_T")


class Analysis:
    """The four classes of one method, and the client and Strategy that it has under privacy.

    All but the options may be named, as "module:Class", and are then imported on first use. So a
    node loads only its own half of a method.

    `does` and `gives` put it in words for an output checker. `does` may mention {method},
    {variables}, a formula's {outcome} and {predictors}, and the {model} that it builds on.
    """

    def __init__(
        self,
        options: type[Options],
        client: type[SumClient[Any]] | str,
        strategy: type[SumStrategy[Any, Any]] | str,
        result: type[Result] | str,
        private: tuple[type[PrivateClient[Any]] | str, type[PrivateStrategy[Any, Any]] | str]
        | None = None,
        *,
        does: str = "Runs the method {method} on {variables}.",
        gives: str = "that method's own results",
    ) -> None:
        self.does, self.gives = does, gives
        self.options, self.private = options, private
        self._client, self._strategy, self._result = client, strategy, result

    @property
    def client(self) -> type[SumClient[Any]]:
        """The TRE's half."""
        return _loaded(self._client)

    @property
    def strategy(self) -> type[SumStrategy[Any, Any]]:
        """The coordinator's half."""
        return _loaded(self._strategy)

    @property
    def result(self) -> type[Result]:
        """What the method returns."""
        return _loaded(self._result)

    def under_privacy(self) -> Analysis | None:
        """Return the method's private form, if it has one."""
        return Analysis(self.options, *self.private, self._result) if self.private else None


def _loaded(given: type[_T] | str) -> type[_T]:
    return resolve_name(given) if isinstance(given, str) else given


@cache
def find_analysis(method: str) -> Analysis:
    """Load a method by name. Only installed code is ever loaded, and only when it is used."""
    built_in = [module.name for module in iter_modules(__path__)]
    if method in built_in:
        analysis: Analysis = import_module(f"{__name__}.{method}").ANALYSIS
        return analysis
    installed = entry_points(group=ENTRY_POINTS)
    if method not in installed.names:
        near = nearest(method, [*built_in, *installed.names])
        raise StudyError(f"unknown method '{method}'{did_you_mean(near)}")
    found: Analysis = installed[method].load()
    return found


def analysis_for(options: Options) -> Analysis:
    """Return the classes that run an analysis."""
    analysis = find_analysis(options.method)
    if not options.privacy:
        return analysis
    if not (private := analysis.under_privacy()):
        raise StudyError(f"method '{options.method}' cannot run under differential privacy")
    return private


def parse_options(given: Any, name: str) -> Options:
    """Validate one analysis's table with its method's options."""
    where = f"analysis '{name}'"
    if not isinstance(given, Mapping) or not isinstance(given.get("method"), str):
        raise StudyError(f'{where}: it needs a method, such as method = "glm"')
    try:
        options = find_analysis(given["method"]).options
    except StudyError as error:
        raise StudyError(f"{where}: {error}") from None
    parsed = options.checked(given, where)
    analysis_for(parsed)
    return parsed


def parse_study(given: Mapping[str, Any], where: str = "study") -> Study:
    """Validate a study given as plain values."""
    check_depth(given, where)
    analyses = given.get("analyses")
    if isinstance(analyses, Mapping):
        if len(analyses) > MAX_ANALYSES:
            raise StudyError(f"{where}: it has more than the limit of {MAX_ANALYSES} analyses")
        parsed = {name: parse_options(inherit(analyses, name), name) for name in analyses}
        given = {**given, "analyses": _with_added(parsed)}
    return Study.checked(given, where)


def _with_added(analyses: dict[str, Options]) -> dict[str, Options]:
    """Put in what each analysis adds. A study that has travelled has those already."""
    every: dict[str, Options] = {}
    for name, options in analyses.items():
        every[name] = options
        try:
            added = options.adds(analyses)
        except StudyError as error:
            raise StudyError(f"analysis '{name}': {error}") from None
        for other, own in added.items():
            if every.setdefault(other, analyses.get(other, own)) != own:
                raise StudyError(f"analysis '{name}' needs the name '{other}'; rename one")
    return every


def load_study(path: Path) -> Study:
    """Read a study file, and the files of codes that it names."""
    from trefed.data.codelist_files import with_codes_read

    return parse_study(with_codes_read(read_toml(path), path.parent), str(path))


def strategies_for(study: Study) -> dict[str, SumStrategy[Any, Any]]:
    """Make each analysis's Strategy."""
    return {
        name: analysis_for(options).strategy(options, study=study)
        for name, options in study.analyses.items()
    }


def parse_results(text: str | bytes) -> StudyResults:
    """Read the text of a results.json, giving each analysis its method's result class."""
    from trefed.results.base import Failure
    from trefed.results.study import StudyResults

    given = json.loads(text)
    analyses = {
        name: Failure(**outcome)
        if outcome["status"] == "failed"
        else find_analysis(outcome["method"]).result.model_validate(outcome)
        for name, outcome in given["analyses"].items()
    }
    return StudyResults.model_validate({**given, "analyses": analyses})
