"""LoRA adapters, and frozen parameters."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import layers, updates
from tests.support.plans import cpu, plan_of

rng = np.random.default_rng(0)
USES = {
    "right": lambda x, W: T.tanh(x[0] @ W),
    "left and transposed": lambda x, W: W.T @ x[0].T,
    "batched": lambda x, W: T.matmul(x, W),
    "einsum": lambda x, W: T.einsum("bsi,io->obs", x, W),
    "both directions": lambda x, W: T.tanh(x @ W) @ W.T,
    "tied embedding": lambda x, W: (x @ W).sum(1) + W[[0, 5]],
    "with itself": lambda x, W: x @ W @ (W.T @ W),
    "in a scan too": lambda x, W: forno.scan(lambda row, h: T.tanh(row @ W + h), x, x[0] @ W)[0],
}


def randomised(adapters):
    for factor in adapters.params.values():
        factor.set_value(rng.normal(size=factor.get_value().shape) / 3)
    return adapters


@pytest.mark.parametrize("use", USES)
def test_adapters_start_neutral_and_merge_into_the_weight(use):
    x, W = T.dtensor3("x"), forno.shared(rng.normal(size=(6, 4)), "W")
    plain, given = USES[use](x, W), {x: rng.normal(size=(2, 3, 6))}
    adapted, adapters = forno.add_lora(plain, [W], rank=2, alpha=5)
    before = plain.eval(given)
    assert_allclose(adapted.eval(given), before, 1e-12)
    down, up = (each.get_value() for each in randomised(adapters).params.values())
    wanted = USES[use](x, forno.shared(W.get_value() + 2.5 * down @ up)).eval(given)
    assert abs(wanted - before).max() > 0.01
    assert_allclose(adapted.eval(given), wanted, 1e-10)
    for _ in range(2):
        adapters.merge()
        assert_allclose(plain.eval(given), wanted, 1e-10)
        assert_allclose(adapted.eval(given), wanted, 1e-10)


def test_a_weight_that_is_stored_transposed_gets_its_zeros_on_the_output_side():
    x, W = T.dmatrix("x"), forno.shared(rng.normal(size=(4, 6)), "W")
    adapted, adapters = forno.add_lora({"y": x @ W.T}, {"any": W}, rank=2)
    assert [each.get_value().shape for each in adapters.params.values()] == [(6, 2), (2, 4)]
    randomised(adapters)
    wanted = adapted["y"].eval({x: np.eye(6)})
    adapters.merge()
    assert_allclose(W.get_value().T, wanted, 1e-12)


def network():
    hidden = layers.batch_norm(layers.DenseLayer(layers.InputLayer((None, 37)), 41))
    net = layers.DenseLayer(hidden, 43, nonlinearity=None)
    weights = [each for each in layers.get_all_params(net) if each.ndim == 2]
    return net, layers.get_all_layers(net)[0].input_var, weights


def test_training_leaves_the_weights_alone_and_computes_no_gradient_of_them():
    (net, x, weights), rows = network(), rng.normal(size=(20, 37)).astype("float32")
    output, adapters = forno.add_lora(layers.get_output(net), weights, rank=3)
    assert list(adapters.params) == ["W.lora_down", "W.lora_up", "W.1.lora_down", "W.1.lora_up"]
    loss = T.sqr(output - 1).mean()
    train = forno.function([x], loss, updates=updates.adam(loss, adapters.params.values(), 0.02))
    before, losses = [each.get_value() for each in weights], [train(rows) for _ in range(30)]
    assert losses[-1] < losses[0] / 2
    for weight, value in zip(weights, before, strict=True):
        assert_array_equal(weight.get_value(), value)
    nests = plan_of(train, rows, backend=cpu()).scheduled.loop_program.nests
    for nest in (each for each in nests if each.is_matmul):
        assert {loop.extent for loop in nest.loops} not in ({37, 41}, {41, 43})
    assert sum(each.ndim == 2 and 3 not in each.get_value().shape for each in train.get_shared()) == 2


def test_running_statistics_follow_the_adapted_network():
    (net, x, weights), rows = network(), rng.normal(size=(20, 37)).astype("float32")
    output, adapters = forno.add_lora(layers.get_output(net))
    assert len(adapters.params) == 4
    [mean] = (each for each in layers.get_all_params(net) if each.name == "mean")
    randomised(adapters)
    forno.function([x], output)(rows)
    adapters.merge()
    assert_allclose(mean.get_value(), 0.1 * (rows @ weights[0].get_value()).mean(0), atol=1e-6)


def test_other_expressions_and_pickles_share_the_adapters():
    (net, x, weights), rows = network(), rng.normal(size=(5, 37)).astype("float32")
    plain = layers.get_output(net, deterministic=True)
    adapters = randomised(forno.add_lora(layers.get_output(net), weights)[1])
    x, plain, adapters = pickle.loads(pickle.dumps((x, plain, adapters)))
    wanted = adapters.apply(plain).eval({x: rows})
    assert abs(plain.eval({x: rows}) - wanted).max() > 0.1
    adapters.merge()
    assert_allclose(plain.eval({x: rows}), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (lambda W, b: {"weights": [b]}, TypeError, "float matrices"),
        (lambda W, b: {"weights": ["W"]}, TypeError, "shared variable, not 'W'"),
        (lambda W, b: {"weights": []}, ValueError, "no weights"),
        (lambda W, b: {"weights": [W, forno.shared(np.eye(2), "other")]}, ValueError, "other is not an operand"),
        (lambda W, b: {"weights": [W], "rank": 0}, ValueError, "rank"),
        (lambda W, b: {"weights": [W], "alpha": np.nan}, ValueError, "alpha"),
    ],
)
def test_bad_choices_are_refused(options, error, message):
    W, b = forno.shared(np.eye(2), "W"), forno.shared(np.zeros(2), "b")
    with pytest.raises(error, match=message):
        forno.add_lora(T.dmatrix() @ W + b, **options(W, b))
