"""The many interfaces that convolution and pooling had in Theano. All run on the ordinary ops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..dsl import tensor as T
from ..dsl.layers.conv import conv_output_length
from ..dsl.pickling import Versioned
from ..dsl.primitives.windows import windows
from ..dsl.tensor import nnet
from ..dsl.tensor.convolution import window_count
from ..dsl.tensor.operands import Operand
from ..dsl.utils import as_tuple
from ..dsl.variable import TensorVariable
from ..runtime.values.origin import demanding, located
from .modules import Names


@dataclass
class AbstractConv(Versioned):
    """Theano's op of that name, called with (image, filters). The shape hints have no effect."""

    imshp: Any = None
    kshp: Any = None
    border_mode: Any = "valid"
    subsample: Any = 1
    filter_flip: bool = True
    filter_dilation: Any = 1
    num_groups: int = 1

    def __call__(self, *operands: Operand) -> TensorVariable:
        options = self.subsample, self.border_mode, self.filter_dilation, self.num_groups, self.filter_flip
        return self._apply(operands, options)

    def _apply(self, operands: tuple[Operand, ...], options: tuple[Any, ...]) -> TensorVariable:
        image, filters = operands
        return nnet.convolve(image, filters, *options)


class AbstractConv_gradInputs(AbstractConv):
    """Called with (filters, the result's gradient, the image's spatial size)."""

    def _apply(self, operands: tuple[Operand, ...], options: tuple[Any, ...]) -> TensorVariable:
        filters, gradient, size = operands
        return nnet.convolve_transpose(gradient, filters, size, *options)


class AbstractConv_gradWeights(AbstractConv):
    """Called with (image, the result's gradient, the filters' spatial size)."""

    def _apply(self, operands: tuple[Operand, ...], options: tuple[Any, ...]) -> TensorVariable:
        image, gradient, size = operands
        return nnet.convolve_filters(image, gradient, size, *options)


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, filter_dilation: Any = None
) -> tuple[Any, ...]:
    """The shape of a convolution's result, with None where a length that it needs is None."""
    count = len(subsample)
    pads = [border_mode] * count if isinstance(border_mode, str) else as_tuple(border_mode, count)
    lengths: list[Any] = []
    for axis, (pad, stride, gap) in enumerate(zip(pads, subsample, as_tuple(filter_dilation or 1, count), strict=True)):
        length, kernel_size = image_shape[2 + axis], kernel_shape[2 + axis]
        if length is None or kernel_size is None:
            lengths.append(None)
            continue
        span = (kernel_size - 1) * gap + 1
        zeros = {"valid": 0, "half": span // 2, "full": span - 1}[pad] if isinstance(pad, str) else pad
        lengths.append(conv_output_length(length + sum(as_tuple(zeros, 2)), span, stride))
    return (image_shape[0], kernel_shape[0], *lengths)


def oldest_conv2d(
    input: Operand,
    filters: Operand,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = 1,
    **tuning: Any,
) -> TensorVariable:
    """`nnet.conv.conv2d`, whose other keywords only tuned its loops."""
    if unknown := set(tuning) - {"openmp", "unroll_batch", "unroll_kern", "unroll_patch", "verbose", "version"}:
        raise TypeError(located(f"nnet.conv.conv2d has no keyword {min(unknown)!r}; nnet.conv2d has more"))
    return nnet.convolve(input, filters, subsample, border_mode)


def signal_conv2d(input: Operand, filters: Operand, *arguments: Any, **options: Any) -> TensorVariable:
    """`signal.conv.conv2d`: an image or a stack of them, with a filter or a stack of them."""
    images, kernels = T.as_tensor_variable(input), T.as_tensor_variable(filters)
    if {images.ndim, kernels.ndim} - {2, 3}:
        raise TypeError(located(f"signal.conv.conv2d takes 2 or 3 dimensions, not {images.ndim} and {kernels.ndim}"))
    stacks = [T.expand_dims(T.shape_padleft(x, 3 - x.ndim), 1) for x in (images, kernels)]
    result = oldest_conv2d(*stacks, *arguments, **options)
    return result[0 if images.ndim == 2 else slice(None), 0 if kernels.ndim == 2 else slice(None)]


def time_first_conv3d(
    signals: Operand, filters: Operand, signals_shape: Any = None, filters_shape: Any = None, border_mode: Any = "valid"
) -> TensorVariable:
    """`conv3d2d.conv3d`, whose tensors have time before channels."""
    return nnet.convolve(T.swapaxes(signals, 1, 2), T.swapaxes(filters, 1, 2), 1, border_mode).swapaxes(1, 2)


def images2neibs(ten4: Operand, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> TensorVariable:
    """A row for each window of each channel of each image. Unless `mode` is "ignore_borders", they must fit exactly."""
    if mode not in ("valid", "ignore_borders", "half", "full"):
        raise ValueError(located(f"mode is 'valid', 'ignore_borders', 'half' or 'full', not {mode!r}"))
    patches, steps = T.as_tensor_variable(ten4), neib_shape if neib_step is None else neib_step
    if patches.ndim != 4:
        raise TypeError(located(f"images2neibs takes a tensor of 4 dimensions, not {patches.ndim}"))
    for axis, size, step in ((3, neib_shape[1], steps[1]), (2, neib_shape[0], steps[0])):
        zeros = {"half": size // 2, "full": size - 1}.get(mode, 0)
        patches = T.pad(patches, [(zeros, zeros) if each == axis else (0, 0) for each in range(patches.ndim)])
        count = window_count(patches.shape[axis], size, step, "window")
        if mode != "ignore_borders":
            with demanding("the windows must fill the image exactly"):
                lengths = [(count - 1) * step + size if each == axis else None for each in range(patches.ndim)]
                patches = T.specify_shape(patches, lengths)
        patches = windows(patches, axis, 0, (step, 1), (count, size))
    return patches.dimshuffle(0, 1, 2, 4, 3, 5).reshape((-1, neib_shape[0] * neib_shape[1]))


def _flips(conv_mode: str) -> bool:
    if conv_mode not in ("conv", "cross"):
        raise ValueError(located(f"conv_mode is 'conv' or 'cross', not {conv_mode!r}"))
    return conv_mode == "conv"


def dnn_conv(
    img: Operand,
    kerns: Operand,
    border_mode: Any = "valid",
    subsample: Any = 1,
    conv_mode: str = "conv",
    direction_hint: object = None,
    workmem: object = None,
    algo: object = None,
    precision: object = None,
    dilation: Any = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """cuDNN's convolution. The hints on how to compute it have no effect."""
    return nnet.convolve(img, kerns, subsample, border_mode, dilation, num_groups, _flips(conv_mode))


def gpuarray_dnn_conv(
    img: Operand,
    kerns: Operand,
    border_mode: Any = "valid",
    subsample: Any = 1,
    dilation: Any = 1,
    *more: Any,
    **named: Any,
) -> TensorVariable:
    """`dnn_conv` with the arguments in their later order."""
    return dnn_conv(img, kerns, border_mode, subsample, *more, **named | {"dilation": dilation})


def pool_mode(mode: str) -> str:
    """cuDNN's modes, under the names that `pool` has for them."""
    return {"average": "average_inc_pad", "max_deterministic": "max"}.get(mode, mode)


def dnn_pool(img: Operand, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> TensorVariable:
    """cuDNN's pooling, whose stride is 1 unless given."""
    return nnet.pool(img, tuple(ws), 1 if stride is None else stride, 0 if pad is None else pad, pool_mode(mode))


def names() -> dict[str, Names]:
    """Where Theano kept each of them."""
    kinds = {"": AbstractConv, "_gradInputs": AbstractConv_gradInputs, "_gradWeights": AbstractConv_gradWeights}
    pools = {"max_pool_2d": nnet.max_pool_2d, "pool_2d": nnet.pool_2d, "pool_3d": nnet.pool_3d}
    return {
        "theano.gpuarray.dnn": {"dnn_conv": gpuarray_dnn_conv, "dnn_conv3d": gpuarray_dnn_conv, "dnn_pool": dnn_pool},
        "theano.sandbox.cuda.dnn": {"dnn_conv": dnn_conv, "dnn_conv3d": dnn_conv, "dnn_pool": dnn_pool},
        "theano.sandbox.neighbours": {"images2neibs": images2neibs},
        "theano.tensor.nnet.abstract_conv": {
            **{name: getattr(nnet, name) for name in nnet.__all__ if "conv2d" in name or "conv3d" in name},
            **{f"AbstractConv{count}d{suffix}": kind for count in (2, 3) for suffix, kind in kinds.items()},
            "get_conv_output_shape": get_conv_output_shape,
        },
        "theano.tensor.nnet.conv": {"conv2d": oldest_conv2d},
        "theano.tensor.nnet.conv3d2d": {"conv3d": time_first_conv3d},
        "theano.tensor.nnet.neighbours": {"images2neibs": images2neibs},
        "theano.tensor.signal.conv": {"conv2d": signal_conv2d},
        "theano.tensor.signal.downsample": pools,
        "theano.tensor.signal.pool": pools,
    }
