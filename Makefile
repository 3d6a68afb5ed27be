PYTHON ?= python3
BIN := .venv/bin
UV := uv==0.14.0
export DAGSTER_DISABLE_TELEMETRY := 1

.PHONY: install demo ui test test-slow lint reference bench pins

install: .venv/.installed

.venv/.installed: pyproject.toml requirements.txt requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11 ...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(UV)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	$(BIN)/python -m compileall -q mdh_assets
	touch $@

demo: install
	@$(BIN)/python -m mdh_assets.examples.demo

ui: install
	$(BIN)/mdh ui

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	$(BIN)/python docs/generate_reference.py

# Dagster and DVC need different versions of antlr, so each peer has an environment of its own.
.venv-%/.installed: benchmarks/peers/%.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python -r $<
	touch $@

# Ours is timed as users install it: Pandera imports Hypothesis wherever it finds it.
.venv-mdh/.installed: pyproject.toml requirements.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python -r requirements.txt -e .
	touch $@

BENCHMARKS ?= whole_job formats commands storage history size checksums reading sql steps profile drift diff
bench: .venv-mdh/.installed .venv-dagster/.installed .venv-dvc/.installed
	$(BIN)/python -m compileall -q mdh_assets benchmarks
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make pins"
pins:
	$(COMPILE) pyproject.toml -o requirements.txt
	$(COMPILE) pyproject.toml --all-extras -c requirements.txt -o requirements-dev.txt
