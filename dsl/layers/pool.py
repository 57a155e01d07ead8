"""Pooling over whole images or groups of features, and upscaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import tensor as T
from ..utils import as_tuple, int_types
from ..variable import TensorVariable
from .base import Incoming, Layer, LayerShape

__all__ = [
    "FeaturePoolLayer",
    "FeatureWTALayer",
    "GlobalPoolLayer",
    "Upscale1DLayer",
    "Upscale2DLayer",
    "Upscale3DLayer",
]

PoolFunction = Callable[..., TensorVariable]


def _winners(x: TensorVariable, axis: int) -> TensorVariable:
    """`x` at its first maximum along `axis`, and zero elsewhere."""
    places = T.shape_padright(T.arange(x.shape[axis]), x.ndim - axis - 1)
    return T.switch(T.eq(places, x.argmax(axis=axis, keepdims=True)), x, 0)


def _pooled(function: PoolFunction, x: TensorVariable, axis: int) -> TensorVariable:
    # The gradient of T.max goes in full to every tie, but a pool passes it back once.
    return _winners(x, axis).sum(axis=axis, dtype=x.dtype) if function is T.max else function(x, axis=axis)


class GlobalPoolLayer(Layer):
    """Reduces all the axes after the second with `pool_function`."""

    def __init__(self, incoming: Incoming, pool_function: PoolFunction = T.mean, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.pool_function = pool_function

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        return input_shape[:2]

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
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

    def __init__(
        self, incoming: Incoming, scale_factor: int | Sequence[int], mode: str = "repeat", **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.scale_factor = as_tuple(scale_factor, self.spatial_axes, int_types)
        self.mode = mode
        if min(self.scale_factor) < 1:
            raise ValueError(f"{self._origin}: scale factors must be at least 1, not {scale_factor}")
        if mode not in ("repeat", "dilate"):
            raise ValueError(f"{self._origin}: mode must be 'repeat' or 'dilate', not {mode!r}")
        if len(self.input_shape) != self.spatial_axes + 2:
            raise self._misfit(f"it takes {self.spatial_axes + 2} axes, but its input has shape {self.input_shape}")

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
