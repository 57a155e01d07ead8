"""Activations, losses, convolution and pooling."""

from __future__ import annotations

from ..origin import demanding, located
from ..primitives import Elementwise, Gather, Iota, LogSoftmax, Reshape, Softmax
from ..types import KINDS
from ..variable import TensorVariable
from .arithmetic import clip, eq, expm1, isinf, log, mul, sigmoid, softplus, switch
from .convolution import (
    conv1d,
    conv2d,
    conv2d_grad_wrt_inputs,
    conv2d_grad_wrt_weights,
    conv2d_transpose,
    conv3d,
    convolve,
    convolve_filters,
    convolve_transpose,
    separable_conv2d,
)
from .operands import (
    Operand,
    as_tensor_variable,
    axis_index,
    cast,
    extents,
    floating,
    keeping_weakness,
    padded,
    promoted,
)
from .pooling import max_pool_2d, pool, pool_1d, pool_2d, pool_3d
from .shaping import flatten, patternbroadcast, reshape, specify_shape
from .subscripts import unwrapped

__all__ = [
    "binary_crossentropy", "categorical_crossentropy", "conv1d", "conv2d", "conv2d_grad_wrt_inputs",
    "conv2d_grad_wrt_weights", "conv2d_transpose", "conv3d", "convolve", "convolve_filters", "convolve_transpose",
    "crossentropy_categorical_1hot", "elu", "hard_sigmoid", "log_softmax", "logsoftmax", "max_pool_2d", "pick", "pool",
    "pool_1d", "pool_2d", "pool_3d", "relu", "selu", "separable_conv2d", "sigmoid", "sigmoid_binary_crossentropy",
    "softmax", "softplus", "softsign",
]  # fmt: skip

# With these two, activations of mean 0 and variance 1 keep both from layer to layer.
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _scores(x: Operand, axis: int | None) -> tuple[TensorVariable, int]:
    x = floating(x)
    if axis is None and x.ndim == 1:
        x = padded(x, 2)
    return x, axis_index(-1 if axis is None else axis, x.ndim)


def softmax(c: Operand, axis: int | None = None) -> TensorVariable:
    """exp(c) / sum(exp(c)) along `axis`. With none it takes the last, and a vector becomes one row, as in Theano."""
    c, axis = _scores(c, axis)
    return Softmax(axis)(c)


def logsoftmax(c: Operand, axis: int | None = None) -> TensorVariable:
    """The logarithm of `softmax`, which stays finite where a probability underflows."""
    c, axis = _scores(c, axis)
    return LogSoftmax(axis)(c)


def relu(x: Operand, alpha: Operand = 0) -> TensorVariable:
    """x where it is positive, and alpha * x elsewhere. The slope at 0 is the mean of the two."""
    x = floating(x)
    positive = Elementwise("relu")(x)
    if isinstance(alpha, int | float) and alpha == 0:
        return positive
    return positive - mul(alpha, Elementwise("relu")(-x))


def elu(x: Operand, alpha: Operand = 1) -> TensorVariable:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere."""
    x = floating(x)
    return switch(x > 0, x, expm1(x) if isinstance(alpha, int | float) and alpha == 1 else alpha * expm1(x))


@keeping_weakness
def selu(x: TensorVariable) -> TensorVariable:
    """`elu`, scaled so that it keeps a mean of 0 and a variance of 1."""
    return cast(SELU_SCALE, x.dtype) * elu(x, cast(SELU_ALPHA, x.dtype))


@keeping_weakness
def hard_sigmoid(x: TensorVariable) -> TensorVariable:
    """0.2 * x + 0.5, held between 0 and 1."""
    return clip(x * cast(0.2, x.dtype) + cast(0.5, x.dtype), 0, 1)


def softsign(x: Operand) -> TensorVariable:
    """x / (1 + |x|)."""
    tensor = floating(x)
    return tensor / (1 + abs(tensor))


def _check_ranks(loss: str, predictions: TensorVariable, targets: TensorVariable) -> None:
    """A column against a vector would broadcast to a table of every prediction with every target."""
    for column, other in ((predictions, targets), (targets, predictions)):
        if 0 < other.ndim < column.ndim and column.broadcastable[-1] and not other.broadcastable[-1]:
            raise TypeError(
                located(f"{loss} got a column and a vector; flatten the column, or add an axis to the vector")
            )


def _weighted_log(target: TensorVariable, probability: TensorVariable) -> TensorVariable:
    """target * log(probability), which is 0 where both are."""
    logarithm = log(probability)
    return target * switch(eq(target, 0) & isinf(logarithm), 0, logarithm)


def binary_crossentropy(output: Operand, target: Operand) -> TensorVariable:
    """-(t * log(p) + (1 - t) * log(1 - p)) for each element. It is finite for any sigmoid's output."""
    output, target = floating(output), as_tensor_variable(target)
    _check_ranks("binary_crossentropy", output, target)
    return -(_weighted_log(target, output) + _weighted_log(1 - promoted(target, output)[0], 1 - output))


def sigmoid_binary_crossentropy(output: Operand, target: Operand) -> TensorVariable:
    """`binary_crossentropy` of the sigmoid of `output`."""
    return binary_crossentropy(sigmoid(output), target)


def categorical_crossentropy(coding_dist: Operand, true_dist: Operand) -> TensorVariable:
    """-sum(t * log(p)) over the last axis. `true_dist` holds distributions, or integer labels with one axis fewer."""
    predictions, targets = floating(coding_dist), as_tensor_variable(true_dist)
    if predictions.ndim and targets.ndim == predictions.ndim:
        # One column of targets is a column of labels, which must not be spread over the classes.
        classes = [None] * (targets.ndim - 1) + [extents(predictions)[-1]]
        with demanding("the targets must have a column for each class, or be a vector of labels"):
            targets = specify_shape(targets, classes) if targets.broadcastable[-1] else targets
        return -_weighted_log(targets, predictions).sum(-1)
    if targets.ndim != predictions.ndim - 1 or KINDS[targets.dtype] == "f":
        raise TypeError(
            located(
                f"for predictions of {predictions.ndim} dimensions, categorical_crossentropy takes distributions of as "
                f"many, or integer labels of one fewer; but {targets} is of {targets.type}"
            )
        )
    return -log(pick(predictions, targets))


def pick(scores: Operand, labels: Operand) -> TensorVariable:
    """For each vector along the last axis of `scores`, the entry at its label. A negative label is out of range."""
    scores, labels = as_tensor_variable(scores), as_tensor_variable(labels)
    if labels.ndim != scores.ndim - 1 or KINDS[labels.dtype] == "f":
        raise TypeError(located(f"{scores.ndim - 1} dimensions of integer labels are needed, not {labels.type}"))
    if labels.ndim == 1:
        return _at_labels(scores, labels)
    *shape, count = extents(scores)
    flat = flatten(specify_shape(labels, shape))
    picked = _at_labels(reshape(scores, (flat.shape[0], count)), flat)
    return Reshape(scores.broadcastable[:-1])(picked, *shape)


def _at_labels(scores: TensorVariable, labels: TensorVariable) -> TensorVariable:
    with demanding("each row takes one label, from 0 to the last class"):
        return Gather()(scores, Iota()(extents(scores)[0]), unwrapped(patternbroadcast(labels, [False])))


log_softmax, crossentropy_categorical_1hot = logsoftmax, categorical_crossentropy
