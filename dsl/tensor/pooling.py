"""Pooling over the last axes of a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..origin import located
from ..primitives import Extent, Iota, Pool
from ..types import KINDS
from ..variable import TensorVariable
from . import joining
from .arithmetic import maximum, minimum
from .convolution import Steps, per_axis, window_count
from .operands import Operand, as_tensor_variable, cast, floating
from .shaping import shape_padright

__all__ = ["max_pool_2d", "pool", "pool_1d", "pool_2d", "pool_3d"]

_MODES = ("max", "sum", "average_inc_pad", "average_exc_pad")


def pool(
    input: Operand,
    size: tuple[int, ...],
    stride: Steps | None = None,
    pad: Steps = 0,
    mode: str = "max",
    ignore_border: bool = True,
) -> TensorVariable:
    """Reduce windows of `size` along the last `len(size)` axes. By default they do not overlap.

    `mode` is "max", "sum", "average_inc_pad" or "average_exc_pad", which differ in whether padding counts; it never
    wins a maximum. Without `ignore_border`, windows that reach past the end are cut short instead of dropped.
    A window passes its gradient to its first maximum only.
    """
    if mode not in _MODES:
        raise ValueError(located(f"a pool's mode is one of {', '.join(_MODES)}, not {mode!r}"))
    x = floating(input) if mode.startswith("average") else as_tensor_variable(input)
    if not np.iterable(size) or not 0 < len(size) <= x.ndim:
        raise TypeError(located(f"the pool size {size} must list a length for some last axes of the {x.ndim} of {x}"))
    size, pads = per_axis(size, len(size), "a pool size"), per_axis(pad, len(size), "padding", least=0)
    strides = size if stride is None else per_axis(stride, len(size), "a stride")
    if any(width >= window for width, window in zip(pads, size, strict=True)):
        raise ValueError(located(f"the padding {pads} must be smaller than the pool size {size}"))

    counts, borders, divisors = [], [(0, 0)] * (x.ndim - len(size)), []
    for axis, window, step, width in zip(range(x.ndim - len(size), x.ndim), size, strides, pads, strict=True):
        length = Extent(axis)(x)
        count, after = _windows_along(length + 2 * width, window, step, width, ignore_border)
        counts.append(count)
        borders.append((width, after + width))
        starts = shape_padright(Iota()(count) * step, x.ndim - 1 - axis)
        low, high = (width, length + width) if mode == "average_exc_pad" else (0, length + 2 * width)
        divisors.append(cast(minimum(starts + window, high) - maximum(starts, low), x.dtype))

    lowest = -math.inf if KINDS[x.dtype] == "f" else np.iinfo(x.dtype).min if KINDS[x.dtype] == "i" else 0
    x = joining.pad(x, borders, constant_values=lowest if mode == "max" else 0)
    result = Pool("max" if mode == "max" else "sum", size, strides)(x, *counts)
    if not mode.startswith("average"):
        return result
    if ignore_border and (mode == "average_inc_pad" or not any(pads)):
        return result / cast(math.prod(size), x.dtype)
    return result / math.prod(divisors[1:], start=divisors[0])


def _windows_along(
    length: TensorVariable, window: int, step: int, pad: int, ignore_border: bool
) -> tuple[TensorVariable, Any]:
    """How many windows there are, and how far the last one reaches past the end."""
    if ignore_border:
        return window_count(length, window, step, "pool"), 0
    count = (length - 1) // step + 1 if step >= window else maximum((length - 1 - window + step) // step, 0) + 1
    if pad:  # a window of padding alone would have neither a maximum nor a mean
        count = minimum(count, (length - pad - 1) // step + 1)
    return count, maximum((count - 1) * step + window - length, 0)


def _theano_pool(count: int) -> Any:
    def pooling(
        input: Operand,
        ws: Any = None,
        ignore_border: bool | None = False,
        stride: Steps | None = None,
        pad: Steps = 0,
        mode: str = "max",
        ds: Any = None,
        st: Steps | None = None,
        padding: Steps | None = None,
    ) -> TensorVariable:
        """`pool` under Theano's keywords and defaults. `ds`, `st` and `padding` are the older names."""
        size = per_axis(ds if ws is None else ws, count, "a pool size")
        steps, pad = st if stride is None else stride, pad if padding is None else padding
        return pool(input, size, steps, pad, mode, bool(ignore_border))

    pooling.__name__ = f"pool_{count}d"
    return pooling


pool_1d, pool_2d, pool_3d = map(_theano_pool, (1, 2, 3))
max_pool_2d = pool_2d
