"""Building networks: names, parameters, and the errors that mistakes raise."""

import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import init, layers, nonlinearities


def perceptron():
    net = layers.InputLayer((None, 4), T.matrix("x"))
    net = layers.DenseLayer(net, 3, name="hidden")
    return layers.DenseLayer(net, 2, nonlinearity=nonlinearities.softmax, name="out")


def test_parameters_are_named_after_their_layer_and_are_float32():
    params = layers.get_all_params(perceptron())
    assert [param.name for param in params] == ["hidden.W", "hidden.b", "out.W", "out.b"]
    assert {param.dtype for param in params} == {"float32"}


def test_a_seed_fixes_the_initial_values():
    def values(seed):
        forno.seed(seed)
        return layers.get_all_param_values(perceptron())[0]

    assert np.array_equal(values(1), values(1))
    assert not np.array_equal(values(1), values(2))


def test_a_wrong_width_names_the_layer_and_its_line():
    net = perceptron()
    x = layers.get_all_layers(net)[0].input_var
    predict = forno.function([x], layers.get_output(net))
    with pytest.raises(forno.ShapeError, match=r"test_networks.py:\d+: layer 'hidden'.*(5.*4|4.*5)"):
        predict(np.zeros((2, 5), "float32"))


def test_the_batch_size_of_an_input_layer_is_only_a_hint():
    source = layers.InputLayer((20, 4))
    output = layers.get_output(layers.DenseLayer(layers.DropoutLayer(source), 3))
    assert output.eval({source.input_var: np.ones((7, 4))}).shape == (7, 3)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: layers.DenseLayer(T.matrix(), 3), TypeError, "goes into an InputLayer"),
        (lambda: layers.DenseLayer((2, None), 3, name="d"), forno.ShapeError, "layer 'd'.*fixed number of features"),
        (lambda: layers.DenseLayer((2, 4), 0, name="d"), ValueError, "'d.W'.*positive"),
        (lambda: layers.DenseLayer((2, 4), 3, W=np.ones((3, 4)), name="d"), forno.ShapeError, r"'d.W'.*\(4, 3\)"),
        (lambda: layers.DenseLayer((2, 4), 3, b=init.GlorotUniform()), RuntimeError, "For a bias"),
        (lambda: layers.DenseLayer((2, 4), 3, nonlinearity="relu", name="d"), TypeError, "layer 'd'.*'relu'"),
        (lambda: layers.InputLayer((None, 4), T.tensor3()), forno.ShapeError, "2 axes, but input_var has 3"),
        (lambda: layers.DropoutLayer((2, 4), p=1.5), ValueError, "probability"),
        (lambda: layers.ConcatLayer([(2, 4), (3, 4)]).output_shape, forno.ShapeError, "do not match"),
        (lambda: layers.ReshapeLayer((2, 4), (3, -1)), forno.ShapeError, "cannot be reshaped"),
        (lambda: layers.get_output(T.matrix()), TypeError, "expected a layer"),
        (lambda: layers.get_output(layers.EmbeddingLayer(layers.InputLayer((2, 3)), 5, 4)), TypeError, "integers"),
    ],
)
def test_a_mistake_is_explained(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_a_misspelt_keyword_of_get_output_warns():
    with pytest.warns(UserWarning, match="Did you mean 'deterministic'"):
        layers.get_output(perceptron(), determinstic=True)


def test_values_that_do_not_fit_change_no_parameter():
    net = perceptron()
    before = layers.get_all_param_values(net)
    with pytest.raises(forno.ShapeError, match=r"out\.b"):
        layers.set_all_param_values(net, [*(value + 1 for value in before[:-1]), np.zeros(5)])
    assert all(map(np.array_equal, before, layers.get_all_param_values(net), strict=True))


def test_a_layer_may_be_edited_after_it_is_made():
    net = perceptron()
    hidden = net.input_layer
    hidden.params[hidden.W].remove("trainable")
    net.nonlinearity, net.W = nonlinearities.linear, T.zeros((3, 2))
    assert hidden.W not in layers.get_all_params(net, trainable=True)
    assert not layers.get_output(net, np.ones((1, 4))).eval().any()


def test_a_network_pickles():
    net, x = perceptron(), np.ones((2, 4), "float32")
    twin = pickle.loads(pickle.dumps(net))
    assert np.array_equal(layers.get_output(twin, x).eval(), layers.get_output(net, x).eval())


def test_a_very_deep_network_builds_and_pickles():
    net = layers.InputLayer((None, 2))
    for _ in range(3000):
        net = layers.NonlinearityLayer(net)
    twin = pickle.loads(pickle.dumps(net))
    assert twin.output_shape == (None, 2)
    assert layers.get_output(twin, np.array([[-1.0, 2.0]])).eval().tolist() == [[0, 2]]


def test_dropout_masks_are_independent_and_select():
    source = layers.InputLayer((None, 1000))
    masks = layers.get_output(
        [layers.DropoutLayer(source), layers.DropoutLayer(source), layers.DropoutLayer(source, 1)]
    )
    draw = forno.function([source.input_var], masks)
    infinite = np.full((4, 1000), np.inf, "float32")
    (first, second, nothing), (again, _, _) = draw(infinite), draw(infinite)
    assert set(np.unique(first)) == {0, np.inf}
    assert not nothing.any()
    for other in (second, again, first[::-1]):
        assert np.mean(first == other) == pytest.approx(0.5, abs=0.05)


def test_an_initialiser_such_as_numpys_does_not_widen_the_network():
    net = layers.DenseLayer((None, 3), 2, W=np.ones, b=np.zeros)
    assert layers.get_output(net, T.matrix()).dtype == "float32"
    assert layers.DenseLayer((None, 3), 2, W=np.ones((3, 2))).W.dtype == "float64"
