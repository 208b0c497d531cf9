"""Run benchmarks by name, and print one Markdown table."""

import argparse
from importlib import import_module
from pathlib import Path

from benchmarks.harness import HEADING

available = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", default=available, help=f"any of {', '.join(available)}")
parser.add_argument("--rows", type=int, default=1_000_000)
arguments = parser.parse_args()

print(HEADING)
for name in arguments.names:
    for comparison in import_module(f"benchmarks.bench_{name}").run(arguments.rows):
        print(comparison.line(), flush=True)
