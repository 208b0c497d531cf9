"""Timings of trefed beside pooled peers. Run `python -m benchmarks --help`."""
