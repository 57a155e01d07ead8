"""Update rules. Each gives an ordered mapping from shared variables to their next values, for `function(updates=)`.

`loss_or_grads` is a scalar loss, or a list with the gradient of each parameter. A hyperparameter is a number or a
scalar expression, such as a shared variable.
"""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Literal, overload

import numpy as np

from . import tensor as T
from .config import config
from .gradient import grad
from .origin import located
from .primitives import Scatter
from .shared import SharedVariable, shared
from .types import TensorType
from .utils import floatX, hyperparameter, unit_axes
from .variable import TensorVariable

__all__ = [
    "adadelta",
    "adagrad",
    "adam",
    "adamax",
    "adamw",
    "amsgrad",
    "apply_momentum",
    "apply_nesterov_momentum",
    "get_or_compute_grads",
    "momentum",
    "nesterov_momentum",
    "norm_constraint",
    "rmsprop",
    "sgd",
    "total_norm_constraint",
]

LossOrGrads = TensorVariable | Sequence[TensorVariable]
Params = Iterable[SharedVariable]
Setting = float | TensorVariable
Updates = OrderedDict[SharedVariable, TensorVariable]


def get_or_compute_grads(loss_or_grads: LossOrGrads, params: Params) -> list[TensorVariable]:
    """The gradient of a loss for each parameter, or the given gradients once they are checked."""
    params = list(params)
    for param in params:
        if not isinstance(param, SharedVariable):
            raise ValueError(f"only shared variables can be updated, and {param!r} is not one")
    gradients = grad(loss_or_grads, params) if isinstance(loss_or_grads, TensorVariable) else list(loss_or_grads)
    if len(gradients) != len(params):
        raise ValueError(f"got {len(gradients)} gradients for {len(params)} parameters")
    return gradients


def sgd(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting) -> Updates:
    """param -= learning_rate * gradient. Of a table that is only looked up, just the rows that were used change."""
    settings = _by_dtype(learning_rate)
    gradients = _gradients(loss_or_grads, params).items()
    return OrderedDict((param, _descended(param, gradient, *settings(param.dtype))) for param, gradient in gradients)


def momentum(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting, momentum: Setting = 0.9) -> Updates:
    """velocity = momentum * velocity - learning_rate * gradient; param += velocity."""
    return _with_momentum({}, _descent(loss_or_grads, params, learning_rate), momentum, nesterov=False)


def nesterov_momentum(
    loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting, momentum: Setting = 0.9
) -> Updates:
    """As `momentum`, but param += momentum * velocity - learning_rate * gradient, with the new velocity."""
    return _with_momentum({}, _descent(loss_or_grads, params, learning_rate), momentum, nesterov=True)


def apply_momentum(
    updates: Mapping[SharedVariable, TensorVariable], params: Params | None = None, momentum: Setting = 0.9
) -> Updates:
    """A copy of `updates` in which the steps of `params` (by default, of every variable) gather momentum."""
    return _with_momentum(updates, _steps_taken(updates, params), momentum, nesterov=False)


def apply_nesterov_momentum(
    updates: Mapping[SharedVariable, TensorVariable], params: Params | None = None, momentum: Setting = 0.9
) -> Updates:
    """As `apply_momentum`, in Nesterov's form."""
    return _with_momentum(updates, _steps_taken(updates, params), momentum, nesterov=True)


def adagrad(
    loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting = 1.0, epsilon: Setting = 1e-6
) -> Updates:
    """Steps divided by the root of the sum of all squared gradients so far."""
    updates = Updates()
    settings = _by_dtype(learning_rate, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, floor = settings(param.dtype)
        squares = _state(param, "squares")
        updates[squares] = squares + T.sqr(gradient)
        updates[param] = param - rate * gradient / T.sqrt(updates[squares] + floor)
    return updates


def rmsprop(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 1.0,
    rho: Setting = 0.9,
    epsilon: Setting = 1e-6,
) -> Updates:
    """Steps divided by the root of a moving average of squared gradients, which decays by `rho`."""
    updates = Updates()
    _check_decay(rho, "rho", may_be_one=True)
    settings = _by_dtype(learning_rate, rho, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, decay, floor = settings(param.dtype)
        squares = _state(param, "squares")
        updates[squares] = _average(squares, T.sqr(gradient), decay)
        updates[param] = param - rate * gradient / T.sqrt(updates[squares] + floor)
    return updates


def adadelta(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 1.0,
    rho: Setting = 0.95,
    epsilon: Setting = 1e-6,
) -> Updates:
    """As `rmsprop`, with each step multiplied by the root of a moving average of earlier squared steps."""
    updates = Updates()
    _check_decay(rho, "rho", may_be_one=True)
    settings = _by_dtype(learning_rate, rho, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, decay, floor = settings(param.dtype)
        squares, steps = _state(param, "squares"), _state(param, "steps")
        updates[squares] = _average(squares, T.sqr(gradient), decay)
        step = gradient * T.sqrt(steps + floor) / T.sqrt(updates[squares] + floor)
        updates[param] = param - rate * step
        updates[steps] = _average(steps, T.sqr(step), decay)
    return updates


def adam(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 0.001,
    beta1: Setting = 0.9,
    beta2: Setting = 0.999,
    epsilon: Setting = 1e-8,
) -> Updates:
    """A moving average of gradients over the root of one of their squares, both corrected for starting at zero."""
    return _adam(_gradients(loss_or_grads, params), learning_rate, beta1, beta2, epsilon)


def adamw(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 0.001,
    beta1: Setting = 0.9,
    beta2: Setting = 0.999,
    epsilon: Setting = 1e-8,
    weight_decay: Setting = 0.01,
) -> Updates:
    """As `adam`, and each step also takes away learning_rate * weight_decay * param."""
    gradients = _gradients(loss_or_grads, params)
    updates = _adam(gradients, learning_rate, beta1, beta2, epsilon)
    settings = _by_dtype(learning_rate, weight_decay)
    for param in gradients:
        rate, decay = settings(param.dtype)
        updates[param] = updates[param] - rate * decay * param
    return updates


def amsgrad(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 0.001,
    beta1: Setting = 0.9,
    beta2: Setting = 0.999,
    epsilon: Setting = 1e-8,
) -> Updates:
    """As `adam`, but divided by the largest that the average of squares has ever been."""
    return _adam(_gradients(loss_or_grads, params), learning_rate, beta1, beta2, epsilon, keep_peak=True)


def adamax(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 0.002,
    beta1: Setting = 0.9,
    beta2: Setting = 0.999,
    epsilon: Setting = 1e-8,
) -> Updates:
    """As `adam`, but divided by a decaying maximum of absolute gradients."""
    updates = Updates()
    count = shared(floatX(0), _state_name("steps_taken"))
    time = count + 1
    _check_decay(beta1, "beta1")
    _check_decay(beta2, "beta2", may_be_one=True)
    settings = _by_dtype(learning_rate, beta1, beta2, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, mean_decay, peak_decay, floor = settings(param.dtype)
        mean, peak = _state(param, "mean"), _state(param, "peak")
        updates[mean] = _average(mean, gradient, mean_decay)
        updates[peak] = T.maximum(peak_decay * peak, abs(gradient))
        updates[param] = param - rate / _warmth(mean_decay, time) * updates[mean] / (updates[peak] + floor)
    updates[count] = time
    return updates


def norm_constraint(
    tensor_var: TensorVariable, max_norm: Setting, norm_axes: Sequence[int] | None = None, epsilon: Setting = 1e-7
) -> TensorVariable:
    """`tensor_var`, scaled so that no unit's incoming weights have a Euclidean norm above `max_norm`."""
    norms = T.norm(tensor_var, axis=unit_axes(tensor_var.ndim, norm_axes), keepdims=True)
    return tensor_var * _shrinkage(norms, max_norm, epsilon)


@overload
def total_norm_constraint(
    tensor_vars: Iterable[TensorVariable], max_norm: Setting, epsilon: Setting = ..., return_norm: Literal[False] = ...
) -> list[TensorVariable]: ...
@overload
def total_norm_constraint(
    tensor_vars: Iterable[TensorVariable], max_norm: Setting, epsilon: Setting = ..., *, return_norm: Literal[True]
) -> tuple[list[TensorVariable], TensorVariable]: ...
def total_norm_constraint(
    tensor_vars: Iterable[TensorVariable], max_norm: Setting, epsilon: Setting = 1e-7, return_norm: bool = False
) -> list[TensorVariable] | tuple[list[TensorVariable], TensorVariable]:
    """The tensors, scaled alike so that their joint norm is at most `max_norm`; and, if asked, the norm before."""
    tensors = list(tensor_vars)
    norm = T.arithmetic.root(reduce(operator.add, (T.sum(T.sqr(tensor)) for tensor in tensors)))
    factor = _shrinkage(norm, max_norm, epsilon)
    scaled = [tensor * T.cast(factor, tensor.dtype) for tensor in tensors]
    return (scaled, norm) if return_norm else scaled


def _shrinkage(norm: TensorVariable, max_norm: Setting, epsilon: Setting) -> TensorVariable:
    if isinstance(max_norm, int | float) and not max_norm >= 0:
        raise ValueError(located(f"max_norm is a length, so it cannot be {max_norm}"))
    return T.clip(norm, 0, hyperparameter(max_norm, norm.dtype)) / (norm + hyperparameter(epsilon, norm.dtype))


def _gradients(loss_or_grads: LossOrGrads, params: Params) -> dict[SharedVariable, TensorVariable]:
    if isinstance(params, TensorVariable):
        raise TypeError("params must be a list of shared variables; put a single one in a list")
    params = list(params)
    return dict(zip(params, get_or_compute_grads(loss_or_grads, params), strict=True))


def _check_decay(decay: Setting, name: str, may_be_one: bool = False) -> None:
    """An average that decays by 1 stays at zero, and correcting it for that start would divide by zero."""
    if isinstance(decay, int | float) and not (0 <= decay < 1 or (may_be_one and decay == 1)):
        raise ValueError(
            located(f"{name} must be at least 0 and {'at most' if may_be_one else 'below'} 1, not {decay}")
        )


def _scalar(setting: Setting, dtype: str) -> TensorVariable:
    # Theano refuses a float64 variable as the rate of float32 weights, once it sees the update.
    return setting if config.strict and isinstance(setting, TensorVariable) else hyperparameter(setting, dtype)


def _by_dtype(*settings: Setting) -> Callable[[str], list[TensorVariable]]:
    """The hyperparameters in a given dtype. Parameters of one dtype get the same nodes."""
    return cache(lambda dtype: [_scalar(setting, dtype) for setting in settings])


def _state_name(name: str) -> str | None:
    # Lasagne's state has no names, and its programs tell parameters from state by that.
    return None if config.strict else name


def _state(param: SharedVariable, role: str) -> SharedVariable:
    name = param.name and _state_name(f"{param.name}.{role}")
    state = shared(np.zeros(param.storage.home.shape, param.dtype), name, broadcastable=param.broadcastable)
    state.storage.order = param.storage.order + state.storage.order  # so that the order of `params` does not count
    return state


def _average(old: TensorVariable, new: TensorVariable, decay: TensorVariable) -> TensorVariable:
    return decay * old + (1 - decay) * new


def _warmth(decay: TensorVariable, time: TensorVariable) -> TensorVariable:
    """The total weight in a moving average that began at zero `time` steps ago."""
    return 1 - decay ** T.cast(time, decay.dtype)


def _descent(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting) -> Updates:
    """What plain gradient descent subtracts from each parameter."""
    settings = _by_dtype(learning_rate)
    gradients = _gradients(loss_or_grads, params)
    return OrderedDict((param, settings(param.dtype)[0] * gradient) for param, gradient in gradients.items())


def _descended(param: TensorVariable, gradient: TensorVariable, rate: TensorVariable) -> TensorVariable:
    if isinstance(gradient, TensorVariable) and gradient.op == Scatter("add"):
        base, rows, *indices = gradient.inputs
        if T.operands.uniform_value(base) == 0 and base.type == param.type and rate.type == TensorType(param.dtype, ()):
            return gradient.op(param, -rate * rows, *indices)
    return param - rate * gradient


def _steps_taken(updates: Mapping[SharedVariable, TensorVariable], params: Params | None) -> Updates:
    return OrderedDict((param, param - updates[param]) for param in (updates if params is None else params))


def _with_momentum(
    others: Mapping[SharedVariable, TensorVariable], steps: Updates, momentum: Setting, nesterov: bool
) -> Updates:
    updates = Updates(others)
    velocities = Updates()
    settings = _by_dtype(momentum)
    for param, step in steps.items():
        (decay,) = settings(param.dtype)
        velocity = _state(param, "velocity")
        velocities[velocity] = moved = decay * velocity - step
        updates[param] = param + (decay * moved - step if nesterov else moved)
    return updates | velocities


def _adam(
    gradients: Mapping[SharedVariable, TensorVariable],
    learning_rate: Setting,
    beta1: Setting,
    beta2: Setting,
    epsilon: Setting,
    keep_peak: bool = False,
) -> Updates:
    _check_decay(beta1, "beta1")
    _check_decay(beta2, "beta2")
    updates = Updates()
    count = shared(floatX(0), _state_name("steps_taken"))
    time = count + 1

    @cache
    def settings(dtype: str) -> tuple[TensorVariable, ...]:
        rate, first, second, floor = (_scalar(each, dtype) for each in (learning_rate, beta1, beta2, epsilon))
        return rate * T.sqrt(_warmth(second, time)) / _warmth(first, time), first, second, floor

    for param, gradient in gradients.items():
        rate, mean_decay, square_decay, floor = settings(param.dtype)
        mean, squares = _state(param, "mean"), _state(param, "squares")
        updates[mean] = _average(mean, gradient, mean_decay)
        updates[squares] = spread = _average(squares, T.sqr(gradient), square_decay)
        if keep_peak:
            peak = _state(param, "peak")
            updates[peak] = spread = T.maximum(peak, spread)
        updates[param] = param - rate * updates[mean] / (T.sqrt(spread) + floor)
    updates[count] = time
    return updates
