PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

# With it, each process that a test or a benchmark starts would compile trefed again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint bench bench-large r-figures

demo: .venv/demo-installed
	$(BIN)/python simulations/run.py flchain

QUICK := tests/formula tests/privacy tests/spine/test_api.py tests/glm/test_against_r.py \
	tests/governance/test_checks.py tests/governance/test_policy.py \
	tests/governance/test_site_rules.py tests/deployment/test_by_file.py

quick: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/lint-imports
	$(BIN)/pytest --quiet $(QUICK)

test: lint
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/all-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/all-installed .venv/flare/installed
	$(BIN)/python -m benchmarks

bench-large: .venv/all-installed
	$(BIN)/python -m benchmarks.shapes
	$(BIN)/python -m benchmarks.shapes --large
	$(BIN)/python -m benchmarks.large

# Needs R, with the packages that the scripts name. The tests need only the files that it writes.
TOPICS ?= $(filter-out common,$(basename $(notdir $(wildcard tests/r/*.R))))
r-figures:
	cd tests/r && for topic in $(TOPICS); do PATH="$(CURDIR)/$(BIN):$$PATH" Rscript $$topic.R || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# NVIDIA FLARE's pins clash with Flower's.
.venv/flare/installed: | $(BIN)/pip
	$(PYTHON) -m venv .venv/flare
	.venv/flare/bin/pip install --quiet nvflare==2.9.0
	touch $@

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[demo]'
	touch $@

.venv/all-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[bench,demo,dev,formats,linked,neural,pandas,postgres,privacy,report,simulation,trees]'
	touch $@
