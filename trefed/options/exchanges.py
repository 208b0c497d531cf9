"""Spending fewer exchanges, where a person carries each one."""

from trefed.options.study import Study


def for_airlock(study: Study) -> Study:
    """Return the study with `few_exchanges`, unless it declines them."""
    return study.model_copy(update={"few_exchanges": study.few_exchanges is not False})
