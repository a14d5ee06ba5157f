# Each target does all of its own set-up. It needs only Python 3.11 or later, git and make.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# MXNet has builds only for x86-64, and runs only on Python 3.11 or older.
OLD_PYTHON := $(shell for p in python3.11 python3.10 python3.9; do $$p -c "" 2>/dev/null && echo $$p && break; done)
MXNET := $(if $(and $(OLD_PYTHON),$(filter x86_64,$(shell uname -m))),mxnet-env)

.PHONY: demo test quick check bench test-env mxnet-env

demo: $(VENV)/.demo
	$(BIN)/layerprof run demo -o demo.lprof

# Compiling all of every framework would take longer than installing it, so Python keeps what it compiles on first use.
INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

test: test-env
	$(BIN)/python -m pytest -n 2 --dist worksteal

quick: $(VENV)/.quick
	$(BIN)/python -m pytest -n 2 --dist worksteal --ignore-glob '*/test_live_*' -m 'not heavy'

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With BASE, layerprof is measured against that revision of itself, and no other tool is needed.
bench: $(VENV)/.dev $(if $(BASE),,$(MXNET) .venv-peers/.ready)
	$(if $(BASE),,$(BIN)/python $(INSTALL) torchlens==2.36.1 nncf==3.4.0 scikit-image)
	$(BIN)/python benchmarks $(if $(BASE),--base $(BASE))

test-env: $(VENV)/.dev $(MXNET)

mxnet-env: .venv-mxnet/.ready

.venv-mxnet/.ready: requirements-mxnet.txt
	$(or $(OLD_PYTHON),$(error MXNet needs Python 3.9, 3.10 or 3.11 on the PATH)) -m venv .venv-mxnet
	.venv-mxnet/bin/python $(INSTALL) -r requirements-mxnet.txt
	.venv-mxnet/bin/python $(INSTALL) --no-deps gluoncv==0.10.5
	touch $@

.venv-peers/.ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) HolisticTraceAnalysis==0.5.0 torch-tb-profiler==0.4.3
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) -e ".[onnx]"
	touch $@

$(VENV)/.quick: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) pytest pytest-xdist hypothesis -e .
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) -r requirements-dev.txt -e ".[torch,onnx,cluster]"
	touch $@
