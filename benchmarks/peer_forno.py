"""forno, through its public interface and as a user would write each model."""

from __future__ import annotations

import numpy as np

import forno
import forno.tensor as T
import workloads as wl
from forno import layers, nonlinearities, objectives, updates
from peer import Epoch, Peer, Predict, Step

ACTIVATIONS = {"tanh": nonlinearities.tanh, "relu": nonlinearities.rectify}


class Forno(Peer):
    def convert(self, inputs: wl.Inputs) -> tuple:
        if self.w.name != "xor":
            return tuple(a.astype(np.int32) if a.dtype == np.int64 else a for a in inputs)
        x, *targets = inputs  # a sample is a vector, and its target a number
        columns = (x, *(y[:, 0] for y in targets))
        return tuple(a[0] for a in columns) if len(x) == 1 else columns

    def model(self) -> tuple:
        """The input, the target, the output, the loss and the parameters."""
        values = wl.weights(self.w)
        pairs = list(zip(values[::2], values[1::2], strict=True))
        return self.expressions(pairs) if self.w.name == "xor" else self.network(pairs)

    def expressions(self, pairs: list[tuple]) -> tuple:
        x, y = T.dvector("x"), T.dscalar("y")
        out, params = x, [forno.shared(np.vstack(pair)) for pair in pairs]
        for weights in params:
            out = T.nnet.sigmoid(T.dot(T.concatenate([out, np.ones(1)]), weights))
        return x, y, out, (out.sum() - y) ** 2, params

    def network(self, pairs: list[tuple]) -> tuple:
        forno.config.floatX = self.w.dtype
        x, y = T.matrix("x"), T.ivector("y")
        net = layers.InputLayer((None, *self.w.shape), x)
        for depth, (weights, biases) in enumerate(pairs, 1):
            nonlinearity = nonlinearities.softmax if depth == len(pairs) else ACTIVATIONS[self.w.activation]
            net = layers.DenseLayer(net, len(biases), W=weights, b=biases, nonlinearity=nonlinearity)
        out = layers.get_output(net)
        loss = objectives.categorical_crossentropy(out, y).mean()
        return x, y, out, loss, layers.get_all_params(net, trainable=True)

    def trainer(self):
        x, y, _, loss, params = self.model()
        if self.w.update == "sgd":
            changes = updates.sgd(loss, params, self.w.lr)
        else:
            changes = updates.nesterov_momentum(loss, params, self.w.lr, wl.MOMENTUM)
        return forno.function([x, y], loss, updates=changes)

    def step(self, example: wl.Batch) -> Step:
        train = self.trainer()
        return lambda x, y: float(train(x, y))

    def epoch(self, dataset: wl.Batch) -> Epoch:
        forno.seed(0)
        train, size = self.trainer(), self.w.batch
        return lambda: float(train.fit(*dataset, batch_size=size, epochs=1, progress=False)[-1])

    def predict1(self, example: wl.Inputs) -> Predict:
        x, _, out, _, _ = self.model()
        return forno.function([x], out)
