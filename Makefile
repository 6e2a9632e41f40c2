PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/installed
PYTEST = $(BIN)/python -m pytest -q -n 2 --dist loadfile

.PHONY: demo test test-cluster lint install models

demo: $(READY)
	$(BIN)/dgsweep run demo

test: $(READY)
	$(PYTEST) -m "not cluster"

# Sweeps on real Ray clusters, with killed processes and other faults.
test-cluster: $(READY)
	$(PYTEST) -m cluster

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

# Tests of real pretrained models are skipped until this has fetched them (0.9 GB).
models: $(READY)
	$(BIN)/python -m tests.real_models

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
