PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all lint format

run: .venv/.runnable  ## Serve the demo tables
	$(BIN)/sharing-server demo

test: .venv/.testable  ## Everything that needs only Python
	$(BIN)/pytest -n 2 tests/quick

test-all: test .tools/.installed  ## Adds real servers, the corpus and fresh installs
	$(BIN)/pytest -n 2 --dist loadfile tests/full

lint: .venv/.testable
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.testable
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runnable: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[all]'
	touch $@

.venv/.testable: requirements-dev.txt pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@ .venv/.runnable

# MICROMAMBA may also be mamba or conda.
MICROMAMBA ?= micromamba
.tools/.installed: tests/full/tools.txt
	rm -rf .tools
	$(MICROMAMBA) create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge --file $<
	touch $@
