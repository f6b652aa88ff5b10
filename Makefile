PYTHON ?= python3
BIN := .venv/bin
# CI sets this to add the Spark and warehouse drivers.
EXTRAS ?= dev,postgresql
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -q
COMMA := ,
TOOLS := .venv/installed-$(subst $(COMMA),-,$(EXTRAS))

.PHONY: demo test test-slow lint benchmarks lock

demo: .venv/installed
	$(BIN)/ipev demo

test: $(TOOLS)
	$(PYTEST) -m "not slow"

test-slow: $(TOOLS)
	$(PYTEST) -m slow

lint: $(TOOLS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(TOOLS)
	$(BIN)/python -m benchmarks

lock: $(TOOLS)
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(TOOLS): pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable ".[$(EXTRAS)]"
	touch $@
