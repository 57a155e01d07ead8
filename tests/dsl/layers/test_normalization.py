"""Normalising layers against their plain formulas."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import init, layers

RNG = np.random.default_rng(0)


def plain(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / T.sqrt(x.var(axes, keepdims=True) + epsilon)


def batch_norm(below, axes):
    layer = layers.BatchNormLayer(below, axes, epsilon=0.1, gamma=init.Normal(1), beta=None)
    return layer, plain(below.input_var, axes, 0.1) * T.expand_dims(layer.gamma, axes)


def layer_norm(below, axes):
    layer = layers.LayerNormLayer(below, axes, epsilon=0.1, gamma=init.Normal(1), beta=None)
    return layer, plain(below.input_var, axes, 0.1) * layer.gamma


def rms_norm(below, axes):
    layer, x = layers.RMSNormLayer(below, axes, epsilon=0.1, gamma=init.Normal(1)), below.input_var
    return layer, x / T.sqrt((x * x).mean(axes, keepdims=True) + 0.1) * layer.gamma


@pytest.mark.parametrize(
    ("make", "axes"),
    [(batch_norm, (0,)), (batch_norm, (0, 2)), (batch_norm, (1, 2)), (layer_norm, (1, 2)), (rms_norm, (2,))],
)
def test_values_and_two_orders_of_gradients(make, axes, monkeypatch):
    monkeypatch.setattr(forno.config, "floatX", "float64")
    below = layers.InputLayer((4, 3, 5))
    layer, formula = make(below, axes)
    x, (values, weights) = below.input_var, RNG.standard_normal((2, 4, 3, 5))

    def results(output):
        first = T.grad(T.sin(output * weights).sum(), [x, layer.gamma])
        second = T.grad((first[0] ** 2).sum() + (first[1] ** 2).sum(), [x, layer.gamma])
        return [each.eval({x: values}) for each in (output, *first, *second)]

    for got, expected in zip(results(layers.get_output(layer)), results(formula), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-12)


def test_batch_statistics_far_from_zero():
    below = layers.InputLayer((None, 2, 50))
    normalise = forno.function([below.input_var], layers.get_output(layers.BatchNormLayer(below)))
    output = normalise(1e4 + RNG.standard_normal((20, 2, 50)) + RNG.standard_normal((20, 1, 1)))
    np.testing.assert_allclose(output.std(axis=(0, 2)), 1, atol=1e-3)


def running_statistics():
    below = layers.InputLayer((None, 200))
    layer = layers.BatchNormLayer(below)
    return layer, forno.function([below.input_var], layers.get_output(layer))


@pytest.mark.parametrize("rows", [0, 1, 2, 3, 5])
def test_a_short_batch_leaves_settled_statistics_near_the_truth(rows):
    layer, step = running_statistics()
    layer.mean.set_value(np.full(200, 5))
    layer.inv_std.set_value(np.full(200, 1 / 3))
    step(RNG.normal(5, 3, (rows, 200)))
    np.testing.assert_allclose(layer.mean.get_value(), 5, atol=0.2)
    np.testing.assert_allclose(layer.inv_std.get_value(), 1 / 3, rtol=0.05)


def test_batches_of_two_rows_alone_find_the_statistics():
    layer, step = running_statistics()
    step.fit(RNG.normal(5, 3, (4000, 200)), batch_size=2, epochs=1, progress=False)
    assert layer.mean.get_value().mean() == pytest.approx(5, rel=0.02)
    assert layer.inv_std.get_value().mean() == pytest.approx(1 / 3, rel=0.05)


def test_a_full_batch_moves_the_statistics_by_alpha():
    (layer, step), batch = running_statistics(), RNG.normal(5, 3, (16, 200))
    step(batch)
    np.testing.assert_allclose(layer.mean.get_value(), 0.1 * batch.mean(0), rtol=1e-5)
    np.testing.assert_allclose(layer.inv_std.get_value(), 0.9 + 0.1 / np.sqrt(batch.var(0) + 1e-4), rtol=1e-5)


def test_an_empty_batch_leaves_the_stored_statistics_alone():
    x = T.tensor3()
    net = layers.BatchNormLayer(layers.InputLayer((None, 2, 3), x))
    normalise = forno.function([x], layers.get_output(net))
    assert normalise(np.zeros((0, 2, 3))).shape == (0, 2, 3)
    assert (net.mean.get_value().tolist(), net.inv_std.get_value().tolist()) == ([0, 0], [1, 1])
    normalise(np.full((6, 2, 3), 10))
    assert net.mean.get_value().tolist() == [1, 1]
