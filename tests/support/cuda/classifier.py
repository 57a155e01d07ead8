"""Small models for the GPU's tests."""

import numpy as np

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates


def data(rows, width=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, width)).astype("float32"), rng.integers(3, size=rows).astype("int32")


class Classifier:
    """Every one starts from the same weights and the same noise."""

    def __init__(self, device, dropout=0.0, rate=0.1):
        forno.seed(1)
        self.x, y = T.matrix("x"), T.ivector("y")
        hidden = layers.DenseLayer(layers.InputLayer((None, 6), self.x), 5, nonlinearity=nonlinearities.tanh)
        net = layers.DenseLayer(layers.DropoutLayer(hidden, dropout), 3, nonlinearity=nonlinearities.softmax)
        self.params, self.scores = layers.get_all_params(net), layers.get_output(net, deterministic=True)
        loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
        self.train = forno.function([self.x, y], loss, updates=updates.momentum(loss, self.params, rate), device=device)

    def predictor(self, device):
        return forno.function([self.x], self.scores, device=device)

    @property
    def weights(self):
        return np.concatenate([each.get_value() for each in self.params], axis=None)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6)
