"""The small network that most of these tests train. Every copy has the same program, so it is compiled once."""

from types import SimpleNamespace

import numpy as np

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates

_random = np.random.default_rng(0)
X = _random.normal(size=(101, 7)).astype("float32")
Y = X[:, :3].argmax(axis=1).astype("int32")


def perceptron(rate=0.1, seed=0):
    forno.seed(seed)
    x, y = T.matrix("x"), T.ivector("y")
    net = layers.InputLayer((None, 7), x)
    net = layers.DenseLayer(net, 17, nonlinearity=nonlinearities.tanh, name="hidden")
    net = layers.DenseLayer(net, 3, nonlinearity=nonlinearities.softmax, name="out")
    scores = layers.get_output(net)
    loss = objectives.categorical_crossentropy(scores, y).mean()
    params = layers.get_all_params(net)
    train = forno.function([x, y], loss, updates=updates.nesterov_momentum(loss, params, rate))
    return SimpleNamespace(x=x, y=y, params=params, train=train, predict=forno.function([x], scores))


def state(function):
    """Every variable's value, the optimiser's included, as one vector."""
    return np.concatenate([variable.get_value().ravel() for variable in function.get_shared()])


def expected_scores(model, x):
    w1, b1, w2, b2 = (param.get_value().astype("float64") for param in model.params)
    powers = np.exp(np.tanh(x @ w1 + b1) @ w2 + b2)
    return powers / powers.sum(axis=1, keepdims=True)
