"""The parser on text of every kind."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trefed.errors import StudyError
from trefed.formula.grammar import FUNCTIONS, parse_condition
from trefed.formula.syntax import column, parse
from trefed.formula.terms import parse_formula, term_label

WORDS = """
    a b `c d` 1 0 2.5 1e999 Inf NA TRUE 'x' '2020-01-01' ( ) [ ] , = ~ . + - * / : ^ ** %% %in% in
    and or not ! & | == != < >= c( C( I( log( cut( poly( scale( offset( ifelse( date( strata( eval(
    __import__( ref labels right ; $ @ { \\
"""
PIECES = WORDS.split()
OPERATORS = ["+", "-", "*", "/", "^", "%%", "<", ">=", "==", "&", "|", "and", "or"]
expressions = st.recursive(
    st.sampled_from(["a", "b", "`c d`", "`TRUE`", "`in`", "1", "2.5", "'x'", '"it\'s"']),
    lambda inner: st.one_of(
        st.builds("({} {} {})".format, inner, st.sampled_from(OPERATORS), inner),
        st.builds("({}{})".format, st.sampled_from(["-", "!", "not "]), inner),
        st.builds("log({})".format, inner),
        st.builds("ifelse({}, {}, {})".format, inner, inner, inner),
        st.builds("({} in c(1, -2, 'x'))".format, inner),
    ),
    max_leaves=12,
)


def shape(node):
    return node.kind, node.value, [shape(arg) for arg in node.args]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join) | st.text(max_size=20))
def test_any_text_is_parsed_within_the_grammar_or_refused(text):
    with contextlib.suppress(StudyError):
        parse_formula(f"y ~ {text}")
    with contextlib.suppress(StudyError):
        called = {node.value for node in parse_condition(text).walk() if node.kind == "call"}
        assert called <= {*FUNCTIONS, "cut"}


@settings(max_examples=200)
@given(expressions)
def test_an_expression_reads_back_from_its_own_text(text):
    node = parse_condition(text)
    assert shape(parse(node.text)) == shape(node)


@given(st.text(min_size=1).filter(lambda name: "`" not in name) | st.sampled_from(["NA", "or"]))
def test_any_column_can_be_named(name):
    assert shape(parse(column(name).text)) == ("name", name, [])


@pytest.mark.parametrize(
    ("loose", "bracketed"),
    [
        ("-a^2", "-(a^2)"),
        ("a^b^c", "a^(b^c)"),
        ("a - b - c", "(a - b) - c"),
        ("!a == b", "!(a == b)"),
        ("a | b & c", "a | (b & c)"),
        ("a * b %% c", "a * (b %% c)"),
        ("a^-b * c", "(a^(-b)) * c"),
    ],
)
def test_operators_bind_as_in_r(loose, bracketed):
    assert shape(parse(loose)) == shape(parse(bracketed))


@pytest.mark.parametrize(
    ("right", "cause"),
    [
        ("__import__('os')", "not one of the allowed"),
        ("I(a.__class__())", "not one of the allowed"),
        ("{a + 1}", "cannot read"),
        ("I(a[0])", "out of place"),
        ("I(lambda: 1)", "cannot be used"),
        ("lg(a)", "did you mean 'log'"),
        ("a^2", r"write I\(a \^ 2\)"),
        ("a > 1", "inside I"),
        (".", "name each term"),
        ("I(a == NA)", "is_missing"),
        ("cut(a, 3)", "must be a list"),
        ("cut(a, c(2, 1))", "increasing"),
        ("cut(a, c(1, 2), labels=c('x', 'y'))", "1 labels"),
        ("cut(a, c(1, 2), right='no')", "TRUE or FALSE"),
        ("I(a - date('2020-02-30'))", "must hold a date"),
        ("a + " * 6000 + "a", "20,000 characters"),
        ("(" * 5000 + "a" + ")" * 5000, "nested deeper"),
        ("I(" + "a + " * 500 + "a)", "more than 100 operations"),
        ("*".join(f"x{k}" for k in range(30)), "2,000 terms"),
        ("(" + "+".join(f"x{k}" for k in range(200)) + ")^9", "2,000 terms"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_their_cause(right, cause):
    with pytest.raises(StudyError, match=cause):
        parse_formula(f"y ~ {right}")


def test_a_formula_may_have_a_thousand_terms():
    names = [f"x{k}" for k in range(1000)]
    terms = parse_formula("y ~ " + " + ".join(names)).predictors.terms
    assert list(map(term_label, terms)) == names
