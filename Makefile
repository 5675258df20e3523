PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
MANIFESTS := pyproject.toml $(wildcard requirements/*.txt)

.PHONY: run test test-slow lint bench gpu

run: $(VENV)/.base
	$(BIN)/pixrinse serve $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m "not slow" $(ARGS)

# The trials put servers under load, so nothing runs beside them.
test-slow: $(VENV)/.dev
	$(PYTEST) -m slow --ignore tests/trials
	$(BIN)/pytest tests/trials

# mypy cannot follow setuptools' package-dir mapping, so it reads the source through links.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/view/pixrinse
	for name in app workers models; do ln -sfn ../../../$$name build/view/pixrinse/$$name; done
	$(BIN)/mypy
	PYTHONPATH=build/view $(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py $(ARGS)

# All that needs a GPU. Without one the tests are skipped, and the rest runs on the CPU.
gpu: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python benchmarks/gpu.py --kernels
	$(BIN)/python benchmarks/run.py --runs 1 service evaluation hardening sd $(ARGS)

$(VENV)/.base: $(MANIFESTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: $(VENV)/.base
	$(BIN)/pip install -e '.[$*]'
	touch $@
