"""Sliding windows as views, which convolution and pooling are both made of.

In the forward pass, result `o` reads the input at `stride * o + k`. In the backward pass, an input position is split
into a block and a phase, `stride * block + phase`. It collects from the results `block - t`, through the kernel
positions `stride * t + phase`. So a gradient is again a sum over windows, and needs no scatter.
"""

from __future__ import annotations

from typing import Any

from ..variable import TensorVariable
from .coercion import as_size, cast
from .elementwise import apply
from .slicing import Slice, Unslice
from .sources import Extent, Iota, extents
from .views import Reshape, with_new_axes

Length = Any  # an int or an int64 scalar


def _sizes(*lengths: Length) -> list[TensorVariable]:
    return [as_size(length) for length in lengths]


def windows(
    x: TensorVariable, axis: int, start: Length, steps: tuple[Length, Length], lengths: tuple[Length, Length]
) -> TensorVariable:
    """Two axes in place of `axis`: entry [i, j] is at start + steps[0] * i + steps[1] * j."""
    return Slice(axis, (False, False))(x, *_sizes(start, *steps, *lengths))


def placed(x: TensorVariable, axis: int, start: Length, length: Length, step: int = 1) -> TensorVariable:
    """Zeros of `length` along `axis`, with `x` from `start` on."""
    return Unslice(axis, 1, False)(x, *_sizes(start, step, length))


def blocks(start: Length, length: Length, stride: int) -> tuple[Length, Length]:
    """The first, and the number, of the blocks in which `length` elements from `start` on lie."""
    if stride == 1:
        return start, length
    return start // stride, (start % stride + length + (stride - 1)) // stride


def reaching_back(
    x: TensorVariable, axis: int, first: Length, count: Length, reach: Length
) -> tuple[TensorVariable, Length]:
    """`x`, zero-padded so that the range [first - reach, first + count) can be read, and the new index of `first`."""
    before = apply("maximum", reach - first, 0)
    return placed(x, axis, before, before + apply("maximum", first + count, Extent(axis)(x))), before + first


def merged(x: TensorVariable, axis: int) -> TensorVariable:
    """`axis` and the next as one."""
    shape, pattern = extents(x), x.broadcastable
    joined = Reshape((*pattern[:axis], False, *pattern[axis + 2 :]))
    return joined(x, *shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


def counter(length: Length, axis: int, rank: int, dtype: str = "int32") -> TensorVariable:
    """0, 1, ... along `axis`. By default it is int32, which takes as many vector lanes as float32."""
    numbers = cast(Iota()(as_size(length)), dtype)
    return with_new_axes(numbers, [each for each in range(rank) if each != axis])


def cropped(x: TensorVariable, axis: int, start: Length, length: Length) -> TensorVariable:
    return Slice(axis, (False,))(x, *_sizes(start, 1, length))
