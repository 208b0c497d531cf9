"""How far a checker's standing approval goes."""

import pytest
from probing import glm

from trefed.analyses import parse_study
from trefed.site.standing import Granted
from trefed.site.votes import Agreement, Vote

PRIVATE = {"privacy": {"epsilon": 1, "delta": 1e-6}}


def study(formula="bmi ~ age + x", table="events", where="code == 'A'", options=None, **more):
    return parse_study(
        {
            "cohort": {"person": "id"},
            "variables": {name: {"bounds": [0, 100]} for name in ("age", "bmi")},
            "derive": {"x": {"from": table, "take": "any", "where": where}},
            "analyses": {"main": glm(formula, **options or {})},
            **more,
        }
    )


def covers(approved, asked, *, researcher="r", dataset="people", any_column=False):
    vote = Vote(item=1, seen=b"", choice="standing", by="a", why="b", time=0, any_column=any_column)
    granted = Granted.of(1, "r", "people", approved, Agreement([vote]))
    return granted.covers(researcher, dataset, asked, asked.analyses["main"])


@pytest.mark.parametrize(
    ("changes", "as_named", "with_any_column"),
    [
        ({"formula": "age ~ bmi"}, True, True),
        ({"where": "code == 'B'"}, True, True),
        ({"where": "age > 3"}, False, True),
        ({"formula": "bmi ~ code"}, False, True),
        ({"table": "drugs"}, False, False),
        ({"secure_aggregation": False}, False, False),
    ],
)
def test_each_table_keeps_its_own_columns(changes, as_named, with_any_column):
    assert covers(study(), study(**changes)) == as_named
    assert covers(study(), study(**changes), any_column=True) == with_any_column


def test_it_is_for_one_researcher_and_a_linked_table_cannot_become_the_cohort():
    assert not covers(study(), study(), researcher="other")
    assert not covers(study(), study("bmi ~ age"), dataset="events", any_column=True)


def test_a_private_study_does_not_approve_an_exact_one():
    assert covers(study(options=PRIVATE), study(options=PRIVATE))
    assert covers(study(), study(options=PRIVATE))
    assert not covers(study(options=PRIVATE), study())


def test_one_checkers_does_not_count_once_two_are_needed(sites):
    made, model = sites(review="semi-automated"), glm("income ~ age")
    rounds = made.start(main=model)
    made.decide("--standing=30")
    assert rounds.until_held().outcome().status == made.start(main=model).outcome().status == "ok"
    made.path.write_text(made.path.read_text().replace("[policy]", "[policy]\nmin_checkers = 2"))
    made.restart()
    assert made.start(main=model).outcome() is None
    made.add_checkers("ana", "ben")
    for by in ("ana", "ben"):
        made.decide("--standing=30", by=by)
    assert made.start(main=model).outcome().status == "ok"
