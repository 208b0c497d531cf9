"""The release gate: what it does to each kind of field."""

from collections.abc import Callable
from functools import cache
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import numpy as np

from trefed.errors import AnalysisError
from trefed.formula.inputs import OUTCOME_IN
from trefed.results.base import Record, RecordT, Result
from trefed.results.kinds import Kind
from trefed.results.likelihoods import blur_likelihoods
from trefed.results.noise import Noise, nearest_multiple

BY_CHOICE = "An output checker chose not to release its exact figures"
BY_ITSELF = "Its exact figures could single out a few people"
WITH_OTHERS = "Subtracted from earlier results, its exact figures could single out a few people"


@cache
def check_declared(record: type[Record]) -> None:
    """Raise unless every field, at any depth, says what it is."""
    for name, field in record.model_fields.items():
        kind, inner = kind_of(record, name), _leaves(field.annotation)
        if kind is None and not all(map(_is_record, inner)):
            raise AnalysisError(
                f"the field '{name}' of {record.__name__} does not say what kind of figure it is, "
                "so the result cannot be released; see trefed.results.kinds"
            )
        for leaf in inner if kind is None else ():
            check_declared(leaf)


@cache
def kind_of(record: type[Record], name: str) -> Kind | None:
    """Return a field's kind. A subclass that narrows a field need not repeat it."""
    fields = (vars(owner).get("__pydantic_fields__", {}).get(name) for owner in record.__mro__)
    marks = (mark for field in fields if field for mark in field.metadata)
    return next((mark for mark in marks if isinstance(mark, Kind)), None)


def blurred(result: Result, noise: Noise, because: str) -> Result:
    """Return the result with noise in the parts that need it, and the reason."""
    what = "" if noise.covers() else " in " + ", ".join(f"'{p}'" for p in sorted(noise.parts))
    reason = (
        f"{because}. So{what}, counts have noise and are "
        "rounded, and other figures have noise of about one person's influence, which errors and "
        "intervals include. Asking again gives the same figures."
    )
    small = [k for k, n in noise.behind.items() if k.startswith(OUTCOME_IN) and n < noise.min_count]
    noisy = blur(result, noise.about([*result.outcomes(), *small]))
    return noisy.model_copy(update={"blurred": True, "blur_reason": reason})


def blur(record: RecordT, noise: Noise) -> RecordT:
    """Blur each field by its kind, except those that the record blurs itself."""
    check_declared(type(record))
    changes = record.blurred_fields(noise, blur)
    if noise.covers():
        changes = blur_likelihoods(dict(record), noise) | changes
    for name, value in record if noise.covers() else ():
        kind = kind_of(type(record), name)
        if name in changes or kind in (Kind.GIVEN, Kind.MODEL) or value is None:
            continue
        if kind in (Kind.ESTIMATED, Kind.OWN_VALUE):
            raise AnalysisError(f"{type(record).__name__} cannot blur its field '{name}'")
        changes[name] = [] if kind is Kind.PATH else _mapped(value, _blurrer(kind, noise))
    return record.model_copy(update=changes)


def rounded(record: RecordT, step: int) -> RecordT:
    """Round every count to a multiple of `step`, as some TREs require of all output."""
    if step == 1:
        return record
    changes = {}
    for name, value in record:
        kind = kind_of(type(record), name)
        if kind is Kind.COUNT:
            changes[name] = _mapped(value, lambda count: nearest_multiple(count, step))
        elif kind is None:
            changes[name] = _mapped(value, lambda inner: rounded(inner, step))
    if isinstance(record, Result):
        changes["counts_rounded_to"] = step
    return record.model_copy(update=changes)


def _blurrer(kind: Kind | None, noise: Noise) -> Callable[[Any], Any]:
    """A figure's noise follows from its value, so one that stands twice stays the same."""

    def change(value: Any) -> Any:
        if kind is None:
            return blur(value, noise)
        if kind is Kind.COUNT:
            return noise.counted(value)
        shift = noise.influence * float(noise.at(kind.name, float(value)).normal())
        if kind is Kind.SHARE:
            shift *= value != 1  # A correlation matrix keeps its diagonal.
            return float(np.clip(value + shift, -1 if value < 0 else 0, 1))
        if kind is Kind.LIKELIHOOD:
            return value + shift * max(abs(value), noise.people)
        return value * float(np.exp(shift))

    return change


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change) for item in value)
    return None if value is None else change(value)


def _leaves(annotation: Any) -> list[Any]:
    """Return the types of the values that a field holds, through lists, dicts and unions."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is None:
        return [] if annotation is NoneType else [annotation]
    inner = inner[:1] if origin is Annotated else inner[1:] if origin is dict else inner
    return [leaf for part in inner for leaf in _leaves(part)]


def _is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, Record)
