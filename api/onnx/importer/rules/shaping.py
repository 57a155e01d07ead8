"""Ops that read shapes, make tensors from them, or rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ....codegen.ir.index import Size
from ....dsl import tensor as T
from ....dsl.graph import Array
from ....dsl.primitives import Iota, Reshape, Slice
from ....dsl.primitives.views import pattern_of
from ....dsl.tensor.operands import axis_index, axis_indices
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float
from ....runtime.values.origin import located
from ..context import Context, Rule
from ..dtypes import dtype_of
from ..errors import Unsupported
from ..sizes import FreeSizes
from .broadcasting import expanded

type Integers = Tensor | Sequence[int]  # an attribute, which later opsets take as an input


def reshaped(sizes: FreeSizes, x: Tensor, shape: Sequence[Size]) -> Tensor:
    scalars = sizes.scalars(shape)
    return Reshape(pattern_of(scalars))(x, *scalars)


def cropped(sizes: FreeSizes, x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    if (start, step, length) == (0, 1, sizes.shape(x)[axis]):
        return x
    return Slice(axis, (False,))(x, *sizes.scalars([start, step, length]))


def padded(
    sizes: FreeSizes, x: Tensor, widths: Sequence[tuple[Size, Size]], mode: str = "constant", value: Tensor | float = 0
) -> Tensor:
    """`x` with a border on its last axes. A negative width removes entries."""

    def grown(x: Tensor) -> Tensor:
        added = [[sizes.apply("maximum", width, 0) for width in pair] for pair in widths]
        table = [[width if isinstance(width, int) else sizes.scalar(width) for width in pair] for pair in added]
        return T.pad(x, [[0, 0]] * (x.ndim - len(widths)) + table, mode, value)

    def shrunk(x: Tensor) -> Tensor:
        for axis, pair in enumerate(widths, x.ndim - len(widths)):
            before, after = (sizes.apply("maximum", -width, 0) for width in pair)
            x = cropped(sizes, x, axis, before, sizes.shape(x)[axis] - before - after)
        return x

    if not widths:
        return x
    return shrunk(grown(x)) if mode == "constant" else grown(shrunk(x))


def shape(context: Context, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    entries = context.sizes.scalars(context.sizes.shape(x)[start:end])
    return T.stack(entries) if entries else T.constant(np.zeros(0, "int64"))


def reshape(context: Context, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A 0 copies the size of that axis, and a -1 stands for what is left. Only constants and data can be either."""
    sizes = context.sizes
    old, new = sizes.shape(x), sizes.values(shape)

    def replaced(size: Size, marker: int, replacement: Size) -> Size:
        return sizes.apply("where", sizes.apply("eq", size, marker), replacement, size)

    may_be_marker = [isinstance(size, int) or sizes.depends_on_data(size) for size in new]
    if not allowzero:
        new = [
            replaced(size, 0, old[axis]) if axis < x.ndim and may_be_marker[axis] else size
            for axis, size in enumerate(new)
        ]
    if new.count(-1) > 1:
        raise ValueError(located("only one size in a shape can be -1"))
    open_axes = [new.index(-1)] if -1 in new else [axis for axis, size in enumerate(new) if sizes.depends_on_data(size)]
    left = {axis: sizes.quotient(old, new[:axis] + new[axis + 1 :]) for axis in open_axes}
    return reshaped(
        sizes, x, [replaced(size, -1, left[axis]) if axis in left else size for axis, size in enumerate(new)]
    )


def flatten(context: Context, x: Tensor, *, axis: int = 1) -> Tensor:
    shape, cut = context.sizes.shape(x), axis if axis == x.ndim else axis_index(axis, x.ndim)
    return reshaped(context.sizes, x, [math.prod(shape[:cut]), math.prod(shape[cut:])])


def squeeze(context: Context, x: Tensor, axes: Integers | None = None) -> Tensor:
    if axes is not None:
        return T.squeeze(x, context.sizes.integers(axes))
    sizes = context.sizes
    if unknown := [size for size in sizes.shape(x) if not isinstance(sizes.is_one(size), int)]:
        reason = "with no `axes`, the rank of its result would depend on a free size; fix that with `shapes`"
        raise Unsupported(reason, sizes.inputs_of(sizes.scalar(unknown[0])))
    return T.squeeze(x)


def split(
    context: Context, x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    sizes, count = context.sizes, len(context.node.outputs)
    total = sizes.shape(x)[axis_index(axis, x.ndim)]
    if split is not None:
        lengths = sizes.values(split) if isinstance(split, Tensor) else list(split)
    elif num_outputs is None:
        lengths = [sizes.apply("floordiv", total, count)] * count
    else:
        length = sizes.apply("floordiv", total + count - 1, count)
        lengths = [length] * (count - 1) + [total - length * (count - 1)]
    return tuple(T.split(x, sizes.scalars(lengths), count, axis))


def slice_(
    context: Context, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    sizes, apply = context.sizes, context.sizes.apply
    firsts, lasts = sizes.values(starts), sizes.values(ends)
    chosen = axis_indices(range(len(firsts)) if axes is None else sizes.integers(axes), x.ndim)
    strides = [1] * len(firsts) if steps is None else sizes.integers(steps)

    def clamped(bound: Size, size: Size, low: int, high: Size) -> Size:
        """Counted from the front. Each branch is clamped by itself, so that the largest integers cannot overflow."""
        from_end = apply("maximum", size + apply("minimum", bound, 0), low)
        return apply("minimum", apply("where", apply("lt", bound, 0), from_end, bound), high)

    for axis, first, last, step in zip(chosen, firsts, lasts, strides, strict=True):
        size = sizes.shape(x)[axis]
        if not step:
            raise ValueError(located("a step cannot be zero"))
        start = clamped(first, size, 0, size - (step < 0))
        stop = clamped(last, size, -(step < 0), size - (step < 0))
        distance = stop - start if step > 0 else start - stop
        length = apply("maximum", apply("floordiv", distance + abs(step) - 1, abs(step)), 0)
        x = cropped(sizes, x, axis, start, length, step)
    return x


def pad(
    context: Context,
    x: Tensor,
    pads: Tensor,
    value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    sizes = context.sizes
    widths, chosen = sizes.values(pads), axis_indices(None if axes is None else sizes.integers(axes), x.ndim)
    pairs = dict(zip(chosen, zip(widths[: len(chosen)], widths[len(chosen) :], strict=True), strict=True))
    known = np.zeros(1) if value is None else sizes.known(value, 1)
    fill = 0 if known is not None and not known.any() else T.reshape(value, ())
    return padded(sizes, x, [pairs.get(axis, (0, 0)) for axis in range(x.ndim)], mode, fill)


def constant_of_shape(context: Context, shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros((), "float32") if value is None else value.reshape(())
    return T.broadcast_to(T.constant(fill), context.sizes.scalars(context.sizes.values(shape)))


def range_(context: Context, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    sizes, dtype = context.sizes, start.dtype
    start, limit, delta = (T.reshape(each, ()) if each.ndim else each for each in (start, limit, delta))
    if is_float(dtype):
        count = sizes.value(T.cast(T.ceil((limit - start) / delta), "int64"))
    else:
        count = -sizes.apply("floordiv", sizes.value(start) - sizes.value(limit), sizes.value(delta))
    return T.add(start, T.cast(Iota()(sizes.scalar(sizes.apply("maximum", count, 0))), dtype) * delta)


def eye_like(context: Context, x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    rows, columns = context.sizes.scalars(context.sizes.shape(x))
    return T.eye(rows, columns, k, x.dtype if dtype is None else dtype_of(dtype))


def trilu(context: Context, x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return (T.triu if upper else T.tril)(x, 0 if k is None else T.reshape(k, ()))


def depth_to_space(context: Context, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    sizes, block = context.sizes, (blocksize, blocksize)
    batch, channels, height, width = sizes.shape(x)
    depth = sizes.quotient([channels], block)
    parts, order = ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    blocks = T.transpose(reshaped(sizes, x, (batch, *parts, height, width)), order)
    return reshaped(sizes, blocks, (batch, depth, height * blocksize, width * blocksize))


def space_to_depth(context: Context, x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    sizes = context.sizes
    batch, channels, *image = sizes.shape(x)
    height, width = (sizes.quotient([size], [blocksize]) for size in image)
    blocks = reshaped(sizes, x, (batch, channels, height, blocksize, width, blocksize))
    blocks = T.transpose(blocks, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return reshaped(sizes, blocks, (batch, channels * blocksize**2, height, width))


RULES: dict[str, Rule] = {
    "Concat": lambda context, *parts, axis: T.concatenate(parts, axis),
    "ConstantOfShape": constant_of_shape,
    "DepthToSpace": depth_to_space,
    "Expand": lambda context, x, shape: expanded(context.sizes, x, tuple(context.sizes.values(shape))),
    "EyeLike": eye_like,
    "Flatten": flatten,
    "Pad": pad,
    "Range": range_,
    "Reshape": reshape,
    "Shape": shape,
    "Size": lambda context, x: context.sizes.scalar(math.prod(context.sizes.shape(x))),
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": lambda context, x, repeats: T.tile(x, context.sizes.scalars(context.sizes.values(repeats))),
    "Transpose": lambda context, x, perm=None: T.transpose(x, perm),
    "Trilu": trilu,
    "Unsqueeze": lambda context, x, axes: T.expand_dims(x, context.sizes.integers(axes)),
}
