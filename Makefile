# Uses the active conda environment if it is one of ours, and otherwise sets up .venv/.
PYTHON ?= python3
BIN    := $(if $(and $(CONDA_PREFIX),$(wildcard $(CONDA_PREFIX)/bin/seesae)),$(CONDA_PREFIX)/bin,.venv/bin)
ENV    := $(if $(filter .venv/bin,$(BIN)),.venv/installed)
PIP    := .venv/bin/python -m pip install --quiet --constraint constraints.txt
NAMES  := $(basename $(notdir $(wildcard notebooks/*.ipynb)))

.PHONY: help figures quick test lint format lab bench $(NAMES)

help:  ## This list
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-8s %s\n", $$1, $$2}'
	@echo "make NAME     One notebook, into figures/. NAME is one of: $(NAMES)" | fold -sw 100
figures: $(ENV)  ## Regenerate figures/ at full size; an interrupted run resumes
	"$(BIN)/seesae" figures --out figures
quick: $(ENV)  ## Every experiment at a small size, into build/quick/
	"$(BIN)/seesae" figures --quick --out build/quick
$(NAMES): $(ENV)
	"$(BIN)/seesae" figures $@ --out figures
test: $(ENV)  ## Run the tests
	"$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4
lint: $(ENV)  ## ruff on all the code, and mypy on the library
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"
format: $(ENV)  ## Format the code, and strip the notebooks' outputs
	"$(BIN)/ruff" format . && "$(BIN)/nbstripout" --extra-keys metadata.language_info notebooks/*.ipynb
lab: $(ENV)  ## Open the notebooks in JupyterLab
	"$(BIN)/python" -m jupyterlab notebooks
bench: $(ENV)  ## Time the fast paths beside their baselines; BENCH=NAME picks one, SUITE=DIR adds the suite
	"$(BIN)/python" -m benchmarks $(BENCH) $(if $(SUITE),--suite "$(SUITE)")

# On Linux, PyPI's torch brings gigabytes of CUDA, so PyTorch's own CPU index is tried first.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(PIP) --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu torch 2>/dev/null || true
	$(PIP) --editable '.[dev]'
	touch $@
