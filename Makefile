PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: install wheel demo test fuzz versions pytorch lint docs format results

install: $(INSTALLED)

$(INSTALLED): requirements.txt setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt -e ".[dev]"
	touch $@

wheel:
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist .

demo: $(INSTALLED)
	$(BIN)/python -m experiments.causalpll --dataset=digits --tau=4

# Compiling is most of the tests' time, and these flags cut it to a third. They suit the JAX that
# requirements.txt pins; another may refuse them.
QUICK_XLA := --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1

test: $(INSTALLED)
	XLA_FLAGS="$(QUICK_XLA)" OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

# Ten minutes for each of our own parsers. A finding is kept under runs/.
fuzz: $(INSTALLED)
	$(BIN)/python -m pip install --quiet -e ".[fuzz]"
	mkdir -p runs
	for target in csv json arrays named_sets; do \
	  $(BIN)/python -m tests.fuzz $$target -max_total_time=600 -artifact_prefix=runs/ || exit; \
	done

# Tries the installed package on other versions of its dependencies. SETS=floors runs one set.
versions: $(INSTALLED)
	UV=$(BIN)/uv .ci/versions/run $(SETS)

# Compares with PyTorch and transformers. It downloads them, and 1 GB of published encoders.
pytorch: $(INSTALLED)
	UV=$(BIN)/uv .ci/pytorch

# Runs the cells that docs/results lacks, and writes the results page anew.
results: $(INSTALLED)
	$(BIN)/python -m experiments.reproduce --table=leaderboard,all --output_dir=docs/results $(FLAGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
