"""Layers that apply one elementwise step, an expression, or another layer's gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ...runtime.values.config import config
from .. import init, nonlinearities
from ..gradient import grad
from ..nonlinearities import Nonlinearity
from ..random import new_streams
from ..tensor import nnet
from ..types import TensorType
from ..utils import ParamSpec, float_dtype, floatX, hyperparameter
from ..variable import TensorVariable
from .axes import Axes, resolve_axes, spread, uniform_like, unshared_shape
from .base import Incoming, Layer, LayerShape, MergeLayer

__all__ = [
    "BiasLayer",
    "ExpressionLayer",
    "InverseLayer",
    "NonlinearityLayer",
    "ParametricRectifierLayer",
    "RandomizedRectifierLayer",
    "ScaleLayer",
    "prelu",
    "rrelu",
    "standardize",
]

# Two sizes to try for an axis that is None. Both divide evenly by the usual strides and group counts.
_TRIAL_SIZES = (12, 24)


class NonlinearityLayer(Layer):
    """An activation function as a layer of its own.

    The output has the shape of the input.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    nonlinearity : callable or None, default nonlinearities.rectify
        A function from tensor to tensor. The default is ReLU, and None is the identity.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.NonlinearityLayer(layers.InputLayer((None, 2)))
    >>> x = np.array([[-1, 2]], "float32")
    >>> layers.get_output(net, x).eval().tolist()
    [[0.0, 2.0]]
    """

    def __init__(
        self, incoming: Incoming, nonlinearity: Nonlinearity | None = nonlinearities.rectify, **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.nonlinearity = self._activation(nonlinearity)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return self.nonlinearity(input)


def take_nonlinearity(layer: Any) -> Nonlinearity | None:
    """Make a layer linear, and return the nonlinearity that it had."""
    nonlinearity: Nonlinearity | None = getattr(layer, "nonlinearity", None)
    if nonlinearity is not None:
        layer.nonlinearity = nonlinearities.identity
    return nonlinearity


class BiasLayer(Layer):
    """Adds a learned bias.

    The output has the shape of the input.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    b : initializer, array, expression or None, default init.Constant(0)
        The initial bias, or None for no bias.
    shared_axes : "auto", "all", int or tuple of int, default "auto"
        The axes along which one value is shared. "auto" is all axes but the second, which gives one value for each
        feature or channel. "all" gives a single value. The other axes must have fixed sizes.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    b : shared variable or None
        The bias. Its shape is that of the input without `shared_axes`.

    Examples
    --------
    >>> layers.BiasLayer(layers.InputLayer((None, 3, 8, 8))).b.get_value().shape
    (3,)
    """

    def __init__(
        self, incoming: Incoming, b: ParamSpec | None = init.Constant(0), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = axes = resolve_axes(self, shared_axes)
        self.b = None if b is None else self.add_param(b, unshared_shape(self, axes), "b", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input if self.b is None else input + spread(self.b, input.ndim, self.shared_axes)


class ScaleLayer(Layer):
    """Multiplies by learned factors.

    The output has the shape of the input.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    scales : initializer, array or expression, default init.Constant(1)
        The initial factors.
    shared_axes : "auto", "all", int or tuple of int, default "auto"
        The axes along which one value is shared. "auto" is all axes but the second, which gives one value for each
        feature or channel. "all" gives a single value. The other axes must have fixed sizes.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    scales : shared variable
        The factors, as one tensor. Its shape is that of the input without `shared_axes`.

    Examples
    --------
    >>> layers.ScaleLayer(layers.InputLayer((None, 3, 8, 8))).scales.get_value().shape
    (3,)
    """

    def __init__(
        self, incoming: Incoming, scales: ParamSpec = init.Constant(1), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = resolve_axes(self, shared_axes)
        self.scales = self.add_param(scales, unshared_shape(self, self.shared_axes), "scales", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input * spread(self.scales, input.ndim, self.shared_axes)


def standardize(layer: Incoming, offset: ArrayLike, scale: ArrayLike, shared_axes: Axes = "auto") -> ScaleLayer:
    """Append fixed preprocessing to a layer: ``(input - offset) / scale``.

    Parameters
    ----------
    layer : Layer or tuple
        The layer whose output is standardized, or its shape.
    offset : array_like
        What to subtract, such as the mean of the training data. Its shape is that of the input without `shared_axes`.
    scale : array_like
        What to divide by, such as the standard deviation. It has the shape of `offset`.
    shared_axes : "auto", "all", int or tuple of int, default "auto"
        The axes along which one value is shared. "auto" is all axes but the second, which gives one value for each
        feature or channel. "all" gives a single value. The other axes must have fixed sizes.

    Returns
    -------
    ScaleLayer
        A `ScaleLayer` on top of a `BiasLayer`. Their parameters are not trainable.

    Examples
    --------
    >>> net = layers.standardize(layers.InputLayer((None, 2)), offset=[1, 2], scale=[2, 4])
    >>> x = np.array([[3, 10]], "float32")
    >>> layers.get_output(net, x).eval().tolist()
    [[1.0, 2.0]]
    """
    shifted = BiasLayer(layer, -floatX(offset), shared_axes)
    scaled = ScaleLayer(shifted, 1 / floatX(scale), shared_axes)
    for tags in (*shifted.params.values(), *scaled.params.values()):
        tags.remove("trainable")
    return scaled


class ExpressionLayer(Layer):
    """A function of the input as a layer without parameters, like Keras's `Lambda`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    function : callable
        Takes the symbolic input and returns the symbolic output. To pickle the layer, use a named function and not a
        lambda.
    output_shape : tuple, callable, "auto" or None, default None
        The shape of the output, including the batch axis, or a function that computes it from the input's shape. None
        declares that the shape is unchanged. "auto" finds it by evaluating `function` on zeros.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 10, 4))
    >>> net = layers.ExpressionLayer(net, lambda x: x.mean(axis=1), output_shape="auto")
    >>> net.output_shape
    (None, 4)
    """

    def __init__(
        self,
        incoming: Incoming,
        function: Callable[[TensorVariable], TensorVariable],
        output_shape: Sequence[int | None] | Callable[[LayerShape], LayerShape] | Literal["auto"] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.function = function
        self._output_shape = output_shape

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        if self._output_shape is None:
            return input_shape
        if callable(self._output_shape):
            return tuple(self._output_shape(input_shape))
        if self._output_shape != "auto":
            return tuple(self._output_shape)
        x = TensorType(config.floatX, tuple(size == 1 for size in input_shape))()
        output = self.function(x)
        trials = [np.zeros([size or trial for size in input_shape], x.dtype) for trial in _TRIAL_SIZES]
        first, second = (output.eval({x: zeros}).shape for zeros in trials)
        return tuple(one if one == other else None for one, other in zip(first, second, strict=True))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return self.function(input)


class InverseLayer(MergeLayer):
    """Sends its input backwards through another layer, as backpropagation would send a gradient.

    This is a vector-Jacobian product and not a true inverse. It unpools through a max pooling layer, and multiplies by
    the transposed weights through a linear dense layer. The input has the output shape of `layer`, and the output has
    its input shape.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    layer : Layer
        The layer to go back through, which has one input. Its parameters are shared, and none are added.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> pool = layers.MaxPool2DLayer(layers.InputLayer((None, 3, 8, 8)), 2)
    >>> layers.InverseLayer(pool, pool).output_shape
    (None, 3, 8, 8)
    """

    def __init__(self, incoming: Incoming, layer: Layer, **kwargs: Any) -> None:
        super().__init__([incoming, layer, layer.input_layer or layer.input_shape], **kwargs)

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        return input_shapes[2]

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The tensor to send back, the output of `layer`, and the input of `layer`.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        signal, output, source = inputs
        sent_back: TensorVariable = grad(None, source, known_grads={output: signal})
        return sent_back


class ParametricRectifierLayer(Layer):
    """PReLU: a leaky ReLU that learns its slope for negative inputs.

    The output has the shape of the input. To replace the activation of an existing layer, use `prelu`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    alpha : initializer, array or expression, default init.Constant(0.25)
        The initial slopes.
    shared_axes : "auto", "all", int or tuple of int, default "auto"
        The axes along which one value is shared. "auto" is all axes but the second, which gives one value for each
        feature or channel. "all" gives a single value. The other axes must have fixed sizes.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    alpha : shared variable
        The slopes, as one tensor. Its shape is that of the input without `shared_axes`.

    Examples
    --------
    >>> net = layers.ParametricRectifierLayer(layers.InputLayer((None, 2)))
    >>> x = np.array([[-4, 2]], "float32")
    >>> layers.get_output(net, x).eval().tolist()
    [[-1.0, 2.0]]
    """

    def __init__(
        self, incoming: Incoming, alpha: ParamSpec = init.Constant(0.25), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = resolve_axes(self, shared_axes)
        self.alpha = self.add_param(alpha, unshared_shape(self, self.shared_axes), "alpha", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return nnet.relu(input, spread(self.alpha, input.ndim, self.shared_axes))


def prelu(layer: Layer, **kwargs: Any) -> ParametricRectifierLayer:
    """Replace the activation of a layer with a PReLU.

    Parameters
    ----------
    layer : Layer
        The layer to modify in place: its `nonlinearity`, if it has one, becomes the identity.
    **kwargs
        The options of `ParametricRectifierLayer`: `alpha` (default ``init.Constant(0.25)``), `shared_axes` (default
        "auto") and `name`.

    Returns
    -------
    ParametricRectifierLayer
        The new layer, on top of `layer`.

    Examples
    --------
    >>> layers.prelu(layers.DenseLayer((None, 4), 3)).alpha.get_value().tolist()
    [0.25, 0.25, 0.25]
    """
    top = ParametricRectifierLayer(layer, **kwargs)
    take_nonlinearity(layer)
    return top


class RandomizedRectifierLayer(Layer):
    """RReLU: a leaky ReLU whose slope for negative inputs is drawn uniformly during training.

    The output has the shape of the input. With ``get_output(..., deterministic=True)``, the slope is
    ``(lower + upper) / 2``. PyTorch's `RReLU` has other default bounds, and draws a slope for every element, as
    ``shared_axes=()`` does.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    lower : float, default 0.3
        The smallest slope.
    upper : float, default 0.8
        The largest slope.
    shared_axes : "auto", "all", int or tuple of int, default "auto"
        The axes along which one value is shared. "auto" is all axes but the second, which gives one value for each
        feature or channel. "all" gives a single value.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.RandomizedRectifierLayer(layers.InputLayer((None, 2)), lower=0.25, upper=0.75)
    >>> x = np.array([[-4, 2]], "float32")
    >>> layers.get_output(net, x, deterministic=True).eval().tolist()
    [[-2.0, 2.0]]
    """

    def __init__(
        self, incoming: Incoming, lower: float = 0.3, upper: float = 0.8, shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        if not isinstance(lower > upper, TensorVariable) and lower > upper:
            raise ValueError(f"{self._origin}: lower={lower} is above upper={upper}")
        self.lower = lower
        self.upper = upper
        self.shared_axes = resolve_axes(self, shared_axes)
        self._srng = new_streams()

    def get_output_for(self, input: TensorVariable, deterministic: bool = False, **kwargs: Any) -> TensorVariable:
        """Build the output expression, for training or for inference.

        Parameters
        ----------
        input : TensorVariable
            The input expression.
        deterministic : bool, default False
            True is inference mode, which uses the mean slope.
        **kwargs
            The other keywords that `get_output` was given, which this layer ignores.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        dtype = float_dtype(input)
        if deterministic or self.lower == self.upper:
            return nnet.relu(input, hyperparameter((self.lower + self.upper) / 2, dtype))
        slopes = uniform_like(self, input, self.shared_axes, low=self.lower, high=self.upper, dtype=dtype)
        return nnet.relu(input, slopes)


def rrelu(layer: Layer, **kwargs: Any) -> RandomizedRectifierLayer:
    """Replace the activation of a layer with a randomized leaky ReLU.

    Parameters
    ----------
    layer : Layer
        The layer to modify in place: its `nonlinearity`, if it has one, becomes the identity.
    **kwargs
        The options of `RandomizedRectifierLayer`: `lower` (default 0.3), `upper` (default 0.8), `shared_axes` (default
        "auto") and `name`.

    Returns
    -------
    RandomizedRectifierLayer
        The new layer, on top of `layer`.

    Examples
    --------
    >>> layers.rrelu(layers.DenseLayer((None, 4), 3)).output_shape
    (None, 3)
    """
    top = RandomizedRectifierLayer(layer, **kwargs)
    take_nonlinearity(layer)
    return top
