"""Activations, losses, convolution and pooling."""

from __future__ import annotations

from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import demanding, located
from ..primitives import Elementwise, Gather, Iota, LogSoftmax, Reshape, Softmax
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
    """Turn logits into probabilities, `exp(c) / sum(exp(c))` along an axis. Large logits do not overflow.

    Parameters
    ----------
    c : tensor or array
        The logits, with at least one dimension.
    axis : int, optional
        The axis of the classes. The default is the last one, and then a vector of shape (n,) gives a result of shape
        (1, n). Pass `axis=-1` to keep it a vector.

    Returns
    -------
    tensor
        Probabilities that sum to 1 along `axis`.

    Examples
    --------
    >>> T.nnet.softmax(np.log([[1.0, 3.0]])).eval()
    array([[0.25, 0.75]])
    """
    c, axis = _scores(c, axis)
    return Softmax(axis)(c)


def logsoftmax(c: Operand, axis: int | None = None) -> TensorVariable:
    """The logarithm of `softmax`, which stays finite where a probability underflows. Also named `log_softmax`.

    Parameters
    ----------
    c : tensor or array
        The logits, with at least one dimension.
    axis : int, optional
        The axis of the classes. The default is the last one, and then a vector of shape (n,) gives a result of shape
        (1, n). Pass `axis=-1` to keep it a vector.

    Returns
    -------
    tensor
        The log-probabilities, `c - log(sum(exp(c)))` along `axis`.

    Examples
    --------
    >>> T.nnet.logsoftmax(np.array([[0.0, 1000.0]])).eval()
    array([[-1000.,     0.]])
    """
    c, axis = _scores(c, axis)
    return LogSoftmax(axis)(c)


def relu(x: Operand, alpha: Operand = 0) -> TensorVariable:
    """The rectified linear unit: `x` where it is positive, and `alpha * x` elsewhere.

    The gradient at exactly 0 is the mean of the two slopes. That is 0.5 for a plain ReLU, where PyTorch gives 0.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.
    alpha : float or tensor, default 0
        The slope for negative inputs. A tensor broadcasts against `x`, and may be learned.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> T.nnet.relu(np.array([-2.0, 3.0]), alpha=0.5).eval()
    array([-1.,  3.])
    """
    x = floating(x)
    positive = Elementwise("relu")(x)
    if isinstance(alpha, int | float) and alpha == 0:
        return positive
    return positive - mul(alpha, Elementwise("relu")(-x))


def elu(x: Operand, alpha: Operand = 1) -> TensorVariable:
    """The exponential linear unit: `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.
    alpha : float or tensor, default 1
        The result approaches `-alpha` for very negative inputs. A tensor broadcasts against `x`.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> T.nnet.elu(np.array([-1.0, 2.0])).eval().round(4)
    array([-0.6321,  2.    ])
    """
    x = floating(x)
    return switch(x > 0, x, expm1(x) if isinstance(alpha, int | float) and alpha == 1 else alpha * expm1(x))


@keeping_weakness
def selu(x: TensorVariable) -> TensorVariable:
    """The self-normalising ELU, about `1.0507 * elu(x, alpha=1.6733)`.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> T.nnet.selu(np.array([-1.0, 2.0])).eval().round(4)
    array([-1.1113,  2.1014])
    """
    return cast(SELU_SCALE, x.dtype) * elu(x, cast(SELU_ALPHA, x.dtype))


@keeping_weakness
def hard_sigmoid(x: TensorVariable) -> TensorVariable:
    """A piecewise linear approximation of the sigmoid, `clip(0.2 * x + 0.5, 0, 1)`.

    The slope is 0.2, whereas that of PyTorch's `hardsigmoid` is 1/6.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> T.nnet.hard_sigmoid(np.array([-3.0, 1.0, 3.0])).eval()
    array([0. , 0.7, 1. ])
    """
    return clip(x * cast(0.2, x.dtype) + cast(0.5, x.dtype), 0, 1)


def softsign(x: Operand) -> TensorVariable:
    """The softsign function, `x / (1 + abs(x))`.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        The activations, with the shape of `x`.

    Examples
    --------
    >>> T.nnet.softsign(np.array([-1.0, 3.0])).eval()
    array([-0.5 ,  0.75])
    """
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
    """The cross-entropy of binary predictions, `-t * log(p) - (1 - t) * log(1 - p)`.

    If the probabilities come straight from `sigmoid`, forno computes the loss from the logits, so it stays finite. A
    column and a vector are refused here; `forno.objectives.binary_crossentropy` matches them row by row.

    Parameters
    ----------
    output : tensor or array
        The probabilities p of the positive class, of any shape.
    target : tensor or array
        The targets t, from 0 to 1, with the shape of `output`.

    Returns
    -------
    tensor
        One loss for each element.

    Examples
    --------
    >>> T.nnet.binary_crossentropy(np.array([0.5, 0.9]), np.array([1, 0])).eval().round(4)
    array([0.6931, 2.3026])
    """
    output, target = floating(output), as_tensor_variable(target)
    _check_ranks("binary_crossentropy", output, target)
    return -(_weighted_log(target, output) + _weighted_log(1 - promoted(target, output)[0], 1 - output))


def sigmoid_binary_crossentropy(output: Operand, target: Operand) -> TensorVariable:
    """The binary cross-entropy of logits, `binary_crossentropy(sigmoid(output), target)`.

    Parameters
    ----------
    output : tensor or array
        The logits of the positive class, of any shape.
    target : tensor or array
        The targets t, from 0 to 1, with the shape of `output`.

    Returns
    -------
    tensor
        One loss for each element.

    Examples
    --------
    >>> T.nnet.sigmoid_binary_crossentropy(np.array([0.0, 2.0]), np.array([1, 0])).eval().round(4)
    array([0.6931, 2.1269])
    """
    return binary_crossentropy(sigmoid(output), target)


def categorical_crossentropy(coding_dist: Operand, true_dist: Operand) -> TensorVariable:
    """The cross-entropy of predicted class probabilities, `-sum(t * log(p))` over the last axis.

    It takes probabilities, not logits. If they come straight from `softmax`, forno computes the loss from the logits,
    so it stays finite. `crossentropy_categorical_1hot` is another name for it.

    Parameters
    ----------
    coding_dist : tensor or array of shape (..., classes)
        The probabilities p.
    true_dist : tensor or array
        Integer labels of shape (...), from 0 to classes - 1, or distributions t of shape (..., classes).

    Returns
    -------
    tensor of shape (...)
        One loss for each sample.

    Examples
    --------
    >>> probabilities = np.array([[0.5, 0.5], [0.9, 0.1]])
    >>> T.nnet.categorical_crossentropy(probabilities, np.array([0, 1])).eval().round(4)
    array([0.6931, 2.3026])
    """
    predictions, targets = floating(coding_dist), as_tensor_variable(true_dist)
    if predictions.ndim and targets.ndim == predictions.ndim:
        # One column of targets is a column of labels, which must not be spread over the classes.
        classes = [None] * (targets.ndim - 1) + [extents(predictions)[-1]]
        with demanding("the targets must have a column for each class, or be a vector of labels"):
            targets = specify_shape(targets, classes) if targets.broadcastable[-1] else targets
        return -_weighted_log(targets, predictions).sum(-1)
    if targets.ndim != predictions.ndim - 1 or is_float(targets.dtype):
        raise TypeError(
            located(
                f"for predictions of {predictions.ndim} dimensions, categorical_crossentropy takes distributions of as "
                f"many, or integer labels of one fewer; but {targets} has type {targets.type}"
            )
        )
    return -log(pick(predictions, targets))


def pick(scores: Operand, labels: Operand) -> TensorVariable:
    """Select each sample's score for its label. For a matrix, this is `scores[arange(len(labels)), labels]`.

    Parameters
    ----------
    scores : tensor or array of shape (..., classes)
        A value for each class.
    labels : integer tensor or array of shape (...)
        The class to select, from 0 to classes - 1. A negative label is an error: it does not count from the end.

    Returns
    -------
    tensor of shape (...)
        The selected scores.

    Examples
    --------
    >>> T.nnet.pick(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1, 0])).eval()
    array([2., 3.])
    """
    scores, labels = as_tensor_variable(scores), as_tensor_variable(labels)
    if labels.ndim != scores.ndim - 1 or is_float(labels.dtype):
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
