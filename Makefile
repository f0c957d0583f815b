# Most targets set up .venv first. PYTHON must be 3.12 or later, which XGBoost 3.5.0 needs.
PYTHON ?= $(shell command -v python3.12 || echo python3)
PYTHONS ?= python3.11 python3.13
BIN := .venv/bin

.PHONY: demo test lint benchmark check-install

demo: .venv/.demo
	$(BIN)/python examples/digits.py

test: .venv/.dev
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: .venv/.benchmarks
	$(BIN)/python benchmarks/run.py $(ARGS)

check-install:
	.ci/check-install $(PYTHONS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# Installs the extra that the stamp is named after.
.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
