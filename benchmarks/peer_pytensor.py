"""PyTensor on its default (Numba) back end. It has no convolution or pooling layers for `cnn`."""

from __future__ import annotations

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

import workloads as wl
from peer import Epoch, Peer, Predict, Step
from rules import slots, stepped


class PyTensor(Peer):
    def load(self) -> list[Variable]:
        """Shared variables: the parameters, then the optimizer's state."""
        pytensor.config.floatX = self.w.dtype
        values = wl.weights(self.w)
        self.count = len(values)
        values += [np.zeros_like(p) for p in values * slots(self.w)]
        values += [np.zeros((), self.w.dtype)] * (slots(self.w) > 1)
        return [pytensor.shared(a, shape=a.shape) for a in values]

    def convert(self, inputs: wl.Inputs) -> tuple:
        return (wl.to_csr(self.w, *inputs[:2]), *inputs[2:]) if self.sparse else inputs

    def symbols(self, example: wl.Batch) -> list[Variable]:
        xs = [pt.tensor(dtype=a.dtype, shape=a.shape) for a in example]
        if self.sparse:
            from pytensor import sparse

            xs[0] = sparse.csr_matrix(dtype=self.w.dtype)
        return xs

    def forward(self, ps: list[Variable], h: Variable) -> Variable:
        activation = {"sigmoid": pt.sigmoid, "tanh": pt.tanh, "relu": lambda z: pt.maximum(z, 0)}[self.w.activation]
        if self.sparse:
            from pytensor import sparse

            h, ps = activation(sparse.structured_dot(h, ps[0]) + ps[1]), ps[2:]
        elif self.w.kind == "lstm":

            def cell(z: Variable, h: Variable, c: Variable, w_h: Variable) -> list[Variable]:
                z = z + h @ w_h
                i, f, g, o = (z[:, k : k + 128] for k in range(0, 512, 128))
                c = pt.sigmoid(f) * c + pt.sigmoid(i) * pt.tanh(g)
                return [pt.sigmoid(o) * pt.tanh(c), c]

            zs = h.swapaxes(0, 1).reshape((-1, 64)) @ ps[0] + ps[2]
            zero = pt.zeros((h.shape[0], 128))
            zs = zs.reshape((64, h.shape[0], 512))
            hs, _ = pytensor.scan(cell, zs, [zero, zero], ps[1], return_updates=False)
            h, ps = hs[-1], ps[3:]
        for i in range(0, len(ps) - 2, 2):
            h = activation(h @ ps[i] + ps[i + 1])
        return h @ ps[-2] + ps[-1]

    def train(self, state: list[Variable], x: Variable, y: Variable) -> list[Variable]:
        """The loss, then the new state."""
        w, n, new, real = self.w, self.count, list(state), np.dtype(self.w.dtype).type
        out = self.forward(new[:n], x)
        if w.kind == "xor":
            loss = pt.square(pt.sigmoid(out) - y).sum()
        else:
            picked = pt.special.log_softmax(out, axis=1)[pt.arange(w.batch), y]
            loss = picked.sum(acc_dtype=w.dtype) * real(-1 / w.batch)
        if slots(w) > 1:
            new[-1] = state[-1] + 1
        for i, g in enumerate(pytensor.grad(loss, new[:n])):
            own = slice(i, n * (1 + slots(w)), n)
            new[own] = stepped(pt, w, state[i], g, state[own][1:], new[-1])
        return [loss, *new]

    def step(self, example: wl.Batch) -> Step:
        state, xs = self.load(), self.symbols(example)
        loss, *new = self.train(state, *xs)
        fn = pytensor.function(xs, loss, updates=list(zip(state, new, strict=True)), trust_input=True)
        return lambda x, y: float(fn(x, y))

    def epoch(self, dataset: wl.Batch) -> Epoch:
        rng, (x, y), size = np.random.default_rng(0), dataset, self.w.batch

        def shuffle() -> np.ndarray:
            return rng.permutation(len(y)).reshape(-1, size)

        if self.variant != "scan":
            step = self.step((x[:size], y[:size]))
            return lambda: float(np.mean([step(x[i], y[i]) for i in shuffle()]))
        state = self.load()
        arrays = [pytensor.shared(a, shape=a.shape) for a in dataset]
        order = pt.tensor(dtype="int64", shape=(self.w.epoch_steps, size))
        losses, *traces = pytensor.scan(
            lambda rows, *rest: self.train(list(rest[:-2]), rest[-2][rows], rest[-1][rows]),
            order, [None, *state], arrays, return_updates=False,
        )  # fmt: skip
        updates = [(s, trace[-1]) for s, trace in zip(state, traces, strict=True)]
        fn = pytensor.function([order], losses.mean(), updates=updates, trust_input=True)
        return lambda: float(fn(shuffle()))

    def predict(self, example: wl.Inputs) -> Predict:
        state, xs = self.load(), self.symbols(example)
        out = self.forward(state[: self.count], *xs)
        out = pt.sigmoid(out) if self.w.kind == "xor" else pt.special.softmax(out, axis=1)
        return pytensor.function(xs, out, trust_input=True)
