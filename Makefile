PYTHON ?= $(shell python3.11 -c 'print("python3.11")' 2>/dev/null || echo python3)
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# Lab tests mostly wait, so more workers than cores still pays.
WORKERS ?= 6

.PHONY: demo test lint lab-deps benchmark benchmark-scale lock

demo: $(READY)
	$(BIN)/gridnap demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab-deps:
	tests/lab/install-packages.sh

benchmark: $(READY)
	$(BIN)/python -m benchmarks.wake_latency $(ARGS)

benchmark-scale: $(READY)
	$(BIN)/python -m benchmarks.scale $(ARGS)

# Pins the newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
