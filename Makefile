# Each target first sets up .venv, which needs Python 3.11 or later. Compiling also needs a C compiler.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs clean

demo: .venv/has-octavo
	$(BIN)/python examples/digits/demo.py

test: .venv/has-tests
	$(BIN)/python -m pytest -q -n auto $(ARGS)

lint: .venv/has-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The pages that are made from the code.
docs: .venv/has-octavo
	$(BIN)/python -m passes.config.reference docs
	$(BIN)/python -m ir.onnx.operator_table docs/operators.md

clean:
	rm -rf .venv build dist *.egg-info examples/*/build .mypy_cache .pytest_cache .ruff_cache

.venv/has-octavo: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-tests: .venv/has-octavo
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@
