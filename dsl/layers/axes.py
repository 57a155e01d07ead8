"""Options, parameters and noise that go with some axes of a layer's input."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .. import tensor as T
from ..utils import as_tuple, int_types
from ..variable import TensorVariable
from .base import Layer

Axes = str | int | Iterable[int]
Steps = int | Sequence[int]


def count_spatial_dims(layer: Layer, wanted: int | None) -> int:
    """How many axes of the layer's input follow the batch and the channels. There must be `wanted`, or else any."""
    count = len(layer.input_shape) - 2
    if count < 1 or wanted not in (None, count):
        dimensions = {1: "length", 2: "height, width", 3: "depth, height, width"}.get(wanted or 0, "...")
        raise layer._misfit(f"it takes (batch, channels, {dimensions}), but its input has shape {layer.input_shape}")
    return count


def per_spatial_dim(layer: Layer, value: Steps, name: str, least: int = 1) -> tuple[int, ...]:
    """An option as one integer for each axis after the channels."""
    try:
        values = as_tuple(value, len(layer.input_shape) - 2, int_types)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{layer._origin}: for {name}, {error}") from None
    if min(values) < least:
        raise ValueError(f"{layer._origin}: {name} must be at least {least}, not {value}")
    return tuple(map(int, values))


def resolve_axes(layer: Layer, axes: Axes) -> tuple[int, ...]:
    """Axes of the layer's input, none negative. "auto" is all but the second, which holds units or channels."""
    every = range(len(layer.input_shape))
    if not isinstance(axes, str):
        chosen = [axes] if isinstance(axes, int | np.integer) else axes
        return tuple(layer._axis(axis, layer.input_shape) for axis in chosen)
    if axes not in ("auto", "all"):
        raise ValueError(f"{layer._origin}: axes must be 'auto', 'all' or numbers, not {axes!r}")
    return tuple(axis for axis in every if axes == "all" or axis != 1)


def unshared_shape(layer: Layer, shared_axes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a parameter that has one value for each position on the other axes."""
    shape = tuple(size for axis, size in enumerate(layer.input_shape) if axis not in shared_axes)
    if None in shape:
        raise layer._misfit(f"of its input shape {layer.input_shape}, only axes {shared_axes} may be None")
    return shape


def spread(param: TensorVariable, ndim: int, shared_axes: tuple[int, ...]) -> TensorVariable:
    """A parameter of `unshared_shape`, ready to broadcast against an input of `ndim` axes."""
    own = iter(range(param.ndim))
    return param.dimshuffle(["x" if axis in shared_axes else next(own) for axis in range(ndim)])


def uniform_like(layer: Any, input: TensorVariable, shared_axes: tuple[int, ...], **options: Any) -> TensorVariable:
    """Draws from the layer's stream, one for each element of `input` but shared along `shared_axes`."""
    shape = [1 if axis in shared_axes else input.shape[axis] for axis in range(input.ndim)]
    pattern = [axis in shared_axes or input.broadcastable[axis] for axis in range(input.ndim)]
    return T.patternbroadcast(layer._srng.uniform(shape, **options), pattern)
