"""The sweep that adds up the products of risk sets' means, for a design with coded terms."""

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.stats.kernels.risk_sets import Hazards, Timeline, compiled


@compiled
def pulls(
    line: Timeline, begin: int, end: int, risk: Floats, hazard: Hazards, state: Floats
) -> tuple[Floats, Flags, Floats]:
    """Return, for times begin:end, the weights b of SS', SE' + ES' and EE' in the means' products.

    S is Σ r·x over the others at risk, and E over the events. With them come whether the set has
    just emptied, and the risk that left times the risk before. `state` carries the set over.
    """
    first, tied, fresh, leaving, leavers = line
    b, emptied = np.zeros((3, end - begin)), np.zeros(end - begin, np.bool_)
    lost = np.zeros(end - begin)
    size, members = state[0], state[1]
    for k, g in enumerate(range(begin, end)):
        gone = ending = 0.0
        for i in range(leaving[g], leaving[g + 1]):
            gone += risk[leavers[i]]
            members -= risk[leavers[i]] > 0
        emptied[k] = fresh[g] or not members
        size, members, lost[k] = (
            (0.0, 0.0, 0.0) if emptied[k] else (size - gone, members, gone * size)
        )
        for i in range(first[g], first[g + 1]):
            members += risk[i] > 0
            size += risk[i] if i < tied[g] else 0.0
            ending += 0.0 if i < tied[g] else risk[i]
        if size and ending:
            b[1, k] = hazard.between[g] / size / ending
        if size:
            b[0, k] = (hazard.others[g] - b[1, k] * ending) / size
        if ending:
            b[2, k] = (hazard.own[g] - b[1, k] * size) / ending
        size += ending
    state[0], state[1] = size, members
    return b, emptied, lost


@compiled
def add_mean_products(
    half: Floats,
    moment: Floats,
    line: Timeline,
    begin: int,
    b: Floats,
    emptied: Flags,
    risk: Floats,
    numbers: Floats,
    numeric: Integers,
    slots: Integers,
) -> Floats:
    """Add to `half` a matrix that, with its transpose, is the products weighted by `b`.

    The block has the rows that join in these times, and then those that leave. `moment` is S, and
    is carried over. When δ joins, SS' gains δ(S + δ/2)' and its transpose, and keeps that for the
    times to come. So a row costs a line for each of its terms. Return each time's sum of b[0] over
    the times to come.
    """
    first, tied, _, leaving, leavers = line
    size, times = np.uint64(len(moment)), len(emptied)
    to_come, after = np.zeros(times), np.zeros(times)
    for k in range(times - 1, -1, -1):
        after[k] = 0.0 if k + 1 == times or emptied[k + 1] else to_come[k + 1]
        to_come[k] = after[k] + b[0, k]
    if not emptied[0]:
        for j in range(size):
            for m in range(size):
                half[j, m] += to_come[0] / 2 * moment[j] * moment[m]
    # The last place takes slot -1.
    change, seen = np.zeros(len(moment) + 1), np.zeros(len(moment) + 1, np.bool_)
    touched, other = np.empty(len(moment) + 2, np.uint64), np.empty(len(moment))
    seen[-1] = True
    for j in range(len(numeric)):
        touched[j] = numeric[j]

    # These are closures because passing arrays to a function would count references for each row.
    def take(row: np.uint64, r: float, count: int) -> int:
        for j in range(len(numeric)):
            change[touched[j]] += r * numbers[j, row]
        for term in range(len(slots)):
            slot = size if slots[term, row] < 0 else np.uint64(slots[term, row])
            change[slot] += r
            touched[np.uint64(count)] = slot
            count += not seen[slot]
            seen[slot] = True
        return count

    def join(count: int, with_moment: float, with_itself: float) -> None:
        for m in range(size):
            other[m] = with_moment * moment[m] + with_itself * change[m]
        for place in range(count):
            j = touched[place]
            amount = change[j]
            for m in range(size):
                half[j, m] += amount * other[m]
            moment[j] += amount
            change[j], seen[j] = 0.0, False

    departing = first[begin + times] - first[begin] - leaving[begin]
    for k in range(times):
        g, count = begin + k, len(numeric)
        if emptied[k]:
            moment[:] = 0.0
        for i in range(leaving[g], leaving[g] if emptied[k] else leaving[g + 1]):
            count = take(np.uint64(departing + i), -risk[leavers[i]], count)
        for i in range(first[g], tied[g]):
            count = take(np.uint64(i - first[begin]), risk[i], count)
        if first[g] < tied[g] or leaving[g] < leaving[g + 1]:
            join(count, to_come[k], to_come[k] / 2)
        count = len(numeric)
        for i in range(tied[g], first[g + 1]):
            count = take(np.uint64(i - first[begin]), risk[i], count)
        join(count, after[k] + b[1, k], (after[k] + b[2, k]) / 2)
    return to_come
