"""The ops of the domain ai.onnx.ml that surround the networks and linear models of scikit-learn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..errors import Unsupported

Transform = Literal["NONE", "LOGISTIC", "SOFTMAX"]
_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "LOGISTIC": T.sigmoid,
    "SOFTMAX": T.nnet.softmax,
}


def _floats(values: Sequence[float]) -> Tensor:
    return T.constant(np.array(values, "float32"))


def _linear(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    scores = T.inner(T.atleast_2d(T.cast(x, "float32")), T.reshape(_floats(coefficients), (count, -1)))
    return T.add(scores, _floats(intercepts or [0]))


def linear_regressor(
    context: Context,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: Literal["NONE"] = "NONE",
) -> Tensor:
    return _linear(x, coefficients, intercepts, targets)


def linear_classifier(
    context: Context,
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> tuple[Tensor, Tensor]:
    if len(intercepts) != len(classlabels_ints) or len(intercepts) < 2:
        raise Unsupported("it needs an integer label and an intercept for each of two or more classes")
    scores = _linear(x, coefficients, intercepts, len(intercepts))
    return T.constant(np.array(classlabels_ints, "int64"))[T.argmax(scores, 1)], _TRANSFORMS[post_transform](scores)


def array_feature_extractor(context: Context, x: Tensor, indices: Tensor) -> Tensor:
    return T.atleast_2d(T.take(x, T.flatten(indices), -1))


def normalizer(context: Context, x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    x = T.cast(x, "float32")
    size = T.max(x, -1, keepdims=True) if norm == "MAX" else T.norm(x, int(norm[1]), -1, keepdims=True)
    return T.true_div(x, T.switch(T.eq(size, 0), 1, size))


def scaler(context: Context, x: Tensor, *, offset: Sequence[float], scale: Sequence[float]) -> Tensor:
    return T.cast((x - _floats(offset)) * _floats(scale), "float32")


RULES: dict[str, Rule] = {
    "ArrayFeatureExtractor": array_feature_extractor,
    "Binarizer": lambda context, x, threshold=0.0: T.cast(x > threshold, x.dtype),
    "LinearClassifier": linear_classifier,
    "LinearRegressor": linear_regressor,
    "Normalizer": normalizer,
    "Scaler": scaler,
}
