"""Attention between the steps of sequences."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from .. import init
from .. import tensor as T
from ..tensor import nnet
from ..utils import ParamSpec, hyperparameter
from ..variable import TensorVariable
from .base import Incoming, LayerShape, MergeLayer

__all__ = ["MultiHeadAttentionLayer"]


class MultiHeadAttentionLayer(MergeLayer):
    """Multi-head scaled dot-product attention, with its four linear projections.

    Maps (batch, steps, features) to the same shape. The number of features must be fixed. The layer adds no dropout,
    residual connection or positional encoding.

    Padding, and any key that no query attends to, is read as zeros whatever it holds. A query that may attend to no key
    gives `b_output`.

    Parameters
    ----------
    incoming : Layer or tuple
        The source of the queries, or its shape.
    num_heads : int
        The number of heads, which must divide the number of features.
    context_input : Layer, tuple or None, default None
        The source of the keys and values for cross-attention, of shape (batch, keys, context features). None means
        self-attention.
    mask_input : Layer, tuple or None, default None
        A mask of shape (batch, keys) for padding, or (batch, steps, keys). It is nonzero where a key may be attended
        to, which is the opposite of PyTorch's `key_padding_mask`.
    causal : bool, default False
        Whether step i attends only to keys 0 to i.
    W : initializer, array or expression, default init.GlorotUniform()
        The initial weights of each of the four projections.
    b : initializer, array, expression or None, default init.Constant(0.0)
        The initial bias of each of the four projections, or None for no biases.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    W_query, W_output : shared variables of shape (features, features)
        The projections of the queries and of the output, applied as ``x @ W``.
    W_key, W_value : shared variables of shape (context features, features)
        The projections of the keys and of the values.
    b_query, b_key, b_value, b_output : shared variables of shape (features,), or None
        The biases.

    Examples
    --------
    >>> net = layers.InputLayer((None, 10, 16))
    >>> net = layers.MultiHeadAttentionLayer(net, num_heads=4, causal=True)
    >>> net.output_shape
    (None, 10, 16)
    """

    def __init__(
        self,
        incoming: Incoming,
        num_heads: int,
        context_input: Incoming | None = None,
        mask_input: Incoming | None = None,
        causal: bool = False,
        W: ParamSpec = init.GlorotUniform(),
        b: ParamSpec | None = init.Constant(0.0),
        **kwargs: Any,
    ) -> None:
        super().__init__([incoming, *(each for each in (context_input, mask_input) if each is not None)], **kwargs)
        self.num_heads = num_heads
        self.causal = causal
        self._has_context, self._has_mask = context_input is not None, mask_input is not None
        steps, context = self.input_shapes[0], self.input_shapes[self._has_context]
        for shape in (steps, context):
            if len(shape) != 3 or shape[2] is None:
                raise self._misfit(f"it takes (batch, steps, features) with a fixed number of features, not {shape}")
        if self._has_mask and len(self.input_shapes[-1]) not in (2, 3):
            raise self._misfit(f"a mask is (batch, keys) or (batch, steps, keys), not {self.input_shapes[-1]}")
        self._width = width = steps[2]
        if num_heads < 1 or width % num_heads:
            raise self._misfit(f"{width} features do not split into {num_heads} heads")

        def projection(role: str, features: int) -> tuple[Any, Any]:
            weights = self.add_param(W, (features, width), f"W_{role}")
            return weights, None if b is None else self.add_param(b, (width,), f"b_{role}", regularizable=False)

        self.W_query, self.b_query = projection("query", width)
        self.W_key, self.b_key = projection("key", context[2])
        self.W_value, self.b_value = projection("value", context[2])
        self.W_output, self.b_output = projection("output", width)

    def get_output_shape_for(self, input_shapes: Sequence[LayerShape]) -> LayerShape:
        return input_shapes[0]

    def get_output_for(self, inputs: Sequence[TensorVariable], **kwargs: Any) -> TensorVariable:
        """Build the output expression of this layer alone.

        Parameters
        ----------
        inputs : list of TensorVariable
            The input, then the context and the mask if the layer has them.
        **kwargs
            The keywords that `get_output` was given. They are ignored by this layer.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        steps, context = inputs[0], inputs[self._has_context]
        conditions = []
        if self.causal:
            conditions.append(T.arange(context.shape[1]) <= T.shape_padright(T.arange(steps.shape[1])))
        if self._has_mask:
            # What takes no part is read as zeros: a weight of 0 would not keep a NaN out of a matmul.
            mask = T.neq(inputs[-1], 0)
            pairs = mask.dimshuffle(0, "x", 1) if mask.ndim == 2 else reduce(operator.and_, conditions, mask)
            context = T.switch(T.shape_padright(pairs.any(1) if mask.ndim == 3 else mask), context, 0)
            is_padded = mask.ndim == 2 and not self._has_context
            steps = context if is_padded else T.switch(pairs.any(2, keepdims=True), steps, 0)
            conditions.append(pairs.dimshuffle(0, "x", 1, 2))
        size = self._width // self.num_heads

        def heads(x: TensorVariable) -> TensorVariable:
            return x.reshape((x.shape[0], x.shape[1], self.num_heads, size))

        queries = heads(_affine(steps, self.W_query, self.b_query))
        keys = heads(_affine(context, self.W_key, self.b_key))
        values = heads(_affine(context, self.W_value, self.b_value))
        scores = T.einsum("bqhd,bkhd->bhqk", queries, keys) * hyperparameter(1 / math.sqrt(size), queries.dtype)
        if conditions:
            seen = reduce(operator.and_, conditions)
            # A finite floor keeps a step that sees nothing free of NaN.
            scores = T.switch(seen, scores, np.finfo(scores.dtype).min)
        weights = nnet.softmax(scores, axis=-1)
        mixed = T.einsum("bhqk,bkhd->bqhd", T.switch(seen, weights, 0) if self._has_mask else weights, values)
        return _affine(mixed.reshape((steps.shape[0], steps.shape[1], self._width)), self.W_output, self.b_output)


def _affine(x: TensorVariable, W: TensorVariable, b: TensorVariable | None) -> TensorVariable:
    return T.dot(x, W) if b is None else T.dot(x, W) + b
