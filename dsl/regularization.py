"""Penalties on parameters, to add to a loss."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from types import MappingProxyType
from typing import Any

from . import tensor as T
from .layers import Layer, get_all_params
from .layers.helper import Layers, as_layers
from .utils import floatX, unique
from .variable import TensorVariable

__all__ = [
    "apply_penalty",
    "l1",
    "l2",
    "regularize_layer_params",
    "regularize_layer_params_weighted",
    "regularize_network_params",
]

Penalty = Callable[..., TensorVariable]

_REGULARIZABLE = MappingProxyType({"regularizable": True})


def l1(x: TensorVariable) -> TensorVariable:
    """The L1 penalty, `sum(abs(x))`.

    Parameters
    ----------
    x : tensor
        Usually a weight matrix. It may have any shape.

    Returns
    -------
    scalar tensor
        The sum of the absolute values.

    Examples
    --------
    >>> float(regularization.l1(T.constant([3.0, -4.0])).eval())
    7.0
    """
    return T.sum(abs(x))


def l2(x: TensorVariable) -> TensorVariable:
    """The L2 penalty, `sum(x**2)`, with no square root and no factor of one half.

    Adding `c * l2(w)` to a loss therefore matches a `weight_decay` of `2 * c` in PyTorch's SGD.

    Parameters
    ----------
    x : tensor
        Usually a weight matrix. It may have any shape.

    Returns
    -------
    scalar tensor
        The sum of the squares.

    Examples
    --------
    >>> float(regularization.l2(T.constant([3.0, -4.0])).eval())
    25.0
    """
    return T.sum(T.sqr(x))


def apply_penalty(
    tensor_or_tensors: TensorVariable | Iterable[TensorVariable], penalty: Penalty, **kwargs: Any
) -> TensorVariable:
    """Sum a penalty over one or more tensors.

    Parameters
    ----------
    tensor_or_tensors : tensor or iterable of tensors
        The values to penalise.
    penalty : callable
        A function from a tensor to a scalar, such as `l1` or `l2`.
    **kwargs
        Passed on to `penalty`.

    Returns
    -------
    scalar tensor
        The total penalty, which is 0 if there are no tensors.

    Examples
    --------
    >>> tensors = [T.constant([1.0, -2.0]), T.constant(3.0)]
    >>> float(regularization.apply_penalty(tensors, regularization.l1).eval())
    6.0
    """
    tensors = [tensor_or_tensors] if isinstance(tensor_or_tensors, TensorVariable) else tensor_or_tensors
    return _total([penalty(tensor, **kwargs) for tensor in tensors])


def regularize_layer_params(
    layer: Layers, penalty: Penalty, tags: Mapping[str, bool] = _REGULARIZABLE, **kwargs: Any
) -> TensorVariable:
    """Sum a penalty over the parameters of the given layers only.

    Parameters
    ----------
    layer : Layer or list of Layer
        The layers to penalise. The layers that feed them are not included.
    penalty : callable
        A function from a tensor to a scalar, such as `l1` or `l2`.
    tags : mapping from str to bool, default {"regularizable": True}
        Selects the parameters that have each tag marked True and lack each tag marked False. The default selects
        weights and leaves out biases. An empty mapping selects every parameter.
    **kwargs
        Passed on to `penalty`.

    Returns
    -------
    scalar tensor
        The total penalty. A parameter that several layers share counts once.

    Examples
    --------
    >>> hidden = layers.DenseLayer(layers.InputLayer((None, 2)), 3, W=init.Constant(1))
    >>> output = layers.DenseLayer(hidden, 1, W=init.Constant(1))
    >>> float(regularization.regularize_layer_params(output, regularization.l2).eval())
    3.0
    """
    params = unique(param for each in as_layers(layer) for param in each.get_params(**tags))
    return apply_penalty(params, penalty, **kwargs)


def regularize_layer_params_weighted(
    layers: Mapping[Layer, float | TensorVariable],
    penalty: Penalty,
    tags: Mapping[str, bool] = _REGULARIZABLE,
    **kwargs: Any,
) -> TensorVariable:
    """Sum a penalty over the parameters of the given layers, with a coefficient for each layer.

    Parameters
    ----------
    layers : mapping from Layer to float or scalar tensor
        Each layer to penalise, and its coefficient. The layers that feed them are not included.
    penalty : callable
        A function from a tensor to a scalar, such as `l1` or `l2`.
    tags : mapping from str to bool, default {"regularizable": True}
        Selects the parameters that have each tag marked True and lack each tag marked False. The default selects
        weights and leaves out biases. An empty mapping selects every parameter.
    **kwargs
        Passed on to `penalty`.

    Returns
    -------
    scalar tensor
        The sum of each layer's penalty times its coefficient.

    Examples
    --------
    >>> hidden = layers.DenseLayer(layers.InputLayer((None, 2)), 3, W=init.Constant(1))
    >>> output = layers.DenseLayer(hidden, 1, W=init.Constant(1))
    >>> coefficients = {hidden: 0.5, output: 2}
    >>> float(regularization.regularize_layer_params_weighted(coefficients, regularization.l2).eval())
    9.0
    """
    return _total([regularize_layer_params(each, penalty, tags, **kwargs) * weight for each, weight in layers.items()])


def regularize_network_params(
    layer: Layers, penalty: Penalty, tags: Mapping[str, bool] = _REGULARIZABLE, **kwargs: Any
) -> TensorVariable:
    """Sum a penalty over the parameters of a whole network.

    Parameters
    ----------
    layer : Layer or list of Layer
        The network's output layers. Every layer that feeds them is included.
    penalty : callable
        A function from a tensor to a scalar, such as `l1` or `l2`.
    tags : mapping from str to bool, default {"regularizable": True}
        Selects the parameters that have each tag marked True and lack each tag marked False. The default selects
        weights and leaves out biases. An empty mapping selects every parameter.
    **kwargs
        Passed on to `penalty`.

    Returns
    -------
    scalar tensor
        The total penalty. A parameter that several layers share counts once.

    Examples
    --------
    >>> hidden = layers.DenseLayer(layers.InputLayer((None, 2)), 3, W=init.Constant(1))
    >>> output = layers.DenseLayer(hidden, 1, W=init.Constant(1))
    >>> float(regularization.regularize_network_params(output, regularization.l2).eval())
    9.0
    """
    return apply_penalty(get_all_params(layer, **tags), penalty, **kwargs)


def _total(terms: list[TensorVariable]) -> TensorVariable:
    return reduce(operator.add, terms) if terms else T.constant(floatX(0))
