"""Whatever stands in masked rows, the gradients are those with zeros there. Unmasked NaN is never hidden."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, objectives
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.stability import stabilise
from tests.support.marks import slow_except

BATCH, STEPS, WIDTH = 3, 5, 4
X, PRESENT = T.dtensor3("x"), T.dmatrix("present")
# The padding is at the end, where a causal convolution or a recurrence reads none of it. One sequence is empty.
MASK = (np.arange(STEPS) < np.array([[3], [0], [5]])).astype("float64")


class Model:
    """Steps from (batch, steps, width) to the same shape, in which no step of a sequence reads a later one."""

    def __init__(self, seed):
        self.rng, self.params = np.random.default_rng(seed), []

    def param(self, *shape):
        self.params.append(forno.shared(self.rng.normal(size=shape) / 2))
        return self.params[-1]

    def dense(self, h):
        return T.tanh(h @ self.param(WIDTH, WIDTH) + self.param(WIDTH))

    def flattened(self, h):
        return self.dense(h.reshape((-1, WIDTH))).reshape((X.shape[0], X.shape[1], -1))

    def heads(self, h):
        return T.sin(h.reshape((h.shape[0], h.shape[1], 2, 2)) @ self.param(2, 2)).reshape(X.shape)

    def time_major(self, h):
        return self.dense(h.swapaxes(0, 1)[::-1])[::-1].swapaxes(0, 1)

    def split_features(self, h):
        return T.concatenate([T.sin(h[..., 1:]), self.dense(h)[..., :1]], axis=2)

    def split_steps(self, h):
        return T.concatenate([self.dense(h[:, :2]), T.sin(h[:, 2:])], axis=1)

    def stacked(self, h):
        return T.stack([self.dense(h[row]) for row in range(BATCH)])

    def permuted(self, h):
        order = self.rng.permutation(BATCH)
        return self.dense(h[order])[np.argsort(order)]

    def assigned(self, h):
        return T.inc_subtensor(T.set_subtensor(h[:, 1], self.dense(h[:, 1]))[[2, 0]], self.dense(h[[2, 0]]))

    def convolved(self, h):
        padded = T.concatenate([T.zeros_like(h[:, :2]), h], axis=1).swapaxes(1, 2)
        return T.nnet.conv1d(padded, self.param(WIDTH, WIDTH, 3)).swapaxes(1, 2)

    def pooled(self, h):
        padded = T.concatenate([T.zeros_like(h[:, :1]), h], axis=1).swapaxes(1, 2)
        return T.nnet.pool_2d(padded, (1, 2), ignore_border=True, stride=(1, 1)).swapaxes(1, 2)

    def normalised(self, h):
        kind = [layers.LayerNormLayer, layers.RMSNormLayer][self.rng.integers(2)]
        return kind((None, None, WIDTH), epsilon=0.1, gamma=self.param(WIDTH)).get_output_for(h)

    def gated(self, h):
        return T.nnet.softmax(h, axis=-1) * self.dense(h).max(-1, keepdims=True) + h

    def switched(self, h):
        z = self.dense(h)
        return T.switch(z > 0, z, 0) + T.nnet.elu(h)

    def running(self, h):
        return T.cumsum(self.dense(h), axis=2)

    def recurrent(self, h):
        U, context = self.param(WIDTH, WIDTH), self.dense(h[:, 0])
        step = lambda row, a, b: [T.tanh(row + b @ U + context), T.sin(a * row)]  # noqa: E731
        (states, _), _ = forno.scan(step, h.swapaxes(0, 1), [self.dense(h[:, 0]), T.zeros_like(context)])
        return states.swapaxes(0, 1)

    def gated_recurrent(self, h):
        gates = [
            layers.Gate(self.param(WIDTH, WIDTH), self.param(WIDTH, WIDTH), None, self.param(WIDTH)) for _ in "ruh"
        ]
        return layers.GRULayer((None, None, WIDTH), WIDTH, *gates).get_output_for([h])

    def mapped(self, h):
        W = self.param(WIDTH, WIDTH)
        return forno.map(lambda sequence: T.tanh(sequence @ W), h)[0]

    def masked_steps(self, h):
        U = self.param(WIDTH, WIDTH)
        step = lambda row, present, state: T.switch(present[:, None], T.tanh(row + state @ U), state)  # noqa: E731
        return forno.scan(step, [h.swapaxes(0, 1), PRESENT.T], T.zeros((BATCH, WIDTH), "float64"))[0][-1].sum()

    def labels(self, h):
        labels = self.rng.integers(WIDTH, size=(BATCH, STEPS))
        return objectives.aggregate(objectives.categorical_crossentropy(T.nnet.softmax(h), labels), PRESENT)

    def indexed_labels(self, h):
        labels = self.rng.integers(WIDTH, size=BATCH * STEPS)
        loss = -T.log(T.nnet.softmax(h.reshape((-1, WIDTH))))[np.arange(BATCH * STEPS), labels]
        return T.switch(PRESENT.flatten(), loss, 0).sum()

    def distributions(self, h):
        targets = self.rng.dirichlet(np.ones(WIDTH), (BATCH, STEPS))
        return objectives.aggregate(objectives.categorical_crossentropy(T.nnet.softmax(h), targets), PRESENT)

    def squares(self, h):
        return objectives.aggregate(objectives.squared_error(h, X), PRESENT[..., None], "normalized_sum")

    def each_element(self, h):
        return T.switch(PRESENT[..., None] * self.rng.integers(2, size=(BATCH, STEPS, WIDTH)), T.sqr(h), 0).sum()

    def selected_rows(self, h):
        return T.logsumexp(T.switch(PRESENT[..., None], h, -1), axis=1).sum()


STEP_KINDS = [
    "flattened", "heads", "time_major", "split_features", "split_steps", "stacked", "permuted", "assigned", "convolved",
    "pooled", "normalised", "gated", "switched", "running", "recurrent", "gated_recurrent", "mapped",
]  # fmt: skip
LOSSES = ["labels", "indexed_labels", "distributions", "squares", "each_element", "selected_rows", "masked_steps"]


def build(seed):
    model = Model(seed)
    h = model.dense(X)
    for kind in [STEP_KINDS[seed % len(STEP_KINDS)], *model.rng.choice(STEP_KINDS, 2)]:
        h = getattr(model, kind)(h)
    cost = getattr(model, model.rng.choice(LOSSES))(model.dense(h))
    return cost, model.params, model.rng


def spoilt(clean, rng):
    """Padding of NaN and infinities among ordinary numbers. Behind a tanh, one infinity leaves the loss finite."""
    return np.where(MASK[..., None], clean, rng.choice([np.nan, np.inf, -np.inf, 1, 2, 3], clean.shape))


@pytest.mark.parametrize("seed", slow_except(range(len(STEP_KINDS)), range(4 * len(STEP_KINDS))))
def test_padding_reaches_no_gradient(seed):
    cost, params, rng = build(seed)
    cost, *gradients = stabilise([cost, *forno.grad(cost, [X, *params])])
    clean = rng.normal(size=(BATCH, STEPS, WIDTH)) * MASK[..., None]
    expected = evaluate(gradients, {X: clean, PRESENT: MASK})
    for found, wanted in zip(evaluate(gradients, {X: spoilt(clean, rng), PRESENT: MASK}), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-12, atol=1e-14, equal_nan=False)
    # The first weights are behind every mask, so one that left out too much would show in their gradient.
    weights, direction = params[0].get_value(), rng.normal(size=(WIDTH, WIDTH))
    ends = [evaluate([cost], {X: clean, PRESENT: MASK, params[0]: weights + h * direction})[0] for h in (1e-6, -1e-6)]
    np.testing.assert_allclose((expected[1] * direction).sum(), (ends[0] - ends[1]) / 2e-6, rtol=1e-4, atol=1e-8)
    clean[0, 1, 2] = np.nan
    value, gradient = evaluate([cost, gradients[1]], {X: clean, PRESENT: MASK})
    assert np.isnan(gradient).any() == np.isnan(value)


@pytest.mark.parametrize("seed", slow_except([0], [0, 8, 14]))
def test_compiled_gradients_ignore_padding(seed):
    cost, params, rng = build(seed)
    gradient = forno.grad(cost, params[0])
    clean = rng.normal(size=(BATCH, STEPS, WIDTH)) * MASK[..., None]
    (expected,) = evaluate([gradient], {X: clean, PRESENT: MASK})
    found = forno.function([X, PRESENT], gradient)(spoilt(clean, rng), MASK)
    np.testing.assert_allclose(found, expected, rtol=1e-9, equal_nan=False)


def test_a_masked_sequence_reaches_no_gradient_through_the_last_state():
    model, weights = Model(0), np.array([1.0, 0, 2])
    U = model.param(WIDTH, WIDTH)
    states, _ = forno.scan(lambda row, h: T.tanh(row + h @ U), model.dense(X).swapaxes(0, 1), model.dense(X[:, 0]))
    gradients = forno.grad(objectives.aggregate(states[-1].sum(1), weights), model.params)
    x = model.rng.normal(size=(BATCH, STEPS, WIDTH))
    expected = evaluate(gradients, {X: x})
    x[1] = np.nan
    for found, wanted in zip(forno.function([X], gradients)(x), expected, strict=True):
        np.testing.assert_allclose(found, wanted, equal_nan=False)


def test_masked_images_reach_no_filter():
    model, images, weights = Model(0), T.dtensor4(), T.dvector()
    net = layers.InputLayer((None, 2, 6, 6), images)
    net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 4, 3, W=model.param(4, 1, 3, 3), b=None, num_groups=2), 2)
    net = layers.TransposedConv2DLayer(
        layers.StandardizationLayer(net, "spatial"), 1, 2, W=model.param(4, 1, 2, 2), b=None
    )
    net = layers.DenseLayer(net, 1, W=model.param(9, 1), b=None, nonlinearity=None)
    gradients = forno.grad(objectives.aggregate(T.sqr(layers.get_output(net)[:, 0]), weights), model.params)
    x = model.rng.normal(size=(3, 2, 6, 6))
    expected = evaluate(gradients, {images: x, weights: np.array([1.0, 0, 2])})
    x[1] = np.nan
    for found, wanted in zip(evaluate(gradients, {images: x, weights: np.array([1.0, 0, 2])}), expected, strict=True):
        np.testing.assert_allclose(found, wanted, equal_nan=False)


def test_a_weight_of_zero_keeps_its_own_derivatives():
    x, weights, w = T.dmatrix(), T.dvector(), forno.shared(np.array([1.0, 2.0]))
    cost = objectives.aggregate(T.sqr(x @ w), weights, "sum")
    slopes = [forno.grad(cost, weights), forno.grad(forno.grad(cost, w)[0], weights)]
    first, mixed = evaluate(slopes, {x: np.array([[1.0, 1], [2, 1], [np.nan, 1]]), weights: np.array([1.0, 0, 0])})
    np.testing.assert_array_equal(first, [9, 16, 0])
    np.testing.assert_array_equal(mixed, [6, 16, 0])


def test_an_activation_written_with_switch_is_not_searched_for_rows():
    model = Model(0)
    z = model.dense(X) @ model.param(WIDTH, WIDTH)
    gradients = forno.grad(T.switch(z > 0, z, 0).sum(), model.params)
    assert not any(node.op.label == "sum" and node.dtype == "int64" for node in toposort(gradients))


@pytest.mark.slow
def test_masked_pixels_reach_no_filter_through_strides():
    model, images, present = Model(0), T.dtensor4(), T.dtensor3()
    net = layers.Conv2DLayer(
        layers.InputLayer((None, 2, 8, 8), images), 3, 2, stride=2, W=model.param(3, 2, 2, 2), b=None
    )
    net = layers.TransposedConv2DLayer(net, 2, 2, stride=2, W=model.param(3, 2, 2, 2), b=None, nonlinearity=T.tanh)
    gradients = forno.grad(T.switch(present[:, None], layers.get_output(net), 0).sum(), model.params)
    x, mask = model.rng.normal(size=(2, 2, 8, 8)), np.ones((2, 8, 8))
    mask[0, 4:] = mask[1, :, :2] = 0
    expected = evaluate(gradients, {images: x, present: mask})
    found = forno.function([images, present], gradients)(np.where(mask[:, None], x, np.nan), mask)
    for each, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(each, wanted, equal_nan=False)
