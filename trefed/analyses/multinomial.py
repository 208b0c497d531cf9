"""Multinomial logistic regression."""

from trefed.analyses import Analysis
from trefed.options.categorical import MultinomialOptions

ANALYSIS = Analysis(
    MultinomialOptions,
    "trefed.clients.regression.categorical:MultinomialClient",
    "trefed.strategies.regression.categorical:MultinomialStrategy",
    "trefed.results.categorical:MultinomialResult",
    does="Relates the categories of {outcome} to {predictors}.",
    gives="a figure for each factor and category, with its uncertainty",
)
