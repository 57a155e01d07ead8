"""Ops that read or write at the positions that a tensor gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ....dsl import tensor as T
from ....dsl.tensor.operands import axis_index
from ....dsl.tensor.shaping import positions
from ....dsl.tensor.subscripts import unwrapped
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float
from ..context import Context, Rule
from ..errors import Unsupported

Reduction = Literal["none", "add", "max", "min"]


def _element_key(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    along = axis_index(axis, indices.ndim)
    return tuple(indices if each == along else positions(indices, each) for each in range(indices.ndim))


def _coordinate_key(indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    """The last axis of `indices` holds coordinates, which follow those of the shared leading axes."""
    if not indices.type.extents[-1]:
        raise Unsupported("the last size of its indices must be fixed, and at least 1")
    coordinates = T.unstack(indices, axis=-1)
    return (*(positions(coordinates[0], axis) for axis in range(batch_dims)), *coordinates)


def _scattered(x: Tensor, key: Sequence[Tensor], updates: Tensor, reduction: str) -> Tensor:
    if reduction in ("none", "add"):
        return T.inc_subtensor(x[tuple(key)], updates, set_instead_of_inc=reduction == "none")
    # Of the values that are set at one place the last stays, so they go in order.
    places, values = T.flatten(T.reshape(T.arange(T.size(x)), T.extents(x))[tuple(key)]), T.flatten(updates)
    order = T.argsort(values if reduction == "max" else -values if is_float(values.dtype) else ~values)
    extremes = T.reshape(T.set_subtensor(T.flatten(x)[places[order]], values[order]), T.extents(x))
    return (T.maximum if reduction == "max" else T.minimum)(x, extremes)


def scatter_elements(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    return _scattered(x, _element_key(indices, axis), updates, reduction)


def scatter_nd(
    context: Context, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none"
) -> Tensor:
    return _scattered(x, _coordinate_key(indices), updates, reduction)


def tensor_scatter(
    context: Context,
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    axis = axis_index(axis, cache.ndim)
    steps_first, new = T.moveaxis(cache, axis, 1), T.moveaxis(update, axis, 1)
    samples, steps = (T.arange(size) for size in T.extents(new)[:2])
    places = steps[None, :] if starts is None else starts[:, None] + steps
    places = places % T.extents(cache)[axis] if mode == "circular" else unwrapped(places)
    return T.moveaxis(T.set_subtensor(steps_first[samples[:, None], places], new), 1, axis)


def one_hot(context: Context, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """An index that is out of range gives a row of the off value."""
    count = context.sizes.scalar(context.sizes.value(T.cast(depth, "int64")))
    labels = T.expand_dims(T.cast(indices, "int64"), -1)
    is_on = T.eq(T.switch(labels < 0, labels + count, labels), T.arange(count))
    return T.moveaxis(T.switch(is_on, values[1], values[0]), -1, axis)


def reverse_sequence(
    context: Context, x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    steps, ends = T.expand_dims(T.arange(T.extents(x)[time_axis]), batch_axis), T.expand_dims(lengths, time_axis)
    return x[_element_key(T.switch(steps < ends, ends - 1 - steps, steps), time_axis)]


def non_zero(context: Context, x: Tensor) -> Tensor:
    if not x.ndim:
        return T.zeros((0, T.cast(T.neq(x, 0), "int64")), "int64")
    return T.stack(T.nonzero(x))


RULES: dict[str, Rule] = {
    "Compress": lambda context, x, condition, axis=None: T.compress(condition, x, axis),
    "Gather": lambda context, x, indices, axis=0: T.take(x, indices, axis),
    "GatherElements": lambda context, x, indices, axis=0: x[_element_key(indices, axis)],
    "GatherND": lambda context, x, indices, batch_dims=0: x[_coordinate_key(indices, batch_dims)],
    "NonZero": non_zero,
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": scatter_nd,
    "TensorScatter": tensor_scatter,
}
