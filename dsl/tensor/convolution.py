"""Convolution in any number of spatial dimensions.

Images have the shape (batch, channels, *spatial), and filters (output channels, channels / groups, *kernel).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...runtime.values.origin import demanding, located
from ..primitives import Convolution, Extent
from ..variable import TensorVariable
from .operands import Operand, as_shape, as_size, as_tensor_variable, checked_size, extents, promoted
from .shaping import specify_shape

__all__ = [
    "conv1d", "conv2d", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights", "conv2d_transpose", "conv3d", "convolve",
    "convolve_filters", "convolve_transpose", "separable_conv2d",
]  # fmt: skip

Steps = int | Sequence[int]


def per_axis(value: Any, count: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for each of `count` axes, from one for all or from a list."""
    values = list(value) if np.iterable(value) else [value] * count
    if len(values) != count or not all(isinstance(each, int | np.integer) and each >= least for each in values):
        raise ValueError(located(f"{name} must be an integer of at least {least}, or {count} of them, not {value!r}"))
    return tuple(map(int, values))


def window_count(size: TensorVariable, window: Operand, stride: int, subject: str) -> TensorVariable:
    """How many windows fit in an axis of this size. It is an error if none does."""
    with demanding(f"the {subject} must not be larger than the padded image"):
        slack = checked_size(size - window)
    count: TensorVariable = (slack if stride == 1 else slack // stride) + 1
    return count


class _Geometry:
    """The checked options of a convolution of tensors of `rank` dimensions."""

    def __init__(self, rank: int, stride: Steps, padding: Any, dilation: Steps, groups: int, flip: bool) -> None:
        if rank < 3:
            raise TypeError(located(f"a convolution needs batch, channel and spatial dimensions, but got only {rank}"))
        self.strides, self.dilations = (
            per_axis(stride, rank - 2, "a stride"),
            per_axis(dilation, rank - 2, "a dilation"),
        )
        (self.groups,), self.flip = per_axis(groups, 1, "the number of groups"), bool(flip)
        paddings = [padding] * (rank - 2) if isinstance(padding, str) or not np.iterable(padding) else list(padding)
        if len(paddings) != rank - 2:
            raise ValueError(located(f"the padding {padding} does not fit {rank - 2} spatial dimensions"))
        self.paddings = [self._padding(each) for each in paddings]

    @staticmethod
    def _padding(padding: Any) -> str | tuple[int, ...]:
        if not isinstance(padding, str):
            return per_axis(padding, 2, "padding", least=0)
        if padding not in ("valid", "half", "same", "full"):
            raise ValueError(located(f"padding is 'valid', 'half', 'same', 'full' or numbers, not {padding!r}"))
        return (0, 0) if padding == "valid" else padding

    def span(self, axis: int, kernel: TensorVariable) -> TensorVariable:
        return kernel if self.dilations[axis] == 1 else as_size((kernel - 1) * self.dilations[axis] + 1)

    def borders(self, axis: int, kernel: TensorVariable) -> list[TensorVariable]:
        if isinstance(padding := self.paddings[axis], str):
            return [self.span(axis, kernel) - 1 if padding == "full" else self.span(axis, kernel) // 2] * 2
        return [as_size(width) for width in padding]

    def sizes(self, image: Sequence[TensorVariable], filters: Sequence[TensorVariable]) -> list[TensorVariable]:
        """What `Convolution` takes after its tensors, for these spatial sizes."""
        sizes = []
        for axis, (size, kernel) in enumerate(zip(image, filters, strict=True)):
            with demanding("a filter must have a size of at least 1"):
                kernel = checked_size(kernel - 1) + 1
            before, after = self.borders(axis, kernel)
            count = window_count(before + size + after, self.span(axis, kernel), self.strides[axis], "filter")
            sizes += [before, size, kernel, count]
        return sizes

    def grouped(self, x: TensorVariable, axis: int, subject: str) -> TensorVariable:
        if self.groups == 1:
            return x
        with demanding(f"the {subject} must divide evenly into {self.groups} groups"):
            return _with_sizes(x, axis, [Extent(axis)(x) // self.groups * self.groups])

    def op(self, result: str) -> Convolution:
        pads = any(padding != (0, 0) for padding in self.paddings)
        return Convolution(result, self.strides, self.dilations, self.groups, self.flip, pads)


def _with_sizes(x: TensorVariable, first: int, sizes: Sequence[TensorVariable]) -> TensorVariable:
    return specify_shape(x, [None] * first + list(sizes) + [None] * (x.ndim - first - len(sizes)))


def _operands(a: Operand, b: Operand, rank: int | None = None) -> list[TensorVariable]:
    a, b = promoted(a, b)
    if a.ndim != b.ndim or rank not in (None, a.ndim):
        wanted = "the same number of" if rank is None else rank
        raise TypeError(located(f"this convolution takes tensors of {wanted} dimensions, not {a.ndim} and {b.ndim}"))
    return [a, b]


def convolve(
    input: Operand,
    filters: Operand,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """Convolve a batch of images with filters, in any number of spatial dimensions.

    By default this is a true convolution, which flips the kernel. With `flip=False` it is the cross-correlation that
    most other frameworks call convolution.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, *spatial)
        The images, with channels first and one or more spatial dimensions.
    filters : tensor or array of shape (output channels, channels / groups, *kernel)
        The filters.
    stride : int or sequence of int, default 1
        The step between output positions, for all spatial dimensions or for each.
    padding : str, int or sequence, default "valid"
        The zeros added around the input. "valid" adds none. "same" and "half" add `k // 2` on each side, where k is the
        dilated kernel size, so at stride 1 an odd kernel keeps the size and an even one increases it by 1. "full" adds
        `k - 1`. An integer applies to both sides of every spatial dimension. A sequence has one entry for each spatial
        dimension, which may also be a pair (before, after).
    dilation : int or sequence of int, default 1
        The spacing between kernel positions, for all spatial dimensions or for each.
    groups : int, default 1
        The number of independent groups into which the input and output channels are split.
    flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.

    Returns
    -------
    tensor of shape (batch, output channels, *output spatial)
        Each spatial size is `(size + before + after - k) // stride + 1`, where `before` and `after` are the padding and
        `k = dilation * (kernel size - 1) + 1`.

    Examples
    --------
    >>> signal, kernel = np.array([[[1.0, 2.0, 4.0]]]), np.array([[[1.0, -1.0]]])
    >>> T.nnet.convolve(signal, kernel).eval()
    array([[[1., 2.]]])
    >>> T.nnet.convolve(signal, kernel, flip=False).eval()
    array([[[-1., -2.]]])
    """
    image, filters = _operands(input, filters)
    geometry = _Geometry(image.ndim, stride, padding, dilation, groups, flip)
    with demanding("the image must have as many channels as the filters take"):
        image = _with_sizes(image, 1, [Extent(1)(filters) * geometry.groups])
    sizes = geometry.sizes(extents(image)[2:], extents(filters)[2:])
    return geometry.op("output")(image, geometry.grouped(filters, 0, "filters"), *sizes)


def convolve_transpose(
    input: Operand,
    filters: Operand,
    output_size: Operand = None,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """A transposed convolution, which is the gradient of `convolve` with respect to its input.

    The options describe that forward convolution, so a stride upsamples and padding crops the result.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, *spatial)
        Values with the shape of the forward convolution's result.
    filters : tensor or array of shape (channels, output channels / groups, *kernel)
        The filters of the forward convolution. The channels of `input` come first.
    output_size : sequence of int, or integer vector, optional
        The spatial sizes of the result, or its whole shape. With a stride above 1, several sizes are possible. Where a
        size is None, and by default, it is the smallest: `(size - 1) * stride + k - before - after`, for a dilated
        kernel size k and the padding on each side.
    stride : int or sequence of int, default 1
        The stride of the forward convolution.
    padding : str, int or sequence, default "valid"
        The padding of the forward convolution, in any form that `convolve` takes.
    dilation : int or sequence of int, default 1
        The spacing between kernel positions.
    groups : int, default 1
        The number of independent groups into which the input and output channels are split.
    flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.

    Returns
    -------
    tensor of shape (batch, output channels, *output_size)
        Values with the shape of the forward convolution's input.

    Examples
    --------
    >>> T.nnet.convolve_transpose(np.array([[[1.0, 2.0]]]), np.ones((1, 1, 2)), stride=2).eval()
    array([[[1., 1., 2., 2.]]])
    """
    values, filters = _operands(input, filters)
    geometry = _Geometry(values.ndim, stride, padding, dilation, groups, flip)
    kernel = extents(filters)[2:]
    spatial = _spatial([None] * len(kernel) if output_size is None else output_size, len(kernel))
    for axis, count in enumerate(extents(values)[2:]):
        if spatial[axis] is None:
            before, after = geometry.borders(axis, kernel[axis])
            spatial[axis] = (count - 1) * geometry.strides[axis] + geometry.span(axis, kernel[axis]) - before - after
    sizes = geometry.sizes(as_shape(spatial), kernel)
    with demanding("the input must have the shape that convolving the output with these filters gives"):
        values = _with_sizes(values, 1, [Extent(0)(filters), *sizes[3::4]])
    return geometry.op("image")(geometry.grouped(filters, 0, "input's channels"), values, *sizes)


def convolve_filters(
    input: Operand,
    output_grad: Operand,
    filter_size: Operand,
    stride: Steps = 1,
    padding: Any = "valid",
    dilation: Steps = 1,
    groups: int = 1,
    flip: bool = True,
) -> TensorVariable:
    """The gradient of `convolve` with respect to its filters. `T.grad` derives it for you when you train.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, *spatial)
        The images, with channels first and one or more spatial dimensions.
    output_grad : tensor or array of shape (batch, output channels, *output spatial)
        The gradient with respect to the forward convolution's result.
    filter_size : sequence of int, or integer vector
        The kernel size in each spatial dimension.
    stride : int or sequence of int, default 1
        The stride of the forward convolution.
    padding : str, int or sequence, default "valid"
        The padding of the forward convolution, in any form that `convolve` takes.
    dilation : int or sequence of int, default 1
        The spacing between kernel positions.
    groups : int, default 1
        The number of independent groups into which the input and output channels are split.
    flip : bool, default True
        Whether the forward convolution flips the kernel.

    Returns
    -------
    tensor of shape (output channels, channels / groups, *filter_size)
        The gradient, summed over the batch.

    Examples
    --------
    >>> T.nnet.convolve_filters(np.array([[[1.0, 2.0, 4.0]]]), np.ones((1, 1, 2)), [2], flip=False).eval()
    array([[[3., 6.]]])
    """
    image, values = _operands(input, output_grad)
    geometry = _Geometry(image.ndim, stride, padding, dilation, groups, flip)
    sizes = geometry.sizes(extents(image)[2:], as_shape(filter_size, image.ndim - 2))
    with demanding("the gradient must have the shape of the convolution's result"):
        values = _with_sizes(values, 0, [Extent(0)(image), Extent(1)(values), *sizes[3::4]])
    return geometry.op("filters")(
        geometry.grouped(image, 1, "channels"), geometry.grouped(values, 1, "filters"), *sizes
    )


def _spatial(shape: Operand, count: int) -> list[Any]:
    """The last `count` entries of a shape, which may hold None."""
    if isinstance(shape, TensorVariable):
        return [shape[axis] for axis in range(-count, 0)]
    if len(shape) not in (count, count + 2):
        raise ValueError(located(f"the shape {shape} does not fit {count} spatial dimensions"))
    return list(shape[-count:])


def conv1d(
    input: Operand,
    filters: Operand,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """Convolve a batch of sequences with filters. This is `convolve` with Theano's parameter names.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, length)
        The sequences, with channels first.
    filters : tensor or array of shape (output channels, channels / num_groups, kernel size)
        The filters.
    input_shape : sequence of int, optional
        Ignored. The compiler finds the shapes itself.
    filter_shape : sequence of int, optional
        Ignored.
    border_mode : str, int or sequence, default "valid"
        The zero padding: "valid" (none), "same" or "half" (half the kernel size, rounded down, on each side), "full"
        (the kernel size minus 1), or numbers. See `padding` in `convolve`.
    subsample : int or sequence of int, default 1
        The stride, for all spatial dimensions or for each.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    image_shape : sequence of int, optional
        Ignored.
    filter_dilation : int or sequence of int, default 1
        The spacing between kernel positions, for all spatial dimensions or for each.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (batch, output channels, output length)
        See `convolve` for the output size.

    Examples
    --------
    >>> T.nnet.conv1d(np.array([[[1.0, 2.0, 4.0]]]), np.array([[[1.0, -1.0]]])).eval()
    array([[[1., 2.]]])
    """
    image, filters = _operands(input, filters, 3)
    return convolve(image, filters, subsample, border_mode, filter_dilation, num_groups, filter_flip)


def conv2d(
    input: Operand,
    filters: Operand,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """Convolve a batch of images with filters. This is `convolve` with Theano's parameter names.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, height, width)
        The images, with channels first.
    filters : tensor or array of shape (output channels, channels / num_groups, kernel height, kernel width)
        The filters.
    input_shape : sequence of int, optional
        Ignored. The compiler finds the shapes itself.
    filter_shape : sequence of int, optional
        Ignored.
    border_mode : str, int or sequence, default "valid"
        The zero padding: "valid" (none), "same" or "half" (half the kernel size, rounded down, on each side), "full"
        (the kernel size minus 1), or numbers. See `padding` in `convolve`.
    subsample : int or sequence of int, default 1
        The stride, for all spatial dimensions or for each.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    image_shape : sequence of int, optional
        Ignored.
    filter_dilation : int or sequence of int, default 1
        The spacing between kernel positions, for all spatial dimensions or for each.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (batch, output channels, output height, output width)
        See `convolve` for the output size.

    Examples
    --------
    >>> images, filters = np.ones((2, 3, 8, 8)), np.ones((4, 3, 3, 3))
    >>> T.nnet.conv2d(images, filters, border_mode="same", subsample=2).eval().shape
    (2, 4, 4, 4)
    """
    image, filters = _operands(input, filters, 4)
    return convolve(image, filters, subsample, border_mode, filter_dilation, num_groups, filter_flip)


def conv3d(
    input: Operand,
    filters: Operand,
    input_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    image_shape: Any = None,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """Convolve a batch of volumes with filters. This is `convolve` with Theano's parameter names.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, depth, height, width)
        The volumes, with channels first.
    filters : tensor or array of shape (output channels, channels / num_groups, *kernel)
        The filters. The kernel has a depth, a height and a width.
    input_shape : sequence of int, optional
        Ignored. The compiler finds the shapes itself.
    filter_shape : sequence of int, optional
        Ignored.
    border_mode : str, int or sequence, default "valid"
        The zero padding: "valid" (none), "same" or "half" (half the kernel size, rounded down, on each side), "full"
        (the kernel size minus 1), or numbers. See `padding` in `convolve`.
    subsample : int or sequence of int, default 1
        The stride, for all spatial dimensions or for each.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    image_shape : sequence of int, optional
        Ignored.
    filter_dilation : int or sequence of int, default 1
        The spacing between kernel positions, for all spatial dimensions or for each.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (batch, output channels, output depth, output height, output width)
        See `convolve` for the output size.

    Examples
    --------
    >>> T.nnet.conv3d(np.ones((1, 2, 4, 4, 4)), np.ones((5, 2, 3, 3, 3))).eval().shape
    (1, 5, 2, 2, 2)
    """
    image, filters = _operands(input, filters, 5)
    return convolve(image, filters, subsample, border_mode, filter_dilation, num_groups, filter_flip)


def conv2d_grad_wrt_inputs(
    output_grad: Operand,
    filters: Operand,
    input_shape: Operand,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """The gradient of `conv2d` with respect to its input. `T.grad` derives it for you when you train.

    Parameters
    ----------
    output_grad : tensor or array of shape (batch, output channels, output height, output width)
        The gradient with respect to the forward convolution's result.
    filters : tensor or array of shape (output channels, channels / num_groups, kernel height, kernel width)
        The filters of the forward convolution.
    input_shape : sequence of int, or integer vector
        The shape of the forward convolution's input, or only its height and width. A height or width of None means the
        smallest that fits.
    filter_shape : sequence of int, optional
        Ignored.
    border_mode : str, int or sequence, default "valid"
        The padding of the forward convolution, in any form that `conv2d` takes.
    subsample : int or (int, int), default 1
        The stride of the forward convolution.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    filter_dilation : int or (int, int), default 1
        The spacing between kernel positions.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (batch, channels, height, width)
        The gradient.

    Examples
    --------
    >>> T.nnet.conv2d_grad_wrt_inputs(np.ones((1, 4, 3, 3)), np.ones((4, 2, 3, 3)), (1, 2, 5, 5)).eval().shape
    (1, 2, 5, 5)
    """
    values, filters = _operands(output_grad, filters, 4)
    options = subsample, border_mode, filter_dilation, num_groups, filter_flip
    return convolve_transpose(values, filters, input_shape, *options)


def conv2d_transpose(
    input: Operand,
    filters: Operand,
    output_shape: Operand,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    input_dilation: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """A transposed convolution of images. This is `convolve_transpose` with Theano's parameter names.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, height, width)
        The images to upsample.
    filters : tensor or array of shape (channels, output channels / num_groups, kernel height, kernel width)
        The filters. The channels of `input` come first.
    output_shape : sequence of int, or integer vector
        The shape of the result, or only its height and width. A height or width of None means the smallest that fits.
    filter_shape : sequence of int, optional
        Ignored.
    border_mode : str, int or sequence, default "valid"
        The padding of the forward convolution, in any form that `conv2d` takes.
    input_dilation : int or (int, int), default 1
        The upsampling factor, which other frameworks call the stride.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    filter_dilation : int or (int, int), default 1
        The spacing between kernel positions.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (batch, output channels, output height, output width)
        The upsampled images.

    Examples
    --------
    >>> images, filters = np.ones((1, 4, 3, 3)), np.ones((4, 2, 2, 2))
    >>> T.nnet.conv2d_transpose(images, filters, (6, 6), input_dilation=2).eval().shape
    (1, 2, 6, 6)
    """
    options = border_mode, input_dilation, filter_flip, filter_dilation, num_groups
    return conv2d_grad_wrt_inputs(input, filters, output_shape, filter_shape, *options)


def conv2d_grad_wrt_weights(
    input: Operand,
    output_grad: Operand,
    filter_shape: Operand,
    input_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """The gradient of `conv2d` with respect to its filters. `T.grad` derives it for you when you train.

    Parameters
    ----------
    input : tensor or array of shape (batch, channels, height, width)
        The input of the forward convolution.
    output_grad : tensor or array of shape (batch, output channels, output height, output width)
        The gradient with respect to the forward convolution's result.
    filter_shape : sequence of int, or integer vector
        The shape of the filters, or only the kernel's height and width.
    input_shape : sequence of int, optional
        Ignored. The compiler finds the shapes itself.
    border_mode : str, int or sequence, default "valid"
        The padding of the forward convolution, in any form that `conv2d` takes.
    subsample : int or (int, int), default 1
        The stride of the forward convolution.
    filter_flip : bool, default True
        Whether the forward convolution flips the kernel.
    filter_dilation : int or (int, int), default 1
        The spacing between kernel positions.
    num_groups : int, default 1
        The number of independent groups into which the input and output channels are split.

    Returns
    -------
    tensor of shape (output channels, channels / num_groups, kernel height, kernel width)
        The gradient, summed over the batch.

    Examples
    --------
    >>> T.nnet.conv2d_grad_wrt_weights(np.ones((1, 2, 5, 5)), np.ones((1, 4, 3, 3)), (3, 3)).eval().shape
    (4, 2, 3, 3)
    """
    image, values = _operands(input, output_grad, 4)
    options = subsample, border_mode, filter_dilation, num_groups, filter_flip
    return convolve_filters(image, values, _spatial(filter_shape, 2), *options)


def separable_conv2d(
    input: Operand,
    depthwise_filters: Operand,
    pointwise_filters: Operand,
    num_channels: int,
    border_mode: Any = "valid",
    subsample: Steps = 1,
    filter_flip: bool = True,
    filter_dilation: Steps = 1,
) -> TensorVariable:
    """A depthwise separable convolution: filter each channel on its own, then mix the channels at each position.

    The padding, stride, flipping and dilation apply to the first, depthwise step.

    Parameters
    ----------
    input : tensor or array of shape (batch, num_channels, height, width)
        The images, with channels first.
    depthwise_filters : tensor or array of shape (num_channels * multiplier, 1, kernel height, kernel width)
        `multiplier` consecutive filters for each input channel.
    pointwise_filters : tensor or array of shape (output channels, num_channels * multiplier, 1, 1)
        The filters that mix the channels.
    num_channels : int
        The number of input channels.
    border_mode : str, int or sequence, default "valid"
        The zero padding: "valid" (none), "same" or "half" (half the kernel size, rounded down, on each side), "full"
        (the kernel size minus 1), or numbers. See `padding` in `convolve`.
    subsample : int or sequence of int, default 1
        The stride, for all spatial dimensions or for each.
    filter_flip : bool, default True
        Whether to reverse the kernel in each spatial dimension. PyTorch and Keras do not, so pass False to use their
        weights.
    filter_dilation : int or sequence of int, default 1
        The spacing between kernel positions, for all spatial dimensions or for each.

    Returns
    -------
    tensor of shape (batch, output channels, output height, output width)
        See `convolve` for the output size.

    Examples
    --------
    >>> depthwise, pointwise = np.ones((6, 1, 3, 3)), np.ones((4, 6, 1, 1))
    >>> T.nnet.separable_conv2d(np.ones((1, 3, 5, 5)), depthwise, pointwise, num_channels=3).eval().shape
    (1, 4, 3, 3)
    """
    image, filters = _operands(as_tensor_variable(input), depthwise_filters, 4)
    spread = convolve(image, filters, subsample, border_mode, filter_dilation, num_channels, filter_flip)
    return convolve(spread, pointwise_filters)
