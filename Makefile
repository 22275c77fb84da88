PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTHONS ?= 3.10 3.11 3.12 3.13 3.14
ENGINE_TESTS := $(addprefix tests/,edits engine faults migration models packages upgrade watch workers)
TORCH_TESTS := tests/fixes tests/bed

.PHONY: bed demo test test-all test-families test-stacks test-transformers-4 test-megatron lint bench generated

# Fetches torch-npu and compiles a stand-in for CANN, unless there is a card: docs/test-bed.md.
bed: $(VENV)/.installed
	$(BIN)/python -m tests.support.bed

demo: bed
	$(BIN)/python examples/fsdp2_demo.py

# Hundreds of tests start a new Python, which would otherwise compile the package each time. There
# are three runs, as every `apply` searches all modules: the faults apply thousands of times, and
# the fixes import thousands of modules.
test: bed
	$(BIN)/python -m compileall -q registry patches
	$(BIN)/pytest -q -n 2 --dist loadfile tests/faults
	$(BIN)/pytest -q -n 2 --dist loadfile --ignore tests/faults $(addprefix --ignore ,$(TORCH_TESTS))
	$(BIN)/pytest -q -n 2 --dist loadfile $(TORCH_TESTS)

# npu-transformers on all 40 families and in every way of training. `make test` has a part of that.
test-families: bed
	NPU_SWEEP=1 $(BIN)/pytest -q -n 2 --dist loadfile tests/fixes/test_npu_*.py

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

test-stacks: $(STACKS:%=test-stack-%) $(if $(filter 2.10.0,$(STACKS)),test-transformers-4)

# The profiles for Transformers on its last release 4, in front of the stack of torch 2.10.0.
test-transformers-4: $(VENV)-torch-2.10.0/.installed
	$(<D)/bin/pip install -q --upgrade --no-deps --target $(<D)/transformers-4 \
	  transformers==4.57.1 huggingface-hub==0.36.2 tokenizers==0.22.1 \
	  requests urllib3 charset-normalizer
	PYTHONPATH=$(abspath $(<D))/transformers-4 $(<D)/bin/pytest -q tests/fixes/test_npu_*.py

# Megatron's fixes on the newest megatron-core, which needs Python 3.12.
test-megatron: $(VENV)-megatron/.installed
	$(<D)/bin/pytest -q tests/fixes/test_megatron_*.py tests/fixes/test_mindspeed_*.py

$(VENV)-megatron/.installed: pyproject.toml Makefile
	micromamba create -qy -p $(abspath $(@D)) -c conda-forge python=3.12 pytorch-cpu=2.13.0 pip
	$(@D)/bin/pip install -q -e '.[test]' numpy psutil triton
	$(@D)/bin/pip install -q --no-deps megatron-core==0.21.0
	touch $@

test-stack-%: $(VENV)-torch-%/.installed
	$(<D)/bin/python -m tests.support.bed
	$(<D)/bin/pytest -q $(TORCH_TESTS)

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
bench: bed
	$(BIN)/python benchmarks/speed.py $(TARGETS)
	$(BIN)/python benchmarks/watch.py
	$(BIN)/python benchmarks/npu_kernels.py

generated: $(VENV)/.installed
	$(BIN)/patch-registry schema > schemas/patches.schema.json
	$(BIN)/python docs/catalogue.py
	$(BIN)/python docs/family_table.py

# torch goes first and pinned, or the other packages would choose a build for it.
$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q torch==2.13.0
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
