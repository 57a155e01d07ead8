"""Losses and accuracies.

Unlike those of PyTorch and Keras, they do not reduce over the batch. Each returns one value for each element or sample,
so follow it with `.mean()` or `aggregate`. The predictions come first, and the targets second.

A column of shape (n, 1) and a vector of shape (n,) are compared row by row, never as a table of n by n.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ..runtime.values.dtypes import is_float
from ..runtime.values.errors import ShapeError
from ..runtime.values.origin import current_origin, demanding, located
from . import tensor as T
from .primitives import Masked
from .tensor import nnet
from .utils import hyperparameter
from .variable import TensorVariable

__all__ = [
    "aggregate",
    "align_targets",
    "binary_accuracy",
    "binary_crossentropy",
    "binary_hinge_loss",
    "categorical_accuracy",
    "categorical_crossentropy",
    "huber_loss",
    "multiclass_hinge_loss",
    "squared_error",
]

Operand = TensorVariable | ArrayLike


def align_targets(predictions: Operand, targets: Operand) -> tuple[TensorVariable, TensorVariable]:
    """Give predictions and targets matching dimensions, so that an elementwise loss compares them row by row.

    Broadcasting a column of shape (n, 1) against a vector of shape (n,) would give an (n, n) table. Here the vector
    gains a trailing axis instead. This needs a column whose size of 1 is known when the graph is built, such as
    `T.col()` or the output of a dense layer with one unit. For any other column, a mismatch is an error when the loss
    is computed.

    Parameters
    ----------
    predictions : tensor or array
        The model's output, of any shape.
    targets : tensor or array
        The true values, with the shape of `predictions`. A vector of shape (n,) also matches a column that is declared
        as (n, 1).

    Returns
    -------
    predictions, targets : tensor
        Both arguments, with trailing axes of size 1 added where they are needed.

    Examples
    --------
    >>> predictions, targets = objectives.align_targets(T.col(), T.vector())
    >>> predictions.ndim, targets.ndim
    (2, 2)
    """
    first, second = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    if {first.broadcastable, second.broadcastable} == {(False, True), (True, False)}:
        raise ShapeError(located("a loss between a column and a row would broadcast to a matrix. Transpose one."))
    first, second = _padded_like(first, second), _padded_like(second, first)
    return _ending_like(first, second), _ending_like(second, first)


def squared_error(a: Operand, b: Operand) -> TensorVariable:
    """The squared difference of each pair of elements, `(a - b) ** 2`.

    Parameters
    ----------
    a : tensor or array
        The predictions, of any shape.
    b : tensor or array
        The targets, with the shape of `a`. A vector of shape (n,) also matches a column that is declared as (n, 1).

    Returns
    -------
    tensor
        One floating-point loss for each element. Take `.mean()` for the mean squared error.

    Examples
    --------
    >>> objectives.squared_error(np.array([1.0, 2.0]), np.array([1.0, 5.0])).eval()
    array([0., 9.])
    """
    return T.sqr(_error(a, b))


def huber_loss(predictions: Operand, targets: Operand, delta: float = 1) -> TensorVariable:
    """The Huber loss, which is quadratic for small errors and linear for large ones.

    With `d = abs(predictions - targets)`, it is `d**2 / 2` where `d <= delta`, and `delta * (d - delta / 2)` elsewhere.

    Parameters
    ----------
    predictions : tensor or array
        The model's output, of any shape.
    targets : tensor or array
        The true values, with the shape of `predictions`. A vector of shape (n,) also matches a column that is declared
        as (n, 1).
    delta : float, default 1
        The error at which the loss becomes linear.

    Returns
    -------
    tensor
        One loss for each element.

    Examples
    --------
    >>> objectives.huber_loss(np.array([0.5, 3.0]), np.zeros(2)).eval()
    array([0.125, 2.5  ])
    """
    distance = abs(_error(predictions, targets))
    return T.switch(distance <= delta, T.sqr(distance) * 0.5, (distance - delta / 2) * float(delta))


def binary_crossentropy(predictions: Operand, targets: Operand) -> TensorVariable:
    """The cross-entropy of binary predictions, `-t * log(p) - (1 - t) * log(1 - p)`.

    It takes probabilities, not logits. If they come straight from `sigmoid`, forno computes the loss from the logits,
    so it stays finite without clipping.

    Parameters
    ----------
    predictions : tensor or array
        The probabilities p of the positive class, of any shape.
    targets : tensor or array
        The targets t, from 0 to 1, with the shape of `predictions`. A vector of shape (n,) also matches a column that
        is declared as (n, 1).

    Returns
    -------
    tensor
        One loss for each element.

    Examples
    --------
    >>> objectives.binary_crossentropy(np.array([0.5, 0.9]), np.array([1, 0])).eval().round(4)
    array([0.6931, 2.3026])
    """
    return nnet.binary_crossentropy(*align_targets(predictions, targets))


def categorical_crossentropy(predictions: Operand, targets: Operand, label_smoothing: float = 0) -> TensorVariable:
    """The cross-entropy of predicted class probabilities, `-sum(t * log(p))` over the last axis.

    Unlike PyTorch's `cross_entropy`, it takes probabilities, not logits, and the classes are on the last axis. If the
    probabilities come straight from `softmax`, forno computes the loss from the logits, so it stays finite without
    clipping.

    Parameters
    ----------
    predictions : tensor or array of shape (..., classes)
        The probabilities p.
    targets : tensor or array
        Integer labels of shape (...), from 0 to classes - 1, or distributions t of shape (..., classes).
    label_smoothing : float, default 0
        The fraction of each target, from 0 to 1, that is spread evenly over all the classes.

    Returns
    -------
    tensor of shape (...)
        One loss for each sample.

    Examples
    --------
    >>> probabilities = np.array([[0.5, 0.5], [0.9, 0.1]])
    >>> objectives.categorical_crossentropy(probabilities, np.array([0, 1])).eval().round(4)
    array([0.6931, 2.3026])
    """
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing must lie between 0 and 1, not {label_smoothing}")
    predictions, targets = _align_classes(predictions, targets)
    loss = nnet.categorical_crossentropy(predictions, targets)
    if not label_smoothing:
        return loss
    share = hyperparameter(label_smoothing, predictions.dtype)
    return (1 - share) * loss - share * T.log(predictions).mean(axis=-1)


def binary_hinge_loss(
    predictions: Operand, targets: Operand, delta: float = 1, log_odds: bool | None = None, binary: bool = True
) -> TensorVariable:
    """The hinge loss of a binary classifier, `max(0, delta - t * s)`, for scores s and signs t.

    Parameters
    ----------
    predictions : tensor or array
        Raw scores of any shape, or probabilities if `log_odds` is False.
    targets : tensor or array
        The true classes, with the shape of `predictions`, encoded as `binary` says.
    delta : float, default 1
        The margin.
    log_odds : bool, optional
        If True or None, the predictions are the scores. If False, they are probabilities p, and the scores are `log(p /
        (1 - p))`.
    binary : bool, default True
        Whether the targets are 0 and 1. If False, they are -1 and 1.

    Returns
    -------
    tensor
        One loss for each element.

    Examples
    --------
    >>> objectives.binary_hinge_loss(np.array([2.0, 0.5]), np.array([1, 0])).eval()
    array([0. , 1.5])
    """
    scores, targets = align_targets(predictions, targets)
    if log_odds is not None and not log_odds:
        scores = T.log(scores) - T.log(1 - scores)
    return nnet.relu(float(delta) - scores * (2 * targets - 1 if binary else targets))


def multiclass_hinge_loss(predictions: Operand, targets: Operand, delta: float = 1) -> TensorVariable:
    """The multiclass hinge loss, `max(0, delta + best wrong score - true score)`.

    Only the best wrong class counts, whereas PyTorch's `multi_margin_loss` adds a term for every wrong class.

    Parameters
    ----------
    predictions : tensor or array of shape (..., classes)
        A score for each class. Higher means more likely.
    targets : tensor or array
        Integer labels of shape (...), from 0 to classes - 1, or one-hot rows of shape (..., classes).
    delta : float, default 1
        The margin by which the true class should lead.

    Returns
    -------
    tensor of shape (...)
        One loss for each sample.

    Examples
    --------
    >>> scores = np.array([[3.0, 1.0, 0.0], [1.0, 2.0, 0.0]])
    >>> objectives.multiclass_hinge_loss(scores, np.array([0, 0])).eval()
    array([0., 2.])
    """
    scores, labels = _as_labels(predictions, targets)
    others = T.switch(T.eq(T.arange(scores.shape[-1]), T.shape_padright(labels)), -np.inf, scores)
    return nnet.relu(others.max(axis=-1) - nnet.pick(scores, labels) + float(delta))


def binary_accuracy(predictions: Operand, targets: Operand, threshold: float = 0.5) -> TensorVariable:
    """Whether each binary prediction is correct.

    Parameters
    ----------
    predictions : tensor or array
        The probabilities of the positive class, of any shape.
    targets : tensor or array
        The true classes, 0 or 1, with the shape of `predictions`.
    threshold : float, default 0.5
        A prediction at or above this value counts as class 1.

    Returns
    -------
    tensor
        True for each correct element. Take `.mean()` for the accuracy.

    Examples
    --------
    >>> objectives.binary_accuracy(np.array([0.8, 0.3]), np.array([1, 1])).eval()
    array([ True, False])
    """
    predictions, targets = align_targets(predictions, targets)
    return T.eq(predictions >= threshold, targets)


def categorical_accuracy(predictions: Operand, targets: Operand, top_k: int = 1) -> TensorVariable:
    """Whether the true class of each sample is among those with the highest scores.

    Parameters
    ----------
    predictions : tensor or array of shape (..., classes)
        A score for each class. Higher means more likely.
    targets : tensor or array
        Integer labels of shape (...), from 0 to classes - 1, or one-hot rows of shape (..., classes).
    top_k : int, default 1
        How many of the highest scores count. Among equal scores, the class with the lower index ranks higher.

    Returns
    -------
    tensor of shape (...)
        True for each correct sample. Take `.mean()` for the accuracy.

    Examples
    --------
    >>> scores = np.array([[0.6, 0.3, 0.1], [0.6, 0.3, 0.1]])
    >>> objectives.categorical_accuracy(scores, np.array([1, 2]), top_k=2).eval()
    array([ True, False])
    """
    if top_k < 1:
        raise ValueError(f"top_k must be at least 1, not {top_k}")
    scores, labels = _as_labels(predictions, targets)
    if top_k == 1:
        return T.eq(scores.argmax(axis=-1), labels)
    own = T.shape_padright(nnet.pick(scores, labels))
    earlier = T.arange(scores.shape[-1]) < T.shape_padright(labels)
    # Counting those behind, not those ahead, keeps a NaN from ever ranking well.
    behind = T.switch(earlier, scores < own, scores <= own)
    return (~behind).sum(axis=-1) < top_k


def aggregate(loss: Operand, weights: Operand | None = None, mode: str = "mean") -> TensorVariable:
    """Reduce elementwise losses to a scalar, with optional weights.

    Parameters
    ----------
    loss : tensor or array
        The losses, of any shape.
    weights : tensor or array, optional
        Factors that broadcast against `loss`. A weight of zero masks its element, even if the loss there is NaN or
        infinite.
    mode : {"mean", "sum", "normalized_sum"}, default "mean"
        "mean" divides the weighted sum by the number of elements, including masked ones. "sum" does not divide.
        "normalized_sum" divides by the sum of `weights` as given, before any broadcasting, and so requires them.

    Returns
    -------
    scalar tensor
        The reduced loss.

    Examples
    --------
    >>> loss, mask = np.array([1.0, 3.0, np.nan]), np.array([1.0, 1.0, 0.0])
    >>> float(objectives.aggregate(loss, mask, mode="normalized_sum").eval())
    2.0
    """
    if mode not in ("mean", "sum", "normalized_sum"):
        raise ValueError(f"mode must be 'mean', 'sum' or 'normalized_sum', not {mode!r}")
    loss = T.as_tensor_variable(loss)
    if weights is not None:
        loss, weights = align_targets(loss, weights)
        if is_float(loss.dtype):
            rank = max(loss.ndim, weights.ndim)
            loss = Masked()(*(T.operands.padded(each, rank) for each in (loss, T.neq(weights, 0))))
        loss = loss * weights
        if mode == "normalized_sum":
            return loss.sum() / weights.sum()
    elif mode == "normalized_sum":
        raise ValueError("mode 'normalized_sum' needs weights")
    return loss.mean() if mode == "mean" else loss.sum()


def _error(predictions: Operand, targets: Operand) -> TensorVariable:
    """The difference in floating point, because subtracting unsigned integers would wrap around."""
    first, second = align_targets(predictions, targets)
    return first - (second if is_float(first.dtype) else T.operands.floating(second))


def _padded_like(x: TensorVariable, other: TensorVariable) -> TensorVariable:
    extra = other.broadcastable[x.ndim :]
    if x.ndim and not x.broadcastable[-1] and extra and all(extra):
        return T.shape_padright(x, len(extra))
    return x


def _ending_like(x: TensorVariable, other: TensorVariable) -> TensorVariable:
    """`x`, with a shape check that fails clearly if `other` is a column that was not declared as one."""
    if not 0 < x.ndim < other.ndim or x.broadcastable[-1] or other.broadcastable[-1]:
        return x
    with demanding("a loss takes two tensors of one shape; flatten a column to compare it with a vector"):
        return T.specify_shape(x, [*[None] * (x.ndim - 1), other.shape[-1]])


def _align_classes(predictions: Operand, targets: Operand) -> tuple[TensorVariable, TensorVariable]:
    """Scores with classes last, and either labels or a value for each class. A column of integers is labels."""
    scores, targets = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    if not scores.ndim or scores.ndim - targets.ndim not in (0, 1):
        raise TypeError(
            f"{current_origin()}: predictions of {scores.ndim} axes need labels of one axis fewer, or one-hot "
            f"targets of as many, but the targets have {targets.ndim}"
        )
    if targets.ndim == scores.ndim and targets.broadcastable[-1] and not scores.broadcastable[-1]:
        if is_float(targets.dtype):
            raise ShapeError(f"{current_origin()}: the targets are one column of floats. Give integer labels.")
        return scores, targets[..., 0]
    return scores, targets


def _as_labels(predictions: Operand, targets: Operand) -> tuple[TensorVariable, TensorVariable]:
    scores, targets = _align_classes(predictions, targets)
    if targets.ndim < scores.ndim:
        return scores, targets
    # Adding zeros enforces the scores' shape: labels fed as one column would otherwise all read as class 0.
    return scores, (targets + T.zeros_like(scores)).argmax(axis=-1)
