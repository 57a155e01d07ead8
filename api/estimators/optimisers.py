"""Mixins that give a `Network` its update rule."""

from __future__ import annotations

from typing import Any

from ..dsl import updates
from ..dsl.updates import Params, Updates
from ..dsl.variable import TensorVariable
from .mixin import Mixin


class SGD(Mixin):
    """A `Network` mixin that trains with plain stochastic gradient descent. See `forno.updates.sgd` for the formula.

    Parameters
    ----------
    learning_rate : float, default 1.0
        The step size. The default is too large for most networks, so you will usually want to set it.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import SGD, Network, SquaredError
    >>> class Regressor(Network, SGD, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(learning_rate=0.01).get_params()["learning_rate"]
    0.01
    """

    def __init__(self, learning_rate: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate = learning_rate

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        """Build one training step. Override it for an update rule of your own.

        Parameters
        ----------
        loss : scalar tensor
            The training loss, including any penalty.
        params : list of shared variables
            The network's trainable parameters.

        Returns
        -------
        OrderedDict
            The next value of each parameter and of any state that the optimiser keeps.
        """
        return updates.sgd(loss, params, self._setting("learning_rate"))


class SGDNesterovMomentum(Mixin):
    """A `Network` mixin that trains with Nesterov momentum. See `forno.updates.nesterov_momentum` for the formula.

    Parameters
    ----------
    learning_rate : float, default 1.0
        The step size. The default is too large for most networks, so you will usually want to set it.
    momentum : float, default 0.9
        The fraction of the velocity that is kept from one step to the next, from 0 to 1.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import SGDNesterovMomentum, Network, SquaredError
    >>> class Regressor(Network, SGDNesterovMomentum, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(learning_rate=0.01).get_params()["momentum"]
    0.9
    """

    def __init__(self, learning_rate: float = 1.0, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.momentum = learning_rate, momentum

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        """Build one training step. Override it for an update rule of your own.

        Parameters
        ----------
        loss : scalar tensor
            The training loss, including any penalty.
        params : list of shared variables
            The network's trainable parameters.

        Returns
        -------
        OrderedDict
            The next value of each parameter and of any state that the optimiser keeps.
        """
        return updates.nesterov_momentum(loss, params, *map(self._setting, ("learning_rate", "momentum")))


class RMSProp(Mixin):
    """A `Network` mixin that trains with RMSProp. See `forno.updates.rmsprop` for the formula.

    Parameters
    ----------
    learning_rate : float, default 1.0
        The step size. The default is too large for most networks, so you will usually want to set it.
    rho : float, default 0.9
        The decay of the moving average of squared gradients, from 0 to 1.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import RMSProp, Network, SquaredError
    >>> class Regressor(Network, RMSProp, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(learning_rate=0.001).get_params()["rho"]
    0.9
    """

    def __init__(self, learning_rate: float = 1.0, rho: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.rho = learning_rate, rho

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        """Build one training step. Override it for an update rule of your own.

        Parameters
        ----------
        loss : scalar tensor
            The training loss, including any penalty.
        params : list of shared variables
            The network's trainable parameters.

        Returns
        -------
        OrderedDict
            The next value of each parameter and of any state that the optimiser keeps.
        """
        return updates.rmsprop(loss, params, *map(self._setting, ("learning_rate", "rho")))


class ADADelta(Mixin):
    """A `Network` mixin that trains with Adadelta. See `forno.updates.adadelta` for the formula.

    Parameters
    ----------
    learning_rate : float, default 1.0
        A factor on each step. The method finds its own scale, so 1 is the usual value.
    rho : float, default 0.95
        The decay of both moving averages, from 0 to 1.
    epsilon : float, default 1e-6
        Added under both square roots. It also sets the size of the first steps.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import ADADelta, Network, SquaredError
    >>> class Regressor(Network, ADADelta, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(rho=0.9).get_params()["rho"]
    0.9
    """

    def __init__(self, learning_rate: float = 1.0, rho: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate, self.rho, self.epsilon = learning_rate, rho, epsilon

    def create_updates(self, loss: TensorVariable, params: Params) -> Updates:
        """Build one training step. Override it for an update rule of your own.

        Parameters
        ----------
        loss : scalar tensor
            The training loss, including any penalty.
        params : list of shared variables
            The network's trainable parameters.

        Returns
        -------
        OrderedDict
            The next value of each parameter and of any state that the optimiser keeps.
        """
        return updates.adadelta(loss, params, *map(self._setting, ("learning_rate", "rho", "epsilon")))


class ADAM(Mixin):
    """A `Network` mixin that trains with Adam. See `forno.updates.adam` for the formula.

    Parameters
    ----------
    learning_rate : float, default 0.001
        The step size.
    beta1 : float, default 0.9
        The decay of the moving average of gradients, at least 0 and below 1.
    beta2 : float, default 0.999
        The decay of the moving average of squared gradients, at least 0 and below 1.
    epsilon : float, default 1e-8
        Added to the denominator, to avoid a division by zero.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import ADAM, Network, SquaredError
    >>> class Regressor(Network, ADAM, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(learning_rate=0.01).get_params()["beta1"]
    0.9
    """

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
        """Build one training step. Override it for an update rule of your own.

        Parameters
        ----------
        loss : scalar tensor
            The training loss, including any penalty.
        params : list of shared variables
            The network's trainable parameters.

        Returns
        -------
        OrderedDict
            The next value of each parameter and of any state that the optimiser keeps.
        """
        return updates.adam(loss, params, *map(self._setting, ("learning_rate", "beta1", "beta2", "epsilon")))
