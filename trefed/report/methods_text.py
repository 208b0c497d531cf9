"""A methods section for a paper, which says only what the study and its results show."""

from collections.abc import Callable, Iterable
from typing import Any

from trefed.options.study import Setting
from trefed.results.base import Result
from trefed.results.study import StudyResults

_FAMILIES = {"gaussian": "Gaussian", "poisson": "Poisson", "inverse_gaussian": "inverse Gaussian"}
_FAMILIAR_MODELS = {
    ("gaussian", "identity"): "a linear regression",
    ("binomial", "logit"): "a logistic regression",
    ("poisson", "log"): "a Poisson regression",
}
_DISTRIBUTIONS = {"weibull": "Weibull", "lognormal": "log-normal", "loglogistic": "log-logistic"}
_CORRELATIONS = {"ar1": "first-order autoregressive"}


def methods_paragraphs(results: StudyResults) -> list[str]:
    """Describe the federation, and then each analysis that gave a result."""
    valid = {name: r for name, r in results.analyses.items() if isinstance(r, Result)}
    if not valid:
        return []
    setting = next(iter(valid.values())).setting
    described = [_analysis(name, result) for name, result in valid.items()]
    if failed := [f"“{name}”" for name in results.analyses if name not in valid]:
        described.append(f"We also planned {listed(failed)}, which gave no valid result.")
    return [" ".join([_federation(results, setting), *_cohort(setting)]), " ".join(described)]


def listed(items: Iterable[object]) -> str:
    """Join items as a sentence does."""
    *most, last = map(str, items)
    return f"{', '.join(most)} and {last}" if most else last


def _federation(results: StudyResults, setting: Setting) -> str:
    versions = results.provenance.versions if results.provenance else {}
    software = f"trefed {versions['trefed']} on Flower {versions['flwr']}" if versions else "trefed"
    kind = "simulated site" if results.simulated else "Trusted Research Environment"
    count = len(results.sites)
    text = (
        f"We analysed data held in {count} {kind}{'s' * (count != 1)} ({listed(results.sites)}) "
        f"by federated analysis with {software}. No individual's record left its site: each "
        "returned sums over its own records, subject to its disclosure policy."
    )
    if setting.secure_aggregation and count > 1:
        return f"{text} The sums were securely aggregated, so the coordinator saw only their total."
    return f"{text} The coordinator could see each site's sums."


def _cohort(setting: Setting) -> list[str]:
    cohort = setting.cohort
    tests = [f"met the condition {cohort.where}"] if cohort.where else []
    tests += [f"had a value for {listed(cohort.complete)}"] if cohort.complete else []
    sentences = [f"The cohort was the records that {listed(tests)}."] if tests else []
    if levelled := [name for name, variable in setting.variables.items() if variable.missing]:
        sentences.append(f"Missing values of {listed(levelled)} formed a category of their own.")
    return sentences


def _analysis(name: str, result: Result) -> str:
    options = result.options
    describe = _BY_METHOD.get(result.method, lambda r: f"ran the method {r.method}")
    text = f"For “{name}” we {describe(result)}"
    if getattr(options, "weights", None):
        text += f", with {options.weight_type} weights from {options.weights}"
    if options.where:
        text += f", restricted to {options.where}"
    if privacy := options.privacy:
        return (
            f"{text}. It was differentially private (ε = {privacy.epsilon:g}, δ = "
            f"{privacy.delta:g} for each person at each site), so its figures include noise."
        )
    if result.method in ("exclusions", "variables"):
        return f"{text}."
    counts = f"{result.n:,} records"
    if events := getattr(result, "events", None):
        counts += f" with {events:,} events"
    if result.dropped != 0:
        counts += f", after excluding {f'{result.dropped:,}' if result.dropped else 'a few'}"
        counts += " with missing values"
    return f"{text} ({counts})."


def _family(options: Any) -> str:
    return _FAMILIES.get(options.family, options.family.replace("_", " "))


def _errors(result: Any) -> str:
    return {
        "model": "",
        "robust": ", with robust (sandwich) standard errors",
        "cluster": f", with standard errors clustered by {result.options.cluster}",
    }[result.standard_errors]


def _glm(result: Any) -> str:
    o = result.options
    general = f"a generalised linear model ({_family(o)} family, {o.link_name} link)"
    model = _FAMILIAR_MODELS.get((o.family, o.link_name), general)
    return f"fitted {model}, {o.formula}{'' if result.covariance is None else _errors(result)}"


def _gee(result: Any) -> str:
    o = result.options
    return (
        f"fitted {o.formula} by generalised estimating equations ({_family(o)} family, "
        f"{o.link_name} link, {_CORRELATIONS.get(o.correlation, o.correlation)} working "
        f"correlation), with robust errors over {result.clusters:,} clusters of {o.cluster}"
    )


def _cox(result: Any) -> str:
    o = result.options
    return (
        f"fitted a Cox proportional hazards model stratified by site, {o.formula}, with "
        f"{o.ties.capitalize()}'s method for ties{_errors(result)}"
    )


def _aft(result: Any) -> str:
    o = result.options
    distribution = _DISTRIBUTIONS.get(o.distribution, o.distribution)
    return (
        f"fitted an accelerated failure time model ({distribution}), {o.formula}{_errors(result)}"
    )


def _lmm(result: Any) -> str:
    criterion = "restricted " * result.options.reml + "maximum likelihood"
    return f"fitted a linear mixed model, {result.options.formula}, by {criterion}"


def _curves(result: Any) -> str:
    o = result.options
    basis = "each interval's event rate" if o.surv.start else "the actuarial method"
    return (
        f"estimated life-table survival, {o.formula}, by {basis} at {len(o.grid) - 1} times up to "
        f"{o.grid[-1]:g}"
    )


def _elastic_net(result: Any) -> str:
    o = result.options
    kind = {0.0: "ridge", 1.0: "lasso"}.get(o.l1_ratio, f"elastic net (α = {o.l1_ratio:g})")
    model = "Cox model stratified by site" if o.family == "cox" else f"{_family(o)} model"
    text = f"fitted a {model}, {o.formula}, with the {kind} penalty at λ = {result.penalty:.3g}"
    if not result.cross_validation:
        return text
    rule = "the lowest deviance" if o.choose == "best" else "the one-standard-error rule"
    return f"{text}, chosen by {rule} in {o.folds}-fold cross-validation"


def _clusters(result: Any, model: str, criterion: str) -> str:
    o = result.options
    text = f"clustered {listed(o.columns)} by {model} with k = {result.k}"
    if len(o.counts) > 1:
        text += f", chosen from {listed(o.counts)} by {criterion}"
    return text + f", keeping the best of {o.starts} starts" * (o.starts > 1)


def _learner(result: Any, model: str) -> str:
    o = result.options
    text = f"trained {model} for {o.formula} ({_family(o)} outcome)"
    if result.metrics is None:
        return text
    stopping = ", which also decided when training stopped" * o.early_stopping
    return f"{text}, and evaluated it on {result.n_held_out:,} held-out records{stopping}"


def _network(result: Any) -> str:
    o = result.options
    layers = f"hidden layers of {listed(o.hidden)} units" if o.hidden else "no hidden layer"
    shape = f"the module {o.module}" if o.module else layers
    return _learner(result, f"a neural network with {shape} by federated optimisation")


def _by(options: Any) -> str:
    return f", by {options.by}" if options.by else ""


_BY_METHOD: dict[str, Callable[[Any], str]] = {
    "glm": _glm,
    "gee": _gee,
    "cox": _cox,
    "aft": _aft,
    "lmm": _lmm,
    "survival_curves": _curves,
    "elastic_net": _elastic_net,
    "kmeans": lambda r: _clusters(
        r, "k-means" + " on z-scores" * r.options.standardise, "the Calinski-Harabasz index"
    ),
    "gaussian_mixture": lambda r: _clusters(
        r, f"a Gaussian mixture ({r.options.covariance} covariance)", "BIC"
    ),
    "boosted_trees": lambda r: _learner(
        r,
        f"a model of {len(r.trees):,} gradient-boosted trees, at most {r.options.max_depth} deep,",
    ),
    "random_forest": lambda r: _learner(r, f"a random forest of {len(r.trees):,} trees"),
    "neural_network": _network,
    "describe": lambda r: (
        "summarised numbers by mean (SD) and median [IQR], and categories by count (%)"
        + _by(r.options)
    ),
    "quantiles": lambda r: f"found pooled quantiles of {listed(r.options.columns)}{_by(r.options)}",
    "standardise": lambda r: f"standardised {listed(r.options.columns)} by the pooled mean and SD",
    "exclusions": lambda r: "counted the people whom each criterion excluded",
    "variables": lambda r: "compared the variables that the sites hold",
}
