PYTHON ?= python3
BIN := .venv/bin
COMMA := ,
# CI sets this to add the Spark and warehouse drivers.
EXTRAS ?= dev,postgresql$(if $(filter benchmarks,$(MAKECMDGOALS)),$(COMMA)spark)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist worksteal -q
TOOLS := .venv/installed-$(subst $(COMMA),-,$(EXTRAS))

LOWEST := build/lowest
# One of each thing that a library does for us: serving, signing, the command, a whole study.
LOWEST_TESTS := tests/protocol/test_client.py tests/coordinator/operator/test_tls.py \
	tests/coordinator/operator/test_backup.py tests/coordinator/http/test_requests.py \
	tests/coordinator/http/test_sign_in.py tests/coordinator/http/test_rate_limits.py \
	tests/ipev/cli tests/agent/learning/test_contract.py tests/studies/test_local_run.py

.PHONY: demo test test-slow test-lowest lint benchmarks lock

demo: .venv/installed
	$(BIN)/ipev demo

test: $(TOOLS)
	$(PYTEST) -m "not slow"

test-slow: $(TOOLS)
	$(PYTEST) -m slow

test-lowest: $(TOOLS)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --compile-bytecode \
		--editable ".[postgresql]"
	$(BIN)/uv pip install --quiet --python $(LOWEST) \
		hypothesis playwright psutil pytest pytest-xdist time-machine
	$(subst $(BIN),$(LOWEST)/bin,$(PYTEST)) -m "not slow" -W "error:Pydantic serializer" \
		$(LOWEST_TESTS)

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
