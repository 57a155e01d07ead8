"""Vectors looked up by index."""

from __future__ import annotations

from typing import Any

from ...runtime.values.config import config
from ...runtime.values.dtypes import kind_of
from .. import init
from ..tensor.operands import as_tensor_variable
from ..tensor.subscripts import subtensor, unwrapped
from ..utils import ParamSpec
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape

__all__ = ["EmbeddingLayer"]


class EmbeddingLayer(Layer):
    """A lookup table that replaces each integer by a learned vector.

    The input has any shape and an integer dtype, so its `InputLayer` needs an integer variable. The output has one more
    axis, of size `output_size`, at the end. An index that is negative, or not below `input_size`, raises IndexError.
    Under `config.strict`, a negative index counts from the end instead.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    input_size : int
        The number of vectors, such as the size of the vocabulary.
    output_size : int
        The size of each vector.
    W : initializer, array or expression, default init.Normal()
        The initial table. The default has a standard deviation of 0.01, where PyTorch's has 1.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W : shared variable of shape (input_size, output_size)
        The table, with one row for each index.

    Examples
    --------
    >>> tokens = layers.InputLayer((None, 20), T.imatrix())
    >>> layers.EmbeddingLayer(tokens, input_size=100, output_size=8).output_shape
    (None, 20, 8)
    """

    def __init__(
        self, incoming: Incoming, input_size: int, output_size: int, W: ParamSpec = init.Normal(), **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.input_size = input_size
        self.output_size = output_size
        self.W = self.add_param(W, (input_size, output_size), name="W")

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return (*input_shape, self.output_size)

    def get_output_for(self, input: Any, **kwargs: Any) -> TensorVariable:
        if kind_of(input.dtype) not in "iu":
            raise TypeError(
                f"{self._origin}: it takes integers, not {input.dtype}. "
                "Give the InputLayer an integer variable, such as T.imatrix()."
            )
        if config.strict:  # Lasagne counts a negative index from the end
            return subtensor(self.W, input)
        return subtensor(self.W, unwrapped(as_tensor_variable(input)))
