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
    """nonlinearity(input @ W + b). The axes after the first `num_leading_axes` are flattened into one.

    `b=None` leaves out the bias, and `nonlinearity=None` the activation.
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
    """A dense layer over the second axis, applied at every place on the later axes: a 1 x 1 convolution.

    With `untie_biases`, each place has its own bias.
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
        places = self.input_shape[2:] if untie_biases else ()
        self.W = self.add_param(W, (channels, num_units), name="W")
        self.b = None if b is None else self.add_param(b, (num_units, *places), name="b", regularizable=False)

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
