"""Discrimination, calibration and net benefit of a fitted or published model."""

from trefed.analyses import Analysis
from trefed.options.validate import ValidateOptions

ANALYSIS = Analysis(
    ValidateOptions,
    "trefed.clients.validation.validate:ValidateClient",
    "trefed.strategies.validation.validate:ValidateStrategy",
    "trefed.results.validate:ValidateResult",
    does="Checks how well a model's predictions come true, using {model}.",
    gives="measures of accuracy, and risks in bands of people",
)
