# Needs only Python 3.11 or newer. Every target installs first when it has to.

PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALLED := .venv/installed
# Two files at a time, as a test of a fleet spends much of its time waiting.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

# Recipes read these from the environment, so that a path with spaces or quotes stays one path.
export IMAGES DATA

.PHONY: install run up down test test-full lint peers bench bench-gpu quality chaos

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Pixmill needs Python 3.11 or newer.")'
	@$(PYTHON) -c 'import platform as p, sys; v, _, cpu = p.mac_ver(); sys.exit(v and (cpu != "arm64" or int(v.split(".")[0]) < 14) and "On a Mac, Pixmill needs Apple silicon, a Python built for it, and macOS 14 or newer." or None)'
	@echo "Installing into .venv. On x86-64 Linux this downloads about 3 GB and takes 6 GB of disk, mostly PyTorch."
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

run: $(INSTALLED)
ifdef IMAGES
	@$(BIN)/pixmill run -- "$$IMAGES"
else
	@$(BIN)/python -m pixmill_models.samples | xargs -0 $(BIN)/pixmill run
endif

up: $(INSTALLED)
	@$(BIN)/pixmill up

down: $(INSTALLED)
	@$(BIN)/pixmill down

test: $(INSTALLED)
	$(PYTEST) -m "not full"

test-full: $(INSTALLED)
	$(PYTEST) -m full

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Daft caps pyarrow and tqdm below our pins, though it works with them. Resolving its dependencies
# would choose an old release of it.
peers: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[peers]'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps daft

bench: peers
	$(BIN)/python -m benchmarks $(ROWS) $(if $(IMAGES),--images "$$IMAGES") $(if $(DATA),--data "$$DATA") $(OPTIONS)

bench-gpu: peers
	$(BIN)/python -m benchmarks.gpu $(if $(IMAGES),--images "$$IMAGES") $(OPTIONS)

quality: $(INSTALLED)
	$(BIN)/python -m benchmarks.quality "$$DATA"

chaos: $(INSTALLED)
	$(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED))
