PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test gpu lint install

run: install
	$(BIN)/rlcap train $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

gpu: install
	$(BIN)/python -c "import torch; exit(0 if torch.cuda.is_available() else 'PyTorch sees no GPU')"
	$(BIN)/pytest -k gpu
	$(BIN)/python benchmarks/run.py --device cuda --work .benchmarks $(ARGS)
	$(BIN)/python benchmarks/run.py --device cuda --work .benchmarks --fixed-shapes --only 'scst/*' $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
