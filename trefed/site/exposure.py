"""A site's half of the test of whether a result, with the earlier ones, could isolate anyone.

A combination that lies on a few people in all lies on a few at each site. So each site finds the
fewest that it can, and the host adds them up. One case is left: a vector that is a combination
of earlier ones at every site, where those already isolate someone at one. Then the sites try one
another's combinations, since only a common one shows that the vector is nothing new. With no
history a finding needs proof, so they also solve for the combinations that suit them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress, repeat, zip_longest
from typing import NamedTuple

import numpy as np

from trefed.arrays import AnyArray, Floats, Integers
from trefed.clients.measures import NO_ROWS, Measure
from trefed.clients.neighbours import Neighbours
from trefed.data.dataset import Dataset
from trefed.data.rows import Rows
from trefed.formula.inputs import CELLS_APART, ROWS_USED
from trefed.privacy.hashing import derive, digest
from trefed.protocol import Packed
from trefed.site.analysis import SiteAnalysis
from trefed.site.history import Released
from trefed.site.near_ranks import near_ranks
from trefed.stats.span import ROUNDING, Projection, Remainder, common_combinations, padded

# Of earlier analyses' vectors in a combination, so that no reply grows with the history.
_MOST_TERMS = 32
_LARGEST = 1e34
# The sites compare so many of their latest analyses, since two runs may reach them in any order.
_LATEST = 16
# A label changes no figure, and what the others change is in the sketches.
_NOT_THE_QUESTION = {"label", "where", "sites", "imputed"}

Combination = dict[bytes, float]


class Sketched(NamedTuple):
    """One of a measure's vectors."""

    label: str
    sketch: Floats
    part: str = ""
    tail: float = 0.0
    neighbours: Neighbours | None = None


class Combinations(Packed):
    """By the position of a vector, the earlier ones that account for it at one site.

    It may be the `same` as one, which may itself be in doubt, and also be `made_of` several. If
    the analysis is `alone` in the history they cover its earlier rounds too, and are `whole` unless
    too few people bear one out.
    """

    same: list[tuple[int, list[tuple[bytes, float]]]] = []
    made_of: list[tuple[int, list[tuple[bytes, float]]]] = []
    alone: bool = False
    whole: bool = True


class Exposure:
    """One analysis's vectors, among all those that the site remembers."""

    def __init__(self, analysis: SiteAnalysis, enough: int) -> None:
        self._analysis, self._enough = analysis, enough
        self._history, self._owner = analysis.site.history, analysis.owner

    def sketched(self, measures: Iterable[Measure], rows: Rows, dataset: Dataset) -> list[Sketched]:
        """Sketch those that the analysis has not had yet, holding one in memory at a time."""
        analysis = self._analysis
        person, known = dataset.person_in(analysis.study), set(analysis.record.measured)
        # A simulated study may name its own person column. That must not clear the history.
        keyings = {"": person} | ({} if person == dataset.person else {", by row": None})
        everyone = {note: self._history.sketcher(dataset, key) for note, key in keyings.items()}
        used = {note: each.among(rows.positions) for note, each in everyone.items()}
        found: dict[str, list[Sketched]] = {note: [] for note in keyings}
        for measure in (m for m in measures if not known.issuperset(m.labels)):
            positions = measure.positions
            if positions is NO_ROWS:
                found[""] += (
                    Sketched(label, np.zeros(0), measure.part, neighbours=near)
                    for label, near in zip_longest(measure.labels, measure.neighbours)
                )
                continue
            if measure.persons is not None:
                positions = _first_rows(dataset.people(person), measure.persons)
            for note, each in everyone.items():
                sketcher = used[note] if positions is None else each.among(positions)
                labels = [label + note for label in measure.labels]
                lines = sketcher.sketch(measure, each.length)
                found[note] += map(
                    Sketched, labels, lines, repeat(measure.part), repeat(measure.tail)
                )
        return [item for alike in found.values() for item in alike]

    def taken_back(self) -> list[Sketched]:
        """Take the analysis's vectors out of the history, so that they can be measured again."""
        record = self._analysis.record
        own = [Sketched(*pair) for pair in zip(record.measured, self._own(), strict=True)]
        self._history.forget(self._analysis.names_of(range(len(own))))
        record.measured = []
        return own

    def measure(
        self, new: Sequence[Sketched], key: bytes
    ) -> tuple[dict[str, AnyArray], Combinations]:
        """Remember new vectors. Return the numbers for the host, and the combinations found.

        The sites share the `key`, and the host lacks it.
        """
        analysis, history, policy = self._analysis, self._history, self._analysis.site.policy
        history.take_over_row_sets(analysis.dataset_name, analysis.whole_dataset)
        first, sketches = len(analysis.record.measured), [item.sketch for item in new]
        analysis.record.measured += [item.label for item in new]
        names = analysis.names_of(range(first, first + len(new)))
        for name, item in zip(names, new, strict=True):
            history.add(name, self._owner, item.sketch)
            if item.neighbours:
                history.note_quantile(name, item.neighbours)
        ranks = near_ranks(history, names, self._enough)
        entries = history.entries()
        earlier = list(dict.fromkeys(e.owner for e in entries if e.owner != self._owner))
        has_history = bool(earlier)
        latest = int.from_bytes(digest("latest", sorted(earlier[-_LATEST:]))[:2])
        fits, combinations = self._fitted(entries, len(names) if has_history else len(entries))
        # One that stands for no rows is no combination, whatever came before it.
        fits = [
            replace(fit, exposed=False) if name in ranks or item.label == CELLS_APART else fit
            for name, item, fit in zip(names, new, fits[-len(names) :], strict=True)
        ]
        sizes = [float(sketch @ sketch) for sketch in sketches]
        # With next to no people to spare, any vector can be put on one of them.
        remainders = [
            fit.remainder
            if (fit.room or has_history) and policy.max_dominance < 1
            else replace(fit.remainder, one=0.0)
            for fit in fits
        ]
        if new[0].label == ROWS_USED:
            remainders[0] = self._since_last_extract(entries[-len(names)]) or remainders[0]
        unsettled = [
            policy.protects_differences
            and (left.is_narrow or (fit.exposed and left.total <= ROUNDING * size))
            for fit, left, size in zip(fits, remainders, sizes, strict=True)
        ]
        history.settle(compress(names, unsettled), settled=False)
        has_anyone = any(history.sketch(entry.content).any() for entry in entries)
        marks = _marks(combinations, range(first, first + len(new)), key)
        numbers = _numbers(remainders, sizes) | {
            "marks": marks if has_anyone else np.zeros_like(marks),
            "unsettled": np.array(unsettled, np.int64),
            "exposed": np.array([fit.exposed for fit in fits], np.int64),
            "sites": np.array([policy.protects_differences, has_history], np.int64),
            "latest": np.array([1, latest, latest**2], np.int64),
        }
        if ranks:
            far = np.array([*[self._enough] * 4, 0, 0])
            numbers["ranks"] = np.array([ranks.get(name, far) for name in names])
        return numbers, combinations

    def try_combinations(
        self, positions: Sequence[int], proposed: Sequence[Combinations]
    ) -> dict[str, AnyArray]:
        """Say what each combination leaves of each vector here, shaped (vectors, combinations)."""
        offered = [
            {position: dict(terms) for position, terms in found}
            for theirs in proposed
            for found in (theirs.same, theirs.made_of)
        ]
        # A small site keeps most of its combinations to itself, so it may hide a common one.
        for chosen in (proposed, [theirs for theirs in proposed if theirs.whole]):
            offered.append(self._common(chosen) if all(theirs.alone for theirs in proposed) else {})
        tried = [self._left(k, found.get(k)) for k in positions for found in offered]
        remainders, sizes, unknown, unsettled = zip(*tried, strict=True)
        numbers = _numbers(remainders, sizes) | {
            "unknown": np.array(unknown, np.int64),
            "unsettled": np.array(unsettled, np.int64),
        }
        return {name: array.reshape(len(positions), -1) for name, array in numbers.items()}

    def effective_people(self) -> dict[str, AnyArray]:
        """Return what gives (Σr²)²/Σr⁴, for each vector's residual on the analysis's earlier ones.

        That is the size of a level, and about a third of the people for a normal variable.
        """
        own = padded(self._own())
        basis, (mass, people) = np.zeros_like(own), np.zeros((2, len(own)))
        for k, vector in enumerate(own):
            # A QR would give each vector that adds nothing some direction, which later ones lose.
            left = vector - basis[:k] @ vector @ basis[:k]
            left -= basis[:k] @ left @ basis[:k]
            if left @ left > ROUNDING * (vector @ vector):
                mass[k] = left @ left
                basis[k] = left / np.sqrt(mass[k])
                people[k] = 1 / (basis[k] ** 4).sum()
        mass, people = _coarse(mass), _coarse(people)
        fourth = np.minimum(mass**2 / np.maximum(people, 1.0), _LARGEST)
        rows = self._analysis.rows_of(0)
        everyone = np.array(rows.count_people(np.ones(len(rows), bool)), np.int64)
        return {"squares": mass, "fourth": fourth, "people": people, "everyone": everyone}

    def noise_key(self) -> bytes:
        """Return a secret that the same question of the same people always gets."""
        study, options = self._analysis.study, self._analysis.options
        # Two questions with the same noise could be subtracted, however little they differ.
        needed = study.needed(item.node for item in options.inputs())
        definitions = [str(study.derive[name]) for name in needed if name in study.derive]
        definitions += study.codes_in(item.node for item in options.inputs())
        models = [study.analyses[one.analysis] for one in study.predictions(options).values()]
        definitions += [model.model_dump_json(exclude={"label"}) for model in models]
        words = [options.model_dump_json(exclude=_NOT_THE_QUESTION), *definitions]
        question = ["".join(text.split()) for text in words]
        return derive(self._history.secret, "noise", question, list(map(_rounded, self._own())))

    def cohort_key(self) -> bytes:
        """Return a secret that every question of the same people gets."""
        return derive(self._history.secret, "cohort", _rounded(self._own()[0]))

    def _own(self) -> list[Floats]:
        names = self._analysis.names_of(range(len(self._analysis.record.measured)))
        entries = map(self._history.entry, names)
        return [self._history.sketch(entry.content) for entry in entries if entry]

    def _fitted(self, entries: list[Released], count: int) -> tuple[list[Projection], Combinations]:
        """Fit the last entries. One whose sketch the site already has is just that one."""
        earliest: dict[bytes, Released] = {}
        for entry in entries:
            earliest.setdefault(entry.content, entry)
        sources = list(earliest.values())
        fits = dict(zip(earliest, self._history.fits(list(earliest), self._enough), strict=True))
        before = {entry.content for entry in entries[:-count]}
        exposed = any(fits[content].remainder.is_narrow for content in before)
        fitted, found = [], Combinations(alone=count == len(entries))
        first = len(self._analysis.record.measured) - count
        for position, entry in enumerate(entries[-count:], first):
            fit, source = fits[entry.content], earliest[entry.content]
            terms = [(sources[k], weight) for k, weight in (fit.combination or {}).items()]
            is_short = sum(old.owner != self._owner for old, _ in terms) <= _MOST_TERMS
            if fit.combination is not None and is_short:
                found.made_of.append((position, [(old.name, weight) for old, weight in terms]))
            elif source is entry and not fit.room:
                found.whole = False
            if source is not entry:
                found.same.append((position, [(source.name, 1.0)]))
                fit = replace(fit, remainder=Remainder(), exposed=exposed)
            exposed |= fit.remainder.is_narrow
            fitted.append(fit)
        return fitted, found

    def _common(self, proposed: Sequence[Combinations]) -> dict[int, Combination]:
        """Return, by position, the combinations that account for a vector at all of some sites."""
        names = self._analysis.names_of(range(len(self._analysis.record.measured)))
        places = {name: k for k, name in enumerate(names)}
        own = [
            {
                position: {places[name]: weight for name, weight in terms}
                for position, terms in (*theirs.same, *theirs.made_of)
            }
            for theirs in proposed
        ]
        return {
            position: {names[k]: weight for k, weight in terms.items()}
            for position, terms in common_combinations(own).items()
        }

    def _since_last_extract(self, cohort: Released) -> Remainder | None:
        """Compare by size the same cohort of another extract, in which rows may have moved."""
        analysis, study = self._analysis, self._analysis.study
        if analysis.rows.people is not None or not analysis.is_chosen:
            return None
        question = digest(
            "cohort",
            sorted(condition.text for condition in study.conditions(analysis.options)),
            sorted(item.node.text for item in study.inputs(analysis.options) if item.required),
            sorted((name, str(definition)) for name, definition in study.derive.items()),
        )
        before = self._history.rows_before(question, cohort.name, len(analysis.rows))
        if not before or cohort.content in dict(before):
            return None
        gap = min(abs(rows - len(analysis.rows)) for _, rows in before)
        return Remainder(gap, gap, gap) if gap < self._enough else None

    def _left(
        self, position: int, combination: Combination | None
    ) -> tuple[Remainder, float, bool, bool]:
        own = self._history.entry(*self._analysis.names_of([position]))
        terms = [entry for name in combination or {} if (entry := self._history.entry(name))]
        if own is None or combination is None or len(terms) < len(combination):
            return Remainder(), 0.0, True, False
        vectors = padded([self._history.sketch(entry.content) for entry in (own, *terms)])
        size = float(vectors[0] @ vectors[0])
        weights = np.array(list(combination.values()))
        left = vectors[0] - weights @ vectors[1:]
        # The terms leave rounding error even at a site where the vector itself is zero.
        cancelled = float(weights**2 @ (vectors[1:] ** 2).sum(axis=1))
        remainder = Remainder.of(left, max(size, cancelled), self._enough)
        if remainder.total <= ROUNDING * size and not remainder.few:
            remainder = Remainder()
        return remainder, size, False, not all(entry.settled for entry in terms)


def _first_rows(people: Integers | None, persons: Integers) -> Integers:
    return persons if people is None else np.unique(people, return_index=True)[1][persons]


def _marks(found: Combinations, positions: range, key: bytes) -> Integers:
    """Return powers of a hash of each vector's combination, whose sums show if the sites agree."""
    known = dict([*found.made_of, *found.same])
    marks = []
    for k in positions:
        terms = [(name, f"{weight:.11e}") for name, weight in known.get(k, ())]
        marks.append(int.from_bytes(derive(key, "combination", k, k in known, terms)[:3]) >> 4)
    return np.array([[1, mark, mark**2] for mark in marks], np.int64)


def _numbers(remainders: Sequence[Remainder], sizes: Sequence[float]) -> dict[str, AnyArray]:
    """Keep shares as they are and little more than the order of each total, which is private."""
    total, people, few, one = np.array([(r.total, r.people, r.few, r.one) for r in remainders]).T
    rough = _coarse(total)
    shares = np.round(np.array([few, one]) / np.where(total > 0, total, 1.0), 2)
    return {
        "size": _coarse(np.array(sizes)),
        "total": rough,
        "few": rough * shares[0],
        "one": rough * shares[1],
        "root": np.sqrt(rough * shares[1]),
        "people": people.astype(np.int64),
    }


def _rounded(sketch: Floats) -> bytes:
    """Drop the last digits, which the order of the rows changes."""
    fractions, powers = np.frexp(sketch)
    return fractions.astype("<f4").tobytes() + powers.astype("<i4").tobytes()


def _coarse(values: Floats) -> Floats:
    fraction, power = np.frexp(np.minimum(values, _LARGEST))
    return np.asarray(np.ldexp(np.round(4 * fraction) / 4, power))
