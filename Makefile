PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Hundreds of tests start the program, and some machines switch Python's bytecode cache off.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses auto --dist worksteal
OLD_PYTESTS := .venv/pytest-6 .venv/pytest-7

.PHONY: demo test quick coverage lint format

demo: .venv/.runtime
	$(BIN)/repairer fix tasks/demo --python $(BIN)/python --proposer templates \
		--sandbox docker,bubblewrap,process

test: lint $(OLD_PYTESTS)
	$(PYTEST) $(ARGS)

# The tests that start no sandbox, container or database.
quick: .venv/.dev
	$(PYTEST) --quiet -m 'not sandbox' $(ARGS)

coverage: .venv/.dev $(OLD_PYTESTS)
	$(PYTEST) --quiet --cov --cov-report=term:skip-covered --cov-report=html $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: .venv/.dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.runtime

# Older pytests for the guest to be tested with, in forms that Python 3.8 can import.
.venv/pytest-%: | $(BIN)/python
	$(PIP) --no-warn-conflicts --target $@.part --upgrade --python-version 3.8 --only-binary :all: \
		'pytest==$*.*' tomli exceptiongroup
	@mv $@.part $@
