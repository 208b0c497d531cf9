"""A study: its variables, its cohort and its analyses."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from numbers import Real
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, SerializeAsAny, field_validator, model_validator

from trefed.errors import StudyError, did_you_mean, nearest
from trefed.formula.factors import MAX_LEVELS, recoding, source_of, stated_levels, values_of
from trefed.formula.grammar import (
    DATE_FUNCTIONS,
    EQUALITIES,
    MEMBERSHIPS,
    MISSINGNESS,
    TESTS,
    conjuncts,
    learned_calls,
    parse_condition,
)
from trefed.formula.inputs import SITE, Input
from trefed.formula.literals import day_of, is_code, level_name, level_number
from trefed.formula.names import folded
from trefed.formula.predictions import Prediction, prediction_of
from trefed.formula.syntax import Node, column
from trefed.formula.time_scales import refuse_time_scales
from trefed.options import imputed
from trefed.options.base import Condition, Options, Sites
from trefed.options.codelists import MAX_CODELISTS, CodeList
from trefed.options.impute import ImputeOptions
from trefed.options.linked import Summary
from trefed.options.measured import measured
from trefed.options.report import Label, ReportOptions, is_none
from trefed.options.settings import Settings

MAX_ANALYSES = 200
MAX_DERIVED = 1_000

Outside = Literal["error", "missing"]


class Variable(Settings):
    """What is publicly known about one variable. `missing` names a level for missing values.

    A reader sees its `label`, and its levels' `labels`, in place of their names.
    """

    levels: Annotated[list[str], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    missing: Annotated[str, Field(min_length=1)] | None = None
    bounds: tuple[float, float] | None = None
    unit: str | None = None
    outside: Outside | None = None
    label: Label | None = Field(default=None, exclude_if=is_none)
    labels: Annotated[dict[str, Label], Field(max_length=MAX_LEVELS)] | None = Field(
        default=None, exclude_if=is_none
    )

    @field_validator("labels", mode="before")
    @classmethod
    def _name_labelled_levels(cls, labels: Any) -> Any:
        if not isinstance(labels, Mapping):
            return labels
        return {level_name(k) if isinstance(k, Real) else k: v for k, v in labels.items()}

    @field_validator("levels", mode="before")
    @classmethod
    def _name_levels(cls, levels: Any) -> Any:
        if not isinstance(levels, list | tuple):
            return levels
        return [level_name(item) if isinstance(item, Real) else item for item in levels]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.levels or self.missing) and self.bounds:
            raise ValueError("a variable has levels or bounds, not both")
        distinct = {
            name if (n := level_number(name)) is None or is_code(name) else n
            for name in self.levels or []
        }
        if self.levels and len(distinct) < len(self.levels):
            raise ValueError("a level is listed twice")
        if self.bounds and self.bounds[0] >= self.bounds[1]:
            raise ValueError("bounds must be [lowest, highest]")
        labels = self.labels or {}
        if len(set(labels.values())) < len(labels):
            raise ValueError("two levels have the same label")
        for level in labels:
            if self.levels and level not in [*self.levels, self.missing]:
                near = did_you_mean(nearest(level, self.levels))
                raise ValueError(f"'{level}' has a label, but is not among the levels{near}")
        return self


class Cohort(Settings):
    """The rows that all of a study's analyses start from.

    Rows that lack any of the `complete` columns are left out of every analysis, so that models
    with different terms can share one set of complete cases.
    """

    dataset: str | None = None
    where: Condition | None = None
    sites: Sites | None = None
    person: str | None = None
    complete: list[str] = []

    def conditions(self) -> list[Node]:
        """Return what a row must satisfy, in order."""
        return conjuncts(parse_condition(self.where)) if self.where else []


def _derivation(given: object) -> str | Summary:
    if isinstance(given, Mapping | Summary):
        return Summary.model_validate(given)
    if not isinstance(given, str):
        raise ValueError("it must be an expression in quotes, or a table with `from` and `take`")
    parse_condition(given)
    return given


Derivation = Annotated[SerializeAsAny[str | Summary], PlainValidator(_derivation)]


class Setting(Settings):
    """All of a study but its analyses. `few_exchanges` spends bytes to save exchanges."""

    variables: dict[str, Variable] = {}
    derive: Annotated[dict[str, Derivation], Field(max_length=MAX_DERIVED)] = {}
    codelists: dict[str, CodeList] = Field(
        default={}, max_length=MAX_CODELISTS, exclude_if=lambda given: not given
    )
    cohort: Cohort = Field(default_factory=Cohort)
    outside: Outside = "error"
    secure_aggregation: bool = True
    few_exchanges: bool | None = Field(default=None, exclude_if=is_none)

    @model_validator(mode="after")
    def _derivable(self) -> Self:
        if SITE in self.derive:
            raise ValueError(f"a derived variable cannot be named '{SITE}'")
        if self.cohort.person in self.derive:
            raise ValueError("the cohort's person must be a real column")
        self.needed(map(column, self.derive))
        self._check_tests(filter(None, map(self.definition, self.derive)))
        for name, summary in self.summaries.items():
            self._check_codelists(summary.nodes)
            for other in filter(self.prediction, self.needed([column(name)])):
                raise ValueError(f"the summary '{name}' cannot use the prediction '{other}'")
        return self

    def definition(self, name: str) -> Node | None:
        """Return the expression that defines a variable, if one does."""
        given = self.derive.get(name)
        return parse_condition(given) if isinstance(given, str) else None

    def summary(self, name: str) -> Summary | None:
        """Return what a variable takes from another table, if that is where it comes from."""
        given = self.derive.get(name)
        return given if isinstance(given, Summary) else None

    @property
    def summaries(self) -> dict[str, Summary]:
        """The variables that come from other tables."""
        return {name: given for name, given in self.derive.items() if isinstance(given, Summary)}

    def pieces(self, name: str) -> list[Node]:
        """Return the hidden variables that stand for what is written inside a summary."""
        summary = self.summary(name)
        return [*summary.pieces(name), *summary.totals(name)] if summary else []

    def sources(self, nodes: Iterable[Node]) -> list[str]:
        """Return the real columns and the summaries behind some expressions."""
        return [name for name in self.needed(nodes) if not self.definition(name)]

    def codes_in(self, nodes: Iterable[Node]) -> list[str]:
        """Return a digest of each code list behind some expressions, whatever it is called."""
        written = list(nodes)
        for name in self.needed(written):
            summary = self.summary(name)
            written += summary.nodes if summary else self.made_from(name)
        used = {part.value for node in written for part in node.walk() if part.kind == "codes"}
        return sorted(self.codelists[name].digest for name in used)

    def needed(self, nodes: Iterable[Node]) -> list[str]:
        """Return the names behind some expressions, each after those that it is derived from."""
        waiting = [name for node in nodes for name in node.columns()]
        if self.derive.keys().isdisjoint(waiting):
            return list(dict.fromkeys(waiting))
        sources: dict[str, list[str]] = {}
        for name in waiting:
            if name not in sources:
                sources[name] = [k for node in self.made_from(name) for k in node.columns()]
                waiting += sources[name]
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as error:
            for name in error.args[1]:
                if found := self.prediction(name):
                    raise StudyError(
                        f"'{name}' comes from the analysis '{found.analysis}', which cannot also "
                        "use it"
                    ) from None
            raise StudyError(
                f"'{error.args[1][0]}' is derived from itself; give the new variable a new name"
            ) from None

    def prediction(self, name: str) -> Prediction | None:
        """Return what a variable asks of another analysis, if that is where it comes from."""
        return prediction_of(definition) if (definition := self.definition(name)) else None

    def made_from(self, name: str) -> list[Node]:
        """Return the expressions that a variable is computed from. A real column has none.

        For a summary they are its derived variables. Only a site can place its other names.
        """
        if summary := self.summary(name):
            return list(map(column, summary.variables(name, self.derive).values()))
        return list(filter(None, [self.definition(name)]))

    def declared_levels(self, node: Node) -> list[str] | None:
        """Return the levels that the study gives a variable, or that a call like `cut()` makes."""
        return stated_levels(node, self._part_levels if node.calls("interaction") else self._listed)

    def _part_levels(self, node: Node) -> list[str] | None:
        is_test = node.kind not in ("name", "text") and node.value in TESTS
        return ["0", "1"] if is_test else self._listed(node)

    def _listed(self, node: Node) -> list[str] | None:
        if node.calls("category") and node.args[1].value in self.codelists:
            return self.codelists[node.args[1].value].levels
        if node.kind != "name":
            return None
        variable = self.variables.get(node.value) or Variable()
        levels, summary = variable.levels, self.summary(node.value)
        if not levels and summary and summary.order_by and summary.ranking[-1].calls("category"):
            levels = self._listed(summary.ranking[-1])
        if not levels and (definition := self.definition(node.value)):
            levels = self.declared_levels(definition) if definition.kind == "call" else None
        if levels and variable.missing:
            return list(dict.fromkeys([*levels, variable.missing]))
        return levels

    def missing_level(self, node: Node) -> str | None:
        """Return the level that stands for a variable's missing values, if it has one."""
        variable = self.variables.get(node.value) if node.kind == "name" else None
        return variable.missing if variable else None

    def _check_codelists(self, nodes: Iterable[Node]) -> None:
        for use in (part for node in nodes for part in node.walk()):
            if use.kind == "codes" and use.value not in self.codelists:
                near = did_you_mean(nearest(use.value, self.codelists))
                raise ValueError(f"there is no '{use.value}' under [codelists]{near}")
            listed = self.codelists.get(use.args[1].value) if use.calls("category") else None
            if listed and not listed.categories:
                raise ValueError(f"{use.text} needs a code list that gives each code a category")

    def _check_tests(self, nodes: Iterable[Node]) -> None:
        """Refuse a test that the study's own declarations make false of every row."""
        nodes = list(nodes)
        self._check_codelists(nodes)
        for test in (part for node in nodes for part in node.walk()):
            self.declared_levels(test)  # An interaction may have too many.
            if test.calls(*MISSINGNESS) and (level := self.missing_level(test.args[0])):
                raise ValueError(f"{test.text} is never true; compare it with '{level}'")
            if test.kind != "infix" or test.value not in EQUALITIES + MEMBERSHIPS:
                continue
            subject, other = test.args
            levels = self.declared_levels(subject) or []
            for item in other.args if other.kind == "list" else [other]:
                is_word = item.kind == "text" and level_number(item.value) is None
                if levels and is_word and item.value not in levels:
                    near = did_you_mean(nearest(item.value, levels))
                    raise ValueError(f"{item.text} is not a level of {subject.text}{near}")


class Study(Setting):
    """A whole study. `trefed.analyses.parse_study` gives each analysis its method's options."""

    analyses: Annotated[
        dict[str, SerializeAsAny[Options]], Field(min_length=1, max_length=MAX_ANALYSES)
    ]
    report: ReportOptions | None = None

    def unlabelled(self) -> Self:
        """Return the study as a site runs it, so that new labels cannot draw new noise."""
        variables = {
            name: variable.model_copy(update={"label": None, "labels": None})
            for name, variable in self.variables.items()
        }
        plain = {
            "variables": {
                k: variable for k, variable in variables.items() if variable != Variable()
            },
            "analyses": {k: v.model_copy(update={"label": None}) for k, v in self.analyses.items()},
        }
        return self.model_copy(update=plain)

    @property
    def setting(self) -> Setting:
        """All of the study but its analyses."""
        return Setting.model_construct(
            **{name: getattr(self, name) for name in Setting.model_fields}
        )

    @model_validator(mode="after")
    def _refers_to_what_exists(self) -> Self:
        self._check_references()
        for name, options in self.analyses.items():
            if fault := imputed.fault_in(self, options):
                raise ValueError(f"analysis '{name}': {fault}")
        for name, options in self.analyses.items():
            if isinstance(options, ImputeOptions):
                self.analyses[name] = imputed.widened(self, options)
        self._check_report()
        declared = {folded(name): name for name in self.variables}
        for name, options in self.analyses.items():
            for site in options.sites or ():
                if self.cohort.sites and site not in self.cohort.sites:
                    raise ValueError(f"analysis '{name}': '{site}' is not among the cohort's sites")
            self._check_tests(self._nodes(options))
            if not ((clock := options.clock()) and clock.scales):
                refuse_time_scales(item.node for item in options.inputs())
            for used in set(self.names(options)) - self.variables.keys():
                if folded(used) in declared:
                    raise ValueError(
                        f"analysis '{name}' uses '{used}', but [variables] spells it "
                        f"'{declared[folded(used)]}'; use one spelling"
                    )
            if options.privacy and (fault := self._undeclared(options)):
                raise ValueError(f"analysis '{name}' has privacy, so {fault}")
        return self

    def _check_report(self) -> None:
        for names in (self.report and self.report.side_by_side) or ():
            for name in names:
                if name not in self.analyses:
                    near = did_you_mean(nearest(name, self.analyses))
                    raise ValueError(f"report.side_by_side: there is no analysis '{name}'{near}")

    def _check_references(self) -> None:
        followed = {k: list(filter(None, [v.follows()])) for k, v in self.analyses.items()}
        # An analysis's variables can be listed only once every chain is known to end.
        self._check_graph(followed)
        self._check_graph({k: followed[k] + self.needs(v) for k, v in self.analyses.items()})
        for name, options in self.analyses.items():
            for other in followed[name] + options.needs():
                if fault := options.cannot_use(self.analyses[other]):
                    raise ValueError(f"analysis '{name}' cannot use '{other}': {fault}")
            for variable, asked in self.predictions(options).items():
                if fault := self.analyses[asked.analysis].cannot_predict(asked):
                    raise ValueError(f"'{variable}' cannot come from '{asked.analysis}': {fault}")
                if options.privacy:
                    raise ValueError(
                        f"analysis '{name}' has privacy, so it cannot use '{variable}', which "
                        "comes from another analysis; write that model's numbers out under [derive]"
                    )
            for other in self.needs(options):
                if options.privacy and not self.analyses[other].privacy:
                    raise ValueError(
                        f"analysis '{name}' has privacy, so '{other}' needs it too: a result "
                        "that rests on one without noise is not differentially private"
                    )

    def _check_graph(self, uses: dict[str, list[str]]) -> None:
        for name, others in uses.items():
            for other in others:
                if other not in self.analyses:
                    near = did_you_mean(nearest(other, self.analyses.keys() - {name}))
                    raise ValueError(f"analysis '{name}': there is no analysis '{other}'{near}")
        try:
            TopologicalSorter(uses).prepare()
        except CycleError as error:
            circle = " uses ".join(f"'{name}'" for name in reversed(error.args[1]))
            raise ValueError(f"analyses cannot use one another in a circle: {circle}") from None

    def made_from(self, name: str) -> list[Node]:
        """A prediction is computed from what its model reads."""
        found = self.prediction(name)
        if found is None or found.analysis not in self.analyses:
            return super().made_from(name)
        return [item.node for item in self.analyses[found.analysis].prediction_inputs(found)]

    def predictions(self, options: Options) -> dict[str, Prediction]:
        """Return those of an analysis's variables that come from other analyses."""
        return {name: found for name in self.names(options) if (found := self.prediction(name))}

    def needs(self, options: Options) -> list[str]:
        """Name the analyses that must be released before one can start."""
        predicting = [found.analysis for found in self.predictions(options).values()]
        imputing = filter(None, [self.imputed_by(options)])
        return list(dict.fromkeys([*options.needs(), *predicting, *imputing]))

    def imputed_by(self, options: Options) -> str | None:
        """Name the imputation on whose tables an analysis runs, as does one that follows it."""
        other = options.follows()
        if options.imputed is None and other:
            return self.imputed_by(self.analyses[other])
        return options.imputed

    def imputation(self, options: Options) -> ImputeOptions | None:
        """Return that imputation's options."""
        found = self.analyses.get(self.imputed_by(options) or "")
        return found if isinstance(found, ImputeOptions) else None

    def inputs(self, options: Options) -> list[Input]:
        """Return what an analysis reads from a row, and what the cohort requires to be there."""
        other = options.follows()
        shared = [Input(column(name), "group") for name in self.cohort.complete]
        return options.inputs() + (self.inputs(self.analyses[other]) if other else shared)

    def conditions(self, options: Options) -> list[Node]:
        """Return everything that a row must satisfy to take part in an analysis, in order."""
        if isinstance(options, ImputeOptions):
            return imputed.conditions_before(self, options)
        other = options.follows() if options.takes_filters() else None
        shared = self.conditions(self.analyses[other]) if other else self.cohort.conditions()
        return shared + options.conditions()

    def sites_of(self, options: Options) -> list[str] | None:
        """Return the sites that an analysis chooses, or else inherits. None is all of them."""
        other = options.follows()
        shared = self.sites_of(self.analyses[other]) if other else self.cohort.sites
        return options.sites or shared

    def names(self, options: Options) -> list[str]:
        """Return the columns and derived variables that an analysis needs, filters included."""
        return self.needed(self._nodes(options))

    def columns(self, options: Options) -> list[str]:
        """Return the real columns that an analysis reads, through filters and `derive` too."""
        return [name for name in self.names(options) if name not in self.derive]

    def linked_tables(self, options: Options) -> list[str]:
        """Name the tables that an analysis summarises."""
        summaries = filter(None, map(self.summary, self.names(options)))
        return list(dict.fromkeys(summary.table for summary in summaries))

    def linked_columns(self, options: Options) -> list[str]:
        """Return the real columns that its summaries read, of those tables or the cohort's."""
        summaries = {k: summary for k in self.names(options) if (summary := self.summary(k))}
        read = (k for name, one in summaries.items() for k in one.columns(name, self.derive))
        return list(dict.fromkeys(read))

    def all_columns(self) -> set[str]:
        """Return the real columns that any of the analyses reads."""
        return {name for options in self.analyses.values() for name in self.columns(options)}

    def dates(self, options: Options) -> set[str]:
        """Return the real columns that an analysis gives to a date function or sets by a date."""
        derived = {k: node for k in self.names(options) if (node := self.definition(k))}
        parts = [
            part for node in [*self._nodes(options), *derived.values()] for part in node.walk()
        ]
        waiting = [
            arg
            for part in parts
            if part.calls(*DATE_FUNCTIONS) or any(day_of(arg) is not None for arg in part.args)
            for arg in (part.args[1:] if part.calls("ifelse") else part.args)
        ]
        found: set[str] = set()
        while waiting:
            node = waiting.pop()
            if node.kind == "name" and node.value not in found:
                found.add(node.value)
                waiting += [derived[node.value]] if node.value in derived else []
            elif node.calls("pmin", "pmax", "coalesce", "ifelse", "I"):
                waiting += node.args[-2:]
            elif node.kind == "infix" and node.value in ("+", "-"):
                waiting.append(node.args[0])
        return found - derived.keys()

    def _undeclared(self, options: Options) -> str | None:
        """Say what the study must declare before no type or range need come from the data."""
        inputs = self.inputs(options)
        for part in (part for item in inputs for part in item.node.walk()):
            # Rows are chosen before the state is known, on values that these could not take.
            if part.calls("log", "log2", "log10", "log1p", "sqrt", "exp") and learned_calls(part):
                return f"scale() cannot be used inside {part.value}(); write its numbers out"
            source = source_of(part)
            if recoding(part) and self.variables.get(source.label, Variable()).bounds:
                return f"'{source.label}' needs levels, not bounds, to be used in {part.value}()"
        for item in inputs:
            node = values_of(item.node)
            if node.calls("interaction") and not self.declared_levels(node):
                return f"each variable in {node.text} needs levels under [variables]"
            if item.role == "factor" and node.text != SITE and not self.declared_levels(node):
                return f"'{node.label}' must be a variable with levels under [variables]"
            if item.role == "number" and None in map(
                level_number, self.declared_levels(node) or []
            ):
                return f"'{node.label}' needs bounds, not levels, to be used as a number"
        valued = [item.node for item in inputs if item.role != "group"] + self.conditions(options)
        # Like a column, a summary has no type or range until the study gives it one.
        typed = {k for k, v in self.summaries.items() if v.counts or self._listed(column(k))}
        free = {SITE, *filter(self.definition, self.derive), *typed, *self.dates(options)}
        for name in self.needed(valued):
            variable = self.variables.get(name) or Variable()
            if name not in free and not (variable.bounds or variable.levels):
                return f"'{name}' needs bounds or levels under [variables]"
        for node in [] if options.learned() else measured(options):
            # The range of a derived number cannot be worked out, and values are clipped to it.
            is_declared = self.variables.get(node.value, Variable()).bounds or self.declared_levels(
                node
            )
            sources = set(self.sources([node])) - {SITE, *self.dates(options)}
            if sources and not is_declared:
                return f"the derived '{node.label}' needs bounds or levels under [variables]"
        return None

    def _nodes(self, options: Options) -> list[Node]:
        return [item.node for item in self.inputs(options)] + self.conditions(options)


def study_text(study: Study) -> str:
    """Return a study as it travels, and as a researcher signs it."""
    return study.model_dump_json(exclude_none=True, by_alias=True)
