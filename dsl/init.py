"""Initial values for parameters. An initialiser is called with a shape and draws from `random.get_rng()`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from .graph import Array
from .random import get_rng
from .utils import floatX

__all__ = [
    "Constant",
    "Glorot",
    "GlorotNormal",
    "GlorotUniform",
    "He",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "Normal",
    "Orthogonal",
    "Sparse",
    "Uniform",
]

Gain = float | Literal["relu"]


class Initializer:
    """The base of initialisers. A subclass defines `sample`."""

    def __call__(self, shape: Sequence[int]) -> Array:
        return self.sample(shape)

    def sample(self, shape: Sequence[int]) -> Array:
        """A new floatX array of this shape."""
        raise NotImplementedError(f"{type(self).__name__} does not define sample(shape)")


class Constant(Initializer):
    """`val` everywhere."""

    def __init__(self, val: float = 0.0) -> None:
        self.val = val

    def sample(self, shape: Sequence[int]) -> Array:
        return floatX(np.full(shape, self.val))


class Normal(Initializer):
    """Gaussian draws."""

    def __init__(self, std: float = 0.01, mean: float = 0.0) -> None:
        self.std = std
        self.mean = mean

    def sample(self, shape: Sequence[int]) -> Array:
        return floatX(get_rng().normal(self.mean, self.std, size=shape))


class Uniform(Initializer):
    """Uniform draws from (-range, range), from a (low, high) pair, or with the given `std` and `mean`."""

    def __init__(self, range: float | Sequence[float] = 0.01, std: float | None = None, mean: float = 0.0) -> None:
        if std is not None:
            low, high = mean - math.sqrt(3) * std, mean + math.sqrt(3) * std
        else:
            bounds = np.asarray(range, float)
            low, high = map(float, bounds if bounds.ndim else (-bounds, bounds))
        self.range = (float(low), float(high))

    def sample(self, shape: Sequence[int]) -> Array:
        return floatX(get_rng().uniform(*self.range, size=shape))


class _FanScaled:
    """Draws from `initializer(std=...)`, with a spread that follows the size of the layer."""

    def __init__(self, initializer: Callable[..., Initializer], gain: Gain = 1.0, c01b: bool = False) -> None:
        self.initializer = initializer
        self.gain = _factor(gain)
        self.c01b = c01b

    def sample(self, shape: Sequence[int]) -> Array:
        if self.c01b and len(shape) != 4:
            raise RuntimeError(f"c01b=True is for filters of four axes, but the shape is {tuple(shape)}")
        _require_matrix(self, shape)
        if self.c01b:
            inputs, *window, outputs = shape
        elif len(shape) == 2:
            inputs, outputs, *window = shape
        else:
            outputs, inputs, *window = shape
        fan = self._fan(inputs, outputs) * math.prod(window)
        return self.initializer(std=self.gain * math.sqrt(1 / fan)).sample(shape)

    def _fan(self, inputs: int, outputs: int) -> float:
        raise NotImplementedError


class Glorot(_FanScaled, Initializer):
    """A standard deviation of gain * sqrt(2 / (fan in + fan out)). `gain="relu"` stands for sqrt(2)."""

    def _fan(self, inputs: int, outputs: int) -> float:
        return (inputs + outputs) / 2


class GlorotNormal(Glorot):
    """`Glorot` with Gaussian draws."""

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Normal, gain, c01b)


class GlorotUniform(Glorot):
    """`Glorot` with uniform draws."""

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Uniform, gain, c01b)


class He(_FanScaled, Initializer):
    """A standard deviation of gain * sqrt(1 / fan in). `gain="relu"` stands for sqrt(2)."""

    def _fan(self, inputs: int, outputs: int) -> float:
        return inputs


class HeNormal(He):
    """`He` with Gaussian draws."""

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Normal, gain, c01b)


class HeUniform(He):
    """`He` with uniform draws."""

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Uniform, gain, c01b)


class Sparse(Initializer):
    """A matrix in which the fraction `sparsity` of each column is Gaussian, and the rest is zero."""

    def __init__(self, sparsity: float = 0.1, std: float = 0.01) -> None:
        self.sparsity = sparsity
        self.std = std

    def sample(self, shape: Sequence[int]) -> Array:
        if len(shape) != 2:
            raise RuntimeError(f"Sparse initialises matrices, but the shape is {tuple(shape)}")
        weights = floatX(np.zeros(shape))
        count = int(self.sparsity * shape[0])
        for column in weights.T:
            rows = get_rng().permutation(shape[0])[:count]
            column[rows] = get_rng().normal(0.0, self.std, size=count)
        return weights


class Orthogonal(Initializer):
    """`gain` times a matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, gain: Gain = 1.0) -> None:
        self.gain = _factor(gain)

    def sample(self, shape: Sequence[int]) -> Array:
        _require_matrix(self, shape)
        draws = get_rng().normal(0.0, 1.0, (shape[0], math.prod(shape[1:])))
        left, _, right = np.linalg.svd(draws, full_matrices=False)
        basis = left if left.shape == draws.shape else right
        return floatX(self.gain * basis.reshape(shape))


def _factor(gain: Gain) -> float:
    if not isinstance(gain, str):
        return gain
    if gain != "relu":
        raise ValueError(f"gain must be a number or 'relu', not {gain!r}")
    return math.sqrt(2)


def _require_matrix(initializer: object, shape: Sequence[int]) -> None:
    if len(shape) < 2:
        raise RuntimeError(
            f"{type(initializer).__name__} needs two or more axes, but the shape is {tuple(shape)}. "
            "For a bias, use Constant, Normal or Uniform."
        )
