PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint bench gpu test-oldest

demo: $(VENV)/.demo
	$(BIN)/python examples/train.py --config configs/zero_positive.yaml $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Installs nothing: it uses the torch that the GPU machine already has.
gpu:
	$(PYTHON) -m pytest -m cuda
	$(PYTHON) -m benchmarks headline --device cuda

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q -c tests/oldest.txt -e ".[dev]"
	.venv-oldest/bin/python -m pytest $(ARGS)

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	touch $@

$(VENV)/.demo: EXTRAS = sklearn,plots
$(VENV)/.dev: EXTRAS = dev
$(VENV)/.bench: EXTRAS = dev,bench
$(VENV)/.demo $(VENV)/.dev $(VENV)/.bench: $(VENV)/.torch pyproject.toml
	$(BIN)/pip install -q -e ".[$(EXTRAS)]"
	touch $@
