"""The kinds of `y`: how each reaches a network, and how the network's output becomes a prediction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from ..dsl import tensor as T
from ..dsl.graph import Array
from ..dsl.pickling import Versioned
from ..dsl.variable import TensorVariable


class Targets(Versioned, ABC):
    """Made from the `y` of a first fit or, if that shows only some of them, from `classes`."""

    width: int  # of the network's output
    classes: Array | None = None
    labels: Array | None = None  # what a prediction indexes, if it is an index

    @abstractmethod
    def __init__(self, y: Array, classes: Any = None) -> None: ...

    @abstractmethod
    def encode(self, y: Array) -> Array:
        """`y` as the loss takes it."""

    def variable(self, dtype: str) -> TensorVariable:
        return T.matrix("y", dtype)

    @abstractmethod
    def results(self, output: TensorVariable) -> dict[str, TensorVariable]:
        """An expression for each of the estimator's methods."""

    def _check_width(self, y: Array) -> Array:
        if (columns := y.reshape(len(y), -1)).shape[1] != self.width:
            raise ValueError(f"y has {columns.shape[1]} columns, but the estimator was fitted to {self.width}")
        return columns


class Classes(Targets):
    """One of several labels for each row. The output holds their probabilities."""

    labels: Array

    def __init__(self, y: Array, classes: Any = None) -> None:
        self.classes = self.labels = distinct_labels(y, classes)
        self.width = len(self.labels)

    def encode(self, y: Array) -> Array:
        return _label_indices(column_or_1d(y, warn=True), self.labels)

    def variable(self, dtype: str) -> TensorVariable:
        return T.vector("y", "int32")

    def results(self, output: TensorVariable) -> dict[str, TensorVariable]:
        return {"predict": output.argmax(axis=1), "predict_proba": output}


class Flags(Targets):
    """One of two labels for each row, or several columns of 0 and 1. The output is the probability of each 1."""

    def __init__(self, y: Array, classes: Any = None) -> None:
        self.width, self._is_flat = 1 if y.ndim == 1 else y.shape[1], y.ndim == 1
        if self.width > 1:
            self.classes = np.arange(self.width)
            return
        self.classes = self.labels = distinct_labels(y, classes)
        if len(self.labels) == 1:
            raise ValueError(f"y has only one class, {self.labels.tolist()[0]!r}, but a binary classifier needs two")
        if len(self.labels) > 2:
            raise ValueError(
                f"Only binary classification is supported. y has {len(self.labels)} classes, so use "
                "CategoricalCrossentropy"
            )

    def encode(self, y: Array) -> Array:
        columns = self._check_width(y)
        if self.labels is not None:
            return _label_indices(column_or_1d(y, warn=True), self.labels)[:, None]
        if not ((columns == 0) | (columns == 1)).all():
            raise ValueError("a y of several columns must hold only 0 and 1")
        return columns.astype(np.int32)

    def results(self, output: TensorVariable) -> dict[str, TensorVariable]:
        decided, probabilities = T.cast(output > 0.5, "int64"), output[:, 0] if self.width == 1 else output
        return {
            "predict": decided[:, 0] if self._is_flat else decided,
            "predict_proba": T.stack([1 - probabilities, probabilities], axis=probabilities.ndim),
        }


class Numbers(Targets):
    """A number, or several, for each row."""

    def __init__(self, y: Array, classes: Any = None) -> None:
        self.width, self._is_flat = 1 if y.ndim == 1 else y.shape[1], y.ndim == 1

    def encode(self, y: Array) -> Array:
        return self._check_width(check_array(y, dtype=[np.float64, np.float32], ensure_2d=False, input_name="y"))

    def results(self, output: TensorVariable) -> dict[str, TensorVariable]:
        return {"predict": output[:, 0] if self._is_flat else output}


def distinct_labels(y: Array, classes: Any) -> Array:
    check_classification_targets(y)
    labels: Array = np.unique(y if classes is None else classes)
    return labels


def _label_indices(y: Array, labels: Array) -> Array:
    present, inverse = np.unique(y, return_inverse=True)
    numbers = {label: number for number, label in enumerate(labels.tolist())}
    if unknown := [label for label in present.tolist() if label not in numbers]:
        raise ValueError(f"y has the label {unknown[0]!r}, which is not among the classes {labels.tolist()}")
    return np.array([numbers[label] for label in present.tolist()], np.int32)[inverse]
