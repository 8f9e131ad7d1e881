PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --durations=10
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BUILD ?= docker build
LAST_RELEASE := 1d408a6

.PHONY: help install compiled demo images lint soak bench bench-short
.PHONY: test test-slow test-all test-browser test-containers test-install test-manual

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-16s %s\n", $$1, $$2}' Makefile

# Each set of extras is installed once, and again when the dependencies change.
.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"reconfleet needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo 'Installing into $(VENV). The first time takes a few minutes.'
	$(PIP) --editable '.[$*]'
	@touch $@

install: $(VENV)/.installed-sandbox ## Install into .venv

demo: install ## Run routes and Workspaces over three replicas, and check the result
	$(BIN)/reconfleet demo

test: compiled ## Run the quick tests
	$(PYTEST) -m 'not slow'

test-slow: compiled ## Run the rest: live fleets, faults, upgrades and state backends
	$(PYTEST) -m slow

test-all: test test-slow ## Run both

# Tests start hundreds of processes, which may not cache their bytecode.
compiled: $(VENV)/.installed-test
	@$(BIN)/python -m compileall -q app tasks

test-browser: $(VENV)/.installed-browser ## Use the Fleet page in Chromium, from PATH or CHROMIUM
	$(BIN)/pytest tests/browser

images: ## Build the images that test-containers needs, the last release's among them
	$(BUILD) --tag reconfleet:$(VERSION) .
	$(BUILD) --tag reconfleet-sandbox --target sandbox .
	git archive $(LAST_RELEASE) | $(BUILD) --tag reconfleet:0.1.0 -

test-containers: $(VENV)/.installed-test ## Run Compose and the chart on the Docker engine and the empty cluster at hand
	$(BIN)/pytest --durations=5 tests/containers

test-install: $(VENV)/.installed-test ## Run the demo from a wheel and from a git URL
	$(BIN)/pytest tests/install

test-manual: $(VENV)/.installed-test ## Follow the tutorial and the how-tos, command by command
	$(BIN)/pytest -n 2 --dist loadfile tests/manual

lint: $(VENV)/.installed-lint $(VENV)/.installed-sandbox ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: $(VENV)/.installed-test ## Inject faults for a long time, and check the guarantees. ARGS are passed on
	$(BIN)/python -m tests.chaos.soak $(ARGS)

bench: $(VENV)/.installed-bench ## Run every benchmark. ARGS are passed on
	$(BIN)/python -m bench $(ARGS)

bench-short: $(VENV)/.installed-bench ## Run every benchmark at a small size
	$(BIN)/python -m bench --short $(ARGS)
