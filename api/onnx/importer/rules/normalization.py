"""Softmax and the normalisation layers, in the forms that have stable gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from ....dsl import tensor as T
from ....dsl.layers.statistics import moments, standardised
from ....dsl.primitives import Pool, ZeroGrad
from ....dsl.primitives.views import FirstInput
from ....dsl.shared import SharedVariable
from ....dsl.tensor.operands import axis_index
from ....dsl.tensor.shaping import positions
from ....dsl.variable import TensorVariable as Tensor
from ..context import Context, Rule
from ..dtypes import dtype_of
from ..errors import Unsupported
from .broadcasting import per_channel, stretched
from .shaping import flatten, padded, reshaped

EPSILON = 1e-5


def _over_classes(function: Callable[[Tensor, int], Tensor]) -> Rule:
    """Before opset 13, the classes are all the axes from `axis` on."""

    def rule(context: Context, x: Tensor, *, axis: int | None = None) -> Tensor:
        is_old = context.node.opset < 13
        axis = axis_index((1 if is_old else -1) if axis is None else axis, x.ndim)
        if context.sizes.shape(x)[axis] == 0:
            return x
        if not is_old or axis == x.ndim - 1:
            return function(x, axis)
        return reshaped(context.sizes, function(flatten(context, x, axis=axis), 1), context.sizes.shape(x))

    return rule


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX asks for a log-probability near 0 to keep its digits, which `logsumexp` does and `logsoftmax` does not."""
    shifted = x - ZeroGrad()(T.max(x, axis, keepdims=True))
    return T.sub(shifted, T.logsumexp(shifted, axis, keepdims=True))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return T.cast(T.eq(T.argmax(x, axis, keepdims=True), positions(x, axis)), x.dtype)


def _scaled(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return T.add(x * T.cast(per_channel(scale, x.ndim), x.dtype), T.cast(per_channel(bias, x.ndim), x.dtype))


def layer_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    shape, axes = context.sizes.shape(x), tuple(range(axis_index(axis, x.ndim), x.ndim))
    y = standardised(x, axes, epsilon) * stretched(context.sizes, scale, shape)
    y = y if bias is None else y + stretched(context.sizes, bias, shape)
    return y, *(T.cast(each, dtype_of(stash_type)) for each in moments(x, axes, epsilon))


def instance_normalization(
    context: Context, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = EPSILON
) -> Tensor:
    return _scaled(standardised(x, tuple(range(2, x.ndim)), epsilon), scale, bias)


def group_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = EPSILON,
    stash_type: int = 1,
) -> Tensor:
    sizes, shape = context.sizes, context.sizes.shape(x)
    groups = reshaped(sizes, x, (shape[0], num_groups, sizes.quotient([shape[1]], [num_groups]), *shape[2:]))
    groups = standardised(groups, tuple(range(2, groups.ndim)), epsilon)
    if context.node.opset < 21:  # a scale and a bias for each group
        return reshaped(sizes, _scaled(groups, scale, bias), shape)
    return _scaled(reshaped(sizes, groups, shape), scale, bias)


def batch_normalization(
    context: Context,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = EPSILON,
    momentum: float = 0.9,
    training_mode: int = 0,
    variance_ddof: int = 0,
) -> tuple[Tensor, ...]:
    """In training, a function that reads the result also moves stored statistics, as it does for a layer.

    `variance_ddof` is no attribute of ONNX's. It is 1 for a PyTorch module, which stores the unbiased variance.
    """
    if context.node.opset < 14 and len(context.node.outputs) > 1:
        raise Unsupported("training mode is supported from opset 14")
    if not training_mode or context.deterministic:
        centred = x - T.cast(per_channel(mean, x.ndim), x.dtype)
        return _scaled(centred, scale / T.sqrt(variance + T.cast(epsilon, variance.dtype)), bias), mean, variance
    axes = (0, *range(2, x.ndim))
    pairs = (mean, T.mean(x, axes)), (variance, T.var(x, axes, variance_ddof))
    running = [old + T.cast(1 - momentum, old.dtype) * (ZeroGrad()(T.cast(new, old.dtype)) - old) for old, new in pairs]
    y = _scaled(standardised(x, axes, epsilon), scale, bias)
    updated = []
    for old, new in zip((mean, variance), running, strict=True):
        if isinstance(old, SharedVariable):
            updated.append(old.clone())
            updated[-1].default_update = new
    return FirstInput()(y, *updated) if updated else y, *running


def local_response_normalization(
    context: Context, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = padded(context.sizes, T.moveaxis(T.square(x), 1, -1), [((size - 1) // 2, size // 2)])
    sums = T.moveaxis(Pool("sum", (size,), (1,))(squares, T.extents(x)[1]), -1, 1)
    return T.true_div(x, (bias + T.cast(alpha / size, x.dtype) * sums) ** T.cast(beta, x.dtype))


def lp_normalization(context: Context, x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    """A vector of zeros stays as it is."""
    norm = T.norm(x, p, axis, keepdims=True)
    return T.true_div(x, T.switch(T.eq(norm, 0), 1, norm))


RULES: dict[str, Rule] = {
    "BatchNormalization": batch_normalization,
    "GroupNormalization": group_normalization,
    "Hardmax": _over_classes(_hardmax),
    "InstanceNormalization": instance_normalization,
    "LayerNormalization": layer_normalization,
    "LogSoftmax": _over_classes(_log_softmax),
    "LpNormalization": lp_normalization,
    "LRN": local_response_normalization,
    "Softmax": _over_classes(T.nnet.softmax),
}
