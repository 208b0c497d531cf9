"""The base of every analysis's Strategy."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result as FlowerResult
from numpy.typing import ArrayLike

from trefed.arrays import AnyArray, Flags, Floats
from trefed.errors import AnalysisError
from trefed.formula.inputs import Levels
from trefed.formula.syntax import Node
from trefed.options.base import Options
from trefed.options.computed import is_computed, is_curved, summands_by_input
from trefed.options.study import Study
from trefed.predictors.base import AnyPredictor
from trefed.privacy.checks import FEW_ROWS
from trefed.protocol import AnyFitted, Ask, Task
from trefed.results import blanks
from trefed.results.base import Failure, Result
from trefed.results.impute import ImputeResult
from trefed.results.imputed import FEWEST_OBSERVED
from trefed.results.noise import SHORT_OF_REGULAR, WITH_A_THIRD_VALUE, WITH_MORE_PLACES
from trefed.stats.summaries.digits import FEW_VALUES
from trefed.stats.summaries.unit_sizes import missed_rows
from trefed.strategies.fields import CommonFields, FormulaFields
from trefed.strategies.imputed import on_each_table
from trefed.strategies.loop.flower import TrainingStrategy
from trefed.strategies.loop.study_strategy import StudyStrategy
from trefed.strategies.opening.codings import agree_codes
from trefed.strategies.opening.levels import (
    Offers,
    agree_levels,
    drop_empty_levels,
    drop_empty_outcomes,
)
from trefed.strategies.opening.naming import NamingRounds, complete_offers
from trefed.strategies.quantile_search import threshold
from trefed.strategies.rounds import Rounds, ask, each, together
from trefed.strategies.transforms import learn

OptionsT = TypeVar("OptionsT", bound=Options)
ResultT = TypeVar("ResultT", bound=Result)

# A fit to counts gives n, Σy, Σ y log y and Σ log y!, which are equations for so many values.
_SOLVABLE_VALUES = 4


class SumStrategy(TrainingStrategy, Generic[OptionsT, ResultT]):
    """One analysis at the coordinator. It must be deterministic in its options and the totals.

    A subclass writes `solve`. A `StudyStrategy` drives several in shared rounds. To run one alone
    in a ServerApp, give it the `sites`' names, call `start(grid)` and read `result`.
    `needed` holds the released results of the analyses that it needs, by the time of `solve`.
    If its options ask for each site's own figures, `at_sites` then holds those, by site.
    One site's own fit takes its levels and learned terms from the Strategy that it is `coded_as`.
    """

    withholds_rare_values: ClassVar[bool] = False
    """Whether its own steps withhold a mean and SD that would count a rare third value."""

    def __init__(
        self, options: OptionsT, sites: Sequence[str] = (), *, study: Study | None = None
    ) -> None:
        self.options, self.sites = options, list(sites)
        self.study = study or Study(analyses={options.method: options})
        self.needed: Mapping[str, Result] = {}
        self.at_sites: Mapping[str, Result | Failure] = {}
        self.coded_as: SumStrategy[Any, Any] | None = None
        self.offers: Offers = {}
        self.levels: Levels = {}
        self.codes: dict[str, dict[str, float]] = {}
        self.learned: dict[str, Floats] = {}
        self.scales: dict[str, Floats] = {}
        self.n = 0
        self._dropped: int | None = None
        self._sent_levels: Levels | None = None
        self._predictors: dict[str, AnyFitted] = {}
        self._sent_predictors: set[str] = set()
        self._to_learn: dict[str, Floats] = {}
        self._to_keep: dict[str, AnyArray] = {}
        self._tables: list[SumStrategy[OptionsT, ResultT]] = []
        self._is_a_table = False

    @abstractmethod
    def solve(self) -> Rounds[ResultT]:
        """Run the algorithm. `levels` and `learned` are set, and `n` is after its first round."""

    def keep(self, **arrays: ArrayLike) -> None:
        """Hand pooled values to the sites with the next round, for the rest of the analysis."""
        self._to_keep |= {name: np.asarray(value) for name, value in arrays.items()}

    def send_predictor(self, name: str) -> AnyPredictor:
        """Send the sites a needed analysis's predictor with the next round, and return it."""
        predictor = self.needed[name].predictor()
        self._predictors[name] = predictor.fitted
        return predictor

    def predictions(self) -> Task:
        """Return the task from which the sites make the variables that other analyses give."""
        for asked in self.study.predictions(self.options).values():
            self.send_predictor(asked.analysis).level_of(asked)
        return Task(predictors=self._new_predictors())

    def _new_predictors(self) -> dict[str, AnyFitted]:
        new = {k: v for k, v in self._predictors.items() if k not in self._sent_predictors}
        self._sent_predictors.update(new)
        return new

    def common(self) -> CommonFields[OptionsT]:
        """Return the fields that every result has."""
        return {
            "options": self.options,
            "setting": self.study.setting,
            "n": self.n,
            "dropped": self._dropped,
            "chosen_sites": self.sites if self.study.sites_of(self.options) else None,
            "codes": self.codes,
        }

    def formula_fields(self) -> FormulaFields[OptionsT]:
        """Add the fields that rebuild a formula's columns."""
        learned = {call: state.tolist() for call, state in self.learned.items()}
        return {**self.common(), "levels": self.levels, "learned": learned}

    def branch(self, options: Options, study: Study, coded_as: Any) -> Self:
        """Return a Strategy of the same method for other options, such as one site's."""
        other = type(self)(cast("OptionsT", options), study=study)
        other.coded_as = coded_as
        return other

    def complete(self, offers: Offers) -> NamingRounds:
        """Add to the opening's offers the levels that no site could name alone."""
        return complete_offers(self.study, self.options, offers)

    def rounds(self, offers: Offers) -> Rounds[ResultT]:
        """Run the whole analysis, from the sites' opening offers."""
        self.sites, self.offers = sorted(offers), offers
        if self._is_a_table:
            return (yield from together(self._census(), self._solve_whole()))[1]
        if self.coded_as:
            self.levels, self.codes = self.coded_as.levels, self.coded_as.codes
            self.levels = yield from drop_empty_outcomes(self.options, self.levels, offers)
        else:
            self.levels = agree_levels(self.study, self.options, offers)
            self.levels = yield from drop_empty_levels(self.levels, offers)
            self.codes = agree_codes(self.options, self.levels, offers)
        if imputation := self.study.imputed_by(self.options):
            return (yield from self._solve_each_table(imputation))
        _, result = yield from together(self._census(), self._learn_and_solve())
        return result

    def task(self, asks: list[Ask]) -> Task:
        """Wrap a round's asks with whatever the sites have not been told yet."""
        levels = None if self.levels == self._sent_levels else self.levels
        keep, self._to_keep, self._sent_levels = self._to_keep, {}, self.levels
        learned, self._to_learn = self._to_learn, {}
        later: list[dict[str, AnyArray]] = []
        if self._tables:
            self._predictors |= self._tables[0]._predictors
            keep, *later = (table.task([]).keep for table in self._tables)
        return Task(
            levels=levels,
            learned=learned,
            predictors=self._new_predictors(),
            keep=keep,
            later_keeps=later,
            asks=asks,
        )

    def _census(self) -> Rounds[None]:
        totals = yield from ask("census")
        self.n = int(totals["rows"])
        if not self.n:
            raise AnalysisError(FEW_ROWS.wording)
        self._dropped = blanks.count(totals["dropped"])
        self.scales[SHORT_OF_REGULAR] = missed_rows(totals["units"])
        # In a small group, a few with more places are no exception.
        is_unusual = (totals["digits"] > 0) & (4 * totals["digits"] <= totals["sizes"])
        is_unusual[:, -1] &= not self.withholds_rare_values
        self.scales[WITH_A_THIRD_VALUE] = totals["digits"][:, -1][is_unusual[:, -1]]
        fewest = np.where(is_unusual, totals["digits"], np.inf).min(axis=(1, 2), initial=np.inf)
        summands = summands_by_input(self.study, self.options)
        for (node, _), people in zip(summands, fewest, strict=True):
            self._note_digits(self.options.part_of(node.label, self.study.derive), people)
        min_count = threshold(totals)
        chosen = (totals["digits"] >= min_count) & (totals["irregular"] <= 0)[..., None]
        if chosen.any() and min_count > 1:
            rare = [
                self._find_rare_values(k, node, chosen[k, -1], part)
                for k, (_, node) in enumerate(summands)
                if chosen[k, -1].any() and (part := self.part_that_curves(node)) is not None
            ]
            yield from together(ask("regular_numbers", chosen=chosen), each(rare))

    def part_that_curves(self, node: Node) -> str | None:
        """Name the part of the result that sums logs or powers for a number, if any does.

        If the number has few values, the digits of that sum give the people at each.
        """
        part = self.options.part_of(node.label, self.study.derive)
        return part if is_curved(self.study, node) else None

    def _find_rare_values(self, number: int, node: Node, groups: Flags, part: str) -> Rounds[None]:
        people = (yield from ask("rare_values", number=number))["people"][groups]
        # Small sites may each have few values, and yet many between them.
        most = FEW_VALUES if is_computed(node, self.study) else _SOLVABLE_VALUES
        people = people[np.count_nonzero(people, axis=1) <= most]
        self._note_digits(part, people[people > 0].min(initial=np.inf))

    def _note_digits(self, part: str, people: float) -> None:
        key = WITH_MORE_PLACES + part
        self.scales[key] = np.minimum(self.scales.get(key, np.inf), people)

    def _solve_each_table(self, imputation: str) -> Rounds[ResultT]:
        """The terms learn from the first table, so that a coefficient means the same in all."""
        imputed = cast("ImputeResult", self.needed[imputation])
        yield from self._learn()
        for _ in range(imputed.options.m):
            table = type(self)(self.options, study=self.study)
            table.levels, table.codes, table.learned = self.levels, self.codes, self.learned
            table.needed, table._is_a_table = self.needed, True
            self._tables.append(table)
        solving = [table.rounds(self.offers) for table in self._tables]
        result = yield from on_each_table(solving, self.study, imputation, imputed)
        # A cell may be small in only some of the tables.
        for table in reversed(self._tables):
            self.scales |= table.scales
        self.scales[FEWEST_OBSERVED] = np.array(float(imputed.fewest_observed))
        return result

    def _learn_and_solve(self) -> Rounds[ResultT]:
        yield from self._learn()
        return (yield from self._solve_whole())

    def _learn(self) -> Rounds[None]:
        calls = self.options.learned()
        if self.coded_as:
            states = [self.coded_as.learned[call.text] for call in calls]
        else:
            states = yield from each([learn(self.study, call, k) for k, call in enumerate(calls)])
        self._take_states(states)

    def _solve_whole(self) -> Rounds[ResultT]:
        """Run `solve`, and whatever a family of methods does beside it."""
        return self.solve()

    def _take_states(self, states: list[Floats]) -> None:
        calls = self.options.learned()
        self.learned = {call.text: state for call, state in zip(calls, states, strict=True)}
        self._to_learn = dict(self.learned)

    @cached_property
    def _name(self) -> str:
        return next(name for name, given in self.study.analyses.items() if given == self.options)

    @cached_property
    def _alone(self) -> StudyStrategy:
        return StudyStrategy(self.study, {self._name: self}, self.sites)

    @property
    def result(self) -> ResultT:
        """The result of running alone. It raises `AnalysisError` if the analysis failed."""
        result: Any = self._alone.results()[self._name]
        return result  # type: ignore[no-any-return]

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """Return the next request, addressed to every site."""
        return self._alone.configure_train(server_round, arrays, config, grid)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Add up the replies and advance the algorithm."""
        return self._alone.aggregate_train(server_round, replies)

    def start(self, grid: Grid, *args: Any, **kwargs: Any) -> FlowerResult:
        """Run until the analysis ends. The arguments are those of `StudyStrategy.start`."""
        return self._alone.start(grid, *args, **kwargs)
