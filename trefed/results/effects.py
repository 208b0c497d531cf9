"""A regression's effects in words, and the figures of them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from trefed.formula.bases import Spline, basis_of
from trefed.formula.layout import Layout, Piece
from trefed.formula.syntax import Node
from trefed.formula.terms import Terms
from trefed.results.figures import Chart, Figure, Forest, Line, Row, Scale
from trefed.results.words import as_arrays, capitalised

if TYPE_CHECKING:
    from trefed.results.regression import RegressionResult

_MOST_ROWS = 60
_CURVE_POINTS = 81


def measure_of(fit: "RegressionResult") -> str:
    """Say what a model's effects are shown as."""
    return capitalised(fit.ratio_name()) if fit.has_ratios else "Coefficient"


def effect_labels(fit: "RegressionResult") -> dict[str, str]:
    """Put each coefficient of the design into words, such as `sex: M vs F` for `sex[T.M]`."""
    layout = Layout(fit.options.model.predictors, fit.levels)
    columns = dict(zip(layout.names, layout.columns, strict=True))
    labels = {}
    for name, (equation, column) in fit.parameters_of(layout.names).items():
        words = _column_wording(fit, columns[column]) or column
        labels[name] = f"{fit.equation_label(equation)}: {words}" if equation else words
    return labels


def random_effect_labels(fit: "RegressionResult", blocks: Iterable[Terms]) -> dict[str, str]:
    """Do the same for the columns of some blocks of random effects."""
    return {
        name: _column_wording(fit, pieces) or name
        for layout in (Layout(block, fit.levels) for block in blocks)
        for name, pieces in zip(layout.names, layout.columns, strict=True)
    }


def effect_rows(fit: "RegressionResult") -> dict[str, Row]:
    """Return the estimates by name. An intercept, or one column of a basis, is no effect."""
    layout, labels = Layout(fit.options.model.predictors, fit.levels), effect_labels(fit)
    effects = [
        name
        for name, pieces in zip(layout.names, layout.columns, strict=True)
        if pieces and not any(basis_of(piece.part) for piece in pieces)
    ]
    rows, has_ratios = {}, fit.has_ratios
    for name in fit.parameters_of(effects):
        shown = fit.coefficients[name].ratio if has_ratios else fit.coefficients[name]
        if shown and shown.estimate is not None and (shown.estimate or shown.lower is not None):
            rows[name] = Row(labels[name], shown.estimate, shown.lower, shown.upper)
    return rows


def effect_figures(fit: "RegressionResult") -> Iterator[Figure]:
    """Yield a forest plot, and the curve of each spline that is in no interaction."""
    terms = fit.options.model.predictors
    if rows := list(effect_rows(fit).values()):
        caption = "Estimates are adjusted for the other terms, and are per unit of a numeric one."
        if len(terms.terms) == 1:
            caption = "The model has one term. A number's estimate is per unit."
        if any(len(term) > 1 for term in terms.terms):
            caption += " A term that is also in an interaction is shown with its partner at zero"
            caption += " or at the reference level."
        if len(rows) > _MOST_ROWS:
            caption += f" These are the first {_MOST_ROWS} of {len(rows)}."
        yield Forest("forest", caption, measure_of(fit), rows[:_MOST_ROWS], fit.has_ratios)
    for part in terms.parts:
        basis, uses = basis_of(part), [term for term in terms.terms if part in term]
        if isinstance(basis, Spline) and [len(term) for term in uses] == [1]:
            for equation in fit.equations:
                yield from _curve(fit, equation, part, basis)


def _curve(fit: "RegressionResult", equation: str, part: Node, basis: Spline) -> Iterator[Figure]:
    """Draw f(x) - f(x₀) = (B(x) - B(x₀))'β, where x₀ is the middle knot."""
    parameters = fit.parameters_of([f"{part.label}[{k + 1}]" for k in range(basis.size)])
    fitted = fit.fitted_names
    names = [name for name in fitted if name in parameters and parameters[name][0] == equation]
    if len(names) < basis.size:
        return
    own = list(map(fitted.index, names))
    knots = basis.all_knots(as_arrays(fit.learned))
    x = np.append(np.linspace(knots[0], knots[-1], _CURVE_POINTS), np.median(knots))
    columns = basis.evaluate(x, knots)
    contrasts = columns[:, :-1] - columns[:, -1:]
    lines = [np.array([fit.coefficients[name].estimate for name in names], float) @ contrasts]
    if fit.covariance:
        variances = (np.array(fit.covariance)[np.ix_(own, own)] @ contrasts * contrasts).sum(axis=0)
        reach = fit.critical_value * np.sqrt(np.maximum(variances, 0))
        lines += [lines[0] - reach, lines[0] + reach]
    ratios = fit.has_ratios
    shown = np.exp(np.clip(lines, -600, 600)) if ratios else np.array(lines)
    variable, null = fit.labels.of(part.args[0]), float(ratios)
    band = ", with its 95% interval" if fit.covariance else ""
    of = f" of {fit.equation_label(equation)}" if equation else ""
    measure = measure_of(fit) if ratios else "Difference in linear predictor"
    yield Chart(
        "spline",
        f"The fitted curve{of} for {variable}, relative to {variable} = {x[-1]:.4g}{band}.",
        [Line("", x[:-1].tolist(), *shown.tolist())],
        Scale(fit.labels.with_unit(part.args[0])),
        Scale(measure, ratios, [null], {"": null}),
    )


def _column_wording(fit: "RegressionResult", pieces: Iterable[Piece]) -> str:
    return " × ".join(_wording(fit, piece) for piece in pieces)


def _wording(fit: "RegressionResult", piece: Piece) -> str:
    labels, part = fit.labels, piece.part
    if piece.index is None:
        named = labels.levels.get(part.label, {})
        if named.keys() == {"0", "1"}:
            return f"{labels.of(part)}: {named['1']} vs {named['0']}"
        return labels.with_unit(part)
    if basis_of(part):
        return f"{labels.of(part)}, basis {piece.index + 1}" if labels.has(part) else piece.name
    level, reference = fit.levels[part.label][piece.index], fit.levels[part.label][0]
    words = f"{labels.bare(part)}: {labels.level(part, level)}"
    is_contrast = piece.name == f"{part.label}[T.{level}]"
    return f"{words} vs {labels.level(part, reference)}" if is_contrast else words
