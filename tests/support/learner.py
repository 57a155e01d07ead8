"""A small network with every kind of state: weights, an optimiser's, running statistics and a random stream."""

from types import SimpleNamespace

import numpy as np

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates

_random = np.random.default_rng(0)
X = _random.normal(size=(110, 7)).astype("float32")
Y = X[:, :3].argmax(axis=1).astype("int32")


def learner(seed=0, width=16, plain=False, combine=lambda gradients: gradients):
    forno.seed(seed)
    x, y, rate = T.matrix("x"), T.ivector("y"), forno.shared(np.float32(0.02), "rate")
    net = layers.DenseLayer(layers.InputLayer((None, 7), x), width, name="hidden")
    net = net if plain else layers.DropoutLayer(layers.batch_norm(net), 0.2)
    net = layers.DenseLayer(net, 3, nonlinearity=nonlinearities.softmax, name="out")
    loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
    params = layers.get_all_params(net, trainable=True)
    train = forno.function(
        [x, y], {"loss": loss}, updates=updates.adam(combine(forno.grad(loss, params)), params, rate)
    )
    scores = layers.get_output(net, deterministic=True)
    figures = {
        "loss": objectives.categorical_crossentropy(scores, y),
        "accuracy": objectives.categorical_accuracy(scores, y),
    }
    return SimpleNamespace(net=net, rate=rate, train=train, evaluate=forno.function([x, y], figures))


def fit(model, *data, **options):
    return model.train.fit(*data, **{"epochs": 4, "seed": 0, "progress": False} | options)


def bits(model):
    return b"".join(variable.get_value().tobytes() for variable in model.train.get_shared())


def stop(report):
    raise StopIteration
