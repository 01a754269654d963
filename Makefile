PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST ?= build/lowest
TESTS ?= -n 2 --dist loadfile

.PHONY: install demo test test-lowest lint generated studies calibration bench

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: $(INSTALLED)
	$(BIN)/rlpipe run configs/study.yaml

# PyTorch's idle threads would spin, and starve the other worker.
test: lint
	OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 2 --dist loadfile

# The same tests, with each dependency at the lowest version that pyproject.toml allows. PyTorch pins CUDA's itself,
# and the generated files are those of the versions in requirements.txt.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^\[project\]/,/^\[project.scripts\]/p' pyproject.toml | grep -oE '[a-z][a-z0-9-]*>=[0-9.]+' | sed '/^cuda/d; s/>=/==/' > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet --constraint $(LOWEST)/lowest.txt --editable ".[dev]"
	OMP_WAIT_POLICY=passive $(LOWEST)/bin/pytest -q -W ignore::DeprecationWarning --ignore tests/test_generated.py $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: $(INSTALLED)
	$(BIN)/rlpipe schema > schemas/config.schema.json
	$(BIN)/python -c "from rlpipe.reporting.catalogue import *; print(catalogue_markdown(), end='')" > docs/families.md
	$(BIN)/python -c "from pathlib import Path; from rlpipe.reporting.catalogue import *; p = Path('docs/results.md'); p.write_text(with_tables(p.read_text()))"

# The figures in docs/validation.md. `studies` takes about half an hour of CPU, and `calibration` about an hour.
studies: $(INSTALLED)
	$(BIN)/python benchmarks/studies.py
	$(BIN)/python benchmarks/nulls.py
	RLPIPE_POPULATIONS=200 $(BIN)/pytest -q tests/estimators/test_mixed_populations.py

calibration: $(INSTALLED)
	$(BIN)/python benchmarks/recover_families.py
	$(BIN)/python benchmarks/calibration.py --n-rep 500
	$(BIN)/python benchmarks/simulation_based.py

# The figures in docs/performance.md. A peer that is not installed is left out.
bench: $(INSTALLED)
	$(BIN)/python benchmarks/kernel.py --large bandit2arm_delta igt_pvl_delta
	for name in kernel hierarchical many_effects per_subject bayes recovery scaling gpu; do $(BIN)/python benchmarks/$$name.py || exit; done
	if [ -d ../shared/corpus ]; then $(BIN)/python benchmarks/corpus.py ../shared/corpus --check --tmb; fi
