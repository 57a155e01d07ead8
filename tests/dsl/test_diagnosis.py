"""Finding the first NaN."""

import numpy as np

import forno
import forno.tensor as T
from forno import layers, updates


def test_the_first_bad_node_is_named_with_its_layer_and_nothing_changes():
    x = T.matrix("x")
    net = layers.InputLayer((None, 2), x)
    net = layers.DenseLayer(net, 2, W=np.eye(2, dtype="float32"), nonlinearity=None, name="hidden")
    net = layers.NonlinearityLayer(net, T.sqrt, name="root")
    loss, params = layers.get_output(net).sum(), layers.get_all_params(net)
    train = forno.function([x], {"loss": loss}, updates=updates.sgd(loss, params, 0.1))
    assert train.find_nan([[1, 2]]) is None
    assert "the argument x holds nan at [1, 0] (1 of 4 elements), which reaches 'loss'" in str(
        train.find_nan([[1, 2], [np.nan, 1]])
    )
    slope = train.find_nan(x=[[1, 0]])  # only the gradient is not finite
    assert str(slope).startswith("test_diagnosis.py:14: layer 'root': ")
    assert str(slope).endswith("gives inf at [0, 1] (1 of 2 elements), which reaches the update of hidden.W")
    assert np.array_equal(params[0].get_value(), np.eye(2))
    assert train.compile_count == 0
    params[1].set_value([0, np.inf])
    assert train.find_nan([[1, 2]]).node is params[1]


def test_what_is_masked_or_computed_stably_is_not_blamed():
    x = T.vector("x")
    masked, overflow = T.switch(x > 0, T.log(x), 0), T.exp(x)
    stable = T.log(T.nnet.softmax(T.switch(x > 0, x, -np.inf) * 200)[0, :2]).sum()
    function = forno.function([x], [masked, stable, masked * (overflow - overflow)])
    assert function.find_nan([1, 3, -1]) is None
    found = function.find_nan([1, 100, -1])
    assert found.node is overflow
    assert "exp(-1 to 100) gives inf at [1]" in str(found)
    assert forno.function([x], T.switch(x > 9, T.log(-x), T.exp(x * 99))).find_nan([1]).node.op.label == "exp"


def test_a_node_in_a_loop_is_named_with_its_step():
    x, start = T.vector("x"), T.scalar("start")
    squares, _ = forno.scan(lambda row, last: last * last + row, x, start)
    function = forno.function([x, start], squares[-1])
    assert "mul(1e+32; 1e+32) gives inf, in step 5 of a scan" in str(function.find_nan(np.zeros(9), 10))
    assert function.find_nan([0, np.nan], 1).node is x
    assert function.find_nan([0, 0], np.inf).node is start
