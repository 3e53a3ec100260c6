PYTHON ?= python3
BIN := .venv/bin
DATA ?=

.PHONY: install demo test test-slow lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -c 'import sys; (3, 14) <= sys.version_info < (3, 16) or sys.exit("knn-hpo needs Python 3.14 or 3.15: set PYTHON=")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/hpo demo

test: install
	$(BIN)/pytest -n 2 -m 'not slow'

test-slow: install
	$(BIN)/pytest -n 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# DATA is a folder with training_set.csv and test_set.csv; without it the data is simulated.
bench: install
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[bench]'
	$(BIN)/python -m benchmarks $(DATA)
