# Needs python3, git and make. This file brings uv, and uv brings the Python that .python-version names.
UV := .tools/uv/bin/uv
BIN := .venv/bin

.PHONY: install demo verify lint test bench docs

install: .venv/.synced

$(UV):
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet 'uv>=0.14,<0.15'

.venv/.synced: pyproject.toml uv.lock .python-version | $(UV)
	$(UV) sync --quiet --locked
	touch $@

demo: install
	$(BIN)/python -m tests.demo

verify: lint test

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest -n auto

bench: install
	$(BIN)/python -m tests.bench $(ONLY)

docs: install
	$(BIN)/python -m tests.docs.reference

include editor-clients/editors.mk $(wildcard tests/*/*.mk)
