"""What users stored with a release still opens whole. A folder holds what its commit wrote, and never changes."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import forno
import forno.tensor as T
from forno import estimators, layers, nonlinearities, objectives, updates

FOLDER = Path(__file__).parent / "d9070c9"
X = np.random.default_rng(0).normal(size=(40, 1, 8, 6)).astype("float32")
Y = (X.sum((1, 2, 3)) > 0).astype("int32")
ROWS, NAMES = X.reshape(40, -1), np.array(["no", "yes"])[Y]


class Classifier(estimators.Network, estimators.ADAM, estimators.CategoricalCrossentropy):
    def create_layers(self, X_dim, y_dim, random_state):
        first = layers.InputLayer((None, X_dim))
        return first, layers.DenseLayer(layers.DenseLayer(first, 5), y_dim, nonlinearity=nonlinearities.softmax)


def model():
    forno.seed(0)
    images, labels = T.tensor4("images"), T.ivector("labels")
    net = layers.Conv2DLayer(layers.InputLayer((None, 1, 8, 6), images), 4, 3, pad="same", name="edges")
    net = layers.ReshapeLayer(layers.MaxPool2DLayer(layers.batch_norm(net), 2), ([0], 4, 12))
    net = layers.MultiHeadAttentionLayer(layers.LayerNormLayer(net), num_heads=2)
    net = layers.DropoutLayer(layers.LSTMLayer(net, 5, only_return_final=True), p=0.2)
    net = layers.DenseLayer(net, 2, nonlinearity=nonlinearities.softmax)
    loss = objectives.categorical_crossentropy(layers.get_output(net), labels).mean()
    steps = updates.adam(loss, layers.get_all_params(net, trainable=True), 0.01)
    scores = layers.get_output(net, deterministic=True)
    return forno.function([images, labels], loss, updates=steps), forno.function([images], scores)


def twins():
    """Two unnamed heads of one shape, which the data meets in another order than that of their creation."""
    x = T.matrix("x")
    trunk = layers.DenseLayer(layers.InputLayer((None, 48), x), 3)
    first, second = layers.get_output([layers.DenseLayer(trunk, 2, nonlinearity=None) for _ in range(2)])
    return forno.function([x], [second, first])


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_as_released(name, values):
    with np.load(FOLDER / "expected.npz") as expected:
        assert_allclose(values, expected[name], atol=2e-3)


def test_weights():
    train, predict = model()
    forno.load_weights([train, predict], FOLDER / "weights.safetensors")
    assert_as_released("weights", predict(X))


def test_weights_that_were_numbered_by_position():
    forno.load_weights(predict := twins(), FOLDER / "twins.safetensors")
    stored = load_file(FOLDER / "twins.safetensors")
    hidden = np.maximum(ROWS @ stored["W.1of3"] + stored["b.1of3"], 0)
    assert_allclose(predict(ROWS), [hidden @ stored[f"W.{n}of3"] + stored[f"b.{n}of3"] for n in (2, 3)], atol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_resumes(tmp_path):
    train, predict = model()
    path = shutil.copyfile(FOLDER / "checkpoint.safetensors", tmp_path / "run.safetensors")
    train.fit(X, Y, batch_size=10, epochs=3, seed=1, progress=False, checkpoint=path)
    assert_as_released("checkpoint", predict(X))


def test_functions():
    train, predict = unpickled("functions")
    train(X, Y)
    assert_as_released("functions", predict(X))


def test_layers():
    net = unpickled("layers")
    predict = forno.function([layers.get_all_layers(net)[0].input_var], layers.get_output(net, deterministic=True))
    assert_as_released("layers", predict(X))


def test_a_perceptron_goes_on_training():
    assert_as_released("perceptron", unpickled("perceptron").partial_fit(ROWS, NAMES).predict_proba(ROWS))


def test_a_network(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Classifier", Classifier, raising=False)  # where its script had it
    assert_as_released("network", unpickled("network").predict_proba(ROWS))
