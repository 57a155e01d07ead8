"""forno, through its public interface and as a user would write each model."""

from __future__ import annotations

from functools import partial

import numpy as np

import forno
import forno.tensor as T
import workloads as wl
from forno import layers, nonlinearities, objectives, regularization, updates
from peer import Epoch, Peer, Predict, Step

ACTIVATIONS = {"tanh": nonlinearities.tanh, "relu": nonlinearities.rectify}
ADAM = {"beta1": wl.BETA1, "beta2": wl.BETA2, "epsilon": wl.ADAM_EPS}
UPDATES = {
    "sgd": updates.sgd,
    "momentum": partial(updates.momentum, momentum=wl.MOMENTUM),
    "nesterov": partial(updates.nesterov_momentum, momentum=wl.MOMENTUM),
    "adagrad": partial(updates.adagrad, epsilon=wl.ADAM_EPS**2),  # the peers add theirs outside the root
    "rmsprop": partial(updates.rmsprop, rho=wl.RHO, epsilon=wl.ADAM_EPS**2),
    "adadelta": partial(updates.adadelta, rho=wl.RHO, epsilon=wl.ADADELTA_EPS),
    "adam": partial(updates.adam, **ADAM),
    "adamw": partial(updates.adamw, **ADAM, weight_decay=wl.DECAY),
    "amsgrad": partial(updates.amsgrad, **ADAM),
    "adamax": partial(updates.adamax, **ADAM),
}

Values = list[np.ndarray]  # initial parameters, which each layer takes off the front


def dense(net: layers.Layer, values: Values, nonlinearity: object, **options: object) -> layers.Layer:
    weights, biases = values.pop(0), values.pop(0)
    return layers.DenseLayer(net, len(biases), W=weights, b=biases, nonlinearity=nonlinearity, **options)


def flipped(filters: np.ndarray) -> np.ndarray:
    """The peers correlate, and a layer convolves."""
    return np.flip(filters, range(2, filters.ndim))


def lenet(net: layers.Layer, values: Values) -> layers.Layer:
    for _ in range(2):
        net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 32, 5, W=flipped(values.pop(0)), b=values.pop(0)), 2)
    # The peers flatten with the channels last, and a layer with them first.
    values[0] = values[0].reshape(-1, 32, 256).swapaxes(0, 1).reshape(-1, 256)
    return net


def convolutions(net: layers.Layer, values: Values, convs: tuple[wl.Conv, ...]) -> layers.Layer:
    is_1d = len(net.output_shape) == 3
    convolve, pool = (
        (layers.Conv1DLayer, layers.MaxPool1DLayer) if is_1d else (layers.Conv2DLayer, layers.MaxPool2DLayer)
    )
    results = [net]
    for conv in convs:
        options = {"W": flipped(values.pop(0)), "b": None if conv.norm else values.pop(0), "num_groups": conv.groups}
        net = convolve(results[conv.source], conv.filters, conv.size, conv.stride, "same", nonlinearity=None, **options)
        if conv.norm:
            net = layers.BatchNormLayer(net, epsilon=wl.NORM_EPS, gamma=values.pop(0), beta=values.pop(0))
        net = net if conv.plus is None else layers.ElemwiseSumLayer([net, results[conv.plus]])
        net = layers.NonlinearityLayer(net) if conv.relu else net
        results.append(pool(net, conv.pool) if conv.pool > 1 else net)
    return layers.GlobalPoolLayer(results[-1])


def transformer(net: layers.Layer, values: Values) -> layers.Layer:
    def norm(below: layers.Layer) -> layers.Layer:
        return layers.LayerNormLayer(below, epsilon=wl.NORM_EPS, gamma=values.pop(0), beta=values.pop(0))

    net = layers.EmbeddingLayer(net, wl.VOCABULARY, wl.WIDTH, W=values.pop(0))
    net = layers.BiasLayer(net, values.pop(0), shared_axes=0)
    for _ in range(wl.BLOCKS):
        attention = layers.MultiHeadAttentionLayer(norm(net), wl.HEADS)
        pairs = zip(np.split(values.pop(0), 3, axis=1), np.split(values.pop(0), 3), strict=True)
        initial = [*(value for pair in pairs for value in pair), values.pop(0), values.pop(0)]
        for param, value in zip(attention.get_params(), initial, strict=True):
            param.set_value(value)
        net = layers.ElemwiseSumLayer([net, attention])
        hidden = dense(norm(net), values, nonlinearities.gelu, num_leading_axes=2)
        net = layers.ElemwiseSumLayer([net, dense(hidden, values, None, num_leading_axes=2)])
    return layers.ExpressionLayer(norm(net), lambda h: h.mean(axis=1), (None, wl.WIDTH))


def gates(values: Values, count: int) -> list[list[np.ndarray]]:
    """For each gate, its weights from the input and from the state, and its bias."""
    return [list(parts) for parts in zip(*(np.split(values.pop(0), count, axis=-1) for _ in range(3)), strict=True)]


def gate(parts: list[np.ndarray], nonlinearity: object = nonlinearities.sigmoid) -> layers.Gate:
    return layers.Gate(parts[0], parts[1], None, parts[2], nonlinearity)


def lstm(net: layers.Layer, values: Values, units: int) -> layers.Layer:
    i, f, g, o = gates(values, 4)
    return layers.LSTMLayer(
        net, units, gate(i), gate(f), gate(g, T.tanh), gate(o), peepholes=False, only_return_final=True
    )


def gru(net: layers.Layer, values: Values, units: int) -> layers.Layer:
    reset, keep, new = gates(values, 3)
    update = gate([-part for part in keep])  # the peers' gate keeps the old state, and a layer's replaces it
    features, mask = layers.SliceLayer(net, slice(-1)), layers.SliceLayer(net, -1)
    return layers.GRULayer(
        features, units, gate(reset), update, gate(new, T.tanh), mask_input=mask, only_return_final=True
    )


class CellLayer(layers.Layer):
    """A cell that no library has: one gate, and an input that scales what the state contributes."""

    def __init__(self, incoming: layers.Layer, values: Values, units: int) -> None:
        super().__init__(incoming)
        self.units = units
        self.W_x, self.W_h, self.b = (self.add_param(value, value.shape) for value in [values.pop(0) for _ in range(3)])

    def get_output_shape_for(self, input_shape: tuple) -> tuple:
        return input_shape[0], self.units

    def get_output_for(self, input: T.TensorVariable, **kwargs: object) -> T.TensorVariable:
        def step(x: T.TensorVariable, h: T.TensorVariable) -> T.TensorVariable:
            inward = x @ self.W_x + self.b
            z = inward + (1 + inward) * (h @ self.W_h)
            return h + T.sigmoid(z[:, : self.units]) * (T.tanh(z[:, self.units :]) - h)

        states, _ = forno.scan(step, input.swapaxes(0, 1), T.zeros((input.shape[0], self.units)))
        return states[-1]


RECURRENCES = {"lstm": lstm, "gru": gru, "cell": CellLayer}


class Forno(Peer):
    takes_lists = True

    def convert(self, inputs: wl.Inputs) -> tuple:
        if self.sparse:
            inputs = (wl.to_csr(self.w, *inputs[:2]), *inputs[2:])
        if self.w.kind != "xor":
            return tuple(a.astype(np.int32) if a.dtype == np.int64 else a for a in inputs)
        x, *targets = inputs  # a sample is a vector, and its target a number
        columns = (x, *(y[:, 0] for y in targets))
        return tuple(a[0] for a in columns) if len(x) == 1 else columns

    def model(self) -> tuple:
        """The input, the target, the prediction, the loss and the parameters."""
        forno.config.floatX, forno.config.device = self.w.dtype, self.device
        forno.config.precision = "tf32" if self.precision == "tf32" else "float32"
        special = {"xor": self.expressions, "burgers": self.burgers}
        return special.get(self.w.name, self.classifier)(wl.weights(self.w))

    def expressions(self, values: Values) -> tuple:
        x, y = T.dvector("x"), T.dscalar("y")
        out, params = x, [forno.shared(np.vstack(pair)) for pair in zip(values[::2], values[1::2], strict=True)]
        for weights in params:
            out = T.nnet.sigmoid(T.dot(T.concatenate([out, np.ones(1)]), weights))
        return x, y, out, (out.sum() - y) ** 2, params

    def classifier(self, values: Values) -> tuple:
        dtype = "int32" if self.w.kind == "transformer" else self.w.dtype
        x, y = T.TensorType(dtype, [False] * (1 + len(self.w.shape)))("x"), T.ivector("y")
        x = forno.sparse.csr_matrix("x") if self.sparse else x
        net = layers.InputLayer((None, *self.w.shape), x)
        if self.w.kind == "cnn":
            net = lenet(net, values)
        elif self.w.kind == "transformer":
            net = transformer(net, values)
        elif self.w.kind in RECURRENCES:
            net = RECURRENCES[self.w.kind](net, values, self.w.dense[0])
        elif self.w.convs:
            net = convolutions(net, values, self.w.convs)
        net = self.hidden_layers(net, values)
        net = layers.DropoutLayer(net, 0.5) if self.w.kind == "cnn" else net
        net = dense(net, values, nonlinearities.softmax)
        loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
        return x, y, layers.get_output(net, deterministic=True), loss, layers.get_all_params(net, trainable=True)

    def hidden_layers(self, net: layers.Layer, values: Values) -> layers.Layer:
        while len(values) > 2:
            net = dense(net, values, ACTIVATIONS[self.w.activation])
        return net

    def burgers(self, values: Values) -> tuple:
        points, initial, count = T.matrix("points"), T.matrix("initial"), wl.INITIAL_POINTS
        net = dense(self.hidden_layers(layers.InputLayer((None, 2), points), values), values, None)
        u = layers.get_output(net)[:, 0]
        slopes = T.grad(u.sum(), points)
        u_xx = T.grad(slopes[:, 0].sum(), points)[:, 0]
        residual = slopes[:, 1] + u * slopes[:, 0] - wl.VISCOSITY * u_xx
        start = layers.get_output(net, points[:count] * np.array([1.0, 0.0]))
        loss = T.sqr(residual).mean() + T.sqr(start[:, 0] - initial[:count, 0]).mean()
        return points, initial, u, loss, layers.get_all_params(net, trainable=True)

    def trainer(self):
        x, y, _, loss, params = self.model()
        objective = loss  # as in the peers, the penalty is descended but not reported
        if self.w.l2:
            objective += self.w.l2 * regularization.apply_penalty([p for p in params if p.ndim > 1], regularization.l2)
        return forno.function([x, y], loss, updates=UPDATES[self.w.update](objective, params, self.w.lr))

    def step(self, example: wl.Batch) -> Step:
        train = self.trainer()
        return lambda x, y: float(train(x, y))

    def epoch(self, dataset: wl.Batch) -> Epoch:
        forno.seed(0)
        train, size = self.trainer(), self.w.batch
        if self.device != "cpu" and not self.sparse:  # as the peers do
            dataset = tuple(map(forno.to_device, dataset))
        return lambda: float(train.fit(*dataset, batch_size=size, epochs=1, progress=False)[-1])

    def predict(self, example: wl.Inputs) -> Predict:
        x, _, out, _, _ = self.model()
        return forno.function([x], out)
