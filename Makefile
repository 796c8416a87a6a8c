PYTHON ?= $(shell python3.11 -c 'print("python3.11")' 2>/dev/null || echo python3)
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# Lab tests mostly wait, so more workers than cores still pays.
WORKERS ?= 7
LAB_PREFIX ?= /opt/gridnap-lab
UPLOT_VERSION := 1.6.32
UPLOT := controller/webstatus/static/vendor/uplot

.PHONY: demo test lint campaign soak fuzz manual lab-deps benchmark benchmark-scale lock chart-library screenshot
.PHONY: engines test-engines test-mysql test-lowest

demo: $(READY)
	$(BIN)/gridnap demo $(ARGS)

test: $(READY)
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

campaign: $(READY)
	$(BIN)/python -m tests.campaign $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.soak $(ARGS)

fuzz: $(READY)
	GRIDNAP_HYPOTHESIS=fuzz $(BIN)/pytest -n auto -m hypothesis --timeout 3600 $(ARGS)

# The pages that are generated from the code.
manual: $(READY)
	$(BIN)/python -m tests.manual

lab-deps:
	tests/lab/install-packages.sh

engines: lab-deps
	$(if $(ENGINE_SOURCES),,$(error set ENGINE_SOURCES to the folder that holds the engines' source))
	for engine in ocs oar3 slurm; do tests/lab/build/$$engine.sh "$(ENGINE_SOURCES)" $(LAB_PREFIX)/$$engine || exit; done

# These builds are not optimised, so fewer labs run at once.
test-engines: $(READY)
	CI=true GRIDNAP_SGE_PREFIX=$(LAB_PREFIX)/ocs GRIDNAP_OAR_PREFIX=$(LAB_PREFIX)/oar3 \
		GRIDNAP_SLURM_PREFIX=$(LAB_PREFIX)/slurm $(BIN)/pytest -n 3 --dist worksteal $(or $(ARGS),tests/lab)

test-mysql: $(READY)
	tests/lab/build/mysql.sh $(LAB_PREFIX)/mysql
	CI=true GRIDNAP_MYSQL_PREFIX=$(LAB_PREFIX)/mysql $(BIN)/pytest -n 2 tests/ledger tests/formats tests/reports $(ARGS)

test-lowest:
	PYTHON=$(PYTHON) tests/lowest-versions.sh $(ARGS)

benchmark: $(READY)
	$(BIN)/python -m benchmarks.wake_latency $(ARGS)

benchmark-scale: $(READY)
	$(BIN)/python -m benchmarks.scale $(ARGS)

screenshot: $(READY)
	$(BIN)/python -m tests.browser.screenshot docs/images/overview.png

# Its files are kept in the repository, unchanged, so only an upgrade needs npm.
chart-library:
	mkdir -p build $(UPLOT)
	npm pack --silent --pack-destination build uplot@$(UPLOT_VERSION)
	tar -xzf build/uplot-$(UPLOT_VERSION).tgz -C $(UPLOT) --strip-components 1 package/LICENSE
	tar -xzf build/uplot-$(UPLOT_VERSION).tgz -C $(UPLOT) --strip-components 2 \
		package/dist/uPlot.iife.min.js package/dist/uPlot.min.css

# Pins the newest versions that pyproject.toml allows.
lock:
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > requirements.lock

$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
