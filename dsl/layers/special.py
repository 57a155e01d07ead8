"""Layers that apply one elementwise step, an expression, or another layer's gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import init, nonlinearities
from ..config import config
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

# Two lengths to try for an axis that is None. Both divide evenly by the usual strides and group counts.
_TRIAL_EXTENTS = (12, 24)


class NonlinearityLayer(Layer):
    """Applies `nonlinearity`."""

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
    """Adds a bias `b` that is alike along `shared_axes`: by default, all but the second."""

    def __init__(
        self, incoming: Incoming, b: ParamSpec | None = init.Constant(0), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = axes = resolve_axes(self, shared_axes)
        self.b = None if b is None else self.add_param(b, unshared_shape(self, axes), "b", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input if self.b is None else input + spread(self.b, input.ndim, self.shared_axes)


class ScaleLayer(Layer):
    """Multiplies by `scales` that are alike along `shared_axes`: by default, all but the second."""

    def __init__(
        self, incoming: Incoming, scales: ParamSpec = init.Constant(1), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = resolve_axes(self, shared_axes)
        self.scales = self.add_param(scales, unshared_shape(self, self.shared_axes), "scales", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input * spread(self.scales, input.ndim, self.shared_axes)


def standardize(layer: Incoming, offset: ArrayLike, scale: ArrayLike, shared_axes: Axes = "auto") -> ScaleLayer:
    """(input - offset) / scale, as two layers whose parameters are not trained."""
    shifted = BiasLayer(layer, -floatX(offset), shared_axes)
    scaled = ScaleLayer(shifted, 1 / floatX(scale), shared_axes)
    for tags in (*shifted.params.values(), *scaled.params.values()):
        tags.remove("trainable")
    return scaled


class ExpressionLayer(Layer):
    """Applies `function`.

    `output_shape` is a tuple, a function of the input's shape, None if the shape stays, or "auto" to find it by
    trying `function` on zeros.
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
        x = TensorType(config.floatX, tuple(extent == 1 for extent in input_shape))()
        output = self.function(x)
        trials = [np.zeros([extent or trial for extent in input_shape], x.dtype) for trial in _TRIAL_EXTENTS]
        first, second = (output.eval({x: zeros}).shape for zeros in trials)
        return tuple(one if one == other else None for one, other in zip(first, second, strict=True))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return self.function(input)


class InverseLayer(MergeLayer):
    """Sends its input backwards through `layer`, as backpropagation would send a gradient."""

    def __init__(self, incoming: Incoming, layer: Layer, **kwargs: Any) -> None:
        super().__init__([incoming, layer, layer.input_layer or layer.input_shape], **kwargs)

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        return input_shapes[2]

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        signal, output, source = inputs
        sent_back: TensorVariable = grad(None, source, known_grads={output: signal})
        return sent_back


class ParametricRectifierLayer(Layer):
    """A leaky rectifier that learns its slopes `alpha`, which are alike along `shared_axes`."""

    def __init__(
        self, incoming: Incoming, alpha: ParamSpec = init.Constant(0.25), shared_axes: Axes = "auto", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.shared_axes = resolve_axes(self, shared_axes)
        self.alpha = self.add_param(alpha, unshared_shape(self, self.shared_axes), "alpha", regularizable=False)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return nnet.relu(input, spread(self.alpha, input.ndim, self.shared_axes))


def prelu(layer: Layer, **kwargs: Any) -> ParametricRectifierLayer:
    """Replace a layer's nonlinearity with a `ParametricRectifierLayer`."""
    top = ParametricRectifierLayer(layer, **kwargs)
    take_nonlinearity(layer)
    return top


class RandomizedRectifierLayer(Layer):
    """A leaky rectifier whose slopes are drawn between `lower` and `upper`, or lie midway if `deterministic`."""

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
        dtype = float_dtype(input)
        if deterministic or self.lower == self.upper:
            return nnet.relu(input, hyperparameter((self.lower + self.upper) / 2, dtype))
        slopes = uniform_like(self, input, self.shared_axes, low=self.lower, high=self.upper, dtype=dtype)
        return nnet.relu(input, slopes)


def rrelu(layer: Layer, **kwargs: Any) -> RandomizedRectifierLayer:
    """Replace a layer's nonlinearity with a `RandomizedRectifierLayer`."""
    top = RandomizedRectifierLayer(layer, **kwargs)
    take_nonlinearity(layer)
    return top
