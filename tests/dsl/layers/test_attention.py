"""Attention and the normalisers that go with it, against NumPy."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import init, layers

random = np.random.default_rng(0)


def attend(layer, steps, context, seen):
    W, b = layers.get_all_param_values(layer)[::2], layers.get_all_param_values(layer)[1::2]
    query, key, value = (
        np.stack(np.split(x @ W[role] + b[role], layer.num_heads, -1), 1)
        for role, x in enumerate([steps, context, context])
    )
    weights = np.exp(query @ key.mT / np.sqrt(query.shape[-1])) * seen[:, None]
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    return np.concatenate(list((weights @ value).swapaxes(0, 1)), -1) @ W[3] + b[3]


def test_causal_self_attention():
    layer = layers.MultiHeadAttentionLayer(layers.InputLayer((None, None, 6)), 3, causal=True, b=init.Normal(1))
    x = random.normal(size=(2, 5, 6)).astype("float32")
    np.testing.assert_allclose(layers.get_output(layer, x).eval(), attend(layer, x, x, np.tri(5)[None]), atol=1e-5)


def test_attention_to_a_context_with_a_mask_for_each_step():
    inputs = [layers.InputLayer(shape) for shape in [(None, 3, 4), (None, 5, 7), (None, 3, 5)]]
    layer = layers.MultiHeadAttentionLayer(inputs[0], 2, *inputs[1:], b=init.Normal(1))
    values = [random.normal(size=(2, 3, 4)), random.normal(size=(2, 5, 7)), random.random((2, 3, 5)) < 0.6]
    values[2][0, 0] = False
    output = layers.get_output(layer, dict(zip(inputs, values, strict=True))).eval()
    np.testing.assert_allclose(output, attend(layer, *values), atol=1e-6)


def test_padding_reaches_neither_outputs_nor_gradients():
    source, mask = layers.InputLayer((None, None, 4)), layers.InputLayer((None, None))
    layer = layers.MultiHeadAttentionLayer(source, 2, mask_input=mask, b=init.Normal(1))
    output = layers.get_output(layer)
    gradients = T.grad(T.sqr(output).sum(), layers.get_all_params(layer))
    x, real = random.normal(size=(3, 4, 4)), np.arange(4) < np.array([[4], [2], [0]])
    compute = forno.function([source.input_var, mask.input_var], [output, *gradients])
    results = compute(np.where(real[..., None], x, np.nan), real)
    assert all(np.isfinite(result).all() for result in results)
    np.testing.assert_allclose(results[0][real], attend(layer, x, x, real[:, None])[real], atol=1e-5)


@pytest.mark.parametrize("mask", [[[1, 0], [0, 0]], [[[1, 0], [0, 0]], [[0, 0], [0, 0]]]], ids=["keys", "pairs"])
def test_unseen_keys_and_steps_that_see_nothing_may_hold_nan(mask):
    inputs = [layers.InputLayer((None, 2, 2)), layers.InputLayer((None, 2, 2)), layers.InputLayer(np.shape(mask))]
    layer = layers.MultiHeadAttentionLayer(inputs[0], 1, *inputs[1:])
    steps, context = np.ones((2, 2, 2, 2))
    steps[1], context[0, 1], context[1] = np.nan, np.inf, np.nan
    output = layers.get_output(layer, dict(zip(inputs, [steps, context, np.array(mask)], strict=True)))
    for result in output, *T.grad(output.sum(), layers.get_all_params(layer)):
        assert np.isfinite(result.eval()).all()


def test_heads_must_divide_the_features():
    with pytest.raises(forno.ShapeError, match="layer 'a': 6 features do not split into 4 heads"):
        layers.MultiHeadAttentionLayer((None, 5, 6), 4, name="a")


def test_rms_and_layer_normalisation():
    source, x = layers.InputLayer((None, None, 5)), random.normal(3, 2, size=(2, 3, 5))
    gamma, beta = random.normal(size=(2, 5))
    rms = layers.get_output(layers.RMSNormLayer(source, gamma=gamma), x).eval()
    standard = layers.get_output(layers.LayerNormLayer(source, gamma=gamma, beta=beta), x).eval()
    np.testing.assert_allclose(rms, x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma)
    centred = x - x.mean(-1, keepdims=True)
    np.testing.assert_allclose(standard, centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta)
