# The portable tests on real machines. `.ci/run` has every other check, and emulates these platforms.
name: platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        machine: [windows-latest, macos-latest, ubuntu-24.04-arm]
        python: ["3.14", "3.15"]
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --editable ".[test]"
      - run: python examples/mnist.py
      - run: python -m pytest --numprocesses=2 --dist=loadfile "@tests/platforms/portable.txt" tests/released/test_stored.py
