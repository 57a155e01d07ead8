"""Update rules (optimisers).

A rule changes nothing when you call it. It returns a mapping from shared variables to their next values, and a function
made by `forno.function(..., updates=mapping)` takes one step on each call. Each call of a rule creates its own state,
such as velocities, in new shared variables.
"""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, reduce
from typing import Literal, overload

import numpy as np

from ..runtime.values.config import config
from ..runtime.values.origin import located
from . import tensor as T
from .gradient import grad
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
    """Return the gradient of each parameter. Use it to write an update rule that takes a loss or gradients.

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.

    Returns
    -------
    list of tensors
        One gradient for each parameter. Gradients that were passed in are returned unchanged.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.get_or_compute_grads((w**2).sum(), [w])[0].eval()
    array([ 2., -4.])
    """
    params = list(params)
    for param in params:
        if not isinstance(param, SharedVariable):
            raise ValueError(f"only shared variables can be updated, and {param!r} is not one")
    gradients = grad(loss_or_grads, params) if isinstance(loss_or_grads, TensorVariable) else list(loss_or_grads)
    if len(gradients) != len(params):
        raise ValueError(f"got {len(gradients)} gradients for {len(params)} parameters")
    return gradients


def sgd(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting) -> Updates:
    """Stochastic gradient descent.

    Each step computes::

        param = param - learning_rate * gradient

    For an embedding table that is only indexed, the step writes only the rows that were used.

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor
        The step size. Pass a shared variable to change it during training.

    Returns
    -------
    OrderedDict
        The next value of each parameter, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.sgd((w**2).sum(), [w], learning_rate=0.1)[w].eval()
    array([ 0.8, -1.6])
    """
    settings = _by_dtype(learning_rate)
    gradients = _gradients(loss_or_grads, params).items()
    return OrderedDict((param, _sgd_update(param, gradient, *settings(param.dtype))) for param, gradient in gradients)


def momentum(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting, momentum: Setting = 0.9) -> Updates:
    """Stochastic gradient descent with momentum.

    The velocity starts at zero, and each step computes::

        velocity = momentum * velocity - learning_rate * gradient
        param = param + velocity

    The learning rate is inside the velocity, as in Keras. PyTorch applies it afterwards, so the two differ once the
    rate changes.

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor
        The step size. Pass a shared variable to change it during training.
    momentum : float or scalar tensor, default 0.9
        The fraction of the velocity that is kept from one step to the next.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.momentum((w**2).sum(), [w], learning_rate=0.1)[w].eval()
    array([ 0.8, -1.6])
    """
    return _with_momentum({}, _sgd_steps(loss_or_grads, params, learning_rate), momentum, nesterov=False)


def nesterov_momentum(
    loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting, momentum: Setting = 0.9
) -> Updates:
    """Stochastic gradient descent with Nesterov momentum.

    The velocity starts at zero, and each step computes::

        velocity = momentum * velocity - learning_rate * gradient
        param = param + momentum * velocity - learning_rate * gradient

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor
        The step size. Pass a shared variable to change it during training.
    momentum : float or scalar tensor, default 0.9
        The fraction of the velocity that is kept from one step to the next.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.nesterov_momentum((w**2).sum(), [w], learning_rate=0.1)[w].eval()
    array([ 0.62, -1.24])
    """
    return _with_momentum({}, _sgd_steps(loss_or_grads, params, learning_rate), momentum, nesterov=True)


def apply_momentum(
    updates: Mapping[SharedVariable, TensorVariable], params: Params | None = None, momentum: Setting = 0.9
) -> Updates:
    """Add momentum to the steps of another update rule.

    The velocity starts at zero, and each step computes::

        velocity = momentum * velocity + (updates[param] - param)
        param = param + velocity

    Parameters
    ----------
    updates : mapping from shared variables to tensors
        The result of another update rule. It is not modified.
    params : list of shared variables, optional
        The variables that get momentum. The default is every key of `updates`, which includes the other rule's state,
        so name the parameters if that rule has any.
    momentum : float or scalar tensor, default 0.9
        The fraction of the velocity that is kept from one step to the next.

    Returns
    -------
    OrderedDict
        A copy of `updates` with new values for `params`, and an entry for each velocity.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> plain = updates.sgd((w**2).sum(), [w], learning_rate=0.1)
    >>> updates.apply_momentum(plain, [w])[w].eval()
    array([ 0.8, -1.6])
    """
    return _with_momentum(updates, _steps_taken(updates, params), momentum, nesterov=False)


def apply_nesterov_momentum(
    updates: Mapping[SharedVariable, TensorVariable], params: Params | None = None, momentum: Setting = 0.9
) -> Updates:
    """Add Nesterov momentum to the steps of another update rule.

    The velocity starts at zero, and each step computes::

        step = updates[param] - param
        velocity = momentum * velocity + step
        param = param + momentum * velocity + step

    Parameters
    ----------
    updates : mapping from shared variables to tensors
        The result of another update rule. It is not modified.
    params : list of shared variables, optional
        The variables that get momentum. The default is every key of `updates`, which includes the other rule's state,
        so name the parameters if that rule has any.
    momentum : float or scalar tensor, default 0.9
        The fraction of the velocity that is kept from one step to the next.

    Returns
    -------
    OrderedDict
        A copy of `updates` with new values for `params`, and an entry for each velocity.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> plain = updates.sgd((w**2).sum(), [w], learning_rate=0.1)
    >>> updates.apply_nesterov_momentum(plain, [w])[w].eval()
    array([ 0.62, -1.24])
    """
    return _with_momentum(updates, _steps_taken(updates, params), momentum, nesterov=True)


def adagrad(
    loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting = 1.0, epsilon: Setting = 1e-6
) -> Updates:
    """Adagrad: scale each element's step by the history of its squared gradients.

    The sum starts at zero, and each step computes::

        squares = squares + gradient**2
        param = param - learning_rate * gradient / sqrt(squares + epsilon)

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 1.0
        The step size. The default is far larger than PyTorch's 0.01, so you will usually want to set it.
    epsilon : float or scalar tensor, default 1e-6
        Added under the square root, to avoid a division by zero.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.adagrad((w**2).sum(), [w], learning_rate=0.1)[w].eval().round(4)
    array([ 0.9, -1.9])
    """
    updates = Updates()
    settings = _by_dtype(learning_rate, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, eps = settings(param.dtype)
        squares = _state(param, "squares")
        updates[squares] = squares + T.sqr(gradient)
        updates[param] = param - rate * gradient / T.sqrt(updates[squares] + eps)
    return updates


def rmsprop(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 1.0,
    rho: Setting = 0.9,
    epsilon: Setting = 1e-6,
) -> Updates:
    """RMSProp: scale each element's step by a moving average of its squared gradients.

    The average starts at zero, and each step computes::

        squares = rho * squares + (1 - rho) * gradient**2
        param = param - learning_rate * gradient / sqrt(squares + epsilon)

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 1.0
        The step size. The default is far larger than PyTorch's 0.01 and Keras's 0.001, so you will usually want to set
        it.
    rho : float or scalar tensor, default 0.9
        The decay of the moving average, from 0 to 1. A larger value remembers more steps.
    epsilon : float or scalar tensor, default 1e-6
        Avoids a division by zero. It is added under the square root, whereas PyTorch adds it outside.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.rmsprop((w**2).sum(), [w], learning_rate=0.01)[w].eval().round(4)
    array([ 0.9684, -1.9684])
    """
    updates = Updates()
    _check_decay(rho, "rho", may_be_one=True)
    settings = _by_dtype(learning_rate, rho, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, decay, eps = settings(param.dtype)
        squares = _state(param, "squares")
        updates[squares] = _average(squares, T.sqr(gradient), decay)
        updates[param] = param - rate * gradient / T.sqrt(updates[squares] + eps)
    return updates


def adadelta(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 1.0,
    rho: Setting = 0.95,
    epsilon: Setting = 1e-6,
) -> Updates:
    """Adadelta: scale each element's step by the ratio of its recent steps to its recent gradients.

    Both averages start at zero, and each step computes::

        squares = rho * squares + (1 - rho) * gradient**2
        step = gradient * sqrt(steps + epsilon) / sqrt(squares + epsilon)
        param = param - learning_rate * step
        steps = rho * steps + (1 - rho) * step**2

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 1.0
        A factor on each step. The method finds its own scale, so 1 is the usual value.
    rho : float or scalar tensor, default 0.95
        The decay of both moving averages, from 0 to 1.
    epsilon : float or scalar tensor, default 1e-6
        Added under both square roots. It also sets the size of the first steps.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.adadelta((w**2).sum(), [w])[w].eval().round(4)
    array([ 0.9955, -1.9955])
    """
    updates = Updates()
    _check_decay(rho, "rho", may_be_one=True)
    settings = _by_dtype(learning_rate, rho, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, decay, eps = settings(param.dtype)
        squares, steps = _state(param, "squares"), _state(param, "steps")
        updates[squares] = _average(squares, T.sqr(gradient), decay)
        step = gradient * T.sqrt(steps + eps) / T.sqrt(updates[squares] + eps)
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
    """Adam: step along a moving average of gradients, scaled by a moving average of their squares.

    Both averages start at zero, and step t = 1, 2, ... computes::

        mean = beta1 * mean + (1 - beta1) * gradient
        squares = beta2 * squares + (1 - beta2) * gradient**2
        rate = learning_rate * sqrt(1 - beta2**t) / (1 - beta1**t)
        param = param - rate * mean / (sqrt(squares) + epsilon)

    As in Keras, `epsilon` is added before the bias correction. PyTorch adds it after, which matters only where
    gradients are tiny.

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 0.001
        The step size. Pass a shared variable to change it during training.
    beta1 : float or scalar tensor, default 0.9
        The decay of the moving average of gradients, at least 0 and below 1.
    beta2 : float or scalar tensor, default 0.999
        The decay of the moving average of squared gradients, at least 0 and below 1.
    epsilon : float or scalar tensor, default 1e-8
        Added to the denominator, to avoid a division by zero.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.adam((w**2).sum(), [w])[w].eval().round(4)
    array([ 0.999, -1.999])
    """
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
    """Adam with decoupled weight decay.

    Each step is that of `adam`, and also subtracts `learning_rate * weight_decay * param`, using the value from before
    the step.

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 0.001
        The step size. Pass a shared variable to change it during training.
    beta1 : float or scalar tensor, default 0.9
        The decay of the moving average of gradients, at least 0 and below 1.
    beta2 : float or scalar tensor, default 0.999
        The decay of the moving average of squared gradients, at least 0 and below 1.
    epsilon : float or scalar tensor, default 1e-8
        Added to the denominator, to avoid a division by zero.
    weight_decay : float or scalar tensor, default 0.01
        The strength of the decay. It applies to all of `params`, including biases.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.adamw((w**2).sum(), [w], learning_rate=0.1, weight_decay=0.5)[w].eval().round(4)
    array([ 0.85, -1.8 ])
    """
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
    """AMSGrad: Adam with a denominator that never shrinks.

    The averages and `rate` are those of `adam`. The maximum starts at zero, and each step computes::

        peak = maximum(peak, squares)
        param = param - rate * mean / (sqrt(peak) + epsilon)

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 0.001
        The step size. Pass a shared variable to change it during training.
    beta1 : float or scalar tensor, default 0.9
        The decay of the moving average of gradients, at least 0 and below 1.
    beta2 : float or scalar tensor, default 0.999
        The decay of the moving average of squared gradients, at least 0 and below 1.
    epsilon : float or scalar tensor, default 1e-8
        Added to the denominator, to avoid a division by zero.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.amsgrad((w**2).sum(), [w])[w].eval().round(4)
    array([ 0.999, -1.999])
    """
    return _adam(_gradients(loss_or_grads, params), learning_rate, beta1, beta2, epsilon, keep_peak=True)


def adamax(
    loss_or_grads: LossOrGrads,
    params: Params,
    learning_rate: Setting = 0.002,
    beta1: Setting = 0.9,
    beta2: Setting = 0.999,
    epsilon: Setting = 1e-8,
) -> Updates:
    """Adamax: Adam with a decaying maximum of absolute gradients as its denominator.

    The state starts at zero, and step t = 1, 2, ... computes::

        mean = beta1 * mean + (1 - beta1) * gradient
        peak = maximum(beta2 * peak, abs(gradient))
        param = param - learning_rate / (1 - beta1**t) * mean / (peak + epsilon)

    Parameters
    ----------
    loss_or_grads : scalar tensor or list of tensors
        The loss to minimise, or one gradient for each of `params`, in the same order and of the same shape.
    params : list of shared variables
        The parameters to train, such as `layers.get_all_params(network, trainable=True)`.
    learning_rate : float or scalar tensor, default 0.002
        The step size. Pass a shared variable to change it during training.
    beta1 : float or scalar tensor, default 0.9
        The decay of the moving average of gradients, at least 0 and below 1.
    beta2 : float or scalar tensor, default 0.999
        The decay of the maximum, from 0 to 1.
    epsilon : float or scalar tensor, default 1e-8
        Added to the denominator, to avoid a division by zero.

    Returns
    -------
    OrderedDict
        The next value of each parameter and of the optimiser's state, for `forno.function(..., updates=...)`.

    Examples
    --------
    >>> w = forno.shared(np.array([1.0, -2.0]))
    >>> updates.adamax((w**2).sum(), [w])[w].eval().round(4)
    array([ 0.998, -1.998])
    """
    updates = Updates()
    count = shared(floatX(0), _state_name("steps_taken"))
    time = count + 1
    _check_decay(beta1, "beta1")
    _check_decay(beta2, "beta2", may_be_one=True)
    settings = _by_dtype(learning_rate, beta1, beta2, epsilon)
    for param, gradient in _gradients(loss_or_grads, params).items():
        rate, mean_decay, peak_decay, eps = settings(param.dtype)
        mean, peak = _state(param, "mean"), _state(param, "peak")
        updates[mean] = _average(mean, gradient, mean_decay)
        updates[peak] = T.maximum(peak_decay * peak, abs(gradient))
        updates[param] = param - rate / _bias_correction(mean_decay, time) * updates[mean] / (updates[peak] + eps)
    updates[count] = time
    return updates


def norm_constraint(
    tensor_var: TensorVariable, max_norm: Setting, norm_axes: Sequence[int] | None = None, epsilon: Setting = 1e-7
) -> TensorVariable:
    """Rescale the slices of a tensor whose Euclidean norm exceeds a limit (a max-norm constraint).

    Each slice is multiplied by `min(norm, max_norm) / (norm + epsilon)`. To constrain a weight matrix during training,
    replace its update: `steps[W] = norm_constraint(steps[W], 3)`.

    Parameters
    ----------
    tensor_var : tensor
        Weights, their next value, or a gradient.
    max_norm : float or scalar tensor
        The largest norm allowed. It cannot be negative.
    norm_axes : sequence of int, optional
        The axes that each norm reduces. The default covers the incoming weights of one unit: axis 0 of an (inputs,
        units) matrix, and all axes but the first of convolution filters with 3 to 5 dimensions. Other tensors have no
        default.
    epsilon : float or scalar tensor, default 1e-7
        Added to the norm before dividing by it.

    Returns
    -------
    tensor
        The rescaled values, with the shape of `tensor_var`.

    Examples
    --------
    >>> W = forno.shared(np.array([[3.0, 0.3], [4.0, 0.4]]))
    >>> updates.norm_constraint(W, max_norm=1).eval().round(4)
    array([[0.6, 0.3],
           [0.8, 0.4]])
    """
    norms = T.norm(tensor_var, axis=unit_axes(tensor_var.ndim, norm_axes), keepdims=True)
    return tensor_var * _clipping_factor(norms, max_norm, epsilon)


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
    """Rescale tensors together so that their joint Euclidean norm stays within a limit (gradient clipping).

    Every tensor is multiplied by `min(norm, max_norm) / (norm + epsilon)`, where `norm` covers all their elements.
    Unlike PyTorch's `clip_grad_norm_`, it changes nothing in place: pass the result to an update rule instead of the
    loss.

    Parameters
    ----------
    tensor_vars : list of tensors
        Usually the gradients of all the parameters. Their shapes may differ.
    max_norm : float or scalar tensor
        The largest joint norm allowed. It cannot be negative.
    epsilon : float or scalar tensor, default 1e-7
        Added to the norm before dividing by it.
    return_norm : bool, default False
        Whether to return the norm too.

    Returns
    -------
    scaled : list of tensors
        The rescaled tensors, in the same order.
    norm : scalar tensor
        The joint norm before rescaling. It is returned only if `return_norm` is true.

    Examples
    --------
    >>> w = forno.shared(np.array([3.0, 4.0]))
    >>> clipped = updates.total_norm_constraint(T.grad((w**2).sum(), [w]), max_norm=1)
    >>> updates.sgd(clipped, [w], learning_rate=1)[w].eval().round(4)
    array([2.4, 3.2])
    """
    tensors = list(tensor_vars)
    norm = T.arithmetic.root(reduce(operator.add, (T.sum(T.sqr(tensor)) for tensor in tensors)))
    factor = _clipping_factor(norm, max_norm, epsilon)
    scaled = [tensor * T.cast(factor, tensor.dtype) for tensor in tensors]
    return (scaled, norm) if return_norm else scaled


def _clipping_factor(norm: TensorVariable, max_norm: Setting, epsilon: Setting) -> TensorVariable:
    if isinstance(max_norm, int | float) and not max_norm >= 0:
        raise ValueError(located(f"max_norm must be at least 0, not {max_norm}"))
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
    state = shared(np.zeros(param.storage.shape, param.dtype), name, broadcastable=param.broadcastable)
    state.storage.order = param.storage.order + state.storage.order  # so that the order of `params` does not count
    return state


def _average(old: TensorVariable, new: TensorVariable, decay: TensorVariable) -> TensorVariable:
    return decay * old + (1 - decay) * new


def _bias_correction(decay: TensorVariable, time: TensorVariable) -> TensorVariable:
    """The total weight in a moving average that began at zero `time` steps ago."""
    return 1 - decay ** T.cast(time, decay.dtype)


def _sgd_steps(loss_or_grads: LossOrGrads, params: Params, learning_rate: Setting) -> Updates:
    """What plain gradient descent subtracts from each parameter."""
    settings = _by_dtype(learning_rate)
    gradients = _gradients(loss_or_grads, params)
    return OrderedDict((param, settings(param.dtype)[0] * gradient) for param, gradient in gradients.items())


def _sgd_update(param: TensorVariable, gradient: TensorVariable, rate: TensorVariable) -> TensorVariable:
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
        rate, first, second, eps = (_scalar(each, dtype) for each in (learning_rate, beta1, beta2, epsilon))
        return rate * T.sqrt(_bias_correction(second, time)) / _bias_correction(first, time), first, second, eps

    for param, gradient in gradients.items():
        rate, mean_decay, square_decay, eps = settings(param.dtype)
        mean, squares = _state(param, "mean"), _state(param, "squares")
        updates[mean] = _average(mean, gradient, mean_decay)
        updates[squares] = second_moment = _average(squares, T.sqr(gradient), square_decay)
        if keep_peak:
            peak = _state(param, "peak")
            updates[peak] = second_moment = T.maximum(peak, second_moment)
        updates[param] = param - rate * updates[mean] / (T.sqrt(second_moment) + eps)
    updates[count] = time
    return updates
