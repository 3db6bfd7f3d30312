PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
CORE_TESTS := tests/test_arrays.py tests/test_cli.py tests/test_examples.py tests/test_forecasts.py \
  tests/reading/test_files.py tests/reading/test_matching.py tests/metrics/test_definitions.py tests/validation

.PHONY: demo test test-lowest lint benchmark constraints

demo: $(VENV)/.installed
	$(BIN)/offby run -c configs/flights.yaml

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest -n 2 --dist loadfile $(CORE_TESTS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/run.py $(CASES)

# After `pip install --upgrade` in the environment, and a passing `make test`.
constraints:
	{ echo '# The tested versions, for Python 3.11 and later. `make constraints` rewrites this file.'; \
	  $(BIN)/pip list --format=freeze --exclude offby --exclude pip --exclude setuptools; } > constraints.txt

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "offby needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/python -m compileall -q src
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@ $(VENV)/.installed

$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/bounds.txt --editable '.[lowest]'
	touch $@
