"""Mixins that give a `Network` its update rule."""

from __future__ import annotations

from typing import Any

from ..dsl import updates
from ..dsl.updates import Params, Updates
from ..dsl.variable import TensorVariable
from .mixin import Mixin


class SGD(Mixin):
    """Plain gradient descent."""

    def __init__(self, learning_rate: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate = learning_rate

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        return updates.sgd(loss, params, self._setting("learning_rate"))


class SGDNesterovMomentum(Mixin):
    """As `updates.nesterov_momentum`."""

    def __init__(self, learning_rate: float = 1.0, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.momentum = learning_rate, momentum

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        return updates.nesterov_momentum(loss, params, *map(self._setting, ("learning_rate", "momentum")))


class RMSProp(Mixin):
    """As `updates.rmsprop`."""

    def __init__(self, learning_rate: float = 1.0, rho: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.rho = learning_rate, rho

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        return updates.rmsprop(loss, params, *map(self._setting, ("learning_rate", "rho")))


class ADADelta(Mixin):
    """As `updates.adadelta`."""

    def __init__(self, learning_rate: float = 1.0, rho: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.rho, self.epsilon = learning_rate, rho, epsilon

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        return updates.adadelta(loss, params, *map(self._setting, ("learning_rate", "rho", "epsilon")))


class ADAM(Mixin):
    """As `updates.adam`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.beta1, self.beta2, self.epsilon = learning_rate, beta1, beta2, epsilon

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        return updates.adam(loss, params, *map(self._setting, ("learning_rate", "beta1", "beta2", "epsilon")))
