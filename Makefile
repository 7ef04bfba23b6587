# Uses the active conda environment if seesae is installed in it, and otherwise sets up .venv/.
PYTHON ?= python3
BIN    := $(if $(and $(CONDA_PREFIX),$(wildcard $(CONDA_PREFIX)/bin/seesae)),$(CONDA_PREFIX)/bin,.venv/bin)
env     = $(if $(filter .venv/bin,$(BIN)),.venv/installed $(addprefix .venv/extra-,$(1)))
PIP    := .venv/bin/python -m pip install --quiet --constraint constraints.txt
PYTEST := "$(BIN)/python" -m pytest --numprocesses auto --maxprocesses 4 --dist load --maxschedchunk 1
PAPER  := $(basename $(notdir $(wildcard notebooks/*_[0-9][0-9]_*.ipynb)))
TOOLS  := 00_tour audit_your_sae cluster_your_data compare_your_saes probe_your_model probe_your_text sae_on_your_text
.PHONY: help figures reproduce paper quick verify verify-short test test-slow test-oldest
.PHONY: carry reproduce-missing mirrored lint format lab bench probe_pretrained $(PAPER) $(TOOLS)

help:  ## This list. make NAME runs one notebook; `seesae list` names them
	@sed -n 's/^\([a-z_-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-17s %s\n", $$1, $$2}'
figures: $(call env,pretrained texts)  ## Remake figures/: replay the recorded runs, and train any others
	"$(BIN)/seesae" figures --out figures
reproduce: $(call env,pretrained texts)  ## Train every run, and remake records/ too; it resumes. ONLY=NAME picks one
	"$(BIN)/seesae" reproduce $(ONLY) --out figures
carry: $(call env,pretrained texts)  ## After changing the code: keep the records whose rows it has not moved
	"$(BIN)/seesae" carry $(ONLY)
reproduce-missing: $(call env,pretrained texts)  ## Train only the runs that records/ lacks, and add them
	"$(BIN)/seesae" reproduce $(ONLY) --missing --out figures
paper: $(call env)  ## Compose the paper again from paper/paper.md and figures/, running no notebook
	"$(BIN)/seesae" paper --out figures
quick: $(call env,pretrained texts)  ## Every notebook at a small size, into build/quick/
	"$(BIN)/seesae" figures --quick --out build/quick
verify: $(call env,pretrained texts)  ## Train every run, and compare with records/ and figures/; ONLY=NAME picks one
	"$(BIN)/seesae" verify $(ONLY) --figures figures
verify-short: $(call env,pretrained texts)  ## The same for a few random runs of each sweep, or SAMPLE=N
	"$(BIN)/seesae" verify $(ONLY) --figures figures $(if $(SAMPLE),--sample $(SAMPLE),--short)
probe_pretrained: $(call env,pretrained)  ## Download two vision models, and probe them
compare_your_saes probe_your_text sae_on_your_text $(filter lm_%,$(PAPER)): $(call env,pretrained)
$(filter lm_%,$(PAPER)): $(call env,texts)
$(PAPER) probe_pretrained: $(call env)
	"$(BIN)/seesae" figures $@ --out figures
$(TOOLS): $(call env)
	"$(BIN)/seesae" run $@
test: $(call env,dask pretrained texts browser)  ## The tests that are quick
	$(PYTEST) -m "not slow"
test-slow: $(call env,dask pretrained texts browser)  ## The others: whole notebooks, the docs, clusters, installs
	$(PYTEST) -m slow
test-oldest: $(call env,dask pretrained texts browser)  ## Run the tests of tables and notebooks on the oldest pandas that we allow
	"$(BIN)/python" -m pip install --quiet --upgrade --no-deps --target build/oldest pytz tzdata \
	  "$$(sed -n 's/.*"pandas>=\(.*\)",/pandas==\1/p' pyproject.toml)"
	PYTHONPATH="$(CURDIR)/build/oldest" $(PYTEST) tests/lib/test_metrics.py tests/lib/language \
	  tests/tools/tables tests/tools/probing tests/tools/auditing tests/tools/lab/test_claims.py \
	  tests/tools/lab/test_records.py tests/tools/commands/test_verify.py \
	  tests/tools/commands/test_paper.py tests/test_notebooks.py
mirrored: $(call env)  ## After changing a plain loop and its compiled twin: note it, if they agree
	"$(BIN)/python" -m seesae_fast.applicability
	$(PYTEST) tests/lib/sae tests/tools/fast || { git checkout tools/seesae_fast/mirrored.json; exit 1; }
lint: $(call env)  ## ruff on all the code, and mypy on lib/ and tools/
	"$(BIN)/ruff" check . && "$(BIN)/ruff" format --check . && "$(BIN)/mypy"
format: $(call env)  ## Format the code, and strip the notebooks' outputs
	"$(BIN)/ruff" format . && "$(BIN)/nbstripout" --extra-keys metadata.language_info notebooks/*.ipynb
lab: $(call env)  ## Open the tour in JupyterLab
	"$(BIN)/python" -m jupyterlab --allow-root --ServerApp.root_dir="$(CURDIR)" notebooks/00_tour.ipynb
bench: $(call env,$(if $(SUITE)$(filter topk shapes designs,$(or $(BENCH),topk)),bench) pretrained)  ## Benchmarks; BENCH=NAME picks one, SUITE=DIR adds the suite, BASE=DIR another checkout
	"$(BIN)/python" -m benchmarks $(BENCH) $(if $(SUITE),--suite "$(SUITE)") $(if $(BASE),--base "$(BASE)")

# On Linux, PyPI's torch brings gigabytes of CUDA, so PyTorch's own CPU index is tried first.
TORCH_INDEX  ?= https://download.pytorch.org/whl/cpu
NO_CPU_TORCH := No CPU build of torch came from $(TORCH_INDEX), for the reason above. Taking PyPI's \
instead, which on Linux downloads about 3 GB of CUDA. To avoid that, press Ctrl-C and set TORCH_INDEX.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(PIP) --no-deps --retries 1 --index-url $(TORCH_INDEX) torch || echo "$(NO_CPU_TORCH)" >&2
	$(PIP) --editable '.[dev]' && touch $@
figures reproduce reproduce-missing carry quick verify verify-short: OR_GO_ON = || echo "The extra could not be installed: going on without it." >&2
.venv/extra-%: .venv/installed
	$(PIP) --retries 1 --editable '.[$*]' && touch $@ $(OR_GO_ON)
