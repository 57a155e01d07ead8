"""Mixins that penalise a `Network`'s regularisable parameters. It divides the penalty by the width of its output."""

from __future__ import annotations

from typing import Any

from ..dsl.layers import Layer
from ..dsl.regularization import l1, l2, regularize_network_params
from ..dsl.variable import TensorVariable
from .mixin import Mixin


class Penalty(Mixin):
    def __init__(self, alpha: float = 0.01, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = alpha

    def create_regularization(self, output_layer: Layer) -> TensorVariable:
        """Build the penalty. Override it for a penalty of your own.

        Parameters
        ----------
        output_layer : Layer
            The network's output layer.

        Returns
        -------
        scalar tensor
            The penalty on all the regularisable parameters. `Network` divides it by the number of output units and adds
            it to the training loss.
        """
        return self._setting("alpha") * regularize_network_params(output_layer, self._penalty_of)

    def _penalty_of(self, param: TensorVariable) -> TensorVariable:
        raise NotImplementedError


class L1Regularization(Penalty):
    """A `Network` mixin that adds an L1 penalty to the training loss.

    The penalty is `alpha * sum(abs(w)) / y_dim`, where `y_dim` is the number of output units. It covers the parameters
    tagged as regularizable, which leaves out biases.

    Parameters
    ----------
    alpha : float, default 0.01
        The strength of the penalty.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import ADAM, L1Regularization, Network, SquaredError
    >>> class Regressor(Network, ADAM, L1Regularization, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(alpha=0.001).get_params()["alpha"]
    0.001
    """

    def _penalty_of(self, param: TensorVariable) -> TensorVariable:
        return l1(param)


class L2Regularization(Penalty):
    """A `Network` mixin that adds an L2 penalty to the training loss.

    The penalty is `alpha * sum(w**2) / y_dim`, where `y_dim` is the number of output units. It covers the parameters
    tagged as regularizable, which leaves out biases.

    Parameters
    ----------
    alpha : float, default 0.01
        The strength of the penalty.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import ADAM, L2Regularization, Network, SquaredError
    >>> class Regressor(Network, ADAM, L2Regularization, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(alpha=0.001).get_params()["alpha"]
    0.001
    """

    def _penalty_of(self, param: TensorVariable) -> TensorVariable:
        return l2(param)


class ElasticNetRegularization(Penalty):
    """A `Network` mixin that adds a mix of an L1 and an L2 penalty to the training loss.

    The penalty is `alpha * (l1_ratio * sum(abs(w)) + (1 - l1_ratio) * sum(w**2)) / y_dim`, where `y_dim` is the number
    of output units. It covers the parameters tagged as regularizable, which leaves out biases.

    Parameters
    ----------
    alpha : float, default 0.01
        The strength of the penalty.
    l1_ratio : float, default 0.15
        The share of the L1 penalty, from 0 to 1.
    **kwargs
        The parameters of `Network` and of the other mixins.

    Examples
    --------
    >>> from forno.estimators import ADAM, ElasticNetRegularization, Network, SquaredError
    >>> class Regressor(Network, ADAM, ElasticNetRegularization, SquaredError):
    ...     def create_layers(self, X_dim, y_dim, random_state):
    ...         inputs = layers.InputLayer((None, X_dim))
    ...         return inputs, layers.DenseLayer(inputs, y_dim, nonlinearity=None)
    >>> Regressor(alpha=0.001).get_params()["alpha"]
    0.001
    """

    def __init__(self, alpha: float = 0.01, l1_ratio: float = 0.15, **kwargs: Any) -> None:
        super().__init__(alpha=alpha, **kwargs)
        self.l1_ratio = l1_ratio

    def _penalty_of(self, param: TensorVariable) -> TensorVariable:
        ratio = self._setting("l1_ratio")
        return ratio * l1(param) + (1 - ratio) * l2(param)
