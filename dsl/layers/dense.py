"""Fully connected layers."""

from __future__ import annotations

import math
from typing import Any

from .. import init, nonlinearities
from .. import tensor as T
from ..nonlinearities import Nonlinearity
from ..utils import ParamSpec
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape

__all__ = ["DenseLayer", "NINLayer"]


class DenseLayer(Layer):
    """A fully connected layer: ``nonlinearity(input @ W + b)``, with ReLU by default.

    Maps (batch, ...) to (batch, num_units). Unlike PyTorch's `Linear` and Keras's `Dense`, it flattens all axes after
    the first into one axis of features. To act on the last axis alone, pass ``num_leading_axes=-1``.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_units : int
        The number of output features.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    num_leading_axes : int, default 1
        How many leading axes are kept. The others are flattened and must have fixed sizes. A negative value counts the
        trailing axes to flatten.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (features, num_units)
        The weights: laid out as in Keras, and the transpose of PyTorch's.
    b : shared variable of shape (num_units,), or None
        The bias.

    Examples
    --------
    >>> net = layers.InputLayer((None, 10, 8))
    >>> net = layers.DenseLayer(net, 5)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 5), (80, 5))
    >>> layers.DenseLayer((None, 10, 8), 5, num_leading_axes=-1).output_shape
    (None, 10, 5)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        num_leading_axes: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.num_units = num_units
        self.num_leading_axes = num_leading_axes
        self.nonlinearity = self._activation(nonlinearity)
        if not -len(self.input_shape) <= num_leading_axes < len(self.input_shape):
            raise self._misfit(f"num_leading_axes={num_leading_axes} does not fit an input of shape {self.input_shape}")
        features = self.input_shape[num_leading_axes:]
        if None in features:
            raise self._misfit(f"it needs a fixed number of features, but its input has shape {self.input_shape}")
        self.W = self.add_param(W, (int(math.prod(features)), num_units), name="W")
        self.b = None if b is None else self.add_param(b, (num_units,), name="b", regularizable=False)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return (*input_shape[: self.num_leading_axes], self.num_units)

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        leading = self.num_leading_axes + (input.ndim if self.num_leading_axes < 0 else 0)
        activation = T.dot(input.flatten(leading + 1) if input.ndim > leading + 1 else input, self.W)
        return self.nonlinearity(activation if self.b is None else activation + self.b)


class NINLayer(Layer):
    """A dense layer over the channels at every spatial position: a 1 x 1 convolution ("network in network").

    Maps (batch, channels, ...) to (batch, num_units, ...), with any number of spatial dimensions.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    num_units : int
        The number of output channels.
    untie_biases : bool, default False
        Whether each spatial position of the output has its own bias. The spatial sizes must then be fixed.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights. An expression, such as another layer's `W`, is used as it is, which ties the weights.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias, or None for no bias.
    nonlinearity : callable or None, default nonlinearities.rectify
        The activation function. The default is ReLU; pass None for a linear layer.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (channels, num_units)
        The weights.
    b : shared variable of shape (num_units,), or None
        The bias. With `untie_biases`, the spatial sizes follow `num_units`.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.NINLayer(net, 16)
    >>> net.output_shape, net.W.get_value().shape
    ((None, 16, 8, 8), (3, 16))
    """

    def __init__(
        self,
        incoming: Incoming,
        num_units: int,
        untie_biases: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        nonlinearity: Nonlinearity | None = nonlinearities.rectify,
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.num_units = num_units
        self.untie_biases = untie_biases
        self.nonlinearity = self._activation(nonlinearity)
        channels = self.input_shape[self._axis(1, self.input_shape)]
        sizes = self.input_shape[2:] if untie_biases else ()
        self.W = self.add_param(W, (channels, num_units), name="W")
        self.b = None if b is None else self.add_param(b, (num_units, *sizes), name="b", regularizable=False)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return (input_shape[0], self.num_units, *input_shape[2:])

    def _weights(self) -> TensorVariable:
        return T.as_tensor_variable(self.W)

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        last = input.ndim - 1
        activation = T.tensordot(input, self._weights(), axes=([1], [0])).dimshuffle(0, last, *range(1, last))
        if self.b is not None:
            activation = activation + self.b.dimshuffle("x", *range(self.b.ndim), *["x"] * (last - self.b.ndim))
        return self.nonlinearity(activation)
