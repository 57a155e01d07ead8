"""Divides a test's cases between `make test` and `make test-slow`."""

import pytest


def slow_except(quick, cases):
    """Return `cases` as parameters for pytest, with the marker `slow` on those that are not in `quick`."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]
