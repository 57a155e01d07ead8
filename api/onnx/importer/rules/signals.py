"""Fourier transforms, as products with a matrix of sines and cosines. They take n * n work for n points."""

from __future__ import annotations

import math

from ....codegen.ir.index import Size
from ....dsl import tensor as T
from ....dsl.primitives.windows import windows
from ....dsl.tensor.convolution import window_count
from ....dsl.tensor.operands import axis_index
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported
from ..sizes import FreeSizes
from .shaping import padded


def _transform(sizes: FreeSizes, x: Tensor, length: Size, count: Size, sign: int) -> Tensor:
    """The first `count` frequencies of `length` points. The last two axes are the points and their parts."""
    if (parts := sizes.shape(x)[-1]) not in (1, 2):
        raise Unsupported("the last size of its input must be fixed, at 1 or 2")
    points, frequencies, period = sizes.scalars([sizes.shape(x)[-2], count, length])
    turns = T.cast(T.outer(T.arange(points), T.arange(frequencies)) % period, "float64") / T.cast(period, "float64")
    cos, sin = (T.cast(wave(sign * math.tau * turns), x.dtype) for wave in (T.cos, T.sin))
    rotations = [T.stack([cos, sin], -1), T.stack([-sin, cos], -1)]
    return T.add(*(T.tensordot(x[..., part], rotations[part], 1) for part in range(1 if parts == 1 else 2)))


def dft(
    context: Context,
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    sizes = context.sizes
    if isinstance(axis, Tensor):
        (axis,) = sizes.integers(axis)
    axis = axis_index((1 if context.node.opset < 20 else -2) if axis is None else axis, x.ndim)
    x, given = T.moveaxis(x, axis, -2), sizes.shape(x)[axis]
    is_half_spectrum = bool(inverse and onesided)
    length = sizes.value(dft_length) if dft_length is not None else 2 * (given - 1) if is_half_spectrum else given
    half = sizes.apply("floordiv", length, 2) + 1
    x = padded(sizes, x, [(0, (half if is_half_spectrum else length) - given), (0, 0)])
    if is_half_spectrum:  # each frequency also stands for its conjugate, unless that is itself
        frequency = T.arange(sizes.scalar(half))[:, None]
        x = T.switch(T.eq(2 * frequency % sizes.scalar(length), 0), x, 2 * x)
    y = _transform(sizes, x, length, half if onesided and not inverse else length, 1 if inverse else -1)
    y = y / T.cast(sizes.scalar(length), y.dtype) if inverse else y
    return T.moveaxis(y[..., :1] if is_half_spectrum else y, -2, axis)


def stft(
    context: Context,
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    sizes, (step,) = context.sizes, context.sizes.integers(frame_step)
    x = x if x.ndim == 3 else T.expand_dims(x, -1)
    length = sizes.shape(window)[0] if window is not None else sizes.value(frame_length)  # type: ignore[arg-type]
    count = window_count(T.extents(x)[1], sizes.scalar(length), step, "frame")
    frames = windows(x, 1, 0, (step, 1), (count, sizes.scalar(length)))
    frames = frames if window is None else frames * window[:, None]
    return _transform(sizes, frames, length, sizes.apply("floordiv", length, 2) + 1 if onesided else length, -1)


RULES: dict[str, Rule] = {"DFT": dft, "STFT": stft}
