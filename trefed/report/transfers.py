"""How many times a person must carry a file, from what the methods declare of their rounds."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from trefed.analyses import analysis_for
from trefed.arrays import Floats
from trefed.formula.bases import Spline, basis_of
from trefed.options.base import Options
from trefed.options.placement import PlacedStudy
from trefed.options.search import searches_of
from trefed.options.study import Study
from trefed.privacy.policy import Policy

# Each is the fewest and the most that are usual.
_OPENING, _CHECKS_AND_GATE, _KNOTS, _NARROW_SEARCH = (1, 1), (0, 2), (3, 5), (0, 11)
_WIDE_SEARCH = (
    "**Wide searches for quantiles** (`few_exchanges`) show the coordinator the exact values of "
    "the few dozen people nearest each quantile, but not whose they are. A reply can be 5 MB."
)
_WOULD_BE_WIDE = "In such a project its searches for quantiles are wider; see `plan --airlock`."


def expected_transfers(study: Study, policy: Policy) -> tuple[int, int] | None:
    """Return the range of exchanges to expect, unless some method does not state its rounds.

    Analyses share their rounds, so a study takes those of its longest chain of needs.
    """
    # Every site's own figures share their rounds too, so any few sites will do.
    named = {site for options in study.analyses.values() for site in study.sites_of(options) or ()}
    placed = PlacedStudy.of(study, {*named, *(study.cohort.sites or ()), "one", "another"})

    @cache
    def ends_after(name: str) -> Floats:
        options, branch = placed.analyses[name], placed.branches.get(name)
        earlier = [*placed.needs(options), *placed.own_branches(name).values()]
        earlier += [branch.coded_as] if branch and branch.coded_as else []
        own = np.sum(list(_stages(placed, options, policy, is_branch=bool(branch))), axis=0)
        return np.asarray(np.max([np.array(_OPENING), *map(ends_after, earlier)], axis=0) + own)

    ends = np.max([ends_after(name) for name in study.analyses], axis=0)
    return None if np.isnan(ends).any() else (int(ends[0]), int(ends[1]))


def _stages(
    study: Study, options: Options, policy: Policy, *, is_branch: bool
) -> Iterator[tuple[float, float]]:
    disclosure = analysis_for(options).client.disclosure
    yield disclosure.usual_rounds(options) or (np.nan, np.nan)
    if not options.privacy:
        yield _CHECKS_AND_GATE
        if bases := [basis_of(call) for call in options.learned()]:
            yield _KNOTS if any(isinstance(basis, Spline) for basis in bases) else (1, 1)
        if searches_of(options) and study.few_exchanges is False:
            yield _NARROW_SEARCH
    if study.predictions(options):
        yield 1, 1
    if not is_branch and (policy.sign_off or (disclosure.is_large_model and not options.privacy)):
        yield 1, 1


def facts(study: Study, policy: Policy) -> Iterator[str]:
    """Say what the study asks of a site with an airlock."""
    if expected := expected_transfers(study, policy):
        fewest, most = expected
        count = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        yield (
            f"Expect **{count} transfers each way** at such a site, and more if a fit is hard or a "
            "level is rare at several sites. Waiting for review adds none."
        )
    else:
        yield "A method does not state its rounds, so the number of transfers is not known."
    yield "`trefed simulate --engine airlock` counts them on given data."
    searches = (searches_of(one) for one in study.analyses.values() if not one.privacy)
    if study.few_exchanges is not False and any(searches):
        yield _WIDE_SEARCH if study.few_exchanges else _WOULD_BE_WIDE
