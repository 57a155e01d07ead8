"""Small estimators and data. Tests keep to these shapes, so that they share programs."""

import numpy as np

from forno import estimators, layers, nonlinearities

_random = np.random.default_rng(0)
X = _random.normal(size=(120, 6))
Y = X[:, :3].argmax(axis=1)
NAMES = np.array(["ant", "bee", "cow"])[Y]
NUMBERS = X[:, 0] - 2 * X[:, 1]


class Layers:
    last = staticmethod(nonlinearities.softmax)

    def create_layers(self, X_dim, y_dim, random_state):
        first = layers.InputLayer((None, X_dim))
        hidden = layers.DenseLayer(first, 16, nonlinearity=nonlinearities.tanh)
        return first, layers.DenseLayer(hidden, y_dim, nonlinearity=self.last)


class Classifier(
    Layers, estimators.Network, estimators.ADAM, estimators.CategoricalCrossentropy, estimators.L2Regularization
):
    pass


class Binary(estimators.BinaryCrossentropy, estimators.ADAM, estimators.Network, Layers):
    last = staticmethod(nonlinearities.sigmoid)


class Regressor(estimators.ADAM, Layers, estimators.Network, estimators.SquaredError):
    last = None


def quick(kind=Classifier, **options):
    return kind(**{"learning_rate": 0.03, "n_epochs": 30, "batch_size": 20, "random_state": 0} | options)


def weights_of(network):
    return np.concatenate([value.ravel() for value in layers.get_all_param_values(network.output_layer_)])
