"""Pooling over windows, whole images or groups of features, and upscaling."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .. import tensor as T
from ..tensor import nnet
from ..tensor.convolution import window_count
from ..utils import int_types
from ..variable import TensorVariable
from .axes import Steps, count_spatial_dims, per_spatial_dim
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
    indices = T.shape_padright(T.arange(x.shape[axis]), x.ndim - axis - 1)
    return T.switch(T.eq(indices, x.argmax(axis=axis, keepdims=True)), x, 0)


def _pooled(function: PoolFunction, x: TensorVariable, axis: int) -> TensorVariable:
    # The gradient of T.max goes in full to every tie, but a pool passes it back once.
    return _winners(x, axis).sum(axis=axis, dtype=x.dtype) if function is T.max else function(x, axis=axis)


def pool_output_length(input_length: Any, pool_size: int | None, stride: int, pad: int, ignore_border: bool) -> Any:
    """How many windows lie along one axis, or None if its size is None."""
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
        count_spatial_dims(self, self.spatial_axes)
        self.pool_size = per_spatial_dim(self, pool_size, "pool_size")
        self.stride = self.pool_size if stride is None else per_spatial_dim(self, stride, "stride")
        self.pad = per_spatial_dim(self, pad, "pad", least=0)
        self.ignore_border = ignore_border
        self.mode = self._mode(mode)
        if any(width >= size for width, size in zip(self.pad, self.pool_size, strict=True)):
            raise ValueError(f"{self._origin}: pad={self.pad} must be smaller than pool_size={self.pool_size}")
        _Pool.get_output_shape_for(self, self.input_shape)

    def _mode(self, mode: str) -> str:
        return _checked_mode(self, mode, ("max", "sum", *_AVERAGES))

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        axes = zip(input_shape[2:], self.pool_size, self.stride, self.pad, strict=True)
        sizes = [pool_output_length(*axis, self.ignore_border) for axis in axes]
        if any(isinstance(length, int_types) and length < 1 for length in sizes):
            raise self._misfit(f"a pool of size {self.pool_size} is larger than its image of size {input_shape[2:]}")
        return (*input_shape[:2], *sizes)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return nnet.pool(input, self.pool_size, self.stride, self.pad, self.mode, self.ignore_border)


class Pool2DLayer(_Pool):
    """2D pooling: the maximum, sum or average of each window.

    Maps (batch, channels, height, width) to (batch, channels, ...). With `ignore_border`, a spatial size s becomes
    ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.Pool2DLayer(net, pool_size=2, mode="average_exc_pad")
    >>> net.output_shape
    (None, 3, 4, 4)
    """

    spatial_axes = 2


class Pool1DLayer(_Pool):
    """1D pooling: the maximum, sum or average of each window.

    Maps (batch, channels, length) to (batch, channels, ...). With `ignore_border`, a spatial size s becomes
    ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8))
    >>> net = layers.Pool1DLayer(net, pool_size=2, mode="average_exc_pad")
    >>> net.output_shape
    (None, 3, 4)
    """

    spatial_axes = 1


class Pool3DLayer(_Pool):
    """3D pooling: the maximum, sum or average of each window.

    Maps (batch, channels, depth, height, width) to (batch, channels, ...). With `ignore_border`, a spatial size s
    becomes ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8, 8))
    >>> net = layers.Pool3DLayer(net, pool_size=2, mode="average_exc_pad")
    >>> net.output_shape
    (None, 3, 4, 4, 4)
    """

    spatial_axes = 3


class MaxPool1DLayer(Pool1DLayer):
    """1D max pooling: a `Pool1DLayer` in its default mode.

    Maps (batch, channels, length) to (batch, channels, ...). With `ignore_border`, a spatial size s becomes
    ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8))
    >>> net = layers.MaxPool1DLayer(net, pool_size=2)
    >>> net.output_shape
    (None, 3, 4)
    """


class MaxPool2DLayer(Pool2DLayer):
    """2D max pooling: a `Pool2DLayer` in its default mode.

    Maps (batch, channels, height, width) to (batch, channels, ...). With `ignore_border`, a spatial size s becomes
    ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.MaxPool2DLayer(net, pool_size=2)
    >>> net.output_shape
    (None, 3, 4, 4)
    """


class MaxPool3DLayer(Pool3DLayer):
    """3D max pooling: a `Pool3DLayer` in its default mode.

    Maps (batch, channels, depth, height, width) to (batch, channels, ...). With `ignore_border`, a spatial size s
    becomes ``(s + 2 * pad - pool_size) // stride + 1``. If a window has several equal maxima, the first gets the whole
    gradient.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int or tuple of int
        The size of a window: one number for all spatial dimensions, or one for each.
    stride : int, tuple of int or None, default None
        The step between windows. None means `pool_size`, so that windows do not overlap.
    pad : int or tuple of int, default 0
        The padding on both sides of each spatial dimension. It must be smaller than `pool_size`, and is never taken as
        a maximum.
    ignore_border : bool, default True
        True drops windows that reach past the end. False keeps them, cut short, like PyTorch's ``ceil_mode=True``.
    mode : {"max", "sum", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. "average_inc_pad" counts padding as zeros in the average, and "average_exc_pad" leaves it out.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8, 8))
    >>> net = layers.MaxPool3DLayer(net, pool_size=2)
    >>> net.output_shape
    (None, 3, 4, 4, 4)
    """


class SpatialPyramidPoolingLayer(Layer):
    """Pooling over grids of several resolutions, which gives images of any size a fixed number of features.

    Maps (batch, channels, height, width) to (batch, channels, bins), where bins is the sum of the squares of
    `pool_dims`.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_dims : sequence of int, default (4, 2, 1)
        For each n listed, the image is pooled over a grid of n x n bins.
    mode : {"max", "average_inc_pad", "average_exc_pad"}, default "max"
        The reduction. There is no padding, so the two averages are the same.
    implementation : {"fast", "kaiming"}, default "fast"
        "fast" uses bins of one size at a fixed stride. They may miss the last pixels, and need an image at least as
        large as the grid. "kaiming" uses bins that cover every pixel, like PyTorch's adaptive pooling.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, None, None))
    >>> net = layers.SpatialPyramidPoolingLayer(net)
    >>> net.output_shape
    (None, 3, 21)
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
        count_spatial_dims(self, 2)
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
    """Pooling over all spatial dimensions, which by default is global average pooling.

    Maps (batch, channels, ...) to (batch, channels).

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_function : callable, default T.mean
        A reduction that takes a tensor and the keyword `axis`, such as `T.mean`, `T.max` or `T.sum`. With `T.max`, the
        first of several equal maxima gets the whole gradient.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.GlobalPoolLayer(net)
    >>> net.output_shape
    (None, 3)
    """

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
    """Pooling over groups of consecutive features, which by default is maxout.

    The size of `axis` is divided by `pool_size`, and the other axes are unchanged.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int
        The number of consecutive features in a group. It must divide the size of `axis`.
    axis : int, default 1
        The axis that holds the features.
    pool_function : callable, default T.max
        A reduction that takes a tensor and the keyword `axis`, such as `T.mean`, `T.max` or `T.sum`. With `T.max`, the
        first of several equal maxima gets the whole gradient.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.FeaturePoolLayer(layers.InputLayer((None, 4)), 2)
    >>> x = np.array([[1, 5, 4, 2]], "float32")
    >>> layers.get_output(net, x).eval().tolist()
    [[5.0, 4.0]]
    """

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
    """Winner-take-all: keeps the largest of each group of consecutive features, and zeroes the rest.

    The output has the shape of the input. Of several equal maxima, the first is kept.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    pool_size : int
        The number of consecutive features in a group. It must divide the size of `axis`.
    axis : int, default 1
        The axis that holds the features.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.FeatureWTALayer(layers.InputLayer((None, 4)), 2)
    >>> x = np.array([[1, 5, 4, 2]], "float32")
    >>> layers.get_output(net, x).eval().tolist()
    [[0.0, 5.0, 4.0, 0.0]]
    """

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return _winners(self._grouped(input), self.axis + 1).reshape(input.shape)


class _Upscale(Layer):
    spatial_axes: ClassVar[int]

    def __init__(self, incoming: Incoming, scale_factor: Steps, mode: str = "repeat", **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        count_spatial_dims(self, self.spatial_axes)
        self.scale_factor = per_spatial_dim(self, scale_factor, "scale_factor")
        self.mode = _checked_mode(self, mode, ("repeat", "dilate"))

    def get_output_shape_for(self, input_shape: LayerShape) -> LayerShape:
        pairs = zip(input_shape[2:], self.scale_factor, strict=True)
        return (*input_shape[:2], *(size and size * factor for size, factor in pairs))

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
    """1D upsampling by an integer factor.

    The input has shape (batch, channels, length), and each spatial size is multiplied by its factor.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    scale_factor : int or tuple of int
        One factor for all spatial dimensions, or one for each.
    mode : {"repeat", "dilate"}, default "repeat"
        "repeat" copies each element, which is nearest-neighbour upsampling. "dilate" puts zeros after each element.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8))
    >>> net = layers.Upscale1DLayer(net, 2)
    >>> net.output_shape
    (None, 3, 16)
    """

    spatial_axes = 1


class Upscale2DLayer(_Upscale):
    """2D upsampling by an integer factor.

    The input has shape (batch, channels, height, width), and each spatial size is multiplied by its factor.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    scale_factor : int or tuple of int
        One factor for all spatial dimensions, or one for each.
    mode : {"repeat", "dilate"}, default "repeat"
        "repeat" copies each element, which is nearest-neighbour upsampling. "dilate" puts zeros after each element.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.Upscale2DLayer(net, 2)
    >>> net.output_shape
    (None, 3, 16, 16)
    """

    spatial_axes = 2


class Upscale3DLayer(_Upscale):
    """3D upsampling by an integer factor.

    The input has shape (batch, channels, depth, height, width), and each spatial size is multiplied by its factor.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    scale_factor : int or tuple of int
        One factor for all spatial dimensions, or one for each.
    mode : {"repeat", "dilate"}, default "repeat"
        "repeat" copies each element, which is nearest-neighbour upsampling. "dilate" puts zeros after each element.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8, 8))
    >>> net = layers.Upscale3DLayer(net, 2)
    >>> net.output_shape
    (None, 3, 16, 16, 16)
    """

    spatial_axes = 3
