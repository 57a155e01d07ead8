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
    """Sets each element to zero with probability `p`, and with `rescale` divides the others by 1 - p.

    Elements that differ only along `shared_axes` are dropped together. `p` may be a scalar expression.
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
    """A `DropoutLayer` that drops whole channels: all the axes after the second share a mask."""
    shape = incoming if isinstance(incoming, tuple) else incoming.output_shape
    kwargs["shared_axes"] = range(2, len(shape))
    return DropoutLayer(incoming, *args, **kwargs)


spatial_dropout = dropout_channels


def dropout_locations(incoming: Incoming, *args: Any, **kwargs: Any) -> DropoutLayer:
    """A `DropoutLayer` that drops a place in all channels at once."""
    kwargs["shared_axes"] = (1,)
    return DropoutLayer(incoming, *args, **kwargs)


class GaussianNoiseLayer(Layer):
    """Adds Gaussian noise of mean 0 and standard deviation `sigma`."""

    def __init__(self, incoming: Incoming, sigma: float | TensorVariable = 0.1, **kwargs: Any) -> None:
        super().__init__(incoming, **kwargs)
        self.sigma = sigma
        self._srng = new_streams()

    def get_output_for(self, input: Any, deterministic: bool = False, **kwargs: Any) -> TensorVariable:
        x = T.as_tensor_variable(input)
        if deterministic or self.sigma == 0:
            return x
        noise = self._srng.normal(x.shape, avg=0.0, std=self.sigma, dtype=float_dtype(x))
        return x + T.patternbroadcast(noise, x.broadcastable)
