"""Layers that add noise in training, and pass their input on under `deterministic=True`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import tensor as T
from ..random import new_streams
from ..utils import float_dtype, hyperparameter
from ..variable import TensorVariable
from .axes import resolve_axes, uniform_like
from .base import Incoming, Layer

__all__ = [
    "DropoutLayer",
    "GaussianNoiseLayer",
    "dropout",
    "dropout_channels",
    "dropout_locations",
    "spatial_dropout",
]


class DropoutLayer(Layer):
    """Dropout: sets random elements to zero during training.

    The output has the shape of the input. With ``get_output(..., deterministic=True)``, the input passes unchanged.
    `dropout` is another name for this class.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    p : float or scalar expression, default 0.5
        The probability that an element is dropped. A shared variable lets it change during training.
    rescale : bool, default True
        Whether the elements that are kept are divided by ``1 - p``, which preserves the expected value.
    shared_axes : tuple of int, default ()
        The axes along which the mask is shared, so that elements are dropped together.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.DropoutLayer(layers.InputLayer((None, 2)), p=0.2)
    >>> x = np.array([[1, 2]], "float32")
    >>> layers.get_output(net, x, deterministic=True).eval().tolist()
    [[1.0, 2.0]]
    """

    def __init__(
        self,
        incoming: Incoming,
        p: float | TensorVariable = 0.5,
        rescale: bool = True,
        shared_axes: Iterable[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(incoming, **kwargs)
        if not isinstance(p, TensorVariable) and not 0 <= p <= 1:
            raise ValueError(f"{self._origin}: p is a probability, so it cannot be {p}")
        self.p = p
        self.rescale = rescale
        self.shared_axes = resolve_axes(self, shared_axes)
        self._srng = new_streams()

    def get_output_for(self, input: Any, deterministic: bool = False, **kwargs: Any) -> TensorVariable:
        """Build the output expression, for training or for inference.

        Parameters
        ----------
        input : TensorVariable
            The input expression.
        deterministic : bool, default False
            True is inference mode, which passes the input on unchanged.
        **kwargs
            The other keywords that `get_output` was given, which this layer ignores.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        x = T.as_tensor_variable(input)
        if deterministic or self.p == 0:
            return x
        dtype = float_dtype(x)
        rate = hyperparameter(self.p, dtype)
        # float32 draws are fine enough for any rate, and give the same mask in both precisions.
        kept = uniform_like(self, x, self.shared_axes, dtype="float32") >= T.cast(rate, "float32")
        return T.switch(kept, T.cast(x, dtype) * (1 / (1 - rate)) if self.rescale else x, 0)


dropout = DropoutLayer


def dropout_channels(incoming: Incoming, *args: Any, **kwargs: Any) -> DropoutLayer:
    """Make a dropout layer that drops whole channels, like PyTorch's `Dropout2d`.

    The input has shape (batch, channels, ...). `spatial_dropout` is another name for this function.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    *args
        `p` (default 0.5) and `rescale` (default True) of `DropoutLayer`, in this order.
    **kwargs
        `p`, the probability of dropping; `rescale`, whether what is kept is divided by ``1 - p``; and `name`.

    Returns
    -------
    DropoutLayer
        A layer whose mask is shared along all spatial dimensions.

    Examples
    --------
    >>> layers.dropout_channels(layers.InputLayer((None, 3, 8, 8)), p=0.1).shared_axes
    (2, 3)
    """
    shape = incoming if isinstance(incoming, tuple) else incoming.output_shape
    kwargs["shared_axes"] = range(2, len(shape))
    return DropoutLayer(incoming, *args, **kwargs)


spatial_dropout = dropout_channels


def dropout_locations(incoming: Incoming, *args: Any, **kwargs: Any) -> DropoutLayer:
    """Make a dropout layer that drops spatial positions, in all channels at once.

    The input has shape (batch, channels, ...).

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    *args
        `p` (default 0.5) and `rescale` (default True) of `DropoutLayer`, in this order.
    **kwargs
        `p`, the probability of dropping; `rescale`, whether what is kept is divided by ``1 - p``; and `name`.

    Returns
    -------
    DropoutLayer
        A layer whose mask is shared along the channels.

    Examples
    --------
    >>> layers.dropout_locations(layers.InputLayer((None, 3, 8, 8)), p=0.1).shared_axes
    (1,)
    """
    kwargs["shared_axes"] = (1,)
    return DropoutLayer(incoming, *args, **kwargs)


class GaussianNoiseLayer(Layer):
    """Additive Gaussian noise of mean 0, during training only.

    The output has the shape of the input. With ``get_output(..., deterministic=True)``, the input passes unchanged.

    Parameters
    ----------
    incoming : Layer or tuple
        The layer that feeds this one, or the shape of the input.
    sigma : float or expression, default 0.1
        The standard deviation of the noise.
    **kwargs
        Only `name` (str), which labels the layer in error messages and prefixes the names of its parameters.

    Examples
    --------
    >>> net = layers.GaussianNoiseLayer(layers.InputLayer((None, 2)), sigma=0.3)
    >>> x = np.array([[1, 2]], "float32")
    >>> layers.get_output(net, x, deterministic=True).eval().tolist()
    [[1.0, 2.0]]
    """

    def __init__(self, incoming: Incoming, sigma: float | TensorVariable = 0.1, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.sigma = sigma
        self._srng = new_streams()

    def get_output_for(self, input: Any, deterministic: bool = False, **kwargs: Any) -> TensorVariable:
        """Build the output expression, for training or for inference.

        Parameters
        ----------
        input : TensorVariable
            The input expression.
        deterministic : bool, default False
            True is inference mode, which passes the input on unchanged.
        **kwargs
            The other keywords that `get_output` was given, which this layer ignores.

        Returns
        -------
        TensorVariable
            The symbolic output.
        """
        x = T.as_tensor_variable(input)
        if deterministic or self.sigma == 0:
            return x
        noise = self._srng.normal(x.shape, avg=0.0, std=self.sigma, dtype=float_dtype(x))
        return x + T.patternbroadcast(noise, x.broadcastable)
