"""Functions over a whole network, which is named by its last layer or layers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from ...runtime.values.convert import convert
from ...runtime.values.errors import ShapeError
from ...runtime.values.origin import attributed_to, located
from ..graph import Array, postorder
from ..utils import as_theano_expression, inspect_kwargs, unique
from ..variable import TensorVariable
from .base import Layer, LayerShape, MergeLayer, sources
from .input import InputLayer

__all__ = [
    "count_params",
    "get_all_layers",
    "get_all_param_values",
    "get_all_params",
    "get_output",
    "get_output_shape",
    "set_all_param_values",
]

Layers = Layer | Iterable[Layer]
Inputs = TensorVariable | ArrayLike | Mapping[Any, TensorVariable | ArrayLike] | None
Shapes = LayerShape | Mapping[Any, LayerShape] | None


def as_layers(layer: Layers) -> list[Layer]:
    """One layer or several, as a list."""
    if isinstance(layer, TensorVariable):
        raise TypeError(f"expected a layer or a list of layers, but got the expression {layer!r}")
    return list(layer) if isinstance(layer, Iterable) else [layer]


def get_all_layers(layer: Layers, treat_as_input: Iterable[Layer] | None = None) -> list[Layer]:
    """List the layers of a network in topological order.

    Parameters
    ----------
    layer : Layer or list of Layer
        The output layer or layers of the network.
    treat_as_input : list of Layer or None, default None
        Layers at which the search stops. They are listed, but what feeds them is not followed.

    Returns
    -------
    list of Layer
        The given layers and all that they depend on, each once and after its inputs.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> layers.get_all_layers(net)
    [<InputLayer>, <DenseLayer 'fc'>]
    """
    ends = set(treat_as_input or ())

    def below(each: Layer) -> list[Layer]:
        return [] if each in ends else [source for source in sources(each) if source is not None]

    return postorder([each for each in as_layers(layer) if each is not None], below)


@overload
def get_output(layer_or_layers: Layer, inputs: Inputs = None, **kwargs: Any) -> TensorVariable: ...
@overload
def get_output(layer_or_layers: Iterable[Layer], inputs: Inputs = None, **kwargs: Any) -> list[TensorVariable]: ...
def get_output(layer_or_layers: Layers, inputs: Inputs = None, **kwargs: Any) -> Any:
    """Build the symbolic expression for the output of a network: its forward pass.

    Nothing is computed until the expression is compiled with `forno.function` or evaluated with its `eval` method. The
    default is training mode, with dropout on and batch normalization using each batch's statistics. For inference,
    build a second expression with ``deterministic=True``.

    Parameters
    ----------
    layer_or_layers : Layer or list of Layer
        The layer or layers whose output is wanted.
    inputs : expression, array, dict or None, default None
        None uses the `input_var` of each `InputLayer`. An expression or array replaces the network's only input. A dict
        maps any layers to the expressions or arrays that replace their outputs; its key None feeds layers that were
        made from a shape.
    **kwargs
        Passed to the `get_output_for` of every layer. The built-in layers take `deterministic` (default False), and
        `BatchNormLayer` also `batch_norm_use_averages` and `batch_norm_update_averages`. A keyword that no layer takes
        gives a warning.

    Returns
    -------
    TensorVariable or list of TensorVariable
        The output, or a list for a list of layers. Outputs of one call share their common layers, and so their dropout
        masks.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> layers.get_output(net, np.ones((2, 4), "float32"), deterministic=True).eval().shape
    (2, 3)
    """
    visited = []

    def output(layer: Layer, incoming: Any) -> TensorVariable:
        visited.append(layer)
        with attributed_to(layer._origin):
            return layer.get_output_for(incoming, **kwargs)

    result = _propagate(layer_or_layers, inputs, as_theano_expression, lambda source: source.input_var, output)
    if kwargs and visited:
        _warn_of_unused(kwargs, visited)
    return result


@overload
def get_output_shape(layer_or_layers: Layer, input_shapes: Shapes = None) -> LayerShape: ...
@overload
def get_output_shape(layer_or_layers: Iterable[Layer], input_shapes: Shapes = None) -> list[LayerShape]: ...
def get_output_shape(layer_or_layers: Layers, input_shapes: Shapes = None) -> Any:
    """Compute the output shape of a network, optionally for other input shapes.

    Parameters
    ----------
    layer_or_layers : Layer or list of Layer
        The layer or layers whose output is wanted.
    input_shapes : tuple, dict or None, default None
        None uses the declared shapes. A tuple replaces the shape of the network's only input. A dict maps any layers to
        the shapes that replace their output shapes.

    Returns
    -------
    tuple or list of tuple
        The shape, with None for each size that is not fixed, or a list for a list of layers.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> layers.get_output_shape(net), layers.get_output_shape(net, (32, 4))
    ((None, 3), (32, 3))
    """
    if input_shapes:
        return _propagate(
            layer_or_layers,
            input_shapes,
            tuple,
            lambda source: source.shape,
            lambda layer, incoming: layer.get_output_shape_for(incoming),
        )
    shapes = [layer.output_shape for layer in as_layers(layer_or_layers)]
    return shapes if isinstance(layer_or_layers, Iterable) else shapes[0]


def get_all_params(layer: Layers, unwrap_shared: bool = True, **tags: bool) -> list[Any]:
    """List the parameters of a network.

    Pass ``trainable=True`` for the list to give to an update rule. Without it, the list includes the running statistics
    of batch normalization.

    Parameters
    ----------
    layer : Layer or list of Layer
        The output layer or layers of the network.
    unwrap_shared : bool, default True
        Whether a parameter that is an expression is replaced by the shared variables in it.
    **tags : bool
        Filters. `trainable=True` keeps the parameters that have this tag, and `regularizable=False` those that lack
        that one. Any tag may be used. With no filter, all parameters count, running statistics included.

    Returns
    -------
    list of TensorVariable
        The parameters that match `tags`, each once, in the order of `get_all_layers`.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> [param.name for param in layers.get_all_params(net, trainable=True)]
    ['fc.W', 'fc.b']
    """
    return unique(
        param for each in get_all_layers(layer) for param in each.get_params(unwrap_shared=unwrap_shared, **tags)
    )


def count_params(layer: Layers, **tags: bool) -> int:
    """Count the elements of a network's parameters.

    Parameters
    ----------
    layer : Layer or list of Layer
        The output layer or layers of the network.
    **tags : bool
        Filters. `trainable=True` keeps the parameters that have this tag, and `regularizable=False` those that lack
        that one. Any tag may be used. With no filter, all parameters count, running statistics included.

    Returns
    -------
    int
        The total size of the parameters that match `tags`. A tied parameter counts once.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> layers.count_params(net), layers.count_params(net, regularizable=True)
    (15, 12)
    """
    return sum(math.prod(param.storage.shape) for param in get_all_params(layer, **tags))


def get_all_param_values(layer: Layers, **tags: bool) -> list[Array]:
    """Copy the values of a network's parameters into NumPy arrays.

    Parameters
    ----------
    layer : Layer or list of Layer
        The output layer or layers of the network.
    **tags : bool
        Filters. `trainable=True` keeps the parameters that have this tag, and `regularizable=False` those that lack
        that one. Any tag may be used. With no filter, all parameters count, running statistics included.

    Returns
    -------
    list of numpy.ndarray
        One copy for each parameter, in the order of `get_all_params`.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> [value.shape for value in layers.get_all_param_values(net)]
    [(4, 3), (3,)]
    """
    return [param.get_value() for param in get_all_params(layer, **tags)]


def set_all_param_values(layer: Layers, values: Sequence[ArrayLike], **tags: bool) -> None:
    """Set the values of a network's parameters. If any value does not fit, no parameter changes.

    Parameters
    ----------
    layer : Layer or list of Layer
        The output layer or layers of the network.
    values : list of array_like
        One value for each parameter that matches `tags`, in the order of `get_all_param_values`.
    **tags : bool
        Filters. `trainable=True` keeps the parameters that have this tag, and `regularizable=False` those that lack
        that one. Any tag may be used. With no filter, all parameters count, running statistics included.

    Raises
    ------
    ValueError
        If the number of values differs from the number of parameters.
    ShapeError
        If a value does not have the shape of its parameter.

    Examples
    --------
    >>> net = layers.DenseLayer(layers.InputLayer((None, 4)), 3, name="fc")
    >>> layers.set_all_param_values(net, [np.zeros((4, 3), "float32"), np.ones(3, "float32")])
    >>> net.b.get_value().tolist()
    [1.0, 1.0, 1.0]
    """
    params = get_all_params(layer, **tags)
    if len(values) != len(params):
        raise ValueError(f"got {len(values)} values for {len(params)} parameters")
    arrays = []
    for index, (param, value) in enumerate(zip(params, values, strict=True)):
        if np.shape(value) != (shape := tuple(param.storage.shape)):
            raise ShapeError(f"value {index} has shape {np.shape(value)}, but parameter {param.name!r} has {shape}")
        arrays.append(convert(value, param.type, param.name, param.allow_downcast))
    for param, array in zip(params, arrays, strict=True):
        param.set_value(array)


def _propagate(
    top: Layers,
    given: Any,
    adapt: Callable[[Any], Any],
    default: Callable[[InputLayer], Any],
    step: Callable[[Layer, Any], Any],
) -> Any:
    """Carry expressions or shapes up a network. The key None feeds layers that were made from a shape."""
    tops = as_layers(top)
    known = {layer: adapt(value) for layer, value in given.items()} if isinstance(given, Mapping) else {}
    if wrong := [key for key in known if isinstance(key, TensorVariable | str)]:
        raise TypeError(located(f"the keys of this dict must be layers, and {wrong[0]!r} is not one"))
    layers = [layer for layer in get_all_layers(tops, known) if layer not in known]
    if given is not None and not isinstance(given, Mapping):
        entries: list[Layer | None] = [layer for layer in layers if isinstance(layer, InputLayer)]
        if len(entries) > 1:
            raise ValueError(f"the network has {len(entries)} input layers, so give a dict from each to its input")
        known[entries[0] if entries else None] = adapt(given)
    for layer in layers:
        if isinstance(layer, InputLayer):
            known.setdefault(layer, default(layer))
            continue
        if None in sources(layer) and None not in known:
            raise ValueError(f"{layer._origin}: it was made from a shape, so give its input as {{None: input}}")
        incoming = [known[source] for source in sources(layer)]
        known[layer] = step(layer, incoming if isinstance(layer, MergeLayer) else incoming[0])
    return [known[layer] for layer in tops] if isinstance(top, Iterable) else known[top]


def _warn_of_unused(names: Iterable[str], layers: Iterable[Layer]) -> None:
    """A misspelled `deterministic` would silently leave dropout on."""
    accepted = {"deterministic"}
    for layer in layers:
        accepted.update(inspect_kwargs(layer.get_output_for), getattr(layer, "get_output_kwargs", ()))
    for name in names:
        if name not in accepted:
            import difflib  # here, since it would add a millisecond to every start

            advice = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(name, accepted, 1))
            warnings.warn(f"no layer takes the keyword {name!r} that get_output was given.{advice}", stacklevel=3)
