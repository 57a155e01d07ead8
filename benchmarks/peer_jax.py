"""JAX: one jitted step with donated state, NHWC convolutions, and lax.scan over an epoch."""

from __future__ import annotations

import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import workloads as wl
from peer import Epoch, Peer, Predict, Step
from rules import slots, stepped

State = tuple[list[Array], list[list[Array]], Array | None]  # parameters, the optimiser's arrays, the step count

CUDA_GRAPH_FLAGS = (
    " --xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL"
)


class Jax(Peer):
    def load(self) -> State:
        if "graph" in self.variant:  # read once, when the back end starts
            os.environ["XLA_FLAGS"] = CUDA_GRAPH_FLAGS
        jax.config.update("jax_enable_x64", self.w.dtype == "float64")
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        precision = "tensorfloat32" if self.precision == "tf32" else "float32"
        jax.config.update("jax_default_matmul_precision", precision)
        ps = [p.transpose(2, 3, 1, 0) if p.ndim == 4 else p for p in wl.weights(self.w)]
        kept = [[np.zeros_like(p) for _ in range(slots(self.w))] for p in ps]
        return jax.device_put((ps, kept, np.int32(0) if slots(self.w) > 1 else None))

    def convert(self, inputs: wl.Inputs) -> tuple:
        return tuple(a.astype(np.int32) if a.dtype == np.int64 else a for a in inputs)

    def lstm(self, x: Array, w_x: Array, w_h: Array, b: Array) -> Array:
        zero = jnp.zeros((len(x), len(w_h)), x.dtype)
        if "cudnn" in self.variant:
            from jax.experimental import rnn

            flat = jnp.concatenate([w_x.T.ravel(), w_h.T.ravel(), b, jnp.zeros_like(b)])
            lengths = jnp.full(len(x), x.shape[1], jnp.int32)
            sizes = (len(w_x), len(w_h), 1, 0.0, False)
            return rnn.lstm(x, zero[None], zero[None], flat, lengths, *sizes)[1][0]

        def cell(carry: tuple[Array, Array], z: Array) -> tuple[tuple[Array, Array], None]:
            h, c = carry
            i, f, g, o = jnp.split(z + h @ w_h, 4, axis=1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        unroll = "unroll" in self.variant
        return lax.scan(cell, (zero, zero), x.swapaxes(0, 1) @ w_x + b, unroll=unroll)[0][0]

    def gru(self, x: Array, w_x: Array, w_h: Array, b: Array) -> Array:
        def cell(h: Array, row: tuple[Array, Array]) -> tuple[Array, None]:
            (reset, keep, new), (from_reset, from_keep, recalled) = jnp.split(row[0], 3, 1), jnp.split(h @ w_h, 3, 1)
            new = jnp.tanh(new + jax.nn.sigmoid(reset + from_reset) * recalled)
            return jnp.where(row[1] != 0, new + jax.nn.sigmoid(keep + from_keep) * (h - new), h), None

        x = x.swapaxes(0, 1)
        return lax.scan(cell, jnp.zeros((x.shape[1], len(w_h)), x.dtype), (x[..., :-1] @ w_x + b, x[..., -1:]))[0]

    def cell(self, x: Array, w_x: Array, w_h: Array, b: Array) -> Array:
        def step(h: Array, inward: Array) -> tuple[Array, None]:
            gate, new = jnp.split(inward + (1 + inward) * (h @ w_h), 2, axis=1)
            return h + jax.nn.sigmoid(gate) * (jnp.tanh(new) - h), None

        return lax.scan(step, jnp.zeros((len(x), len(w_h)), x.dtype), x.swapaxes(0, 1) @ w_x + b)[0]

    def forward(self, ps: list[Array], xs: tuple[Array, ...], t: Array | None = None) -> Array:
        h, activation = xs[0], getattr(jax.nn, self.w.activation)
        if self.sparse:
            h, ps = activation((ps[0][h] * xs[1][..., None]).sum(1) + ps[1]), ps[2:]
        elif self.w.kind == "cnn":
            h = h.reshape(-1, 28, 28, 1)
            for i in (0, 2):
                layout = ("NHWC", "HWIO", "NHWC")
                h = lax.conv_general_dilated(h, ps[i], (1, 1), "VALID", dimension_numbers=layout)
                n, rows, columns, channels = h.shape
                h = h.reshape(n, rows // 2, 2, columns // 2, 2, channels).max((2, 4))
                h = activation(h + ps[i + 1])
            h, ps = h.reshape(len(h), -1), ps[4:]
        elif self.w.kind in wl.GATES:
            h, ps = getattr(self, self.w.kind)(h, *ps[:3]), ps[3:]
        for i in range(0, len(ps) - 2, 2):
            h = activation(h @ ps[i] + ps[i + 1])
        if t is not None and self.w.kind == "cnn":
            h = jnp.where(jax.random.bernoulli(jax.random.key(t), 0.5, h.shape), 2 * h, 0)
        return h @ ps[-2] + ps[-1]

    def burgers_loss(self, ps: list[Array], points: Array, initial: Array) -> Array:
        def u(x: Array, t: Array) -> Array:
            return self.forward(ps, (jnp.concatenate([x, t], 1),))

        def slope(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
            if self.variant == "forward":
                return lambda z: jax.jvp(f, (z,), (jnp.ones_like(z),))[1]
            return jax.grad(lambda z: f(z).sum())

        x, t, count = points[:, :1], points[:, 1:], wl.INITIAL_POINTS
        u_x, u_t = slope(lambda x: u(x, t)), slope(lambda t: u(x, t))
        residual = u_t(t) + u(x, t) * u_x(x) - wl.VISCOSITY * slope(u_x)(x)
        return jnp.square(residual).mean() + jnp.square(u(x[:count], 0 * x[:count]) - initial[:count]).mean()

    def loss(self, ps: list[Array], batch: tuple[Array, ...], t: Array | None) -> Array:
        if self.w.kind == "burgers":
            return self.burgers_loss(ps, *batch)
        out, y = self.forward(ps, batch[:-1], t), batch[-1]
        if self.w.kind == "xor":
            return jnp.square(jax.nn.sigmoid(out) - y).mean()
        return -(jax.nn.log_softmax(out) * jax.nn.one_hot(y, out.shape[1])).sum() / len(y)

    def train(self, state: State, batch: tuple[Array, ...]) -> tuple[State, Array]:
        ps, kept, t = state
        t = None if t is None else t + 1
        loss, gs = jax.value_and_grad(self.loss)(ps, batch, t)
        new = [stepped(jnp, self.w, *each, t) for each in zip(ps, gs, kept, strict=True)]
        return ([each[0] for each in new], [each[1:] for each in new], t), loss

    def step(self, example: wl.Batch) -> Step:
        state, train = self.load(), jax.jit(self.train, donate_argnums=0)

        def step(*batch: np.ndarray) -> float:
            nonlocal state
            state, loss = train(state, batch)
            return float(np.asarray(loss))

        return step

    def epoch(self, dataset: wl.Batch) -> Epoch:
        rng = np.random.default_rng(0)  # cheaper than jax.random.permutation, which sorts

        def shuffle() -> np.ndarray:
            return rng.permutation(len(dataset[0])).astype(np.int32).reshape(-1, self.w.batch)

        if self.variant.endswith("loop"):  # on the CPU, XLA's larger kernels slow down in a scan
            step = self.step(dataset)
            return lambda: float(np.mean([step(*(a[i] for a in dataset)) for i in shuffle()]))
        state, arrays = self.load(), jax.device_put(dataset)
        unroll = 10 if "graph" in self.variant and "unroll" not in self.variant else 1

        def one_pass(state: State, arrays: tuple[Array, ...], order: Array) -> tuple[State, Array]:
            def body(state: State, rows: Array) -> tuple[State, Array]:
                batch = tuple(a.at[rows].get(mode="promise_in_bounds") for a in arrays)
                return self.train(state, batch)

            if self.device == "cpu":
                state, losses = lax.scan(body, state, order)
            else:  # one gather for the whole pass
                shuffled = tuple(a[order] for a in arrays)
                state, losses = lax.scan(self.train, state, shuffled, unroll=unroll)
            return state, losses.mean()

        run = jax.jit(one_pass, donate_argnums=0)

        def epoch() -> float:
            nonlocal state
            state, loss = run(state, arrays, shuffle())
            return float(loss)

        return epoch

    def predict(self, example: wl.Inputs) -> Predict:
        ps = self.load()[0]
        squash = jax.nn.sigmoid if self.w.kind == "xor" else jax.nn.softmax
        infer = jax.jit(lambda ps, *xs: squash(self.forward(ps, xs)))
        if self.w.kind == "text":  # too large to embed as constants
            return lambda *xs: np.asarray(infer(ps, *xs))
        frozen = jax.jit(lambda *xs: infer(ps, *xs))
        return lambda *xs: np.asarray(frozen(*xs))
