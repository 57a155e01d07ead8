"""The recurrent layers, beyond the values that the conformance cases record."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import forno
import forno.tensor as T
from forno import ShapeError, layers

KINDS = [layers.RecurrentLayer, layers.LSTMLayer, layers.GRULayer]
X = np.random.default_rng(0).normal(size=(2, 5, 3))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backwards", [False, True])
def test_padding_under_a_mask_counts_for_nothing(kind, backwards):
    source, mask = layers.InputLayer((None, None, 3)), layers.InputLayer((None, None))
    net = kind(source, 4, mask_input=mask, backwards=backwards, only_return_final=True)
    present = np.arange(5) < np.array([[5], [2]])

    def results(values, taken):
        x = T.constant(values)
        output = layers.get_output(net, {source: x, mask: taken})[-1]
        *slopes, of_input = forno.grad(output.sum(), [*layers.get_all_params(net), x])
        return [each.eval() for each in (output, *slopes, of_input[-1, :2], of_input.sum())]

    padded = results(np.where(present[..., None], X, [np.nan, np.inf, -np.inf]), present)
    for found, right in zip(padded, results(X[1:, :2], np.ones((1, 2))), strict=True):
        assert_allclose(found, right, atol=1e-15, equal_nan=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("shape", "units"), [((1, 1, 1), 1), ((2, 3), 2), ((2, 3, 2, 2), 1), ((1, 3, 2), 2)])
def test_axes_of_length_one_and_any_number_of_feature_axes(kind, shape, units):
    source = layers.InputLayer(shape)
    net = kind(source, units, learn_init=True)
    output = layers.get_output(net)
    assert output.eval({source.input_var: np.ones(shape)}).shape == net.output_shape == (*shape[:2], units)
    slope = forno.grad(output.sum(), net.hid_init)
    assert slope.eval({source.input_var: np.ones(shape)}).shape == (1, units)


def test_a_convolutional_recurrence_is_the_same_with_and_without_precomputing():
    source, images = layers.InputLayer((None, 3, 1, 4, 4)), np.random.default_rng(0).normal(size=(2, 3, 1, 4, 4))
    inward, around = (layers.Conv2DLayer(layers.InputLayer((None, n, 4, 4)), 2, 3, pad="same") for n in (1, 2))
    nets = [layers.CustomRecurrentLayer(source, inward, around, precompute_input=each) for each in (True, False)]
    first, second = (layers.get_output(net, images).eval() for net in nets)
    assert first.shape == (2, 3, 2, 4, 4)
    assert first.any()
    assert_allclose(first, second)


def test_dropout_in_a_recurrence_follows_get_output():
    inward, around = layers.InputLayer((None, 3)), layers.DropoutLayer(layers.InputLayer((None, 3)))
    net = layers.CustomRecurrentLayer(layers.InputLayer((None, 5, 3)), inward, around, None)
    noisy = layers.get_output(net, X)
    assert_allclose(layers.get_output(net, X, deterministic=True).eval(), X.cumsum(1))
    assert not np.allclose(noisy.eval(), noisy.eval())


def test_the_length_changes_without_a_compile():
    x, mask, y = T.tensor3(), T.matrix(), T.tensor3()
    source, masking = layers.InputLayer((None, None, 3), x), layers.InputLayer((None, None), mask)
    error = T.sqr(layers.get_output(layers.RecurrentLayer(source, 3, mask_input=masking)) - y).sum()
    function = forno.function([x, mask, y], error)
    for length in (5, 2, 3):
        given = {x: X[:, :length], mask: np.ones((2, length)), y: -X[:, :length]}
        assert_allclose(function(*given.values()), error.eval(given))
    assert function.compile_count == 1


@pytest.mark.parametrize("shape", [(2, 4), (2, 6), (3, 5), (1, 5)])
def test_a_mask_that_does_not_fit_the_call(shape):
    x, mask = T.tensor3(), T.matrix()
    net = layers.GRULayer(layers.InputLayer((None, None, 3), x), 2, mask_input=layers.InputLayer((None, None), mask))
    with pytest.raises(ShapeError, match=r"GRULayer: the mask must have the shape \(batch, steps\)"):
        forno.function([x, mask], layers.get_output(net))(X, np.ones(shape))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((None, 5, 3), {"mask_input": layers.InputLayer((None, 4))}, r"a mask of shape \(None, 4\) does not fit"),
        ((None, 5, 3), {"mask_input": layers.InputLayer((None, 5, 1))}, "does not fit"),
        ((None, 5, 3), {"hid_init": layers.InputLayer((None, 3))}, r"hid_init has shape \(None, 3\)"),
        ((None, 5, None), {}, "a fixed number of features"),
        ((None,), {}, "axes of sequences and of steps"),
    ],
)
@pytest.mark.parametrize("kind", KINDS)
def test_a_misfit_is_refused_at_once(kind, shape, options, message):
    with pytest.raises(ShapeError, match=rf"test_recurrent_layers\.py:\d+: layer 'memory': .*{message}"):
        kind(layers.InputLayer(shape), 2, name="memory", **options)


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
