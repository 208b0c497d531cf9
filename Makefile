PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench

demo: .venv/demo-installed
	$(BIN)/python simulations/run.py flchain

test: lint
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all-installed
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.shapes

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo]'
	touch $@

.venv/all-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[bench,demo,dev,formats,neural,postgres,simulation,trees]'
	touch $@
