"""`theano.tensor.nnet.bn`: batch normalisation as plain functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..dsl import tensor as T
from ..dsl.layers.axes import spread
from ..dsl.utils import hyperparameter
from ..dsl.variable import TensorVariable
from ..runtime.values.origin import located

__all__ = ["batch_normalization", "batch_normalization_test", "batch_normalization_train"]

Axes = str | Sequence[int]


def batch_normalization(inputs: Any, gamma: Any, beta: Any, mean: Any, std: Any, mode: str = "low_mem") -> Any:
    """(inputs - mean) * gamma / std + beta. `mode` has no effect."""
    return (inputs - mean) * (gamma / std) + beta


def batch_normalization_test(
    inputs: TensorVariable,
    gamma: Any,
    beta: Any,
    mean: Any,
    var: Any,
    axes: Axes = "per-activation",
    epsilon: float = 1e-4,
) -> Any:
    """Normalise by given statistics. These and the parameters lack the `axes`, or have length 1 along them."""
    shared = _axes(axes, inputs.ndim)
    gamma, beta, mean, var = (_wide(each, inputs.ndim, shared) for each in (gamma, beta, mean, var))
    return batch_normalization(inputs, gamma, beta, mean, T.sqrt(var + hyperparameter(epsilon, inputs.dtype)))


def batch_normalization_train(
    inputs: TensorVariable,
    gamma: Any,
    beta: Any,
    axes: Axes = "per-activation",
    epsilon: float = 1e-4,
    running_average_factor: float = 0.1,
    running_mean: Any = None,
    running_var: Any = None,
) -> tuple[TensorVariable, ...]:
    """The output, the batch's mean and inverse deviation and, if running ones are given, their next values."""
    if (running_mean is None) != (running_var is None):
        raise ValueError(located("give both running_mean and running_var, or neither"))
    shared, keep = _axes(axes, inputs.ndim), T.as_tensor_variable(gamma).ndim == inputs.ndim
    mean, var = inputs.mean(shared, keepdims=keep), inputs.var(shared, keepdims=keep)
    output = batch_normalization_test(inputs, gamma, beta, mean, var, shared, epsilon)
    results = output, mean, 1 / T.sqrt(var + hyperparameter(epsilon, inputs.dtype))
    if running_mean is None:
        return results
    count = T.cast(math.prod(inputs.shape[axis] for axis in shared), inputs.dtype)
    share = hyperparameter(running_average_factor, inputs.dtype)
    pairs = (running_mean, mean), (running_var, var * count / (count - 1))
    return *results, *(old * (1 - share) + new * share for old, new in pairs)


def _axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    if not isinstance(axes, str):
        return T.operands.axis_indices(axes, ndim)
    if axes not in ("per-activation", "spatial"):
        raise ValueError(located(f"axes is 'per-activation', 'spatial' or numbers, not {axes!r}"))
    return (0, *range(2, ndim)) if axes == "spatial" else (0,)


def _wide(value: Any, ndim: int, axes: tuple[int, ...]) -> TensorVariable:
    x = T.as_tensor_variable(value)
    if x.ndim not in (ndim, ndim - len(axes)):
        raise ValueError(located(f"{x} must have {ndim} or {ndim - len(axes)} dimensions, not {x.ndim}"))
    return T.addbroadcast(x, *axes) if x.ndim == ndim else spread(x, ndim, axes)
