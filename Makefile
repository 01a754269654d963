PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test lint generated bench

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/rlpipe run configs/study.yaml

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: $(INSTALLED)
	$(BIN)/rlpipe schema > schemas/config.schema.json
	$(BIN)/python -c "from rlpipe.reporting.catalogue import *; print(catalogue_markdown(), end='')" > docs/families.md

bench: $(INSTALLED)
	$(BIN)/python benchmarks/kernel.py
	$(BIN)/python benchmarks/hierarchical.py
