PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest
# Tests in one file share their guest, so a file stays with one worker. One mostly waits for cron.
PARALLEL := -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: help demo setup lint test-fast test test-extended test-kernels fuzz bench
.PHONY: lab-packages test-packages

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-14s %s\n", $$1, $$2 }'

demo: .venv/.installed ## Run a whole audit in throwaway guests
	@mkdir -p demo-results
	@$(BIN)/memaudit lab demo --html demo-results/report.html

setup: test-packages .venv/.installed-dev ## Install what the tests need

lint: .venv/.installed-dev ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-fast: setup lint ## Lint, and the tests that need no guest
	$(PYTEST) $(PARALLEL) -m "not guest and not slow and not extended"

test: setup lint ## Lint, and every test but the extended ones
	$(PYTEST) $(PARALLEL) -m "not extended" --durations 15

test-extended: setup ## The tests that are too long for `make test`
	$(PYTEST) $(PARALLEL) -m extended

test-kernels: setup ## The owner tests on every known kernel
	MEMAUDIT_TEST_KERNELS=all $(PYTEST) tests/owners

fuzz: setup ## Fuzz each parser for a minute
	$(BIN)/pip install --quiet --disable-pip-version-check atheris
	for each in images foreign scans btf kallsyms vmcoreinfo plans results secrets; do \
		$(BIN)/python -m tests.robustness.fuzz $$each || exit; done

bench: setup ## Measure speed and footprint beside other tools
	$(BIN)/python -m benchmarks

lab-packages:
	@.ci/install-packages tests/packages/lab.txt

test-packages: lab-packages
	@.ci/install-packages tests/packages/*.txt

$(BIN)/pip: | lab-packages
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip lab-packages
	@echo "Installing memaudit and its Python libraries in .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing memaudit, its Python libraries and the test tools in .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.installed
