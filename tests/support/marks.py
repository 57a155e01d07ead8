"""Marks that say when a test runs."""

import sys

import pytest

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork, named pipes or modes of files")


def slow_except(quick, cases):
    """Return `cases` as parameters for pytest, with the marker `slow` on those that are not in `quick`."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
