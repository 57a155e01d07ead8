"""Three small models that every deployment target must train as this machine does."""

from functools import cache

import numpy as np

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates

STEPS, BATCH, TOLERANCE = 20, 6, 1e-5
MODELS = {  # the shape of a sample, and the layers before the softmax
    "perceptron": ((64,), lambda net: layers.DenseLayer(net, 32, nonlinearity=nonlinearities.tanh, name="hidden")),
    "convnet": ((1, 8, 8), lambda net: layers.MaxPool2DLayer(layers.Conv2DLayer(net, 8, 3, name="filters"), 2)),
    "gru": ((5, 4), lambda net: layers.GRULayer(net, 8, only_return_final=True, name="gru")),
}


def classifier(name):
    """A model's `train` and `predict`, with the same first weights every time."""
    forno.seed(0)
    shape, body = MODELS[name]
    x, y = T.TensorType("float32", [False] * (1 + len(shape)))("x"), T.ivector("y")
    net = body(layers.InputLayer((None, *shape), x))
    net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax, name=f"{name}.out")
    scores = layers.get_output(net)
    loss = objectives.categorical_crossentropy(scores, y).mean()
    steps = updates.adam(loss, layers.get_all_params(net, trainable=True), 0.01)
    return {"train": forno.function([x, y], loss, updates=steps), "predict": forno.function([x], scores)}


def training_steps():
    """A function for each model, and the shapes that fix their batch size."""
    functions = {name: classifier(name)["train"] for name in MODELS}
    return functions, {f"{name}.1": (BATCH, *shape) for name, (shape, _) in MODELS.items()}


def batch(name, rows=BATCH):
    random = np.random.default_rng(0)
    return random.normal(size=(rows, *MODELS[name][0])).astype("float32"), random.integers(0, 10, rows, "int32")


@cache
def reference(name, rows=BATCH):
    """The losses of the steps on one batch, just in time."""
    train = classifier(name)["train"]
    losses = [float(train(*batch(name, rows))) for _ in range(STEPS)]
    assert losses[-1] < 0.8 * losses[0]
    return losses
