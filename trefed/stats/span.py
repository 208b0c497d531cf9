"""Whether a vector, less some combination of earlier ones, lies on only a few people.

With P the projection on the earlier vectors and r = (I - P)v, this is the test for outliers by
mean shift. If v is such a combination plus γ at the people S, then r = (I - P)[:, S]γ. So S is
found greedily, by the largest r²/(1 - h) for the leverages h, and γ by least squares.
"""

from dataclasses import dataclass

import numpy as np

from trefed.arrays import Floats

NEARLY_ALL = 0.999
"""The share of a vector's squares that a few people hold if it lies on them alone."""
MOST = 0.5
"""The share above which one person shows through the rest."""
ROUNDING = 1e-18
"""A remainder under this share of a vector's squares may be rounding error."""

_NOTHING = 1e-24
_PINNED = 1e-9
_NEARLY_PINNED = 0.9
_BLOCK = 64
_MOST_STEPS = 512
# A remainder that is spread wider than this cannot come from a few people.
_WORTH_A_SEARCH = 0.7


@dataclass(frozen=True)
class Remainder:
    """What is left of a vector, as sums of squares: its `total`, and what a few people hold.

    `few` is the total if `people`, who are too few, hold nearly all of it. `one` is the largest
    person's part, if that is most of it. Otherwise they are 0.
    """

    total: float = 0.0
    people: int = 0
    few: float = 0.0
    one: float = 0.0

    @classmethod
    def of(cls, left: Floats, size: float, enough: int) -> "Remainder":
        """Describe what is left of a vector whose squares added up to `size`."""
        squares = left * left
        total = float(squares.sum())
        if total <= _NOTHING * size:
            return cls()
        largest = np.cumsum(np.sort(_largest(squares, enough))[::-1])
        people = int(np.searchsorted(largest, NEARLY_ALL * total)) + 1
        one = float(largest[0]) if largest[0] >= MOST * total else 0.0
        return cls(total, people, total, one) if people < enough else cls(total, one=one)

    @property
    def is_narrow(self) -> bool:
        """Whether it rests on a few people."""
        return bool(self.few or self.one)


@dataclass(frozen=True)
class Projection:
    """One vector against those before it.

    `combination` holds the coefficients, by position, of the earlier vectors that leave next to
    nothing but a few people. It is None unless enough other people bear it out, which they can
    only if there is `room`. `exposed` says that the earlier vectors already isolate someone.
    """

    remainder: Remainder
    combination: dict[int, float] | None
    room: bool
    exposed: bool


class Span:
    """An orthonormal basis for vectors of up to `length` entries, in the order they were added."""

    def __init__(self, length: int, enough: int) -> None:
        self.enough, self._width = enough, 1
        self._basis, self._triangle = np.zeros((0, length)), np.zeros((0, 0))
        self._leverage = np.zeros(length)
        self._sources: list[int] = []
        self.fits: list[Projection] = []

    def truncate(self, count: int) -> None:
        """Keep only the first vectors."""
        if count < len(self.fits):
            del self.fits[count:]
            self._sources = [source for source in self._sources if source < count]
            self._leverage = (self._basis[: len(self._sources)] ** 2).sum(axis=0)

    @property
    def exposes(self) -> bool:
        """Whether some combination of all the vectors rests on a few people."""
        return any(last.exposed or last.remainder.is_narrow for last in self.fits[-1:])

    def extend(self, vectors: list[Floats]) -> None:
        """Add vectors, and append to `fits` how each stands to those before it."""
        self._width = max([self._width, *map(len, vectors)])
        self._reserve(min(len(vectors), self._width))
        for first in range(0, len(vectors), _BLOCK):
            block = padded(vectors[first : first + _BLOCK], self._width)
            self._reserve(len(block))
            rank, sizes = len(self._sources), (block**2).sum(axis=1)
            weights = np.zeros((len(block), rank + len(block)))
            self._project(block, weights, 0)
            for left, along, size in zip(block, weights, sizes, strict=True):
                before = left @ left
                self._project(left, along, rank)
                if _NOTHING * size < left @ left < 1e-6 * before:
                    # So much has cancelled that rounding has brought the older ones back.
                    self._project(left, along, 0)
                self._add(left, along[: len(self._sources)], float(size))

    def _project(self, left: Floats, along: Floats, first: int) -> None:
        """Take out the basis from `first` on, to rounding.

        Once is enough if it leaves most of the squares, and twice always is.
        """
        rank = len(self._sources)
        basis = self._basis[first:rank, : self._width]
        for _ in range(2 if rank > first else 0):
            part = left @ basis.T
            left -= part @ basis
            along[..., first:rank] += part
            if (np.vecdot(part, part) <= np.vecdot(left, left)).all():
                break

    def _add(self, left: Floats, along: Floats, size: float) -> None:
        rank, mass = len(self._sources), float(left @ left)
        leverage = self._leverage[: self._width]
        is_new = mass > _NOTHING * size
        shifts, remainder = self._shifts(left, size) if is_new else (None, Remainder())
        room = np.count_nonzero(np.logical_or(leverage, left)) - rank >= 2 * self.enough
        combination = None
        if room and (remainder.few or remainder.total <= ROUNDING * size):
            rest = along if shifts is None else along - self._basis[:rank, : self._width] @ shifts
            combination = self._in_sources(rest, size)
        position = len(self.fits)
        self.fits.append(Projection(remainder, combination, bool(room), self.exposes))
        if is_new:
            self._basis[rank] = 0.0
            self._basis[rank, : self._width] = left / np.sqrt(mass)
            self._triangle[: rank + 1, rank] = np.append(along, np.sqrt(mass))
            leverage += left * left / mass
            self._sources.append(position)

    def _in_sources(self, along: Floats, size: float) -> dict[int, float]:
        """Turn coefficients on the basis into those on the vectors that it came from."""
        from scipy.linalg import solve_triangular  # Too slow an import for the usual analysis.

        if not len(along):
            return {}
        triangle = self._triangle[: len(along), : len(along)]
        weights = solve_triangular(triangle, along, check_finite=False)
        counts = weights**2 * np.einsum("ij,ij->j", triangle, triangle) > 100 * _NOTHING * size
        return {self._sources[k]: float(weights[k]) for k in np.flatnonzero(counts)}

    def _shifts(self, residual: Floats, size: float) -> tuple[Floats | None, Remainder]:
        """Return γ for the fewest people who explain the residual, or else for the likeliest."""
        basis = self._basis[: len(self._sources), : self._width]
        free = np.maximum(1 - self._leverage[: self._width], 0.0)
        mass, most = residual @ residual, min(2 * self.enough, _MOST_STEPS)
        scores = residual**2 / (free + 1e-6)
        # The usual case: even the likeliest people could not make up much of it.
        if (scores / (free + 1e-6)).max() * most < _WORTH_A_SEARCH * mass:
            return None, Remainder(float(mass))
        if _largest(scores, most).sum() < _WORTH_A_SEARCH * mass:
            most = 1
        left, chosen = residual.copy(), list[int]()
        directions = np.zeros((most, len(left)))
        while len(chosen) < most and left @ left > ROUNDING * mass:
            person, earlier = int(np.argmax(left**2 / (free + 1e-6))), directions[: len(chosen)]
            direction = -basis[:, person] @ basis - earlier[:, person] @ earlier
            direction[person] += 1
            if direction[person] < _PINNED:
                break
            direction /= np.sqrt(direction[person])
            left -= (direction @ left) * direction
            free = np.maximum(free - direction**2, 0.0)
            directions[len(chosen)] = direction
            chosen.append(person)
        shifts, remainder = np.zeros(len(left)), Remainder(float(mass))
        for count in dict.fromkeys([len(chosen), 1] if chosen else []):
            along, shifts = directions[:count] @ residual, np.zeros(len(left))
            shifts[chosen[:count]] = np.linalg.solve(directions[:count, chosen[:count]], along)
            whole = residual - along @ directions[:count] + shifts
            if (remainder := Remainder.of(whole, size, self.enough)).few:
                break
            # Someone whom the earlier vectors all but isolate stands out of any new one plus enough
            # of those. It is to blame only if it halves what hid them.
            if self._leverage[chosen[0]] > _NEARLY_PINNED and along[0] ** 2 < MOST * mass:
                remainder = Remainder(float(mass))
        return shifts, remainder

    def _reserve(self, more: int) -> None:
        wanted = len(self._sources) + more
        if wanted > len(self._basis):
            size, rank = max(wanted, 2 * len(self._basis)), len(self._sources)
            # Unlike padding, this touches no memory until it is used.
            basis, triangle = np.zeros((size, len(self._leverage))), np.zeros((size, size))
            basis[:rank], triangle[:rank, :rank] = self._basis[:rank], self._triangle[:rank, :rank]
            self._basis, self._triangle = basis, triangle


def common_combinations(sites: list[dict[int, dict[int, float]]]) -> dict[int, dict[int, float]]:
    """Given how some vectors follow from earlier ones at each site, find how they do at all.

    A total t of three sites' vectors a, b and c equals b at b's site, and a is 0 there. So that
    site offers t for b, and a's site offers 0, though t - a suits both. Each vector is written in
    terms of those that are free at each site, and those coordinates are fitted side by side.
    """
    used = sorted({k for site in sites for last, terms in site.items() for k in (last, *terms)})
    if not used:
        return {}
    places, blocks = {k: place for place, k in enumerate(used)}, []
    for site in sites:
        block = np.eye(len(used))
        for last, terms in sorted(site.items()):
            block[places[last]] = np.array([*terms.values()]) @ block[[places[k] for k in terms]]
        blocks.append(block[:, block.any(axis=0)])
    coordinates = np.hstack([*blocks, np.zeros((len(used), 1))])
    span = Span(coordinates.shape[1], enough=0)
    span.extend(list(coordinates))
    return {
        last: {used[k]: weight for k, weight in fit.combination.items()}
        for last, fit in zip(used, span.fits, strict=True)
        if fit.combination is not None
    }


def padded(vectors: list[Floats], length: int = 0) -> Floats:
    """Stack vectors, with zeros after those that are short."""
    block = np.zeros((len(vectors), max([length, *map(len, vectors)])))
    for line, vector in zip(block, vectors, strict=True):
        line[: len(vector)] = vector
    return block


def _largest(values: Floats, count: int) -> Floats:
    return values if len(values) <= count else np.partition(values, -count)[-count:]
