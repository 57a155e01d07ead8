"""Activation functions. Each takes an expression and gives one of the same shape."""

from __future__ import annotations

import math
from collections.abc import Callable

from . import tensor as T
from .tensor import nnet, tanh
from .tensor.nnet import sigmoid, softmax, softplus
from .utils import float_dtype, hyperparameter
from .variable import TensorVariable

__all__ = [
    "SELU",
    "LeakyRectify",
    "ScaledTanH",
    "ScaledTanh",
    "elu",
    "gelu",
    "identity",
    "leaky_rectify",
    "linear",
    "rectify",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
    "very_leaky_rectify",
]

Nonlinearity = Callable[[TensorVariable], TensorVariable]


def linear(x: TensorVariable) -> TensorVariable:
    """x itself."""
    return x


def rectify(x: TensorVariable) -> TensorVariable:
    """max(x, 0)."""
    return nnet.relu(x)


def elu(x: TensorVariable) -> TensorVariable:
    """x where it is positive, and exp(x) - 1 elsewhere."""
    return nnet.elu(x)


def gelu(x: TensorVariable) -> TensorVariable:
    """x times the standard normal distribution function of x."""
    # 1 + erf would cancel to zero in the negative tail.
    return x * T.erfc(_times(x, -math.sqrt(0.5))) * 0.5


def silu(x: TensorVariable) -> TensorVariable:
    """x * sigmoid(x), also known as swish."""
    return x * sigmoid(x)


class LeakyRectify:
    """x where it is positive, and `leakiness * x` elsewhere."""

    def __init__(self, leakiness: float = 0.01) -> None:
        self.leakiness = leakiness

    def __call__(self, x: TensorVariable) -> TensorVariable:
        return nnet.relu(x, self.leakiness)


class ScaledTanH:
    """scale_out * tanh(scale_in * x)."""

    def __init__(self, scale_in: float = 1, scale_out: float = 1) -> None:
        self.scale_in = scale_in
        self.scale_out = scale_out

    def __call__(self, x: TensorVariable) -> TensorVariable:
        return _times(tanh(_times(x, self.scale_in)), self.scale_out)


class SELU:
    """`scale` times: x where it is positive, and `scale_neg * (exp(x) - 1)` elsewhere."""

    def __init__(self, scale: float = 1, scale_neg: float = 1) -> None:
        self.scale = scale
        self.scale_neg = scale_neg

    def __call__(self, x: TensorVariable) -> TensorVariable:
        return _times(T.switch(x > 0, x, _times(T.expm1(x), self.scale_neg)), self.scale)


def _times(x: TensorVariable, factor: float) -> TensorVariable:
    """The product in the precision of `x`, whatever floatX is."""
    x = T.as_tensor_variable(x)
    return x * hyperparameter(factor, float_dtype(x))


identity = linear
ScaledTanh = ScaledTanH
leaky_rectify = LeakyRectify()
very_leaky_rectify = LeakyRectify(1 / 3)
selu = SELU(nnet.SELU_SCALE, nnet.SELU_ALPHA)
