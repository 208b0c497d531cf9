"""A site's half of the test for a sum that is a released cross-product but for a few people."""

import numpy as np

from trefed.arrays import Integers
from trefed.formula.names import folded
from trefed.formula.syntax import column
from trefed.options.linked import Summary
from trefed.privacy.rules.products import Products
from trefed.site.analysis import SiteAnalysis
from trefed.site.history import History

# The sums share so many slots, so that no reply grows with the history.
_SLOTS = 32
_PICKS = ("first", "last", "min", "max")


def with_summaries(products: Products, analysis: SiteAnalysis) -> Products:
    """Add to an analysis's note whose rows it uses, and which records it regroups."""
    study, options, dataset = analysis.study, analysis.options, analysis.dataset
    products = products.model_copy(update={"dataset": analysis.dataset_name})
    used = {k: summary for k in study.names(options) if (summary := study.summary(k))}
    if not (used and (links := dataset.links)):
        return products
    own = {k for k, summary in used.items() if links.is_own(summary.table)}
    has_repeats = (
        bool(own) and not dataset.table.column(links.cohort.person or "").is_unique().all()
    )
    words = {k: " ".join([str(one), *study.codes_in([column(k)])]) for k, one in used.items()}
    summaries = [
        (analysis.dataset_name if k in own else one.table, words[k])
        for k, one in used.items()
        if has_repeats or k not in own
    ]
    picks = {
        words[k]: [folded(one.owner(name)[1]) for name in one.ranking[-1].columns()]
        for k, one in used.items()
        if k in own and one.take in _PICKS and not one.variables(k, study.derive)
    }
    read = set(map(folded, study.columns(options)))
    is_filtered = len(analysis.rows) < dataset.table.height
    mixes_levels = has_repeats and any(_totals_again(used[k], read, is_filtered) for k in own)
    changes = {"summaries": summaries, "picks": picks, "mixes_levels": mixes_levels}
    products = products.model_copy(update=changes)
    return products.also_named({name: links.digest(name) for name in used})


def _totals_again(summary: Summary, read: set[str], is_filtered: bool) -> bool:
    """Tell whether a summary adds up one of the columns `read`, other than over the same rows."""
    if summary.take not in ("sum", "mean"):
        return False
    value = summary.ranking[-1]
    is_same = value.kind == "name" and not (summary.where or is_filtered)
    return not is_same and any(folded(summary.owner(k)[1]) in read for k in value.columns())


def unlike_products(history: History, owner: bytes, enough: int) -> Integers:
    """Return, by slot, the fewest people between a sum and a product, and 1 if that is ever a few.

    One of the two is the owner's, and the other is its own or an earlier analysis's. In the last
    slot, any site alone makes a finding of records that are used both as rows and summarised,
    or of a model and the margins of its small cells. A model learns of those cells last of all.
    """
    notes, slots = history.products(), np.array([[enough] * _SLOTS + [0], [0] * (_SLOTS + 1)])
    if (own := notes.get(owner)) is None:
        return slots
    earlier = list(notes)[: list(notes).index(owner)]
    slots[1, -1] = own.mixes_levels or any(
        own.regroups(notes[other]) or notes[other].regroups(own) for other in earlier
    )
    slots[1, -1] |= any(own.completes(notes[other]) for other in earlier) or any(
        note.completes(own) for other, note in notes.items() if other != owner
    )
    pairs = [(other, own) for other in earlier] + [(owner, notes[other]) for other in earlier]
    # A weighted model's products are not those that its weight is like.
    for summing, crossing in pairs if own.is_weighted else [*pairs, (owner, own)]:
        for k, likeness in enumerate(notes[summing].likenesses):
            if crossing.gives(likeness):
                slot = (summing[0] + k) % _SLOTS
                slots[0, slot] = min(slots[0, slot], likeness.people)
                slots[1, slot] |= 0 < likeness.people < enough
    return slots
