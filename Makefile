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
# Away from Linux, the tests are those that need nothing of it.
HERE = $(if $(filter Linux,$(shell uname)),,@tests/platforms/portable.txt)
# QEMU is ten times slower, so by default it runs only the driver's tests and one function that Numba compiles.
QEMU_TESTS = tests/runtime/cpu/test_entry.py tests/runtime/cpu/test_pool.py tests/runtime/cpu/test_lists.py \
	-k "not forked and not builds_for_arm and (not test_lists or ragged)"
# Wine 8 can run neither Zig, which links packages, nor the safetensors library.
WINE_TESTS = @tests/platforms/portable.txt -m "not slow" --ignore=tests/runtime/values/test_halves.py \
	-k "not package and not compiled_estimator and not format_1"

.PHONY: test-emulated test-windows test-aarch64 test-emulated-full
.PHONY: demo test test-slow test-gpu gpu-check test-oldest-numba test-newest-python lint types benchmark benchmark-pretrained benchmark-web
.PRECIOUS: .venv/installed-%

# The file that records the installation of an extra, if the environment is ours.
extra = $(if $(filter .venv,$(VENV)),.venv/installed-$(1))

demo: $(call extra,demo)
	"$(VENV)/bin/python" examples/mnist.py $(ARGS)

test: $(call extra,test)
	"$(VENV)/bin/python" -m pytest $(PARALLEL) -m "not slow" $(HERE) $(ARGS)

test-slow: $(call extra,test)
	"$(VENV)/bin/python" -m pytest $(PARALLEL) -m slow $(HERE) $(ARGS)

test-gpu: $(call extra,test)
	FORNO_DEVICE=cuda "$(VENV)/bin/python" -m pytest $(ARGS)

test-oldest-numba: .venv-oldest-numba/installed
	.venv-oldest-numba/bin/python -m pytest $(COMPILER_TESTS) $(ARGS)

test-newest-python: .venv-newest-python/installed $(call extra,test)
	.venv-newest-python/bin/python -m pytest $(PARALLEL) --other-python="$(abspath $(VENV))/bin/python" \
		$(INTERPRETER_TESTS) $(ARGS)

# $(call emulate,PLATFORM,PACKAGES,TESTS,KEYWORDS) runs TESTS on that platform's Python, and then those of
# test_emulated.py that KEYWORDS select. If the emulator or that Python cannot be had, it says so and skips them.
emulate = scripts/foreign_python.sh $(1) $(2) || exit $$(($$? != 3)); \
	.venv-$(1)/python -m pytest --quiet -p no:cacheprovider $(3) $(ARGS) && \
	"$(VENV)/bin/python" -m pytest --quiet --emulated tests/platforms/test_emulated.py -k "$(4)" $(ARGS)

test-emulated: $(call extra,test)
	$(MAKE) --jobs=2 --output-sync --keep-going test-windows test-aarch64

test-windows: $(call extra,test)
	$(call emulate,windows,,@tests/platforms/core.txt,windows)

test-aarch64: $(call extra,test)
	$(call emulate,aarch64,,$(QEMU_TESTS),aarch64 and not jit)

test-emulated-full: $(call extra,test)
	$(call emulate,windows,fissix mpmath pandas scikit-learn,$(WINE_TESTS),windows)
	$(call emulate,aarch64,,@tests/platforms/core.txt,aarch64)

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

benchmark-web: $(call extra,test)
	cd benchmarks/web && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	"$(VENV)/bin/python" benchmarks/web.py $(ARGS)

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
