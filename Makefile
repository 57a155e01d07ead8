# Each target installs what it needs in .venv, and the benchmark's peers in .venv-peers.
# `make test VENV=path` or `make benchmark PEERS=path` uses an environment of your own as it is.
# ARGS goes to the command: `make demo ARGS="--data mnist.npz"`.
PYTHON ?= python3
VENV = .venv
PEERS = .venv-peers
# The oldest Numba and ONNX Runtime, a peer in the benchmark, have no build for the newest Python.
OLDEST_PYTHON ?= python3.14
NEWEST_PYTHON ?= python3.15
# A file's tests stay in one process, since they share fixtures and compiled programs.
PARALLEL = --numprocesses=2 --dist=loadfile
# The lower bound in pyproject.toml, and the tests of what depends on the releases of Numba and LLVM.
OLDEST_NUMBA = $(shell sed -n 's/.*"numba>=\([0-9.]*\).*/\1/p' pyproject.toml)
COMPILER_TESTS = tests/codegen/llvm tests/codegen/kernels/test_numba_frontend.py \
	tests/codegen/test_strategies.py tests/codegen/test_target.py \
	tests/codegen/cpu/test_scatter_accuracy.py tests/codegen/cuda/test_kernels.py::test_kernels_assemble_without_spills \
	tests/random_graphs/test_random_graphs.py::test_program tests/runtime/cpu
# The tests of what depends on the interpreter: its structs, bytecode, imports, pickles, threads and forks.
INTERPRETER_TESTS = tests/test_python_versions.py tests/runtime/cpu tests/codegen/kernels/test_numba_frontend.py \
	tests/dsl/test_equality.py tests/dsl/test_errors.py tests/released/test_stored.py tests/api/test_names.py \
	tests/api/compat/test_run.py tests/api/function tests/api/cli tests/test_packaging.py

.PHONY: demo test test-slow test-gpu gpu-check test-oldest-numba test-newest-python lint types benchmark benchmark-pretrained
.PRECIOUS: .venv/installed-%

# The file that records the installation of an extra, if the environment is ours.
extra = $(if $(filter .venv,$(VENV)),.venv/installed-$(1))

demo: $(call extra,demo)
	"$(VENV)/bin/python" examples/mnist.py $(ARGS)

test: $(call extra,test)
	"$(VENV)/bin/python" -m pytest $(PARALLEL) -m "not slow" $(ARGS)

test-slow: $(call extra,test)
	"$(VENV)/bin/python" -m pytest $(PARALLEL) -m slow $(ARGS)

test-gpu: $(call extra,test)
	FORNO_DEVICE=cuda "$(VENV)/bin/python" -m pytest $(ARGS)

test-oldest-numba: .venv-oldest-numba/installed
	.venv-oldest-numba/bin/python -m pytest $(COMPILER_TESTS) $(ARGS)

test-newest-python: .venv-newest-python/installed $(call extra,test)
	.venv-newest-python/bin/python -m pytest $(PARALLEL) --other-python="$(abspath $(VENV))/bin/python" \
		$(INTERPRETER_TESTS) $(ARGS)

# This one installs nothing, and uses $(PYTHON) as it is.
gpu-check:
	$(PYTHON) scripts/gpu_check.py $(ARGS)

lint: $(call extra,lint)
	"$(VENV)/bin/python" -m ruff check .
	"$(VENV)/bin/python" -m ruff format --check .

types: $(call extra,lint)
	"$(VENV)/bin/python" scripts/check_types.py

benchmark: $(call extra,demo) $(if $(filter .venv-peers,$(PEERS)),.venv-peers/installed)
	"$(VENV)/bin/python" benchmarks/run.py --peers-python "$(PEERS)/bin/python" $(ARGS)

benchmark-pretrained: $(call extra,onnx) $(if $(filter .venv-peers,$(PEERS)),.venv-peers/installed)
	"$(VENV)/bin/python" benchmarks/pretrained.py --peers-python "$(PEERS)/bin/python" $(ARGS)

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv-peers/bin/pip .venv-oldest-numba/bin/pip: %/bin/pip:
	$(OLDEST_PYTHON) -m venv $*

.venv-newest-python/bin/pip:
	$(NEWEST_PYTHON) -m venv .venv-newest-python

.venv/installed-%: pyproject.toml | .venv/bin/pip
	.venv/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-oldest-numba/installed: pyproject.toml | .venv-oldest-numba/bin/pip
	.venv-oldest-numba/bin/python -m pip install --quiet --editable ".[cuda]" "numba==$(OLDEST_NUMBA)" \
		"nvidia-nvjitlink==13.*" pytest safetensors scipy
	touch $@

.venv-newest-python/installed: pyproject.toml | .venv-newest-python/bin/pip
	.venv-newest-python/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

.venv-peers/installed: benchmarks/requirements.txt | .venv-peers/bin/pip
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	.venv-peers/bin/python -m pip install --quiet --no-deps openvino==2026.5.1  # without its telemetry
	touch $@
