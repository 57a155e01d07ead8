"""Losses and accuracies. Each gives one value per element or sample, for `.mean()` or `aggregate`.

A column of shape (n, 1) and a vector of shape (n,) are compared row by row, never as a table of n by n.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from . import tensor as T
from .errors import ShapeError
from .origin import current_origin, demanding
from .primitives import Masked
from .tensor import nnet
from .types import KINDS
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
    """Both as expressions. If one only lacks the other's trailing axes of length 1, it gains them."""
    first, second = T.as_tensor_variable(predictions), T.as_tensor_variable(targets)
    if {first.broadcastable, second.broadcastable} == {(False, True), (True, False)}:
        raise ShapeError(f"{current_origin()}: a loss between a column and a row would be a table. Transpose one.")
    first, second = _padded_like(first, second), _padded_like(second, first)
    return _ending_like(first, second), _ending_like(second, first)


def squared_error(a: Operand, b: Operand) -> TensorVariable:
    """(a - b) ** 2."""
    return T.sqr(_error(a, b))


def huber_loss(predictions: Operand, targets: Operand, delta: float = 1) -> TensorVariable:
    """Half the squared error up to a distance of `delta`, and linear beyond it."""
    distance = abs(_error(predictions, targets))
    return T.switch(distance <= delta, T.sqr(distance) * 0.5, (distance - delta / 2) * float(delta))


def binary_crossentropy(predictions: Operand, targets: Operand) -> TensorVariable:
    """-t * log(p) - (1 - t) * log(1 - p), for probabilities p and targets t."""
    return nnet.binary_crossentropy(*align_targets(predictions, targets))


def categorical_crossentropy(predictions: Operand, targets: Operand, label_smoothing: float = 0) -> TensorVariable:
    """-sum(t * log(p)) over the last axis, where `targets` holds distributions t or integer labels.

    `label_smoothing` is the share of each target that is spread evenly over all the classes.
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
    """max(0, delta - t * p), for log odds p and signs t.

    Predictions are probabilities if `log_odds` is False. Targets are 0 or 1 if `binary`, and otherwise -1 or 1.
    """
    scores, targets = align_targets(predictions, targets)
    if log_odds is not None and not log_odds:
        scores = T.log(scores) - T.log(1 - scores)
    return nnet.relu(float(delta) - scores * (2 * targets - 1 if binary else targets))


def multiclass_hinge_loss(predictions: Operand, targets: Operand, delta: float = 1) -> TensorVariable:
    """max(0, delta + the best other score - the true class's score), for labels or one-hot targets."""
    scores, labels = _as_labels(predictions, targets)
    others = T.switch(T.eq(T.arange(scores.shape[-1]), T.shape_padright(labels)), -np.inf, scores)
    return nnet.relu(others.max(axis=-1) - nnet.pick(scores, labels) + float(delta))


def binary_accuracy(predictions: Operand, targets: Operand, threshold: float = 0.5) -> TensorVariable:
    """Whether `predictions >= threshold` agrees with targets of 0 or 1."""
    predictions, targets = align_targets(predictions, targets)
    return T.eq(predictions >= threshold, targets)


def categorical_accuracy(predictions: Operand, targets: Operand, top_k: int = 1) -> TensorVariable:
    """Whether the true class is among the `top_k` highest scores. Of equal scores, the first ranks higher."""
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
    """The "mean" or "sum" of `loss * weights`, or its sum over that of the weights ("normalized_sum").

    A weight of zero masks its element, even if the loss there is NaN or infinite.
    """
    if mode not in ("mean", "sum", "normalized_sum"):
        raise ValueError(f"mode must be 'mean', 'sum' or 'normalized_sum', not {mode!r}")
    loss = T.as_tensor_variable(loss)
    if weights is not None:
        loss, weights = align_targets(loss, weights)
        if KINDS[loss.dtype] == "f":
            rank = max(loss.ndim, weights.ndim)
            loss = Masked()(*(T.operands.padded(each, rank) for each in (loss, T.neq(weights, 0))))
        loss = loss * weights
        if mode == "normalized_sum":
            return loss.sum() / weights.sum()
    elif mode == "normalized_sum":
        raise ValueError("mode 'normalized_sum' needs weights")
    return loss.mean() if mode == "mean" else loss.sum()


def _error(predictions: Operand, targets: Operand) -> TensorVariable:
    """Their difference, in floats: that of two images of bytes would wrap round."""
    first, second = align_targets(predictions, targets)
    return first - (second if KINDS[first.dtype] == "f" else T.operands.floating(second))


def _padded_like(x: TensorVariable, other: TensorVariable) -> TensorVariable:
    extra = other.broadcastable[x.ndim :]
    if x.ndim and not x.broadcastable[-1] and extra and all(extra):
        return T.shape_padright(x, len(extra))
    return x


def _ending_like(x: TensorVariable, other: TensorVariable) -> TensorVariable:
    """`x`, with a complaint in the user's words if `other` turns out to be a column that was not declared as one."""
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
        if KINDS[targets.dtype] == "f":
            raise ShapeError(f"{current_origin()}: the targets are one column of floats. Give integer labels.")
        return scores, targets[..., 0]
    return scores, targets


def _as_labels(predictions: Operand, targets: Operand) -> tuple[TensorVariable, TensorVariable]:
    scores, targets = _align_classes(predictions, targets)
    if targets.ndim < scores.ndim:
        return scores, targets
    # Adding zeros demands the scores' shape: labels fed as one column would otherwise all read as class 0.
    return scores, (targets + T.zeros_like(scores)).argmax(axis=-1)
