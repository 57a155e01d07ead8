"""Ops that draw random numbers. ONNX leaves the generator open, so the draws are forno's own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....dsl import tensor as T
from ....dsl.random import RandomStreams
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..dtypes import dtype_of
from ..errors import Unsupported


def _streams(context: Context, seed: float | None) -> RandomStreams:
    if context.streams is None:
        raise Unsupported("random numbers cannot be drawn in a loop's body")
    return context.streams if seed is None else RandomStreams(int(np.float64(seed).view("uint64")) >> 1)


def dropout(
    context: Context,
    x: Tensor,
    ratio: Tensor | float | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    known = None if training is None else context.sizes.known(training, 1)
    if training is None or context.deterministic or (known is not None and not known.any()):
        return x, T.ones_like(x, "bool")
    rate = T.switch(training, T.cast(0.5 if ratio is None else ratio, x.dtype), 0)
    is_kept = _streams(context, seed).uniform(T.extents(x), dtype=x.dtype) >= rate
    return T.switch(is_kept, x / (1 - rate), 0), is_kept


def _size(context: Context, model: Tensor | None, shape: Sequence[int], dtype: int | None) -> tuple[list[Tensor], str]:
    """The ops whose names end in Like take their shape, and by default their dtype, from a tensor."""
    default = "float32" if model is None else model.dtype
    sizes = context.sizes.scalars(shape if model is None else context.sizes.shape(model))
    return sizes, default if dtype is None else dtype_of(dtype)


def uniform(
    context: Context,
    model: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    size, name = _size(context, model, shape, dtype)
    return _streams(context, seed).uniform(size, low, high, dtype=name)


def normal(
    context: Context,
    model: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Tensor:
    size, name = _size(context, model, shape, dtype)
    return _streams(context, seed).normal(size, mean, scale, dtype=name)


def bernoulli(context: Context, p: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    size, name = _size(context, p, (), dtype)
    return T.cast(_streams(context, seed).uniform(size, dtype=p.dtype) < p, name)


RULES: dict[str, Rule] = {
    "Bernoulli": bernoulli,
    "Dropout": dropout,
    "RandomNormal": normal,
    "RandomNormalLike": normal,
    "RandomUniform": uniform,
    "RandomUniformLike": uniform,
}
