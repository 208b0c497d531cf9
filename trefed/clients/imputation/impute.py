"""A site's part in chained equations: sums for each variable's model, and draws that stay here."""

import hmac
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from trefed.arrays import Flags, Floats, Integers
from trefed.clients.accumulator import Accumulator
from trefed.clients.base import BAD_REQUEST, SumClient, position_among
from trefed.clients.cells import number_cells
from trefed.clients.declaration import Cells, Disclosure, Summed, Value, step
from trefed.clients.imputation.chains import Chains, drawn_key
from trefed.clients.measures import Measure, input_measures
from trefed.clients.moments import add_moments, check_scale, present
from trefed.data.completion import Filling
from trefed.data.follow_up import follow_up, is_followed
from trefed.errors import Refusal
from trefed.formula.inputs import ROWS_USED
from trefed.formula.surv import Surv
from trefed.formula.syntax import column
from trefed.formula.terms import Term
from trefed.options.impute import ImputeOptions, Member
from trefed.stats.imputation.models import Categorical
from trefed.stats.imputation.scheme import FIELDS, MAX_LEVELS, Scheme, Treatment
from trefed.stats.survival.nelson_aalen import exposure_to_hazard

# The lines are standardised, so their sums need neither a wide range nor many digits.
_BITS = 24
_VARIABLE = {"variable": Value("which of the variables")}
_PARAMETERS = {"parameters": Value("each chain's coefficients for it", ("chains", "size"))}
_SQUARE = ("lines", "lines")
_FINISHED = "finished"


class ImputeClient(SumClient[ImputeOptions]):
    """Keeps each chain's imputed values in `memory`, from which other analyses' tables are made.

    A model's coefficients reach no result, but the values that they impute do. So the rules apply
    to each model's own rows, which are those where its variable is observed.
    """

    keeps: ClassVar[Mapping[str, Value]] = {
        "treatments": Value("each variable's pooled scale, bounds and model", ("members", FIELDS)),
        "means": Value("the pooled means of the numbers and levels", ("lines",)),
    }
    disclosure = Disclosure(
        rounds="about one for each incomplete variable in each iteration, however many tables",
        usual=lambda options: (options.iterations, options.iterations * len(options.inputs()) + 3),
        risks=(
            "The coordinator and the sites learn the imputation models, which the researcher does "
            "not. Their cross-products hold two-way tables, whose cells may be small.",
            "The coordinator learns a small count of missing values, which the result leaves out.",
            "Imputed values stay in the site's store until it forgets the run.",
        ),
    )

    def dimensions(self) -> dict[str, int]:
        options = self.options
        sizes = super().dimensions() | {
            "members": len(self._members),
            "listed": len(options.columns),
            "chains": options.m,
            "iterations": options.iterations,
        }
        return sizes | ({"lines": self._scheme.width} if "treatments" in self.kept else {})

    def parameter_count(self) -> int:
        levels = (self.rows.levels.get(member.label, "") for member in self._members)
        return sum(max(len(names) - 1, 1) for names in levels)

    def terms(self) -> list[Term]:
        return [(member.item.node,) for member in self._members if not member.hazard]

    def standing_cells(self) -> list[Cells]:
        """Those who have each variable are rows used too, though a site may have none of them."""
        everyone, *terms = super().standing_cells()
        having = [self.rows.count_people(~missing) for missing in self._missing]
        people = np.append(everyone.people, having)
        none_is_small = np.append(everyone.none_is_small, np.zeros(len(having), bool))
        return [replace(everyone, people=people, none_is_small=none_is_small), *terms]

    def term_measures(self) -> Iterator[Measure]:
        """The result counts each column's missing values, and shows no value."""
        for name in self.options.columns:
            having = self.rows.values(column(name)).is_not_null().to_numpy().astype(float)
            part = self.options.part_of(name, self.study.derive)
            yield Measure([f"having {name}"], having, part=part)

    def model_measures(self) -> Iterator[Measure]:
        """Yield what the models rest on, which any result from their tables shows too."""
        yield Measure([ROWS_USED])
        summed = set(self.summed_terms())
        for item in self.options.inputs():
            yield from input_measures(self.rows, item, is_summed=(item.node,) in summed)

    def lacks_any(self, names: Collection[str]) -> Flags:
        """Tell which rows have an imputed value of any of some variables."""
        missing = [self._missing[k] for k, name in enumerate(self.options.columns) if name in names]
        return np.asarray(np.any([np.zeros(len(self.rows), bool), *missing], axis=0))

    def fillings(self, table: int) -> dict[str, Filling]:
        """Return the values that complete each of the columns in one chain's table."""
        if _FINISHED not in self.memory:
            raise Refusal(BAD_REQUEST, "(a step before the imputation has finished)")
        found = {}
        for k, name in enumerate(self.options.columns):
            if (treatment := self._scheme.treatments[k]).imputed:
                values, levels = self.memory[drawn_key(k)][table], self.rows.levels.get(name)
                if levels is None:
                    values = self._unscaled(name, values, treatment)
                found[name] = Filling(self.rows.positions[self._missing[k]], values, levels)
        return found

    @step(
        releases={
            "moments": Value("each variable's count, sum and sum of squares", ("members", 2, 2)),
            "kinds": Value("1 if any is a fraction, a zero, or negative", ("members", 3), bits=0),
            "levels": Value("rows at each level of each factor", ("levels",), bits=0),
            "missing": Value("rows that lack each of the columns", ("listed",), bits=0),
            "absent": Value("1 for a column that the site does not have", ("listed",), bits=0),
        },
        no_cells=("moments", "kinds", "levels", "absent"),
    )
    def moments(self, sums: Accumulator) -> None:
        """Find which variables are incomplete, and what kind of model suits each."""
        rows, listed = self.rows, self.options.columns
        observed = [present(values) for values in self._values]
        add_moments(sums, "moments", observed)
        kinds = [[(x != np.rint(x)).any(), (x == 0).any(), (x < 0).any()] for x in observed]
        sums.add("kinds", np.array(kinds))
        by_label = dict(zip((member.label for member in self._members), observed, strict=True))
        counts = [
            np.bincount(by_label[label].astype(int), minlength=len(levels))
            for label, levels in rows.levels.items()
        ]
        sums.add("levels", np.concatenate([np.zeros(0), *counts]))
        sums.total("missing", np.array(self._missing[: len(listed)]))
        sources = (self.study.needed([column(name)]) for name in listed)
        sums.add("absent", np.array([not rows.absent.isdisjoint(names) for names in sources]))
        sums.rests_on(self._lacking("missing"))

    @step(
        takes=_VARIABLE,
        releases={"gram": Value("cross-products of the observed values in those rows", _SQUARE)},
        no_cells=True,
    )
    def overlap(self, sums: Accumulator, variable: Floats) -> None:
        """Find what can predict a variable, in the rows where it is observed."""
        target, rows = self._imputed(variable), self.rows
        unseen = self._missing[target]
        for run in sums.blocks(len(rows), self._scheme.width):
            sums.gram("gram", self._chains.observed[:, run], np.where(unseen[run], 0.0, 1.0))
        for k in sorted(self._scheme.places.keys() - {target}):
            subject, x = self._where(k, target), np.where(unseen, np.nan, self._values[k])
            if levels := rows.levels.get(self._members[k].label):
                codes = np.nan_to_num(x, nan=-1).astype(int)
                sums.rests_on(Cells(subject, rows.people_by(codes, len(levels))))
            elif not self._members[k].hazard:
                sums.rests_on(number_cells(rows, subject, x, self.min_count))

    @step(
        takes={
            **_VARIABLE,
            "residuals": Value("what the earlier predictors leave of each one", _SQUARE),
        },
        releases={},
        no_cells=True,
    )
    def leftovers(self, sums: Accumulator, variable: Floats, residuals: Floats) -> None:
        """Check that no coefficient of a variable's model would be a few people's own value."""
        target = self._imputed(variable)
        unseen = np.where(self._missing[target], np.nan, 0.0)
        for k, place in self._scheme.places.items():
            for line in filter(np.any, residuals[place]):
                values = line @ self._chains.observed + unseen
                sums.sums_values(Summed(self._where(k, target), values))

    @step(
        takes=_VARIABLE,
        releases={"gram": Value("each chain's cross-products", ("chains", *_SQUARE), _BITS)},
        no_cells=True,
    )
    def products(self, sums: Accumulator, variable: Floats) -> None:
        """Pool a linear model of a number, over the rows where it is observed."""
        for _, x in self._chains.blocks(self._observed(self._imputed(variable))):
            sums.add("gram", x.gram())

    @step(
        takes=_VARIABLE | _PARAMETERS,
        releases={
            "likelihood": Value("each chain's log-likelihood", ("chains",), _BITS),
            "score": Value("its score", ("chains", "size"), _BITS),
            "information": Value("its information", ("chains", "size", "size"), _BITS),
        },
        no_cells=True,
        trial=True,
    )
    def newton(self, sums: Accumulator, variable: Floats, parameters: Floats) -> None:
        """Evaluate a logistic, multinomial or ordinal model, over the rows where it is observed."""
        target = self._imputed(variable, parameters)
        model, rows = self._scheme.treatments[target].model, self._observed(target)
        if not isinstance(model, Categorical):
            raise Refusal(BAD_REQUEST, "(variable)")
        y, weights = self._chains.values[target], np.empty((len(parameters), len(rows)))
        for run, x in self._chains.blocks(rows):
            found = model.evaluate(x, parameters, y[rows[run]].astype(int))
            sums.add("likelihood", found.value)
            sums.add("score", found.score)
            sums.add("information", found.information)
            weights[:, run] = found.weights
        self._weigh(sums, rows, weights)

    @step(takes=_VARIABLE | _PARAMETERS, releases={}, no_cells=True)
    def draw(self, sums: Accumulator, variable: Floats, parameters: Floats) -> None:
        """Draw each chain's values for a variable's missing ones, and keep them at the site."""
        target = self._imputed(variable, parameters)
        totals = self.memory.get(f"totals/{target}", np.zeros((0, len(parameters))))
        if _FINISHED in self.memory or len(totals) > self.options.iterations:
            raise Refusal(BAD_REQUEST, "(a draw after the last iteration)")
        model, rows = self._scheme.treatments[target].model, np.flatnonzero(self._missing[target])
        question = repr((self.options.model_dump_json(), target, len(totals))).encode()
        rng = np.random.default_rng(list(hmac.digest(self.draws_secret, question, "sha256")))
        drawn = np.empty((len(parameters), len(rows)), np.uint8 if model.levels else float)
        for run, x in self._chains.blocks(rows):
            drawn[:, run] = model.draw(x, parameters, rng)
        self.memory[drawn_key(target)] = drawn
        self.memory[f"totals/{target}"] = np.vstack([totals, drawn.sum(axis=1, dtype=float)])

    @step(
        releases={
            "totals": Value(
                "the sum of a column's imputed values after each iteration of each chain",
                ("listed", "iterations", "chains"),
                _BITS,
            )
        }
    )
    def finish(self, sums: Accumulator) -> None:
        """Fix the imputed values, and pool what shows whether the chains have settled."""
        totals = np.zeros_like(sums.values["totals"])
        for k in self._scheme.imputed:
            if f"totals/{k}" not in self.memory:
                raise Refusal(BAD_REQUEST, "(finish)")
            if k < len(totals):
                after_start = self.memory[f"totals/{k}"][1:]
                totals[k, : len(after_start)] = after_start
        self.memory[_FINISHED] = np.array(True)
        sums.add("totals", totals)
        sums.rests_on(replace(self._lacking("totals"), steers=True))

    @cached_property
    def _members(self) -> list[Member]:
        return self.options.members

    @cached_property
    def _values(self) -> list[Floats]:
        """Each variable's numbers, or its levels' positions, with NaN where it is missing."""
        found = []
        for label, item, hazard in self._members:
            if hazard:
                found.append(self._hazard(hazard))
            elif label in self.rows.levels:
                codes = self.rows.codes(item.node)
                found.append(np.where(codes < 0, np.nan, codes))
            else:
                found.append(check_scale(self.rows.number(item.node), label))
        return found

    @cached_property
    def _missing(self) -> list[Flags]:
        return [np.isnan(values) for values in self._values]

    @cached_property
    def _scheme(self) -> Scheme:
        treatments = list(map(Treatment.read, self.handed("treatments")))
        for member, one in zip(self._members, treatments, strict=True):
            levels = self.rows.levels.get(member.label)
            fits = one.levels in (0, 2) if levels is None else one.levels == len(levels)
            if not fits or one.scale <= 0 or (one.imputed and one.levels > MAX_LEVELS):
                raise Refusal(BAD_REQUEST, "(treatments)")
        return Scheme(treatments)

    @cached_property
    def _chains(self) -> Chains:
        scheme, means = self._scheme, self.handed("means")
        if len(means) != scheme.width:
            raise Refusal(BAD_REQUEST, "(means)")
        treated = ((k, scheme.treatments[k]) for k in scheme.places)
        values = {k: (self._values[k] - one.centre) / one.scale for k, one in treated}
        return Chains(scheme, values, means, self.memory, self.options.m)

    def _hazard(self, surv: Surv) -> Floats:
        """Each site has its own, as it has its own baseline in a Cox model."""
        followed, hazard = np.flatnonzero(is_followed(self.rows, surv)), np.empty(len(self.rows))
        seen = follow_up(self.rows.take(followed), surv)
        hazard[:], hazard[followed] = np.nan, exposure_to_hazard(seen.stop, seen.event, seen.start)
        return hazard

    def _unscaled(self, name: str, values: Floats, treatment: Treatment) -> Floats:
        values = treatment.centre + treatment.scale * values
        if self.options.models.get(name) == "lognormal":
            values = np.exp(values)
        elif treatment.whole:
            values = np.rint(values)
        # Rounding must not take a value that lies on a bound beyond it.
        declared = self.study.variables.get(name)
        return np.clip(values, *declared.bounds) if declared and declared.bounds else values

    def _imputed(self, variable: Floats, parameters: Floats | None = None) -> int:
        target = position_among(len(self._members), variable, "variable")
        if target not in self._scheme.imputed:
            raise Refusal(BAD_REQUEST, "(variable)")
        if parameters is not None and parameters.shape[1] != self._scheme.size(target):
            raise Refusal(BAD_REQUEST, "(parameters)")
        return target

    def _observed(self, target: int) -> Integers:
        return np.flatnonzero(~self._missing[target])

    def _where(self, predictor: int, target: int) -> str:
        return f"{self._members[predictor].label}, where {self._members[target].label} is observed"

    def _lacking(self, hides: str) -> Cells:
        people = map(self.rows.count_people, self._missing[: len(self.options.columns)])
        return Cells("the missing values", np.array(list(people)), hides=(hides,))

    def _weigh(self, sums: Accumulator, rows: Integers, weights: Floats) -> None:
        if self.rows.people is not None and len(rows):
            weights = np.array([np.bincount(self.rows.people[rows], line) for line in weights])
        heaviest = np.partition(np.pad(weights, ((0, 0), (2, 0))), -2)[:, -2:]
        # A total of nothing would make a site that lacks the variable wait in every round.
        nothing = 0.0 if len(rows) else np.finfo(float).tiny
        sums.weighs_fits(weights.sum(axis=1) + nothing, heaviest)
