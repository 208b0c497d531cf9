"""Earlier results in a later study.

A site takes no model from a researcher, since no rule can tell what hand-made trees compute. So an
earlier result's analysis joins the study that needs it, and must come out as it did before.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from trefed.errors import AnalysisError, StudyError
from trefed.options.study import Study
from trefed.protocol import Packed
from trefed.results.base import Result
from trefed.results.study import StudyResults

Fits = Mapping[str, Result]


def checked(fits: Fits) -> dict[str, Result]:
    """Return results by name, if each can be fitted again at no cost."""
    for name, fit in fits.items():
        if not isinstance(name, str) or not isinstance(fit, Result):
            raise StudyError("fits must map each name to a result")
        if fit.options.privacy:
            raise StudyError(
                f"'{name}' is private, and fitting it again would spend its budget again; put it "
                "in one study with what uses it, and call run"
            )
    return dict(fits)


def beside(tables: Mapping[str, Any], fits: Fits) -> Mapping[str, Any]:
    """Put the fits' analyses before a study's own, which keep any name that both have."""
    own = tables.get("analyses")
    if not fits or not own or not isinstance(own, Mapping):
        return tables
    earlier = {
        name: fit.options.model_dump(exclude_none=True, by_alias=True)
        for name, fit in fits.items()
        if name not in own
    }
    return {**tables, "analyses": earlier | dict(own)}


def run(
    runner: Callable[[Study], StudyResults], study: Study, own: Collection[str], fits: Fits
) -> StudyResults:
    """Run a study's `own` analyses, and those of the fits `beside` them that they use."""
    used = list(own)
    for name in used:
        options = study.analyses[name]
        used += {*study.needs(options), *filter(None, [options.follows()])}.difference(used)
    refitted = [name for name in used if name in fits and name not in own]
    for name in refitted:
        _check_setting(study, name, fits[name])
        _check_imputation(study, name, fits[name])
    analyses = {name: options for name, options in study.analyses.items() if name in used}
    results = runner(study.model_copy(update={"analyses": analyses}))
    for name in refitted:
        if fits[name].options.predicts and not _agree(fits[name], results[name]):
            raise AnalysisError(
                f"'{name}' does not come out as it did before, so its sites or their data differ; "
                "fit it again on this federation"
            )
    return results


def _check_setting(study: Study, name: str, fit: Result) -> None:
    before = fit.setting
    names = study.names(study.analyses[name])
    differing = [
        f"'{variable}'"
        for variable in names
        if before.derive.get(variable) != study.derive.get(variable)
        or before.variables.get(variable) != study.variables.get(variable)
    ]
    differing += [k for k in ("cohort", "outside") if getattr(before, k) != getattr(study, k)]
    differing += [f"'{k}'" for k, v in before.codelists.items() if study.codelists.get(k, v) != v]
    if differing:
        raise StudyError(
            f"'{name}' was fitted with another {differing[0]}; keep the tables that it had, and "
            "narrow a later analysis with its own `where`"
        )


def _check_imputation(study: Study, name: str, fit: Result) -> None:
    """An imputation gains the variables of each analysis that uses it, and then draws others."""
    before, now = getattr(fit, "imputation", None), study.imputation(study.analyses[name])
    if (
        before
        and now
        and (added := [k for k in now.predictors if k not in before.options.predictors])
    ):
        raise StudyError(
            f"'{name}' was fitted to an imputation that lacked some of this study's variables; "
            f"list {', '.join(added)} under its predictors, and fit '{name}' again"
        )


def _agree(first: Result, second: Result) -> bool:
    one, other = first.predictor().fitted, second.predictor().fitted
    ours, theirs = (np.concatenate([*_numbers(fitted)]) for fitted in (one, other))
    is_alike = one.levels == other.levels and ours.shape == theirs.shape
    return is_alike and np.allclose(ours, theirs, rtol=1e-5, equal_nan=True)


def _numbers(value: Any) -> Iterator[Any]:
    if isinstance(value, Packed | dict | list):
        for item in value if isinstance(value, list) else dict(value).values():
            yield from _numbers(item)
    elif not isinstance(value, str):
        yield np.ravel(value).astype(float)
