PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTHONS ?= 3.10 3.11 3.12 3.13
ENGINE_TESTS := $(addprefix tests/,edits engine faults migration packages upgrade workers)

.PHONY: demo test test-all test-stacks lint bench generated

demo: $(VENV)/.installed
	$(BIN)/python examples/fsdp2_demo.py

# Hundreds of tests start a new Python, which would otherwise compile the package each time. There
# are three runs, as every `apply` searches all modules: the faults apply thousands of times, and
# the fixes import thousands of modules.
test: $(VENV)/.installed
	$(BIN)/python -m compileall -q registry patches
	$(BIN)/pytest -q -n 2 --dist loadfile tests/faults
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/faults --ignore tests/fixes
	$(BIN)/pytest -q -n 2 --dist loadfile tests/fixes

# The tests that need no torch, on each of these Pythons that is present.
test-all:
	@set -e; for version in $(PYTHONS); do \
	  export PYENV_VERSION=$$version; \
	  if ! python$$version -c '' 2>/dev/null; then echo "No Python $$version"; continue; fi; \
	  echo "Python $$version"; \
	  python$$version -m venv .venv-$$version; \
	  .venv-$$version/bin/pip install -q -e '.[test]'; \
	  .venv-$$version/bin/pytest -q -n 2 --dist loadfile $(ENGINE_TESTS); \
	done

# The fixes' tests on older releases of torch, each with the libraries of its time.
STACKS ?= 2.7.1 2.10.0
STACK_2.7.1 := accelerate==1.9.0 transformers==4.53.3 peft==0.16.0 torchao==0.13.0 megatron-core==0.16.1
STACK_2.10.0 := accelerate==1.12.0 transformers==5.2.0 peft==0.18.1 torchao==0.16.0 megatron-core==0.16.1
# These tests need the emulated NPU, which torch 2.7.1 cannot load.
PYTEST_2.7.1 := --ignore tests/fixes/test_megatron_portable.py

test-stacks: $(STACKS:%=test-stack-%)

test-stack-%: $(VENV)-torch-%/.installed
	$(<D)/bin/pytest -q tests/fixes $(PYTEST_$*)

.PRECIOUS: $(VENV)-torch-%/.installed
$(VENV)-torch-%/.installed: pyproject.toml Makefile
	micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=3.11 pytorch-cpu=$* pip
	$(@D)/bin/pip install -q -e '.[test]' torch==$* $(STACK_$*)
	touch $@

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/patch-registry check -m builtin

# TARGETS may name a file of dotted megatron.core names, one on each line.
bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py $(TARGETS)

generated: $(VENV)/.installed
	$(BIN)/patch-registry schema > schemas/patches.schema.json
	$(BIN)/python docs/catalogue.py

# torch goes first and pinned, or the other packages would choose a build for it.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
