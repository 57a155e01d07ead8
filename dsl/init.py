"""Initial values for parameters. An initialiser is called with a shape and draws from `random.get_rng()`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from .graph import Array
from .pickling import Versioned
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


class Initializer(Versioned):
    """The base class of initialisers. Calling one with a shape returns a new array.

    To write your own, define `sample`. Draw from `forno.random.get_rng()`, so that `forno.seed` applies.

    Examples
    --------
    >>> class Identity(init.Initializer):
    ...     def sample(self, shape):
    ...         return np.eye(*shape, dtype=forno.config.floatX)
    >>> Identity()((2, 2)).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    def __call__(self, shape: Sequence[int]) -> Array:
        return self.sample(shape)

    def sample(self, shape: Sequence[int]) -> Array:
        """Create the initial value of a parameter.

        Parameters
        ----------
        shape : sequence of int
            The parameter's shape.

        Returns
        -------
        ndarray
            A new array of that shape, with the dtype `forno.config.floatX`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define sample(shape)")


class Constant(Initializer):
    """Fill a parameter with one value.

    Parameters
    ----------
    val : float, default 0.0
        The value of every element.

    Examples
    --------
    >>> init.Constant(0.5)((3,)).tolist()
    [0.5, 0.5, 0.5]
    """

    def __init__(self, val: float = 0.0) -> None:
        self.val = val

    def sample(self, shape: Sequence[int]) -> Array:
        return floatX(np.full(shape, self.val))


class Normal(Initializer):
    """Draw from a normal distribution.

    Parameters
    ----------
    std : float, default 0.01
        The standard deviation. It comes before the mean, unlike in NumPy and PyTorch.
    mean : float, default 0.0
        The mean.

    Examples
    --------
    >>> weights = init.Normal(std=2)((200, 200))
    >>> round(float(weights.std()))
    2
    """

    def __init__(self, std: float = 0.01, mean: float = 0.0) -> None:
        self.std = std
        self.mean = mean

    def sample(self, shape: Sequence[int]) -> Array:
        return floatX(get_rng().normal(self.mean, self.std, size=shape))


class Uniform(Initializer):
    """Draw from a uniform distribution, given by its bounds or by its mean and standard deviation.

    Parameters
    ----------
    range : float or (float, float), default 0.01
        The bounds (low, high). One number r means (-r, r). It is ignored if `std` is given.
    std : float, optional
        The standard deviation. If it is given, the bounds are `mean - sqrt(3) * std` and `mean + sqrt(3) * std`.
    mean : float, default 0.0
        The mean. It is used only together with `std`.

    Examples
    --------
    >>> weights = init.Uniform((2, 3))((100,))
    >>> bool(2 <= weights.min() and weights.max() <= 3)
    True
    """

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
    """Draws from `initializer(std=...)`, with a standard deviation that depends on the fan-in and fan-out."""

    def __init__(self, initializer: Callable[..., Initializer], gain: Gain = 1.0, c01b: bool = False) -> None:
        self.initializer = initializer
        self.gain = _factor(gain)
        self.c01b = c01b

    def sample(self, shape: Sequence[int]) -> Array:
        if self.c01b and len(shape) != 4:
            raise RuntimeError(f"c01b=True is for filters of four axes, but the shape is {tuple(shape)}")
        _require_matrix(self, shape)
        if self.c01b:
            inputs, *kernel, outputs = shape
        elif len(shape) == 2:
            inputs, outputs, *kernel = shape
        else:
            outputs, inputs, *kernel = shape
        fan = self._fan(inputs, outputs) * math.prod(kernel)
        return self.initializer(std=self.gain * math.sqrt(1 / fan)).sample(shape)

    def _fan(self, inputs: int, outputs: int) -> float:
        raise NotImplementedError


class Glorot(_FanScaled, Initializer):
    """Glorot (Xavier) initialisation, with the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`.

    A matrix is read as (inputs, outputs), the transpose of PyTorch's layout. A larger shape is read as (output
    channels, input channels, *kernel), and both fans are multiplied by the number of kernel positions. A shape with
    fewer than two dimensions is an error.

    Parameters
    ----------
    initializer : callable
        Called as `initializer(std=...)` to get the distribution, such as `Normal` or `Uniform`.
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2), which suits rectified layers.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.Glorot(init.Normal)((50, 150))
    >>> round(float(weights.std()), 1)
    0.1
    """

    def _fan(self, inputs: int, outputs: int) -> float:
        return (inputs + outputs) / 2


class GlorotNormal(Glorot):
    """Draw from a normal distribution with the standard deviation `gain * sqrt(2 / (fan_in + fan_out))`.

    The distribution is not truncated, unlike Keras's. See `Glorot` for how the fans follow from the shape.

    Parameters
    ----------
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2), which suits rectified layers.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.GlorotNormal()((50, 150))
    >>> round(float(weights.std()), 1)
    0.1
    """

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Normal, gain, c01b)


class GlorotUniform(Glorot):
    """Draw uniformly from (-a, a), where `a = gain * sqrt(6 / (fan_in + fan_out))`.

    This is the default for the weights of dense and convolutional layers. See `Glorot` for how the fans follow from the
    shape.

    Parameters
    ----------
    gain : float or "relu", default 1.0
        A factor on the weights. "relu" means sqrt(2), which suits rectified layers.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.GlorotUniform()((200, 400))
    >>> round(float(weights.max()), 2)
    0.1
    """

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Uniform, gain, c01b)


class He(_FanScaled, Initializer):
    """He (Kaiming) initialisation, with the standard deviation `gain * sqrt(1 / fan_in)`.

    A matrix is read as (inputs, outputs), the transpose of PyTorch's layout. A larger shape is read as (output
    channels, input channels, *kernel), and `fan_in` is the input channels times the number of kernel positions. A shape
    with fewer than two dimensions is an error.

    Parameters
    ----------
    initializer : callable
        Called as `initializer(std=...)` to get the distribution, such as `Normal` or `Uniform`.
    gain : float or "relu", default 1.0
        A factor on the weights. Pass "relu", which means sqrt(2), to get the variance that PyTorch and Keras use by
        default.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.He(init.Normal, gain="relu")((200, 50))
    >>> round(float(weights.std()), 1)
    0.1
    """

    def _fan(self, inputs: int, outputs: int) -> float:
        return inputs


class HeNormal(He):
    """Draw from a normal distribution with the standard deviation `gain * sqrt(1 / fan_in)`.

    The distribution is not truncated, unlike Keras's. See `He` for how `fan_in` follows from the shape.

    Parameters
    ----------
    gain : float or "relu", default 1.0
        A factor on the weights. Pass "relu", which means sqrt(2), to get the variance that PyTorch and Keras use by
        default.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.HeNormal(gain="relu")((200, 50))
    >>> round(float(weights.std()), 1)
    0.1
    """

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Normal, gain, c01b)


class HeUniform(He):
    """Draw uniformly from (-a, a), where `a = gain * sqrt(3 / fan_in)`.

    See `He` for how `fan_in` follows from the shape.

    Parameters
    ----------
    gain : float or "relu", default 1.0
        A factor on the weights. Pass "relu", which means sqrt(2), to get the variance that PyTorch and Keras use by
        default.
    c01b : bool, default False
        Whether the shape is that of filters stored as (input channels, height, width, output channels).

    Examples
    --------
    >>> weights = init.HeUniform(gain="relu")((600, 50))
    >>> round(float(weights.max()), 2)
    0.1
    """

    def __init__(self, gain: Gain = 1.0, c01b: bool = False) -> None:
        super().__init__(Uniform, gain, c01b)


class Sparse(Initializer):
    """Initialise a matrix with a few normally distributed entries in each column, and zeros elsewhere.

    Parameters
    ----------
    sparsity : float, default 0.1
        The fraction of each column that is nonzero, rounded down to a whole number of entries. In PyTorch's `sparse_`,
        the same word means the fraction that is zero.
    std : float, default 0.01
        The standard deviation of the nonzero entries.

    Examples
    --------
    >>> np.count_nonzero(init.Sparse(sparsity=0.2)((10, 3)), axis=0)
    array([2, 2, 2])
    """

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
    """Draw a random matrix with orthonormal rows or columns, whichever are fewer.

    A shape with more than two dimensions is treated as a matrix, with all axes after the first flattened into one.

    Parameters
    ----------
    gain : float or "relu", default 1.0
        A factor on the matrix. "relu" means sqrt(2).

    Examples
    --------
    >>> weights = init.Orthogonal()((5, 3))
    >>> np.allclose(weights.T @ weights, np.eye(3), atol=1e-5)
    True
    """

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
