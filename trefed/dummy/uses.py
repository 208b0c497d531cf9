"""What each method asks of the values that it reads."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

from trefed.dummy.needs import BINARY, POSITIVE, YEAR, Need, Needs, a, about, mentioned, one_of
from trefed.formula.factors import values_of
from trefed.formula.inputs import SITE
from trefed.formula.surv import FORMS, Clock, Surv, parse_surv
from trefed.formula.syntax import Node, call, column, infix, parse
from trefed.formula.time_scales import UNITS_IN_A_YEAR, varies
from trefed.options.base import FormulaOptions, Options
from trefed.options.by_site import BySiteOptions
from trefed.options.clogit import ClogitOptions
from trefed.options.clustering import ClusteringOptions
from trefed.options.gee import GeeOptions
from trefed.options.impute import ImputeOptions
from trefed.options.margins import MarginsOptions
from trefed.options.rates import RatesOptions
from trefed.options.survival import FineGrayOptions, HazardsOptions, SurvivalCurvesOptions
from trefed.options.validate import ValidateOptions
from trefed.options.weighting import WeightingOptions
from trefed.options.weights import RowWeights

_COUNT = a("number", "count") | Need(low=0.0)
_OUTCOMES = {
    "binomial": BINARY,
    "quasibinomial": BINARY,
    "multinomial": a("factor", "classes"),
    "ordinal": a("factor", "classes"),
    "poisson": _COUNT,
    "quasipoisson": _COUNT,
    "negative_binomial": _COUNT,
    "gamma": POSITIVE,
    "inverse_gaussian": POSITIVE,
}
_USUAL_FOLLOW_UP = 10.0
_ZERO, _ONE = parse("0"), parse("1")


@dataclass
class Uses:
    """One analysis's rows must never break its `rules`, and many should meet each of its `cases`.

    `ids` are its nested groups from the outside in, and a `visit` orders the rows of the last.
    """

    rules: list[Node] = field(default_factory=list)
    cases: list[Node] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    visit: str | None = None
    clumps: tuple[list[str], int] | None = None


def uses_of(options: Options, needs: Needs) -> Uses:
    """Tell `needs` what an analysis asks of its columns, and return what it asks of its rows."""
    study, uses = needs.study, Uses()
    for condition in study.conditions(options):
        needs.want(condition, BINARY)
    strata = options.strata if isinstance(options, HazardsOptions) else []
    visit = options.time if isinstance(options, GeeOptions) else None
    for item in study.inputs(options):
        needs.want(item.node, {"number": a("number"), "factor": a("factor")}.get(item.role, Need()))
    for item in options.inputs():
        if item.role != "group" or item.made_of or item.node.label in (visit, SITE):
            continue
        is_id = item.node not in strata or isinstance(options, ClogitOptions)
        if is_id and item.node.kind == "name" and item.node.value not in study.derive:
            uses.ids.append(item.node.value)
        needs.want(item.node, a("id" if item.node.label in uses.ids else "factor"))
    uses.visit = visit
    if visit:
        needs.want(column(visit), a("classes"))
    if isinstance(options, RowWeights) and options.weights:
        size = _COUNT if options.weight_type == "frequency" else POSITIVE
        _ask(needs, uses, column(options.weights), replace(size, usual=(1.0, 4.0)))
    if isinstance(options, FormulaOptions):
        for part in options.model.predictors.parts:
            needs.want(part, Need())
        _outcome(options, needs, uses)
    _by_method(options, needs, uses)
    for asked in study.predictions(options).values():
        outcome = study.analyses[asked.analysis].predicted_factor()
        if outcome and asked.level:
            needs.want(outcome, Need(values=(mentioned(asked.level),)))
    return uses


def _ask(needs: Needs, uses: Uses, node: Node, need: Need) -> None:
    """Want something that a site would refuse to go without."""
    needs.want(node, need)
    node = values_of(node)
    if "count" in need.kinds:
        uses.rules.append(infix("==", node, call("abs", call("round", node))))
    elif need.low == 0:
        uses.rules.append(infix(">", node, _ZERO))
    elif need == BINARY:
        uses.rules.append(infix("in", node, parse("[0, 1]")))


def _outcome(options: FormulaOptions, needs: Needs, uses: Uses) -> None:
    response = options.model.response
    if isinstance(options, ClogitOptions):
        _ask(needs, uses, response, BINARY)
    elif response.calls("Surv"):
        _follow_up(options, parse_surv(response, *FORMS), needs, uses)
    elif response.calls("cbind"):
        for part in response.args:
            _ask(needs, uses, part, _COUNT)
    elif isinstance(options, RatesOptions):
        _ask(needs, uses, response, _COUNT)
    elif need := _OUTCOMES.get(getattr(options, "family", options.method)):
        _ask(needs, uses, response, need)
    elif getattr(options, "link", None) in ("log", "inverse", "sqrt"):
        _ask(needs, uses, response, POSITIVE)


def _follow_up(options: Options, surv: Surv, needs: Needs, uses: Uses) -> None:
    clock = options.clock() or Clock(surv)
    usual = _USUAL_FOLLOW_UP * UNITS_IN_A_YEAR[clock.unit or "years"]
    if surv.start:
        needs.want(infix("-", surv.time, surv.start), POSITIVE)
        uses.rules.append(infix(">", surv.time, surv.start))
    if not needs.is_date(surv.time):
        _ask(needs, uses, surv.time, replace(POSITIVE, usual=(0.0, usual)))
        if surv.start:
            needs.want(surv.start, POSITIVE)
            uses.rules.append(infix(">=", surv.start, _ZERO))
    needs.want(surv.time, about(*getattr(options, "times", None) or ()))
    if isinstance(options, FineGrayOptions):
        # A second cause competes.
        codes = [options.censored, options.cause]
        other = (
            "other"
            if isinstance(options.cause, str)
            else next(k for k in (1, 2, 3) if k not in codes)
        )
        needs.want(surv.event or _ONE, one_of(*map(_code, [*codes, other])))
    elif isinstance(options, SurvivalCurvesOptions) and options.causes:
        needs.want(surv.event or _ONE, one_of(*map(_code, [options.censored, *options.causes])))
    elif surv.event:
        _ask(needs, uses, surv.event, BINARY)
    _time_scales(clock, usual, needs, uses)


def _time_scales(clock: Clock, usual: float, needs: Needs, uses: Uses) -> None:
    """Follow-up, which is `usual` at its longest, should cross each cut."""
    surv, on_calendar = clock.surv, needs.is_date(clock.surv.time)
    for scale in clock.scales:
        origin, cuts = scale.origin, scale.cuts
        if scale.call.calls("age_band") and origin:
            ages = call("age_at", origin, surv.start or surv.time) if on_calendar else origin
            needs.want(ages, about(*cuts) | POSITIVE)
        elif scale.call.calls("period"):
            entry = origin or surv.start or surv.time
            if scale.dated or needs.is_date(entry) or not origin:
                days = cuts if scale.dated else [(year - 1970) * YEAR for year in cuts]
                needs.want(entry, a("date") | about(*days))
            else:
                needs.want(entry, about(*cuts))
        elif origin:
            needs.want(infix("-", surv.time, origin), about(0.0, *cuts))
            if scale.call.calls("since"):
                needs.want(
                    origin, a("often_missing") | Need(usual=() if on_calendar else (0.0, usual))
                )
            uses.cases += [infix(">", infix("-", surv.time, origin), parse(repr(cuts[-1])))]
        else:
            needs.want(surv.time, about(*cuts))


def _code(code: int | str) -> float | str:
    return code if isinstance(code, str) else float(code)


def _by_method(options: Options, needs: Needs, uses: Uses) -> None:
    """Add what only a method's own options say."""
    analyses = needs.study.analyses
    match options:
        case ImputeOptions():
            for name in options.columns:
                model = options.models.get(name, "")
                needs.want(column(name), a("gaps") | _OUTCOMES.get(model, Need()))
        case WeightingOptions():
            needs.want(column(options.treatment), BINARY)
            needs.want(column(options.score), Need(marks=(0.2, 0.8), low=0.0, high=1.0))
        case MarginsOptions():
            _margins(options, analyses[options.of], needs)
        case ValidateOptions():
            response = options.model_in(analyses).response
            if options.horizon:
                _follow_up(options, options.surv_in(analyses), needs, uses)
                needs.want(options.surv_in(analyses).time, about(options.horizon))
            else:
                _ask(needs, uses, response, BINARY)
        case BySiteOptions():
            for name, level in re.findall(r"([^:\[\]]+)\[(?:T\.)?(.*?)\](?=:|$)", options.term):
                for part in analyses[options.of].predictor_inputs():
                    if part.node.label == name and not varies(part.node):
                        needs.want(part.node, a("factor") | Need(values=(mentioned(level),)))
        case RatesOptions():
            for table in (options.standard, options.reference_rates):
                _strata(table, options.stratifiers, needs)
        case ClusteringOptions():
            points = options.given_start[1] or []
            for name, centres in zip(options.columns, zip(*points, strict=True), strict=False):
                needs.want(column(name), Need(centres=centres, usual=centres))
            uses.clumps = options.columns, options.counts[-1]


def _margins(options: MarginsOptions, model: Options, needs: Needs) -> None:
    variable = column(options.variable)
    values = tuple(map(mentioned, options.at or ()))
    numbers = [value for value in values if not isinstance(value, str)]
    is_factor = any(
        item.role == "factor" and item.node.columns() == [options.variable]
        for item in model.predictor_inputs()
    )
    if is_factor or len(numbers) < len(values) or set(numbers) <= {0, 1}:
        needs.want(variable, a("factor") | Need(values=values))
    else:
        needs.want(variable, about(*numbers))
    if options.times and isinstance(model, FormulaOptions):
        needs.want(parse_surv(model.model.response, *FORMS).time, about(*options.times))


def _strata(table: Any, strata: list[Node], needs: Needs) -> None:
    """A table of weights or rates names each level of its strata."""
    for node in strata:
        if not isinstance(table, dict):
            return
        needs.want(node, one_of(*map(mentioned, table)))
        table = next(iter(table.values()), None)
