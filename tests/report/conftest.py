import pytest
from support import rdata, split

import trefed

SCRIPT = "<script>window.ran=1</script>"
FORMULA = '=HYPERLINK("x")'
NAMES = ["../../escape", "A", "a", "</svg><img src=x onerror=window.ran=1>\x1b[2J\u202e"]


@pytest.fixture(scope="session")
def study():
    return {
        "variables": {"age": {"bounds": [50, 101]}},
        "analyses": {
            "table": {"method": "describe", "columns": ["age", "sex"], "by": "death"},
            "main": {
                "method": "glm",
                "formula": "death ~ ns(age, knots=c(60, 70, 80)) + sex",
                "family": "binomial",
            },
            "curves": {
                "method": "survival_curves",
                "formula": "Surv(futime, death) ~ sex",
                "times": [1000, 2000, 3000],
            },
            "slip": {"method": "glm", "formula": "death ~ agee"},
        },
    }


@pytest.fixture(scope="session")
def results(study):
    with trefed.simulate(split(rdata("survival", "flchain"))) as fed:
        return fed.run(study)


@pytest.fixture(scope="session")
def awkward():
    """Results in which every name that data or a study can give tries to be more than text."""
    people = rdata("survival", "flchain")
    people = people.with_columns(people["sex"].replace({"F": SCRIPT, "M": FORMULA}))
    sites = dict(zip([SCRIPT, FORMULA, "[red]c"], split(people).values(), strict=True))
    analyses = [
        {"method": "describe", "columns": ["sex"]},
        {"method": "glm", "formula": "age ~ sex"},
        {"method": "survival_curves", "formula": "Surv(futime, death) ~ sex", "times": [900]},
        {"method": "glm", "formula": f"age ~ `{SCRIPT}`"},
    ]
    with trefed.simulate(sites) as fed:
        return fed.run({"analyses": dict(zip(NAMES, analyses, strict=True))})
