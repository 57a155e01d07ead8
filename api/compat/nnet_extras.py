"""The rarer functions of `theano.tensor.nnet`, written in the ordinary ops."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dsl import tensor as T
from ..dsl.tensor import nnet
from ..dsl.tensor.convolution import per_axis
from ..dsl.tensor.operands import Operand, floating
from ..dsl.variable import TensorVariable
from ..runtime.values.origin import located
from .modules import Names


def bilinear_upsampling(
    input: Operand, ratio: int, batch_size: Any = None, num_input_channels: Any = None, use_1D_kernel: bool = True
) -> TensorVariable:
    """Images `ratio` times as high and wide. Pixel i lands on i * ratio + (ratio - 1) // 2, and edges repeat.

    The hints on shapes and method have no effect.
    """
    images, [ratio] = floating(input), per_axis(ratio, 1, "ratio")
    if images.ndim != 4:
        raise TypeError(located(f"bilinear_upsampling takes a tensor of 4 dimensions, not {images.ndim}"))
    offsets = (np.arange(ratio) - (ratio - 1) // 2) / ratio
    weights = np.array([np.maximum(-offsets, 0), 1 - abs(offsets), np.maximum(offsets, 0)], images.dtype)
    for _ in range(2):
        before = T.concatenate([images[..., :1], images[..., :-1]], axis=3)
        after = T.concatenate([images[..., 1:], images[..., -1:]], axis=3)
        parts = [each[..., None] * weight for each, weight in zip((before, images, after), weights, strict=True)]
        images = T.swapaxes(T.flatten(T.add(*parts), 4), 2, 3)
    return images


def causal_conv1d(
    input: Operand,
    filters: Operand,
    filter_shape: Any,
    input_shape: Any = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    num_groups: int = 1,
) -> TensorVariable:
    """A convolution in which no step sees a later one."""
    padding = [((filter_shape[2] - 1) * filter_dilation, 0)]
    return nnet.convolve(input, filters, subsample, padding, filter_dilation, num_groups, filter_flip)


def h_softmax(
    x: Operand,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Operand,
    b1: Operand,
    W2: Operand,
    b2: Operand,
    target: Operand = None,
) -> TensorVariable:
    """A softmax in two levels: over classes, and over the outputs within each.

    W2 is (classes, features, outputs of a class). With `target`, the result is each row's probability of that output
    alone, and only its class is computed.
    """
    x, W2, b2 = map(T.as_tensor_variable, (x, W2, b2))
    classes = nnet.softmax(T.dot(x, W1) + b1)
    if target is None:
        within = nnet.softmax(T.tensordot(x, W2, (1, 1)) + b2, axis=2)
        return T.flatten(classes[:, :, None] * within, 2)[:, :n_outputs]
    labels = T.flatten(target)
    chosen = labels // n_outputs_per_class
    within = nnet.softmax(T.batched_dot(x, W2[chosen]) + b2[chosen])
    return T.mul(nnet.pick(classes, chosen), nnet.pick(within, labels % n_outputs_per_class))


def confusion_matrix(actual: Operand, pred: Operand) -> list[TensorVariable]:
    """Counts with a row for each true label and a column for each predicted one, and those labels in order."""
    actual, pred = T.as_tensor_variable(actual), T.as_tensor_variable(pred)
    if (actual.ndim, pred.ndim) != (1, 1):
        raise ValueError(located(f"confusion_matrix takes vectors, not {actual.ndim} and {pred.ndim} dimensions"))
    labels = T.unique(T.concatenate([actual, pred]))
    rows, columns = (T.cast(T.eq(each[:, None], labels), "int64") for each in (actual, pred))
    return [T.dot(rows.T, columns), labels]


def names() -> dict[str, Names]:
    """Where Theano kept each of them."""
    general = {"confusion_matrix": confusion_matrix, "h_softmax": h_softmax, "softmax_graph": nnet.softmax}
    return {
        "theano.tensor.nnet": general,
        "theano.tensor.nnet.abstract_conv": {
            "bilinear_upsampling": bilinear_upsampling,
            "causal_conv1d": causal_conv1d,
        },
        "theano.tensor.nnet.nnet": general,
    }
