"""kitchen's layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from ..dsl import init, layers
from ..dsl import tensor as T
from ..dsl.layers.base import Incoming, LayerShape
from ..dsl.random import drawing_from, get_rng
from ..dsl.utils import ParamSpec, floatX
from ..dsl.variable import TensorVariable

__all__ = ["CalibrationLayer", "DropoutLayer", "MulLayer"]


class DropoutLayer(layers.DropoutLayer):
    """Dropout whose masks follow `random_state`."""

    def __init__(self, incoming: Incoming, random_state: Any = None, **kwargs: Any) -> None:
        with drawing_from(get_rng() if random_state is None else check_random_state(random_state)):
            super().__init__(incoming, **kwargs)


class MulLayer(layers.Layer):
    """Multiplies each column by a weight of its own."""

    def __init__(self, incoming: Incoming, W: ParamSpec = np.ones, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        if len(self.input_shape) != 2 or self.input_shape[1] is None:
            raise self._misfit(f"it needs a matrix of a fixed width, but its input has shape {self.input_shape}")
        self.W = self.add_param(_in_floatx(W), self.input_shape[1:], name="W")

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        return T.mul(input, self.W)


class CalibrationLayer(layers.MergeLayer):
    """a * sigmoid(outer(s, W) + b), for the inputs [s, a]: a score for each row scales each of its activations."""

    def __init__(
        self, incomings: Iterable[Incoming], W: ParamSpec = np.ones, b: ParamSpec = np.zeros, **kwargs: Any
    ) -> None:
        super().__init__(incomings, **kwargs)
        shapes = self.input_shapes
        if len(shapes) != 2 or shapes[0][1:] not in ((), (1,)) or len(shapes[1]) != 2 or shapes[1][1] is None:
            raise self._misfit(f"it needs a score for each row, and then a matrix, but its inputs have shapes {shapes}")
        self.W = self.add_param(_in_floatx(W), shapes[1][1:], name="W")
        self.b = self.add_param(_in_floatx(b), shapes[1][1:], name="b", regularizable=False)

    def get_output_shape_for(self, input_shapes: Any) -> LayerShape:
        return tuple(input_shapes[1])

    def get_output_for(self, inputs: Any, **kwargs: Any) -> TensorVariable:
        scores, activations = inputs
        return T.mul(activations, T.sigmoid(T.outer(scores, self.W) + self.b))


def _in_floatx(spec: Any) -> ParamSpec:
    """`np.ones` and its like give float64, which would widen the whole network."""
    if isinstance(spec, TensorVariable | init.Initializer) or not callable(spec):
        return spec  # type: ignore[no-any-return]
    return lambda shape: value if isinstance(value := spec(shape), TensorVariable) else floatX(value)
