"""Layers that rearrange their input."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import tensor as T
from ..utils import as_tuple, int_types
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape

__all__ = [
    "DimshuffleLayer",
    "FlattenLayer",
    "PadLayer",
    "ReshapeLayer",
    "SliceLayer",
    "dimshuffle",
    "flatten",
    "pad",
    "reshape",
]

Width = int | Sequence[int | Sequence[int]]


class FlattenLayer(Layer):
    """Flattens the trailing axes into one.

    By default it maps (batch, ...) to (batch, features). `flatten` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    outdim : int, default 2
        The number of axes of the output. The first ``outdim - 1`` axes are kept.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.FlattenLayer(net)
    >>> net.output_shape
    (None, 192)
    """

    def __init__(self, incoming: Incoming, outdim: int = 2, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        if outdim < 1:
            raise self._misfit(f"outdim must be at least 1, not {outdim}")
        self.outdim = outdim

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        joined = input_shape[self.outdim - 1 :]
        return (*input_shape[: self.outdim - 1], None if None in joined else math.prod(joined))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input.flatten(self.outdim)


class ReshapeLayer(Layer):
    """Gives the input another shape, with the elements in the same row-major order.

    `reshape` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    shape : tuple
        The shape of the output, including the batch axis (unlike in Keras). Each entry is a positive integer, a scalar
        expression, ``[i]`` for the size of the input's axis i, or at most once -1 for the size that remains.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.ReshapeLayer(net, ([0], [1], -1))
    >>> net.output_shape
    (None, 3, 64)
    """

    def __init__(self, incoming: Incoming, shape: Iterable[int | list[int] | TensorVariable], **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.shape: tuple[Any, ...] = tuple(shape)
        for entry in self.shape:
            match entry:
                case int() | np.integer() if entry > 0 or entry == -1:
                    pass
                case list([int() | np.integer() as axis]) if axis >= 0:
                    pass
                case TensorVariable(ndim=0):
                    pass
                case _:
                    raise self._misfit(f"a size is a positive integer, -1, [axis] or a scalar, not {entry!r}")
        if self.shape.count(-1) > 1:
            raise self._misfit(f"only one size can be -1, but the shape is {self.shape}")
        self.get_output_shape_for(self.input_shape)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        input_shape = tuple(None if isinstance(size, TensorVariable) else size for size in input_shape)
        shape: list[int | None] = []
        # An open axis that is carried over drops out of the count on both sides.
        before, after = list(input_shape), []
        for entry in self.shape:
            if isinstance(entry, list):
                axis = self._axis(entry[0], input_shape)
                shape.append(input_shape[axis])
                if before[axis] is None:
                    before[axis] = 1
                    continue
            else:
                shape.append(None if isinstance(entry, TensorVariable) else int(entry))
            after.append(shape[-1])
        if None in before or None in after:
            return tuple(None if size == -1 else size for size in shape)
        left, remainder = divmod(math.prod(before), math.prod(size for size in after if size and size > 0))
        if remainder or (left != 1 and -1 not in shape):
            raise self._misfit(f"an input of shape {input_shape} cannot be reshaped to {self.shape}")
        return tuple(left if size == -1 else size for size in shape)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        shape = [input.shape[entry[0]] if isinstance(entry, list) else entry for entry in self.shape]
        if -1 in self.shape and not any(isinstance(entry, TensorVariable) for entry in self.shape):
            # Axes that are carried over cancel, so that the rest is known for an empty batch too.
            carried = [entry[0] for entry in self.shape if isinstance(entry, list)]
            if carried and len(set(carried)) == len(carried):
                others = math.prod(input.shape[axis] for axis in range(input.ndim) if axis not in carried)
                fixed = math.prod(entry for entry in self.shape if isinstance(entry, int_types) and entry > 0)
                shape[self.shape.index(-1)] = others // fixed
        return input.reshape(shape)


class DimshuffleLayer(Layer):
    """Permutes axes, and adds or removes axes of size 1.

    It does the work of PyTorch's `permute`, `unsqueeze` and `squeeze`. `dimshuffle` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pattern : tuple of int or "x"
        For each axis of the output, the input axis that it comes from (counted from 0, the batch axis), or "x" for a
        new axis of size 1. An input axis that is left out must have size 1.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 10, 4))
    >>> net = layers.DimshuffleLayer(net, (0, 2, 1, "x"))
    >>> net.output_shape
    (None, 4, 10, 1)
    """

    def __init__(self, incoming: Incoming, pattern: Iterable[int | str], **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.pattern: tuple[Any, ...] = tuple(pattern)
        axes = [entry for entry in self.pattern if entry != "x"]
        if not all(isinstance(axis, int_types) and axis >= 0 for axis in axes) or len(set(axes)) < len(axes):
            raise self._misfit(f"a pattern holds 'x' and distinct axes from 0 up, unlike {self.pattern}")
        self.get_output_shape_for(self.input_shape)

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        for axis, size in enumerate(input_shape):
            if axis not in self.pattern and size not in (1, None):
                raise self._misfit(f"the pattern {self.pattern} drops axis {axis} of {input_shape}, which is not 1")
        return tuple(1 if entry == "x" else input_shape[self._axis(entry, input_shape)] for entry in self.pattern)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        dropped = [axis for axis in range(input.ndim) if axis not in self.pattern]
        return T.addbroadcast(input, *dropped).dimshuffle(self.pattern)


class PadLayer(Layer):
    """Pads the trailing axes with a constant.

    Each padded axis grows by the widths on its two sides. `pad` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    width : int or sequence
        One width for both sides of all padded axes, or for each padded axis, first to last, a width or a (before,
        after) pair. No width may be negative.
    val : float, default 0
        The value to pad with.
    batch_ndim : int, default 2
        The number of leading axes that are not padded. The default skips the batch and the channels.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.PadLayer(net, [1, (0, 3)])
    >>> net.output_shape
    (None, 3, 10, 11)
    """

    def __init__(self, incoming: Incoming, width: Width, val: float = 0, batch_ndim: int = 2, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.width = width
        self.val = val
        self.batch_ndim = batch_ndim

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        margins = _margins(self.width, len(input_shape), self.batch_ndim)
        return tuple(
            None if size is None else size + sum(pair) for size, pair in zip(input_shape, margins, strict=True)
        )

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return padded(input, self.width, self.val, self.batch_ndim)


def padded(x: TensorVariable, width: Width, val: float = 0, batch_ndim: int = 1) -> TensorVariable:
    """The expression `x`, padded as by a `PadLayer`."""
    return T.pad(x, _margins(width, x.ndim, batch_ndim), constant_values=val)


def _margins(width: Width, ndim: int, batch_ndim: int) -> list[tuple[int, int]]:
    pairs = [as_tuple(each, 2, int_types) for each in as_tuple(width, ndim - batch_ndim)]
    if any(margin < 0 for pair in pairs for margin in pair):
        raise ValueError(f"padding cannot be negative, but the width is {width}")
    return [(0, 0)] * batch_ndim + [(int(before), int(after)) for before, after in pairs]


class SliceLayer(Layer):
    """Indexes or slices the input along one axis.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    indices : int or slice
        An integer picks one entry and removes the axis. A slice keeps the axis.
    axis : int, default -1
        The axis to index.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 10, 4))
    >>> net = layers.SliceLayer(net, -1, axis=1)
    >>> net.output_shape
    (None, 4)
    """

    def __init__(self, incoming: Incoming, indices: int | slice, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.slice = indices
        self.axis = axis

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        axis = self._axis(self.axis, input_shape)
        size = input_shape[axis]
        if isinstance(self.slice, slice):
            bounds = (size, self.slice.start or 0, self.slice.stop or 0, self.slice.step or 1)
            known = all(isinstance(bound, int_types) for bound in bounds)
            return (*input_shape[:axis], len(range(size)[self.slice]) if known else None, *input_shape[axis + 1 :])
        if size is not None and isinstance(self.slice, int_types) and not -size <= self.slice < size:
            raise self._misfit(f"index {self.slice} is outside axis {axis} of {input_shape}")
        return (*input_shape[:axis], *input_shape[axis + 1 :])

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return input[(slice(None),) * (self.axis % input.ndim) + (self.slice,)]


flatten = FlattenLayer
reshape = ReshapeLayer
dimshuffle = DimshuffleLayer
pad = PadLayer
