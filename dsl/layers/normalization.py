"""Layers that bring activations to a standard mean and spread."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from ...runtime.values.config import config
from .. import init
from .. import tensor as T
from ..primitives.views import FirstInput
from ..shared import SharedVariable
from ..utils import ParamSpec, float_dtype, hyperparameter
from ..variable import TensorVariable
from .axes import Axes, resolve_axes, spread, unshared_shape
from .base import Incoming, Layer
from .shape import padded
from .special import BiasLayer, NonlinearityLayer, ScaleLayer, take_nonlinearity
from .statistics import Standardised, moments, standardised

__all__ = [
    "BatchNormLayer",
    "LayerNormLayer",
    "LocalResponseNormalization2DLayer",
    "RMSNormLayer",
    "StandardizationLayer",
    "batch_norm",
    "instance_norm",
    "layer_norm",
]

FULL_BATCH = 16  # values for each statistic; their mean is then within about a quarter of a standard deviation


@dataclass(frozen=True)
class Carrying(FirstInput):
    """Brings shared variables into a graph, so that a function of the result finds their default updates."""


class BatchNormLayer(Layer):
    """Batch normalization: ``(input - mean) * inv_std * gamma + beta``.

    The output has the shape of the input. To insert the layer before another layer's activation, use `batch_norm`.

    In training, each batch is normalized by its own statistics, and every call of a compiled function that uses the
    output moves the running `mean` and `inv_std` towards them. Before that update, statistics of fewer than 16 values
    are pooled with the running ones, which stand in for the missing values, so a short last batch does no harm. Under
    `config.strict` they are taken as they are.

    With ``get_output(..., deterministic=True)``, the running statistics are used and not updated. The keywords
    `batch_norm_use_averages` and `batch_norm_update_averages` of `get_output` set these two choices separately.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    axes : "auto", "all", int or tuple of int, default "auto"
        The axes to compute statistics over (Keras's `axis` names the one to keep). "auto" is all axes but the second,
        which gives statistics for each feature or channel. The other axes must have fixed sizes.
    epsilon : float, default 0.0001
        Added to the variance before the square root is taken.
    alpha : float or scalar expression, default 0.1
        The weight of each new batch in the running statistics: PyTorch's `momentum`, or 1 minus Keras's.
    beta : initializer, array, expression or None, default init.Constant(0)
        The initial shift, or None for no shift.
    gamma : initializer, array, expression or None, default init.Constant(1)
        The initial scale, or None for no scale.
    mean : initializer, array or shared variable, default init.Constant(0)
        The initial running mean.
    inv_std : initializer, array or shared variable, default init.Constant(1)
        The initial running value of ``1 / sqrt(variance + epsilon)``.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    beta, gamma : shared variables or None
        The learned shift and scale. Their shape is that of the input without `axes`. Only `gamma` is regularizable.
    mean, inv_std : shared variables
        The running statistics, of the same shape, which are not trainable. The layer averages the inverse standard
        deviation, where PyTorch and Keras average the variance.

    Examples
    --------
    >>> net = layers.BatchNormLayer(layers.InputLayer((None, 3, 8, 8)))
    >>> [param.name for param in net.get_params(trainable=True)], net.mean.get_value().shape
    (['beta', 'gamma'], (3,))
    """

    def __init__(
        self,
        incoming: Incoming,
        axes: Axes = "auto",
        epsilon: float = 1e-4,
        alpha: float | TensorVariable = 0.1,
        beta: ParamSpec | None = init.Constant(0),
        gamma: ParamSpec | None = init.Constant(1),
        mean: ParamSpec = init.Constant(0),
        inv_std: ParamSpec = init.Constant(1),
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.axes = resolve_axes(self, axes)
        self.epsilon = epsilon
        self.alpha = alpha
        shape = unshared_shape(self, self.axes)
        self.beta = None if beta is None else self.add_param(beta, shape, "beta", regularizable=False)
        self.gamma = None if gamma is None else self.add_param(gamma, shape, "gamma")
        self.mean = self.add_param(mean, shape, "mean", trainable=False, regularizable=False)
        self.inv_std = self.add_param(inv_std, shape, "inv_std", trainable=False, regularizable=False)

    def get_output_for(
        self,
        input: TensorVariable,
        deterministic: bool = False,
        batch_norm_use_averages: bool | None = None,
        batch_norm_update_averages: bool | None = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Build the output expression, for training or for inference.

        Parameters
        ----------
        input : TensorVariable
            The input expression.
        deterministic : bool, default False
            True is inference mode. It sets the defaults of the next two options.
        batch_norm_use_averages : bool or None, default None
            Whether to normalize by the running statistics instead of the batch's. None means `deterministic`.
        batch_norm_update_averages : bool or None, default None
            Whether a function of the output updates the running statistics. None means ``not deterministic``.
        **kwargs
            The other keywords that `get_output` was given, which this layer ignores.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """

        def wide(statistic: TensorVariable) -> TensorVariable:
            return spread(statistic, input.ndim, self.axes)

        mean, inv_std = moments(input, self.axes, self.epsilon)
        gain = wide(T.ones_like(self.inv_std, mean.dtype) if self.gamma is None else self.gamma)
        if not deterministic if batch_norm_update_averages is None else batch_norm_update_averages:
            gain = Carrying()(gain, *self._following(input, mean, inv_std))
        if deterministic if batch_norm_use_averages is None else batch_norm_use_averages:
            output = (input - wide(self.mean)) * (wide(self.inv_std) * gain)
        else:
            output = Standardised(self.axes)(T.cast(input, mean.dtype), gain, mean, inv_std)
        return output if self.beta is None else output + wide(self.beta)

    def _following(self, batch: TensorVariable, *statistics: TensorVariable) -> list[SharedVariable]:
        """Twins of `mean` and `inv_std` that move towards `statistics` in any function that has them in its graph."""
        twins = [self.mean.clone(), self.inv_std.clone()]
        pairs = zip(statistics, twins, strict=True)
        targets = [T.cast(T.squeeze(statistic, self.axes), twin.dtype) for statistic, twin in pairs]
        if not config.strict:
            targets = self._filled_up(T.operands.product([batch.shape[axis] for axis in self.axes]), twins, targets)
        for twin, target in zip(twins, targets, strict=True):
            alpha = hyperparameter(self.alpha, twin.dtype)
            # The statistics of no rows are NaN.
            twin.default_update = T.switch(batch.size > 0, (1 - alpha) * twin + alpha * target, twin)
        return twins

    def _filled_up(
        self, size: TensorVariable, stored: Sequence[TensorVariable], own: Sequence[TensorVariable]
    ) -> list[TensorVariable]:
        """A batch's `own` statistics, with the `stored` ones standing in for the values that a small batch lacks.

        The inverse deviation of a few values can be as large as 1 / sqrt(epsilon), which would swamp the average.
        """
        (stored_mean, stored_inv_std), (mean, inv_std) = stored, own
        pooled_mean = stored_mean + (mean - stored_mean) * (T.cast(size, mean.dtype) / FULL_BATCH)
        # The batch's mean uses up one of its values, so one value says nothing of the variance.
        count, epsilon = T.cast(size, inv_std.dtype), hyperparameter(self.epsilon, inv_std.dtype)
        squares = T.switch(size > 1, count / T.sqr(inv_std) - epsilon, 0)
        known = T.switch(stored_inv_std > 0, 1 / T.sqr(stored_inv_std), 1)
        pooled_inv_std = 1 / T.sqrt((squares + (FULL_BATCH + 1 - count) * known) / FULL_BATCH)
        return [T.switch(size < FULL_BATCH, *pair) for pair in ((pooled_mean, mean), (pooled_inv_std, inv_std))]


class StandardizationLayer(Layer):
    """Normalizes each sample to mean 0 and variance 1, without parameters.

    The output has the shape of the input. Training and inference are the same. `instance_norm` and `layer_norm` add a
    learned scale and shift.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    axes : "auto", "features", "spatial", int or tuple of int, default "auto"
        The axes to compute statistics over. "features" is all axes after the first, and "spatial" all after the second.
        "auto" is "features" for an input of two axes, and otherwise "spatial".
    epsilon : float, default 0.0001
        Added to the variance before the square root is taken.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.StandardizationLayer(layers.InputLayer((None, 2)))
    >>> x = np.array([[1, 5]], "float32")
    >>> layers.get_output(net, x).eval().round(3).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self, incoming: Incoming, axes: str | int | Iterable[int] = "auto", epsilon: float = 1e-4, **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        ndim = len(self.input_shape)
        if isinstance(axes, str):
            first = {"features": 1, "spatial": 2, "auto": 1 if ndim == 2 else 2}.get(axes)
            if first is None:
                raise ValueError(f"{self._origin}: axes must be 'auto', 'features', 'spatial' or numbers, not {axes!r}")
            axes = range(first, ndim)
        self.axes = resolve_axes(self, axes)
        self.epsilon = epsilon
        if not self.axes:
            raise self._misfit(f"an input of shape {self.input_shape} leaves no axis to standardise over")

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        return standardised(input, self.axes, self.epsilon)


class RMSNormLayer(Layer):
    """RMS normalization: ``input / sqrt(mean(input ** 2) + epsilon) * gamma``.

    The output has the shape of the input.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    axes : int or tuple of int, default -1
        The axes to normalize over. Parameters need them to have fixed sizes.
    epsilon : float, default 1e-06
        Added to the mean square before the square root is taken.
    gamma : initializer, array, expression or None, default init.Constant(1)
        The initial scale, or None for no scale.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    gamma : shared variable or None
        The learned scale, whose shape is the input's sizes along `axes`.

    Examples
    --------
    >>> net = layers.RMSNormLayer(layers.InputLayer((None, 2)))
    >>> x = np.array([[3, -3]], "float32")
    >>> layers.get_output(net, x).eval().round(3).tolist()
    [[1.0, -1.0]]
    """

    def __init__(
        self,
        incoming: Incoming,
        axes: int | Iterable[int] = -1,
        epsilon: float = 1e-6,
        gamma: ParamSpec | None = init.Constant(1),
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        self.axes = resolve_axes(self, axes)
        self.shared_axes = tuple(axis for axis in range(len(self.input_shape)) if axis not in self.axes)
        self.epsilon = epsilon
        self.gamma = self._optional(gamma, "gamma")

    def _optional(self, spec: ParamSpec | None, name: str) -> Any:
        if spec is None:
            return None
        return self.add_param(spec, unshared_shape(self, self.shared_axes), name, regularizable=False)

    def _normalised(self, x: TensorVariable) -> TensorVariable:
        mean_square = T.sqr(x).mean(self.axes, keepdims=True)
        return x * (1 / T.sqrt(mean_square + hyperparameter(self.epsilon, mean_square.dtype)))

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        output = self._normalised(input)
        return output if self.gamma is None else output * spread(self.gamma, input.ndim, self.shared_axes)


class LayerNormLayer(RMSNormLayer):
    """Layer normalization: ``(input - mean) / sqrt(variance + epsilon) * gamma + beta``.

    The output has the shape of the input. By default the statistics are those of the last axis, as in a Transformer.
    Training and inference are the same.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    axes : int or tuple of int, default -1
        The axes to normalize over. Parameters need them to have fixed sizes.
    epsilon : float, default 1e-05
        Added to the variance before the square root is taken.
    gamma : initializer, array, expression or None, default init.Constant(1)
        The initial scale, or None for no scale.
    beta : initializer, array, expression or None, default init.Constant(0)
        The initial shift, or None for no shift.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Attributes
    ----------
    gamma, beta : shared variables or None
        The learned scale and shift, whose shape is the input's sizes along `axes`.

    Examples
    --------
    >>> net = layers.LayerNormLayer(layers.InputLayer((None, 2)))
    >>> x = np.array([[1, 5]], "float32")
    >>> layers.get_output(net, x).eval().round(3).tolist()
    [[-1.0, 1.0]]
    """

    def __init__(
        self,
        incoming: Incoming,
        axes: int | Iterable[int] = -1,
        epsilon: float = 1e-5,
        gamma: ParamSpec | None = init.Constant(1),
        beta: ParamSpec | None = init.Constant(0),
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, axes, epsilon, gamma, **kwargs)
        self.beta = self._optional(beta, "beta")

    def _normalised(self, x: TensorVariable) -> TensorVariable:
        return standardised(x, self.axes, self.epsilon)

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        output = super().get_output_for(input)
        return output if self.beta is None else output + spread(self.beta, input.ndim, self.shared_axes)


class LocalResponseNormalization2DLayer(Layer):
    """Local response normalization across channels: ``input / (k + alpha * s) ** beta``.

    Here s is the sum of squares over a window of `n` channels, centred on each channel and padded with zeros. The input
    and output have shape (batch, channels, height, width).

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    alpha : float, default 0.0001
        The factor of the sum. Unlike in PyTorch, it is not divided by `n`.
    k : float, default 2
        The constant that is added.
    beta : float, default 0.75
        The exponent.
    n : int, default 5
        The number of channels in the window, which must be odd.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.InputLayer((None, 3, 8, 8))
    >>> net = layers.LocalResponseNormalization2DLayer(net, n=3)
    >>> net.output_shape
    (None, 3, 8, 8)
    """

    def __init__(
        self, incoming: Incoming, alpha: float = 1e-4, k: float = 2, beta: float = 0.75, n: int = 5, **kwargs: Any
    ) -> None:
        super().__init__(incoming, **kwargs)
        if n < 1 or n % 2 == 0:
            raise NotImplementedError(f"{self._origin}: n must be positive and odd, not {n}")
        self.alpha = alpha
        self.k = k
        self.beta = beta
        self.n = n

    def get_output_for(self, input: TensorVariable, **kwargs: Any) -> TensorVariable:
        squares = padded(T.sqr(input), [self.n // 2] + [0] * (input.ndim - 2))
        total = reduce(operator.add, (squares[:, start : start + input.shape[1]] for start in range(self.n)))
        alpha, k, beta = (hyperparameter(each, float_dtype(input)) for each in (self.alpha, self.k, self.beta))
        return input / (k + alpha * total) ** beta


def batch_norm(layer: Layer, **kwargs: Any) -> Layer:
    """Insert batch normalization between a layer's linear part and its activation.

    Parameters
    ----------
    layer : Layer
        The layer to normalize. It is modified in place: its bias is removed, and its activation moves after the
        normalization.
    **kwargs
        The options of `BatchNormLayer`: `axes` (default "auto"), `epsilon` (1e-4), `alpha` (0.1), `beta`, `gamma`,
        `mean`, `inv_std` and `name` (by default the name of `layer`, if it has one, followed by "_bn").

    Returns
    -------
    Layer
        The new last layer: a `NonlinearityLayer` if `layer` has a `nonlinearity`, and otherwise the `BatchNormLayer`.

    Examples
    --------
    >>> net = layers.batch_norm(layers.DenseLayer((None, 4), 3))
    >>> [type(layer).__name__ for layer in layers.get_all_layers(net)]
    ['DenseLayer', 'BatchNormLayer', 'NonlinearityLayer']
    """
    name = _name_after(layer, "_bn", kwargs)
    return _moved_up(layer, BatchNormLayer(layer, name=name, **kwargs), name)


def instance_norm(layer: Layer, learn_scale: bool = True, learn_bias: bool = True, **kwargs: Any) -> Layer:
    """Insert instance normalization between a layer's linear part and its activation.

    Each channel of each sample is standardized over the spatial dimensions, then scaled and shifted.

    Parameters
    ----------
    layer : Layer
        The layer to normalize. It is modified in place: its bias is removed, and its activation moves after the
        normalization.
    learn_scale : bool, default True
        Whether to learn a scale for each channel. PyTorch's instance normalization has none by default.
    learn_bias : bool, default True
        Whether to learn a shift for each channel.
    **kwargs
        `epsilon` (default 1e-4), which is added to the variance, and `name` (by default the name of `layer`, if it has
        one, followed by "_in").

    Returns
    -------
    Layer
        The new last layer: a `NonlinearityLayer` if `layer` has a `nonlinearity`, and otherwise the last layer of the
        normalization.

    Examples
    --------
    >>> net = layers.instance_norm(layers.Conv2DLayer((None, 3, 8, 8), 4, 3))
    >>> [type(layer).__name__ for layer in layers.get_all_layers(net)]
    ['Conv2DLayer', 'StandardizationLayer', 'ScaleLayer', 'BiasLayer', 'NonlinearityLayer']
    """
    name = _name_after(layer, "_in", kwargs)
    top: Layer = StandardizationLayer(layer, axes="spatial", name=name, **kwargs)
    top = ScaleLayer(top, name=name and f"{name}_scale") if learn_scale else top
    top = BiasLayer(top, name=name and f"{name}_bias") if learn_bias else top
    return _moved_up(layer, top, name)


def layer_norm(layer: Layer, **kwargs: Any) -> Layer:
    """Insert layer normalization between a layer's linear part and its activation.

    Each sample is standardized over all axes after the first, then scaled and shifted by one learned value for each
    entry of the second axis. To normalize the last axis of a sequence, as in a Transformer, use `LayerNormLayer`.

    Parameters
    ----------
    layer : Layer
        The layer to normalize. It is modified in place: its bias is removed, and its activation moves after the
        normalization.
    **kwargs
        `epsilon` (default 1e-4), which is added to the variance, and `name` (by default the name of `layer`, if it has
        one, followed by "_ln").

    Returns
    -------
    Layer
        The new last layer: a `NonlinearityLayer` if `layer` has a `nonlinearity`, and otherwise the `BiasLayer` that
        shifts.

    Examples
    --------
    >>> net = layers.layer_norm(layers.DenseLayer((None, 4), 3))
    >>> [type(layer).__name__ for layer in layers.get_all_layers(net)]
    ['DenseLayer', 'StandardizationLayer', 'ScaleLayer', 'BiasLayer', 'NonlinearityLayer']
    """
    name = _name_after(layer, "_ln", kwargs)
    top = ScaleLayer(StandardizationLayer(layer, axes="features", name=name, **kwargs), name=name and f"{name}_scale")
    return _moved_up(layer, BiasLayer(top, name=name and f"{name}_bias"), name)


def _name_after(layer: Layer, suffix: str, options: dict[str, Any]) -> str | None:
    return options.pop("name", None) or (layer.name and layer.name + suffix)


def _moved_up(layer: Any, top: Layer, name: str | None) -> Layer:
    """Drop the bias of `layer`, and move its nonlinearity above `top`."""
    if getattr(layer, "b", None) is not None:
        if layer.b not in layer.params:
            raise TypeError(f"{top._origin}: {layer} does not end in its bias; put the layer class on top")
        del layer.params[layer.b]
        layer.b = None
    nonlinearity = take_nonlinearity(layer)
    return top if nonlinearity is None else NonlinearityLayer(top, nonlinearity, name=name and f"{name}_nonlin")
