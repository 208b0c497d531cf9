"""Print the accuracy of the predictive models as one Markdown table.

Each module `accuracy_NAME.py` beside this one supplies `rows(case)`.
"""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.cases import DATASETS, Case, Row, cases

HEADING = (
    "| Method | Data | Split | Metric | trefed | Pooled | Shortfall | Best site | Flower's own |\n"
    "| --- | --- | --- | --- | --- | --- | --- | --- | --- |"
)


def line(case: Case, row: Row) -> str:
    """Return a Markdown row. A negative shortfall means that trefed did better."""
    ours, pooled, site, flower = (
        "" if score is None else f"{score:.4f}" if score < 10 else f"{score:.1f}"
        for score in (row.ours, row.pooled, row.best_site, row.flower)
    )
    shortfall = format(row.shortfall(case), "+.4f" if case.metric == "AUC" else "+.1%")
    shortfall += "" if row.meets_target(case) else " (target missed)"
    cells = [row.method, case.name, case.split, case.metric, ours, pooled, shortfall, site, flower]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    """Score the methods named on the command line."""
    available = sorted(path.stem[9:] for path in Path(__file__).parent.glob("accuracy_*.py"))
    names = [dataset.name for dataset in DATASETS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("names", nargs="*", default=available, help=f"any of {available}")
    parser.add_argument("--data", nargs="+", default=names, choices=names)
    arguments = parser.parse_args()
    print(HEADING)
    for name in arguments.names:
        module = import_module(f"benchmarks.accuracy_{name}")
        for dataset in DATASETS:
            for case in cases(dataset) if dataset.name in arguments.data else ():
                for row in module.rows(case):
                    print(line(case, row), flush=True)


if __name__ == "__main__":
    main()
