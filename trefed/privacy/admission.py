"""Whether a policy allows an analysis at all. It needs no data, so `trefed plan` asks too."""

from collections.abc import Callable, Iterator
from typing import get_args

from trefed.clients.declaration import Disclosure, Ingress
from trefed.errors import Reason, Refusal
from trefed.formula.inputs import SITE
from trefed.options.base import Options
from trefed.options.study import Study
from trefed.privacy.policy import Policy

METHOD_NOT_ALLOWED = Reason(
    "method_not_allowed",
    "its policy does not list the method '{subject}' (the methods rule); ask the site to allow it",
)
DATASET_NOT_ALLOWED = Reason(
    "dataset_not_allowed",
    "its policy does not allow the dataset '{subject}' (the datasets rule); ask the site for it",
)
COLUMN_NOT_ALLOWED = Reason(
    "column_not_allowed",
    "its policy does not allow the column '{subject}' (the columns rule); leave it out, or ask "
    "the site for it",
)
SITES_NOT_ALLOWED = Reason(
    "sites_not_allowed",
    "its policy forbids the column 'site', so no analysis may tell the sites apart (the columns "
    "rule); use all the sites",
)
INGRESS_NOT_ACCEPTED = Reason(
    "ingress_not_accepted",
    "its policy does not let in what this method sends, '{subject}' (the ingress rule); use "
    "another method",
)
DP_REQUIRED = Reason(
    "dp_required",
    "its policy allows the method '{subject}' only with differential privacy (the require_dp "
    "rule), which this analysis does not have",
)
NO_BUDGET = Reason(
    "no_budget",
    "its policy sets no privacy budget, so it allows no differential privacy (the budget rule)",
)


def objections(
    policy: Policy,
    study: Study,
    options: Options,
    disclosure: Disclosure,
    dataset: str | None = None,
    is_column: Callable[[str], bool] = lambda name: False,
) -> Iterator[Refusal]:
    """Yield each reason for which the policy refuses an analysis.

    `site` is the site's name, and needs no listing, unless `is_column` finds it in the data.
    """
    if policy.methods is not None and options.method not in policy.methods:
        yield Refusal(METHOD_NOT_ALLOWED, options.method)
    if dataset is not None and policy.datasets is not None and dataset not in policy.datasets:
        yield Refusal(DATASET_NOT_ALLOWED, dataset)
    for name in filter(study.summary, study.names(options)):
        yield from objections_to_summary(policy, study, name)
    for name in study.columns(options):
        may_be_free = name == SITE and SITE not in policy.forbidden_columns
        if not policy.allows_column(name) and (not may_be_free or is_column(name)):
            yield Refusal(COLUMN_NOT_ALLOWED, name)
    yield from objections_if_not_chosen(policy, study, options, disclosure)
    for name in study.needs(options):
        # The site may have had no part in the model that it is to be sent.
        kind = study.analyses[name].predicts
        if kind in get_args(Ingress) and kind not in policy.ingress:
            yield Refusal(INGRESS_NOT_ACCEPTED, str(kind))
    if policy.requires_dp(options.method) and not options.privacy:
        yield Refusal(DP_REQUIRED, options.method)


def objections_to_summary(policy: Policy, study: Study, name: str) -> Iterator[Refusal]:
    """Yield each reason for which the policy refuses a summary. Its lists cover every table."""
    summary = study.summaries[name]
    if policy.datasets is not None and summary.table not in policy.datasets:
        yield Refusal(DATASET_NOT_ALLOWED, summary.table)
    for read in summary.columns(name, study.derive):
        if not policy.allows_column(read):
            yield Refusal(COLUMN_NOT_ALLOWED, read)


def objections_if_not_chosen(
    policy: Policy, study: Study, options: Options, disclosure: Disclosure
) -> Iterator[Refusal]:
    """Yield those that hold even at a site whose rows the analysis does not use.

    Its own figures would be those of all the sites less those of the others.
    """
    if study.sites_of(options) and SITE in policy.forbidden_columns:
        yield Refusal(SITES_NOT_ALLOWED)
    if disclosure.ingress not in policy.ingress:
        yield Refusal(INGRESS_NOT_ACCEPTED, disclosure.ingress)
