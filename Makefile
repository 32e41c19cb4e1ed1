PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test lint pytest heavy

install: $(VENV)/.installed

demo: $(VENV)/.installed
	$(BIN)/elsewise demo

test: lint pytest

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

pytest: $(VENV)/.dev-installed
	$(BIN)/pytest -q -n auto

heavy: $(VENV)/.dev-installed
	$(BIN)/pytest -q -m heavy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# pip takes minutes to find versions that fit mitmproxy's pins.
$(VENV)/.dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@ $(VENV)/.installed
