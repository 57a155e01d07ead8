"""Pooling over windows, whole images or groups of features, and upscaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import tensor as T
from ..tensor import nnet
from ..tensor.convolution import window_count
from ..utils import int_types
from ..variable import TensorVariable
from .axes import Steps, count_places, per_place
from .base import Incoming, Layer, LayerShape

__all__ = [
    "FeaturePoolLayer",
    "FeatureWTALayer",
    "GlobalPoolLayer",
    "MaxPool1DLayer",
    "MaxPool2DLayer",
    "MaxPool3DLayer",
    "Pool1DLayer",
    "Pool2DLayer",
    "Pool3DLayer",
    "SpatialPyramidPoolingLayer",
    "Upscale1DLayer",
    "Upscale2DLayer",
    "Upscale3DLayer",
]

PoolFunction = Callable[..., TensorVariable]

_AVERAGES = ("average_inc_pad", "average_exc_pad")


def _winners(x: TensorVariable, axis: int) -> TensorVariable:
    """`x` at its first maximum along `axis`, and zero elsewhere."""
    places = T.shape_padright(T.arange(x.shape[axis]), x.ndim - axis - 1)
    return T.switch(T.eq(places, x.argmax(axis=axis, keepdims=True)), x, 0)


def _pooled(function: PoolFunction, x: TensorVariable, axis: int) -> TensorVariable:
    # The gradient of T.max goes in full to every tie, but a pool passes it back once.
    return _winners(x, axis).sum(axis=axis, dtype=x.dtype) if function is T.max else function(x, axis=axis)


def pool_output_length(input_length: Any, pool_size: int | None, stride: int, pad: int, ignore_border: bool) -> Any:
    """How many windows lie along one axis, or None if its length is None."""
    if input_length is None or pool_size is None:
        return None
    length = input_length + 2 * pad
    if ignore_border:
        return (length - pool_size) // stride + 1
    begun = (length - pad - 1) // stride + 1  # before the image's end
    return begun if stride >= pool_size else min(begun, max(0, (length - pool_size - 1) // stride + 1) + 1)


def _checked_mode(layer: Layer, mode: str, modes: Sequence[str]) -> str:
    if mode not in modes:
        raise ValueError(f"{layer._origin}: mode must be one of {', '.join(map(repr, modes))}, not {mode!r}")
    return mode


class _Pool(Layer):
    spatial_axes: ClassVar[int]

    def __init__(
        self,
        incoming: Incoming,
        pool_size: Steps,
        stride: Steps | None = None,
        pad: Steps = 0,
        ignore_border: bool = True,
        mode: str = "max",
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        count_places(self, self.spatial_axes)
        self.pool_size = per_place(self, pool_size, "pool_size")
        self.stride = self.pool_size if stride is None else per_place(self, stride, "stride")
        self.pad = per_place(self, pad, "pad", least=0)
        self.ignore_border = ignore_border
        self.mode = self._mode(mode)
        if any(width >= size for width, size in zip(self.pad, self.pool_size, strict=True)):
            raise ValueError(f"{self._origin}: pad={self.pad} must be smaller than pool_size={self.pool_size}")
        _Pool.get_output_shape_for(self, self.input_shape)

    def _mode(self, mode: str) -> str:
        return _checked_mode(self, mode, ("max", "sum", *_AVERAGES))

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        axes = zip(input_shape[2:], self.pool_size, self.stride, self.pad, strict=True)
        places = [pool_output_length(*axis, self.ignore_border) for axis in axes]
        if any(isinstance(length, int_types) and length < 1 for length in places):
            raise self._misfit(f"a pool of size {self.pool_size} is larger than its image of size {input_shape[2:]}")
        return (*input_shape[:2], *places)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return nnet.pool(input, self.pool_size, self.stride, self.pad, self.mode, self.ignore_border)


class Pool2DLayer(_Pool):
    """Reduces windows of `pool_size` on (batch, channels, height, width). By default they do not overlap.

    `mode` is "max", "sum", "average_inc_pad" or "average_exc_pad". Without `ignore_border`, windows that reach past the
    end are cut short instead of dropped. A window passes its gradient to its first maximum only.
    """

    spatial_axes = 2


class Pool1DLayer(_Pool):
    """As `Pool2DLayer`, along one axis."""

    spatial_axes = 1


class Pool3DLayer(_Pool):
    """As `Pool2DLayer`, along three axes."""

    spatial_axes = 3


class MaxPool1DLayer(Pool1DLayer):
    """A `Pool1DLayer` in its default mode."""


class MaxPool2DLayer(Pool2DLayer):
    """A `Pool2DLayer` in its default mode."""


class MaxPool3DLayer(Pool3DLayer):
    """A `Pool3DLayer` in its default mode."""


class SpatialPyramidPoolingLayer(Layer):
    """Pools images of any size over a grid of n x n bins for each n in `pool_dims`, to (batch, channels, bins).

    The bins of `implementation` "fast" have one size and may miss the last pixels. Those of "kaiming" cover them all.
    """

    def __init__(
        self,
        incoming: Incoming,
        pool_dims: Sequence[int] = (4, 2, 1),
        mode: str = "max",
        implementation: str = "fast",
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        count_places(self, 2)
        if not len(pool_dims) or min(pool_dims) < 1:
            raise ValueError(f"{self._origin}: pool_dims must list positive numbers of bins, not {pool_dims}")
        if implementation not in ("fast", "kaiming"):
            raise ValueError(f"{self._origin}: implementation is 'fast' or 'kaiming', not {implementation!r}")
        self.pool_dims = pool_dims
        self.mode = _checked_mode(self, mode, ("max", *_AVERAGES))
        self.implementation = implementation

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return (*input_shape[:2], sum(bins * bins for bins in self.pool_dims))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        grids = [self._binned(self._binned(input, 3, bins), 2, bins) for bins in self.pool_dims]
        return T.concatenate([grid.flatten(3) for grid in grids], axis=2)

    def _binned(self, x: TensorVariable, axis: int, bins: int) -> TensorVariable:
        length = x.shape[axis]
        if self.implementation == "fast":
            stride = window_count(length, bins, bins, "number of bins")
            parts = [slice(i * stride, i * stride + (length + bins - 1) // bins) for i in range(bins)]
        else:
            parts = [slice(i * length // bins, ((i + 1) * length + bins - 1) // bins) for i in range(bins)]
        function = T.max if self.mode == "max" else T.mean
        return T.stack([_pooled(function, x[(slice(None),) * axis + (part,)], axis) for part in parts], axis)


class GlobalPoolLayer(Layer):
    """Reduces all the axes after the second with `pool_function`."""

    def __init__(self, incoming: Incoming, pool_function: PoolFunction = T.mean, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.pool_function = pool_function

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return input_shape[:2]

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        if self.pool_function in (T.mean, T.sum):
            return self.pool_function(input, axis=tuple(range(2, input.ndim)))
        return _pooled(self.pool_function, input.flatten(3), 2)


class _FeatureGroups(Layer):
    """A layer that splits `axis` into groups of `pool_size` neighbours."""

    def __init__(self, incoming: Incoming, pool_size: int, axis: int = 1, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.pool_size = pool_size
        self.axis = self._axis(axis, self.input_shape)
        features = self.input_shape[self.axis]
        if pool_size < 1 or (features is not None and features % pool_size):
            raise self._misfit(f"{features} features do not split into groups of {pool_size}")

    def _grouped(self, x: TensorVariable) -> TensorVariable:
        shape: list[Any] = [x.shape[axis] for axis in range(x.ndim)]
        shape[self.axis : self.axis + 1] = [shape[self.axis] // self.pool_size, self.pool_size]
        return x.reshape(shape)


class FeaturePoolLayer(_FeatureGroups):
    """Reduces each group of `pool_size` neighbours along `axis` with `pool_function`. By default this is maxout."""

    def __init__(
        self, incoming: Incoming, pool_size: int, axis: int = 1, pool_function: PoolFunction = T.max, **kwargs: Any
    ) -> None:
        super().__init__(incoming, pool_size, axis, **kwargs)
        self.pool_function = pool_function

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        features = input_shape[self.axis]
        return (*input_shape[: self.axis], features and features // self.pool_size, *input_shape[self.axis + 1 :])

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return _pooled(self.pool_function, self._grouped(input), self.axis + 1)


class FeatureWTALayer(_FeatureGroups):
    """Keeps the largest of each group of `pool_size` neighbours along `axis`, and sets the others to zero."""

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return _winners(self._grouped(input), self.axis + 1).reshape(input.shape)


class _Upscale(Layer):
    spatial_axes: ClassVar[int]

    def __init__(self, incoming: Incoming, scale_factor: Steps, mode: str = "repeat", **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        count_places(self, self.spatial_axes)
        self.scale_factor = per_place(self, scale_factor, "scale_factor")
        self.mode = _checked_mode(self, mode, ("repeat", "dilate"))

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        pairs = zip(input_shape[2:], self.scale_factor, strict=True)
        return (*input_shape[:2], *(extent and extent * factor for extent, factor in pairs))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        factors = (1, 1, *self.scale_factor)
        if self.mode == "dilate":
            canvas = T.zeros([input.shape[axis] * factor for axis, factor in enumerate(factors)], input.dtype)
            return T.set_subtensor(canvas[tuple(slice(None, None, factor) for factor in factors)], input)
        for axis, factor in enumerate(factors):
            if factor > 1:
                input = T.repeat(input, factor, axis=axis)
        return input


class Upscale1DLayer(_Upscale):
    """Stretches the last axis by `scale_factor`: mode "repeat" copies each element, and "dilate" adds zeros."""

    spatial_axes = 1


class Upscale2DLayer(_Upscale):
    """As `Upscale1DLayer`, for the last two axes."""

    spatial_axes = 2


class Upscale3DLayer(_Upscale):
    """As `Upscale1DLayer`, for the last three axes."""

    spatial_axes = 3
