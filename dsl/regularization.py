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
    """The sum of absolute values."""
    return T.sum(abs(x))


def l2(x: TensorVariable) -> TensorVariable:
    """The sum of squares."""
    return T.sum(T.sqr(x))


def apply_penalty(
    tensor_or_tensors: TensorVariable | Iterable[TensorVariable], penalty: Penalty, **kwargs: Any
) -> TensorVariable:
    """`penalty(tensor, **kwargs)`, summed over the tensors."""
    tensors = [tensor_or_tensors] if isinstance(tensor_or_tensors, TensorVariable) else tensor_or_tensors
    return _total([penalty(tensor, **kwargs) for tensor in tensors])


def regularize_layer_params(
    layer: Layers, penalty: Penalty, tags: Mapping[str, bool] = _REGULARIZABLE, **kwargs: Any
) -> TensorVariable:
    """The penalty on the parameters of a layer or layers, without those below them."""
    params = unique(param for each in as_layers(layer) for param in each.get_params(**tags))
    return apply_penalty(params, penalty, **kwargs)


def regularize_layer_params_weighted(
    layers: Mapping[Layer, float | TensorVariable],
    penalty: Penalty,
    tags: Mapping[str, bool] = _REGULARIZABLE,
    **kwargs: Any,
) -> TensorVariable:
    """The sum of each layer's penalty times its coefficient."""
    return _total([regularize_layer_params(each, penalty, tags, **kwargs) * weight for each, weight in layers.items()])


def regularize_network_params(
    layer: Layers, penalty: Penalty, tags: Mapping[str, bool] = _REGULARIZABLE, **kwargs: Any
) -> TensorVariable:
    """The penalty on the parameters of a layer and of all the layers below it."""
    return apply_penalty(get_all_params(layer, **tags), penalty, **kwargs)


def _total(terms: list[TensorVariable]) -> TensorVariable:
    return reduce(operator.add, terms) if terms else T.constant(floatX(0))
