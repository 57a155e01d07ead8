"""Pooling over the last axes of a tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...runtime.values.dtypes import is_float, kind_of
from ...runtime.values.origin import located
from ..primitives import Extent, Iota, Pool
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
    """Reduce sliding windows over the last axes of a tensor to their maximum, sum or mean.

    Parameters
    ----------
    input : tensor or array of shape (..., *spatial)
        The values. Leading axes, such as batch and channels, are kept.
    size : tuple of int
        The window size in each pooled axis. The last `len(size)` axes are pooled.
    stride : int or sequence of int, optional
        The step between windows. The default is the window size, so that windows do not overlap.
    pad : int or sequence of int, default 0
        The padding on both sides of each pooled axis. It must be smaller than the window.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros, and "average_exc_pad" leaves it out. "max" ignores
        padding, and passes the gradient only to the first maximum of each window.
    ignore_border : bool, default True
        Whether to drop a window that reaches past the end. If False, it is cut short instead, as with PyTorch's
        `ceil_mode=True`.

    Returns
    -------
    tensor of shape (..., *output spatial)
        With `ignore_border`, an axis of size n becomes `(n + 2 * pad - size) // stride + 1`.

    Examples
    --------
    >>> x = np.array([1.0, 3.0, 2.0, 4.0, 5.0])
    >>> T.nnet.pool(x, (2,)).eval()
    array([3., 4.])
    >>> T.nnet.pool(x, (2,), mode="average_exc_pad", ignore_border=False).eval()
    array([2., 3., 5.])
    """
    if mode not in _MODES:
        raise ValueError(located(f"a pool's mode is one of {', '.join(_MODES)}, not {mode!r}"))
    x = floating(input) if mode.startswith("average") else as_tensor_variable(input)
    if not np.iterable(size) or not 0 < len(size) <= x.ndim:
        raise TypeError(
            located(f"the pool size {size} must be a tuple of 1 to {x.ndim} sizes, for the last axes of {x}")
        )
    size, pads = per_axis(size, len(size), "a pool size"), per_axis(pad, len(size), "padding", least=0)
    strides = size if stride is None else per_axis(stride, len(size), "a stride")
    if any(width >= window for width, window in zip(pads, size, strict=True)):
        raise ValueError(located(f"the padding {pads} must be smaller than the pool size {size}"))

    counts, borders, divisors = [], [(0, 0)] * (x.ndim - len(size)), []
    for axis, window, step, width in zip(range(x.ndim - len(size), x.ndim), size, strides, pads, strict=True):
        axis_size = Extent(axis)(x)
        count, after = _windows_along(axis_size + 2 * width, window, step, width, ignore_border)
        counts.append(count)
        borders.append((width, after + width))
        starts = shape_padright(Iota()(count) * step, x.ndim - 1 - axis)
        low, high = (width, axis_size + width) if mode == "average_exc_pad" else (0, axis_size + 2 * width)
        divisors.append(cast(minimum(starts + window, high) - maximum(starts, low), x.dtype))

    lowest = -math.inf if is_float(x.dtype) else np.iinfo(x.dtype).min if kind_of(x.dtype) == "i" else 0
    x = joining.pad(x, borders, constant_values=lowest if mode == "max" else 0)
    result = Pool("max" if mode == "max" else "sum", size, strides)(x, *counts)
    if not mode.startswith("average"):
        return result
    if ignore_border and (mode == "average_inc_pad" or not any(pads)):
        return result / cast(math.prod(size), x.dtype)
    return result / math.prod(divisors[1:], start=divisors[0])


def _windows_along(
    axis_size: TensorVariable, window: int, step: int, pad: int, ignore_border: bool
) -> tuple[TensorVariable, Any]:
    """How many windows there are, and how far the last one reaches past the end."""
    if ignore_border:
        return window_count(axis_size, window, step, "pool"), 0
    count = (axis_size - 1) // step + 1 if step >= window else maximum((axis_size - 1 - window + step) // step, 0) + 1
    if pad:  # a window of padding alone would have neither a maximum nor a mean
        count = minimum(count, (axis_size - pad - 1) // step + 1)
    return count, maximum((count - 1) * step + window - axis_size, 0)


def pool_1d(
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
    """Pool over the last axis. This is `pool` with Theano's parameter names and defaults.

    Parameters
    ----------
    input : tensor or array of shape (..., length)
        The sequences.
    ws : int or sequence of int, optional
        The window size, for all pooled axes or for each. Either this or `ds` must be given.
    ignore_border : bool, default False
        Whether to drop a window that reaches past the end. By default it is kept and cut short, unlike in `pool`,
        PyTorch and Keras.
    stride : int or sequence of int, optional
        The step between windows. The default is the window size, so that windows do not overlap.
    pad : int or sequence of int, default 0
        The padding on both sides of each pooled axis. It must be smaller than the window.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction, as in `pool`.
    ds : int or sequence of int, optional
        An older name for `ws`.
    st : int or sequence of int, optional
        An older name for `stride`.
    padding : int or sequence of int, optional
        An older name for `pad`.

    Returns
    -------
    tensor of shape (..., output length)
        One value for each window.

    Examples
    --------
    >>> T.nnet.pool_1d(np.array([1.0, 3.0, 2.0, 4.0, 5.0]), 2).eval()
    array([3., 4., 5.])
    """
    return _theano_pool(1, input, ws, ignore_border, stride, pad, mode, ds, st, padding)


def pool_2d(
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
    """Pool over the last two axes. This is `pool` with Theano's parameter names and defaults.

    `max_pool_2d` is another name for it.

    Parameters
    ----------
    input : tensor or array of shape (..., height, width)
        The images.
    ws : int or sequence of int, optional
        The window size, for all pooled axes or for each. Either this or `ds` must be given.
    ignore_border : bool, default False
        Whether to drop a window that reaches past the end. By default it is kept and cut short, unlike in `pool`,
        PyTorch and Keras.
    stride : int or sequence of int, optional
        The step between windows. The default is the window size, so that windows do not overlap.
    pad : int or sequence of int, default 0
        The padding on both sides of each pooled axis. It must be smaller than the window.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction, as in `pool`.
    ds : int or sequence of int, optional
        An older name for `ws`.
    st : int or sequence of int, optional
        An older name for `stride`.
    padding : int or sequence of int, optional
        An older name for `pad`.

    Returns
    -------
    tensor of shape (..., output height, output width)
        One value for each window.

    Examples
    --------
    >>> T.nnet.pool_2d(np.arange(16.0).reshape(4, 4), (2, 2)).eval()
    array([[ 5.,  7.],
           [13., 15.]])
    """
    return _theano_pool(2, input, ws, ignore_border, stride, pad, mode, ds, st, padding)


def pool_3d(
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
    """Pool over the last three axes. This is `pool` with Theano's parameter names and defaults.

    Parameters
    ----------
    input : tensor or array of shape (..., depth, height, width)
        The volumes.
    ws : int or sequence of int, optional
        The window size, for all pooled axes or for each. Either this or `ds` must be given.
    ignore_border : bool, default False
        Whether to drop a window that reaches past the end. By default it is kept and cut short, unlike in `pool`,
        PyTorch and Keras.
    stride : int or sequence of int, optional
        The step between windows. The default is the window size, so that windows do not overlap.
    pad : int or sequence of int, default 0
        The padding on both sides of each pooled axis. It must be smaller than the window.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction, as in `pool`.
    ds : int or sequence of int, optional
        An older name for `ws`.
    st : int or sequence of int, optional
        An older name for `stride`.
    padding : int or sequence of int, optional
        An older name for `pad`.

    Returns
    -------
    tensor of shape (..., output depth, output height, output width)
        One value for each window.

    Examples
    --------
    >>> T.nnet.pool_3d(np.ones((1, 3, 4, 4, 5)), 2, ignore_border=True).eval().shape
    (1, 3, 2, 2, 2)
    """
    return _theano_pool(3, input, ws, ignore_border, stride, pad, mode, ds, st, padding)


def _theano_pool(
    rank: int,
    input: Operand,
    ws: Any,
    ignore_border: bool | None,
    stride: Steps | None,
    pad: Steps,
    mode: str,
    ds: Any,
    st: Steps | None,
    padding: Steps | None,
) -> TensorVariable:
    size = per_axis(ds if ws is None else ws, rank, "a pool size")
    steps, pad = st if stride is None else stride, pad if padding is None else padding
    return pool(input, size, steps, pad, mode, bool(ignore_border))


max_pool_2d = pool_2d
