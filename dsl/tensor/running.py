"""Cumulative sums and products, in blocks: each entry combines a reduction in its block with the earlier blocks'."""

from __future__ import annotations

from typing import Any

from ...runtime.values.config import config
from ...runtime.values.dtypes import is_float, kind_of
from ..primitives import Extent, Opaque, Reduce, Reshape
from ..primitives.windows import cropped, merged, placed
from ..promotion import Promotion
from ..variable import TensorVariable
from .arithmetic import add, clip, mul, switch
from .operands import Operand, cast, converted, extents, weak_like
from .shaping import axis_or_flattened, expand_dims, patternbroadcast, positions

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum"]

_BLOCK = 16  # entries in a block, and so the work for each entry at each level; not tuned
_LEVELS = 4  # the last level takes all that is left, which is little up to tens of millions of entries


def _triangle(kind: str, x: TensorVariable, axis: int, inclusive: bool) -> TensorVariable:
    x = expand_dims(x, axis + 1)
    earlier = positions(x, axis)
    own = earlier.swapaxes(axis, axis + 1)
    counts = Opaque()(earlier <= own if inclusive else earlier < own)
    return Reduce(kind, (axis,))(switch(counts, x, cast(kind == "prod", x.dtype)))


def _blocked(kind: str, x: TensorVariable, axis: int, inclusive: bool, levels: int) -> TensorVariable:
    length = Extent(axis)(x)
    if levels == 1 or (length.known_value is not None and length.known_value <= _BLOCK):
        return _triangle(kind, x, axis, inclusive)
    block = clip(length, 1, _BLOCK)
    count = (length + (_BLOCK - 1)) // _BLOCK
    shape, pattern = extents(x), x.broadcastable
    split = Reshape((*pattern[:axis], False, False, *pattern[axis + 1 :]))
    blocks = split(placed(x, axis, 0, count * block), *shape[:axis], count, block, *shape[axis + 1 :])
    before = _blocked(kind, Reduce(kind, (axis + 1,))(blocks), axis, False, levels - 1)
    joined = (add if kind == "sum" else mul)(
        expand_dims(before, axis + 1), _triangle(kind, blocks, axis + 1, inclusive)
    )
    return cropped(merged(joined, axis), axis, 0, length)


def _running(kind: str, x: Operand, axis: int | None, dtype: Any) -> TensorVariable:
    x, axis = axis_or_flattened(x, axis)
    if dtype is not None:
        x = cast(x, dtype)
    elif not config.strict and not is_float(x.dtype):
        x = converted(x, Promotion("uint64" if kind_of(x.dtype) == "u" else "int64", weak=True))
    x = cast(x, "int64") if x.dtype == "bool" else x
    return weak_like(patternbroadcast(_blocked(kind, x, axis, True, _LEVELS), x.broadcastable), x)


def cumsum(x: Operand, axis: int | None = None, dtype: Any = None) -> TensorVariable:
    """The running sum along `axis`, or of the flattened tensor. Integers and bools add up in 64 bits."""
    return _running("sum", x, axis, dtype)


def cumprod(x: Operand, axis: int | None = None, dtype: Any = None) -> TensorVariable:
    """The running product, as `cumsum` gives the running sum."""
    return _running("prod", x, axis, dtype)


cumulative_sum, cumulative_prod = cumsum, cumprod
