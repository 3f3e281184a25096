# The first Python on PATH that is new enough; `make PYTHON=...` names another.
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo demo-shell test lint bench

demo: .venv/demo-ready
	@$(BIN)/python examples/demo.py

demo-shell: .venv/demo-ready
	@$(BIN)/python examples/demo.py --shell

test: .venv/dev-ready
	$(BIN)/python -m pytest -n auto --maxprocesses 4

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/dev-ready
	for benchmark in tests/benchmarks/bench_*.py; do PYTHONPATH=.:examples:tests $(BIN)/python $$benchmark || exit; done

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or newer is needed on PATH" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/demo-ready: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -c requirements-dev.txt -e '.[demo]'
	@touch $@

.venv/dev-ready: requirements-dev.txt .venv/demo-ready
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@touch $@
