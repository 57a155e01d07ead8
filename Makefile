# Each target installs what it needs in .venv, and the benchmark's peers in .venv-peers.
# `make test VENV=path` or `make benchmark PEERS=path` uses an environment of your own as it is.
# ARGS goes to the command: `make demo ARGS="--data mnist.npz"`.
PYTHON ?= python3
VENV = .venv
PEERS = .venv-peers

.PHONY: demo test test-gpu lint types benchmark
.PRECIOUS: .venv/installed-%

# The file that records the installation of an extra, if the environment is ours.
extra = $(if $(filter .venv,$(VENV)),.venv/installed-$(1))

demo: $(call extra,demo)
	"$(VENV)/bin/python" examples/mnist.py $(ARGS)

test: $(call extra,test)
	"$(VENV)/bin/python" -m pytest $(ARGS)

test-gpu: $(call extra,test)
	FORNO_DEVICE=cuda "$(VENV)/bin/python" -m pytest $(ARGS)

lint: $(call extra,lint)
	"$(VENV)/bin/python" -m ruff check .
	"$(VENV)/bin/python" -m ruff format --check .

types: $(call extra,lint)
	"$(VENV)/bin/python" scripts/check_types.py

benchmark: $(call extra,demo) $(if $(filter .venv-peers,$(PEERS)),.venv-peers/installed)
	"$(VENV)/bin/python" benchmarks/run.py --peers-python "$(PEERS)/bin/python" $(ARGS)

.venv/bin/pip .venv-peers/bin/pip: %/bin/pip:
	$(PYTHON) -m venv $*

.venv/installed-%: pyproject.toml | .venv/bin/pip
	.venv/bin/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv-peers/installed: benchmarks/requirements.txt | .venv-peers/bin/pip
	.venv-peers/bin/python -m pip install --quiet --requirement $<
	touch $@
