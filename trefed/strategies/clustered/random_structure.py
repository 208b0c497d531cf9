"""A mixed model's random effects, as the coordinator sees them."""

import numpy as np

from trefed.arrays import Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import Levels
from trefed.formula.random_effects import RandomLayout
from trefed.options.mixed import MixedOptions
from trefed.privacy.masking import Totals
from trefed.results.mixed import RandomEffects
from trefed.stats import exact
from trefed.stats.clustered.covariances import Covariances
from trefed.stats.regression.coordinates import Coordinates
from trefed.strategies.rounds import Rounds, ask

SINGULAR = 1e-8
"""A standardised variance that counts as zero. It is the square of lme4's threshold."""

_UNIDENTIFIED = 1e-10
# A fit has about five figures to solve, for a size and a total in each group.
_SOLVABLE_GROUPS = 5


class RandomStructure:
    """The fit is on standardised effects. `groups` counts each grouping's, once that is done."""

    groups: list[int]
    _to_effects: Floats

    def __init__(self, options: MixedOptions, levels: Levels) -> None:
        self.layout = RandomLayout(options.groupings, levels)
        self.covariances = Covariances(self.layout.sizes)
        self._blocks = options.blocks
        self._spans = {
            grouping.label: span
            for grouping, span in zip(options.groupings, self.layout.spans, strict=True)
        }

    def standardise(self, totals: Totals) -> dict[str, Floats]:
        """Make each block's columns orthonormal, and return what the sites must keep.

        Only an intercept in the block allows centring.
        """
        self.groups = [int(count) for count in totals["groups"]]
        for label, groups in zip(self._spans, self.groups, strict=True):
            if groups < 2:
                raise AnalysisError(f"'{label}' must mark at least two groups")
        gram = totals.exact("gram")
        weight, mean = float(exact.to_float(gram[0, :1])[0]), exact.about_mean(gram)[0]
        size, centre = len(mean), np.zeros(len(mean))
        rotation, self._to_effects = np.zeros((size, size)), np.zeros((size, size))
        for block, terms in zip(self.covariances.blocks, self._blocks, strict=True):
            slopes = slice(block.start + 1, block.stop)
            centre[slopes] = mean[slopes] * terms.intercept
            own = exact.to_float(exact.shift(gram, -centre))[1:, 1:][block, block]
            kept = Coordinates.from_gram(own, centre[block], weight).columns
            for aliased in np.delete(self.layout.names[block], kept):
                raise AnalysisError(
                    f"the random effect '{aliased}' is constant, or aliased with those before it"
                )
            rotation[block, block] = np.linalg.inv(np.linalg.cholesky(own / weight))
            uncentre = np.eye(len(own))
            uncentre[:, 0] -= centre[block]
            self._to_effects[block, block] = (rotation[block, block] @ uncentre).T
        return {"effect_centre": centre, "effect_rotation": rotation}

    def declare_few_groups(self) -> Rounds[None]:
        """Have the sites measure the small groups, if there are so few that each is a cell."""
        if max(self.groups) <= _SOLVABLE_GROUPS:
            yield from ask("few_groups")

    def refuse_one_a_row(self, rows: float, confused_with: str) -> None:
        """Fail if some block has as many effects, over all its groups, as there are rows."""
        for (label, span), groups in zip(self._spans.items(), self.groups, strict=True):
            blocks = [b for b in self.covariances.blocks if span.start <= b.start < span.stop]
            if groups * max(block.stop - block.start for block in blocks) >= rows:
                raise AnalysisError(
                    f"'{label}' has as many random effects as there are rows, so they "
                    f"cannot be told from {confused_with}; use fewer effects or larger groups"
                )

    def check_identified(self, information: Floats, reference: Floats) -> None:
        """Fail if the covariances' information is singular, on the scale of a `reference`."""
        scale = np.sqrt(np.abs(np.diag(reference)))
        scale = np.where(scale > 0, scale, 1.0)
        values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
        if values[0] > _UNIDENTIFIED:
            return
        raise AnalysisError(
            f"the variances of {self.involved_in(vectors[:, 0])} cannot be told from each other or "
            "from the fixed effects; check for groups that are also a fixed effect, two levels "
            "with the same groups, or a slope whose variable is constant within groups"
        )

    def involved_in(self, direction: Floats) -> str:
        """Name the groupings that a change in the covariances' entries chiefly moves."""
        involved = self.covariances.rows[np.abs(direction) > 0.1 * np.linalg.norm(direction)]
        return " and ".join(
            f"'{label}'"
            for label, span in self._spans.items()
            if ((involved >= span.start) & (involved < span.stop)).any()
        )

    def variance_errors(self, entries: Floats, covariance: Floats) -> dict[str, list[float | None]]:
        """Return the standard error of each effect's variance, or None if that is zero."""
        turn = self._to_effects
        slopes = np.einsum("ia,kab,ib->ik", turn, self.covariances.basis, turn)
        errors = np.sqrt(np.maximum(np.einsum("ij,jk,ik->i", slopes, covariance, slopes), 0.0))
        varies = slopes @ entries > SINGULAR * np.sum(turn**2, axis=1)
        found = [float(error) if ok else None for error, ok in zip(errors, varies, strict=True)]
        return {label: found[span] for label, span in self._spans.items()}

    def fitted(self, root: Floats, residual: float) -> dict[str, RandomEffects]:
        """Return each grouping's covariance in the formula's terms, and its share of the whole."""
        matrix = self.covariances.matrix(root)
        effects = self._to_effects @ matrix
        # The columns were orthonormal, so these squares are mean variances over the rows.
        total = float(np.sum(matrix**2)) + residual
        return {
            label: RandomEffects(
                groups=groups,
                terms=self.layout.names[span],
                covariance=(effects[span] @ effects[span].T).tolist(),
                icc=float(np.sum(matrix[span] ** 2)) / total,
            )
            for (label, span), groups in zip(self._spans.items(), self.groups, strict=True)
        }
