"""Layers for use in `Network.create_layers`, beside those of `forno.layers`."""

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
    """A `forno.layers.DropoutLayer` with its own seed.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    random_state : int or RandomState, optional
        The seed of the masks. By default they follow `forno.seed` or, inside `create_layers`, the estimator's
        `random_state`. It is the second argument, so pass the dropout probability by name.
    **kwargs
        The options of `forno.layers.DropoutLayer`, such as the dropout probability `p`, which is 0.5 by default.

    Examples
    --------
    >>> from forno.estimators.layers import DropoutLayer
    >>> layer = DropoutLayer((None, 100), random_state=0, p=0.5)
    >>> np.unique(layers.get_output(layer, np.ones((1, 100))).eval()).tolist()
    [0.0, 2.0]
    """

    def __init__(self, incoming: Incoming, random_state: Any = None, **kwargs: Any) -> None:
        with drawing_from(get_rng() if random_state is None else check_random_state(random_state)):
            super().__init__(incoming, **kwargs)


class MulLayer(layers.Layer):
    """Multiply each feature by a learned weight. The output has the shape of the input.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input, which must be (batch, features) with a known number of
        features.
    W : callable, array or tensor, default np.ones
        The weights, of shape (features,), or a function that makes them from that shape.
    **kwargs
        Passed on to the base class, such as `name`.

    Examples
    --------
    >>> from forno.estimators.layers import MulLayer
    >>> layer = MulLayer((None, 2), W=init.Constant(3))
    >>> layers.get_output(layer, np.array([[1.0, 2.0]])).eval().tolist()
    [[3.0, 6.0]]
    """

    def __init__(self, incoming: Incoming, W: ParamSpec = np.ones, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        if len(self.input_shape) != 2 or self.input_shape[1] is None:
            raise self._misfit(f"it needs a matrix of a fixed width, but its input has shape {self.input_shape}")
        self.W = self.add_param(_in_floatx(W), self.input_shape[1:], name="W")

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        return T.mul(input, self.W)


class CalibrationLayer(layers.MergeLayer):
    """Gate each sample's activations `a` by its score `s`, as `a * sigmoid(outer(s, W) + b)`.

    Parameters
    ----------
    incomings : list of two Layers or tuples
        The scores, of shape (batch,) or (batch, 1), and the activations, of shape (batch, features). The output has the
        shape of the activations.
    W : callable, array or tensor, default np.ones
        The gates' weights, of shape (features,), or a function that makes them from that shape.
    b : callable, array or tensor, default np.zeros
        The gates' biases, of shape (features,), or a function that makes them from that shape.
    **kwargs
        Passed on to the base class, such as `name`.

    Examples
    --------
    >>> from forno.estimators.layers import CalibrationLayer
    >>> layer = CalibrationLayer([(None, 1), (None, 2)])
    >>> layer.get_output_for([np.zeros((1, 1)), np.array([[2.0, 4.0]])]).eval().tolist()
    [[1.0, 2.0]]
    """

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
        """Build the layer's output.

        Parameters
        ----------
        inputs : list of two tensors
            The scores and the activations.
        **kwargs
            Ignored.

        Returns
        -------
        tensor of shape (batch, features)
            The gated activations.
        """
        scores, activations = inputs
        return T.mul(activations, T.sigmoid(T.outer(scores, self.W) + self.b))


def _in_floatx(spec: Any) -> ParamSpec:
    """`np.ones` and its like give float64, which would widen the whole network."""
    if isinstance(spec, TensorVariable | init.Initializer) or not callable(spec):
        return spec  # type: ignore[no-any-return]
    return lambda shape: value if isinstance(value := spec(shape), TensorVariable) else floatX(value)
