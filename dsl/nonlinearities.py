"""Activation functions, for a layer's `nonlinearity` argument or for direct use on tensors."""

from __future__ import annotations

import math
from collections.abc import Callable

from . import tensor as T
from .pickling import Versioned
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
    """Return the input unchanged. `identity` is another name for it.

    Dense and convolutional layers apply `rectify` by default, so pass this, or None, for a layer with no activation.

    Parameters
    ----------
    x : tensor
        The input, of any shape.

    Returns
    -------
    tensor
        `x` itself.

    Examples
    --------
    >>> x = T.vector()
    >>> nonlinearities.linear(x) is x
    True
    """
    return x


def rectify(x: TensorVariable) -> TensorVariable:
    """The rectified linear unit (ReLU), `max(x, 0)`.

    Its gradient at exactly 0 is 0.5, whereas PyTorch's is 0.

    Parameters
    ----------
    x : tensor
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.rectify(x).eval()
    array([0., 0., 2.])
    """
    return nnet.relu(x)


def elu(x: TensorVariable) -> TensorVariable:
    """The exponential linear unit: `x` where it is positive, and `exp(x) - 1` elsewhere.

    Parameters
    ----------
    x : tensor
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.elu(x).eval().round(4)
    array([-0.6321,  0.    ,  2.    ])
    """
    return nnet.elu(x)


def gelu(x: TensorVariable) -> TensorVariable:
    """The Gaussian error linear unit, `x * (1 + erf(x / sqrt(2))) / 2`.

    This is the exact form, not the approximation with tanh.

    Parameters
    ----------
    x : tensor
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.gelu(x).eval().round(4)
    array([-0.1587,  0.    ,  1.9545])
    """
    # 1 + erf would cancel to zero in the negative tail.
    return x * T.erfc(_times(x, -math.sqrt(0.5))) * 0.5


def silu(x: TensorVariable) -> TensorVariable:
    """The sigmoid linear unit, `x * sigmoid(x)`, also known as swish.

    Parameters
    ----------
    x : tensor
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.silu(x).eval().round(4)
    array([-0.2689,  0.    ,  1.7616])
    """
    return x * sigmoid(x)


class LeakyRectify(Versioned):
    """A leaky ReLU: `x` where it is positive, and `leakiness * x` elsewhere.

    An instance is the activation function. Two are ready to use: `leaky_rectify` has a slope of 0.01, and
    `very_leaky_rectify` has a slope of 1/3.

    Parameters
    ----------
    leakiness : float, default 0.01
        The slope for negative inputs.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.LeakyRectify(0.25)(x).eval()
    array([-0.25,  0.  ,  2.  ])
    """

    def __init__(self, leakiness: float = 0.01) -> None:
        self.leakiness = leakiness

    def __call__(self, x: TensorVariable) -> TensorVariable:
        return nnet.relu(x, self.leakiness)


class ScaledTanH(Versioned):
    """A scaled hyperbolic tangent, `scale_out * tanh(scale_in * x)`.

    An instance is the activation function. `ScaledTanh` is another name for the class.

    Parameters
    ----------
    scale_in : float, default 1
        The factor on the input.
    scale_out : float, default 1
        The factor on the output.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.ScaledTanH(scale_in=0.5, scale_out=2)(x).eval().round(4)
    array([-0.9242,  0.    ,  1.5232])
    """

    def __init__(self, scale_in: float = 1, scale_out: float = 1) -> None:
        self.scale_in = scale_in
        self.scale_out = scale_out

    def __call__(self, x: TensorVariable) -> TensorVariable:
        return _times(tanh(_times(x, self.scale_in)), self.scale_out)


class SELU(Versioned):
    """A scaled ELU: `scale * x` where `x` is positive, and `scale * scale_neg * (exp(x) - 1)` elsewhere.

    An instance is the activation function. With the defaults it is a plain ELU. For the self-normalising function that
    PyTorch and Keras call SELU, use the instance `selu`, whose factors are about 1.0507 and 1.6733.

    Parameters
    ----------
    scale : float, default 1
        The factor on the whole output.
    scale_neg : float, default 1
        A further factor for negative inputs, often called alpha.

    Examples
    --------
    >>> x = T.constant(np.array([-1.0, 0.0, 2.0]))
    >>> nonlinearities.selu(x).eval().round(4)
    array([-1.1113,  0.    ,  2.1014])
    """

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
