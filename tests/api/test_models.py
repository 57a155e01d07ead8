"""The forms that parameters and targets may take, and what a build says of where its weights came from."""

import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers
from forno.codegen.target import host_families


def test_an_initialiser_such_as_numpys_does_not_widen_the_network():
    net = layers.DenseLayer((None, 3), 2, W=np.ones, b=np.zeros)
    assert layers.get_output(net, T.matrix()).dtype == "float32"
    assert layers.DenseLayer((None, 3), 2, W=np.ones((3, 2))).W.dtype == "float64"


@pytest.mark.parametrize("kind", [layers.RecurrentLayer, layers.GRULayer, layers.LSTMLayer])
def test_an_initial_state_may_be_an_expression_of_one_row_or_of_one_for_each_sequence(kind):
    x, start = T.tensor3(), T.matrix()

    def final(hid_init):
        forno.seed(0)
        return layers.get_output(kind(layers.InputLayer((None, None, 2), x), 3, hid_init=hid_init))[:, -1]

    ours, wanted = final(start), final(layers.InputLayer((None, 3), start))
    data, rows = np.random.default_rng(0).random((4, 5, 2)), np.random.default_rng(1).random((4, 3))
    outputs = [ours, forno.grad(ours.sum(), start)]
    compiled = forno.function([x, start], outputs) if kind is layers.RecurrentLayer else None
    run = compiled or (lambda *values: [each.eval(dict(zip([x, start], values, strict=True))) for each in outputs])
    for given in rows, rows[:1]:
        values = {x: data, start: np.broadcast_to(given, (4, 3))}
        slope = forno.grad(wanted.sum(), start).eval(values).reshape(len(given), -1, 3).sum(1)
        for found, right in zip(run(data, given), [wanted.eval(values), slope], strict=True):
            np.testing.assert_allclose(found, right, atol=1e-5)
    with pytest.raises(forno.ShapeError, match="hid_init must have a row for each sequence"):
        run(data, rows[:2])


def test_a_build_does_not_call_loaded_weights_untrained(tmp_path, capsys):
    def story(w):
        forno.compile({"total": forno.function([], w.sum())}, tmp_path / "model", target=host_families()[0])
        return capsys.readouterr().out.partition("Weights: ")[2]

    w = forno.shared(np.zeros(3, "float32"), "w")
    assert story(pickle.loads(pickle.dumps(w))).startswith("UNTRAINED")
    w.set_value([1, 2, 3])
    assert story(w).startswith("the live values, as set or loaded before")
    forno.function([], updates={(trained := forno.shared(np.zeros(3, "float32"), "w")): trained + 1})()
    assert story(pickle.loads(pickle.dumps(trained))).startswith("the live values, as set or loaded before")


def test_an_empty_batch_leaves_the_stored_statistics_alone():
    x = T.tensor3()
    net = layers.BatchNormLayer(layers.InputLayer((None, 2, 3), x))
    normalise = forno.function([x], layers.get_output(net))
    assert normalise(np.zeros((0, 2, 3))).shape == (0, 2, 3)
    assert (net.mean.get_value().tolist(), net.inv_std.get_value().tolist()) == ([0, 0], [1, 1])
    normalise(np.full((6, 2, 3), 10))
    assert net.mean.get_value().tolist() == [1, 1]


def test_targets_that_do_not_fit_are_refused():
    x, y = T.matrix(), T.vector()
    with pytest.raises(forno.ShapeError, match="flatten a column to compare it with a vector"):
        forno.objectives.squared_error(x, y).eval({x: [[1], [2]], y: [1, 2]})
    assert forno.objectives.squared_error(x, y).eval({x: [[1, 3]], y: [1, 2]}).tolist() == [[0, 1]]
    with pytest.raises(IndexError):
        forno.utils.one_hot([0, -1], 2).eval()
