"""Vectors looked up by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import init
from ..config import config
from ..tensor.operands import as_tensor_variable
from ..tensor.subscripts import subtensor, unwrapped
from ..utils import ParamSpec
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape

__all__ = ["EmbeddingLayer"]


class EmbeddingLayer(Layer):
    """Replaces each integer of its input by that row of `W`, whose shape is (input_size, output_size).

    An integer that is negative, or not below `input_size`, raises IndexError.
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
        if np.dtype(input.dtype).kind not in "iu":
            raise TypeError(
                f"{self._origin}: it takes integers, not {input.dtype}. "
                "Give the InputLayer an integer variable, such as T.imatrix()."
            )
        if config.strict:  # Lasagne counts a negative index from the end
            return subtensor(self.W, input)
        return subtensor(self.W, unwrapped(as_tensor_variable(input)))
