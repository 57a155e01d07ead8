"""NumPy definitions of the scalar functions that NumPy lacks, or leaves undefined for some arguments."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...runtime.values.dtypes import kind_of
from ..graph import Array

# B2, B4, ..., B14: enough of the asymptotic series for float64 from `SERIES_START` on.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
SERIES_START = 12


def cast(x: Array, dtype: str) -> Array:
    """`astype`, in which a float beyond an integer type's range saturates and NaN gives 0."""
    if x.dtype.kind != "f" or kind_of(dtype) not in "iu":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    high, low = x >= float(limits.max + 1), x <= float(limits.min)
    result = np.where(high | low | np.isnan(x), 0, x).astype(dtype)
    result[high], result[low] = limits.max, limits.min
    return result


def power(x: Array, y: Array) -> Array:
    if x.dtype.kind != "i":
        return np.asarray(np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x >= 0, 1, small) / (1 + small))


def _mapped(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.array([function(value) for value in x.ravel().tolist()], "float64").reshape(x.shape)


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except ValueError, OverflowError:  # a pole, or too large
        return math.inf


def _psi(x: float) -> float:
    if x <= 0:
        if x == -math.inf or x == round(x):
            return math.copysign(math.inf, -x) if x == 0 else math.nan
        return _psi(1 - x) - math.pi / math.tan(math.pi * (x - round(x)))
    far = x + SERIES_START
    series = sum(number / (2 * k) * far ** (-2 * k) for k, number in enumerate(BERNOULLI, 1))
    return math.log(far) - 0.5 / far - series - sum(1 / (x + k) for k in range(SERIES_START))


def _tri_gamma(x: float) -> float:
    if x <= 0:
        if x == -math.inf or x == round(x):
            return math.nan if x == -math.inf else math.inf
        reflection = math.pi / math.sin(math.pi * (x - round(x)))
        return reflection * reflection - _tri_gamma(1 - x)
    far = x + SERIES_START
    series = sum(number * far ** (-2 * k - 1) for k, number in enumerate(BERNOULLI, 1))
    return (1 + 0.5 / far) / far + series + sum(1 / (x + k) / (x + k) for k in range(SERIES_START))


erf, erfc, gammaln, psi, tri_gamma = map(_mapped, (math.erf, math.erfc, _log_gamma, _psi, _tri_gamma))
