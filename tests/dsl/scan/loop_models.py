"""Models that take their way of looping as an argument, so that `scan` can be held against the loop written out."""

import numpy as np

import forno
import forno.tensor as T

STEPS, BATCH, UNITS = 4, 3, 2
MODELS = {}


def looped(step, sequences, starts, steps=None):
    return forno.scan(step, sequences, starts, n_steps=steps, return_list=True)[0]


def unrolled(step, sequences, starts, steps=None):
    states, history = [start for start in starts if start is not None], []
    for t in range(steps or STEPS):
        outputs = step(*(sequence[t] for sequence in sequences), *states)
        history.append(outputs := outputs if isinstance(outputs, list) else [outputs])
        states = [output for output, start in zip(outputs, starts, strict=True) if start is not None]
    return [T.stack(list(values)) for values in zip(*history, strict=True)]


def model(function):
    MODELS[function.__name__] = function
    return function


def operands():
    """Sequences x, a state h, matrices U and V and a vector b, as inputs with their values."""
    rng = np.random.default_rng(0)
    shapes = {"x": (STEPS, BATCH, UNITS), "h": (BATCH, UNITS), "U": (UNITS, UNITS), "V": (UNITS, UNITS), "b": (UNITS,)}
    return {
        T.TensorType("float64", [False] * len(shape))(name): rng.normal(size=shape) for name, shape in shapes.items()
    }


def cost_of(results):
    return sum(T.sin(result * 1.3 + 0.4).sum() for result in results)


@model
def plain(loop, x, h, U, V, b):
    return loop(lambda x, h: T.tanh(x @ U + h @ V + b), [x], [h])


@model
def last_row(loop, x, h, U, V, b):
    states, products = loop(lambda x, h: [T.tanh(x @ U + h @ V), h @ U], [x], [h, None])
    return [states[-1], products.dimshuffle(2, "x", 0, 1)[:, :, -1]]


@model
def sliced_gates(loop, x, h, U, V, b):
    def step(x, h, c):
        z = x @ T.concatenate([U, V], 1) + h @ T.concatenate([V, U], 1)
        c = T.sigmoid(z[:, :UNITS]) * c + T.tanh(z[:, UNITS:] + c * b)
        return [T.tanh(c), c]

    return loop(step, [x], [h, h * 2])[:1]


@model
def shared_operand(loop, x, h, U, V, b):
    A, B = T.specify_shape(U, (UNITS, UNITS)), T.concatenate([V, U], 1).reshape((2 * UNITS, UNITS)).T
    return loop(lambda x, h: T.tanh(h @ A + x) * T.sigmoid(h @ B)[:, 1:3] + (A @ h.T + (B.T @ h.T)[:2]).T, [x], [h])


@model
def masked(loop, x, h, U, V, b):
    return loop(lambda x, m, h: T.switch(m, T.log(x) + T.tanh(h @ V), h), [x, x > 0], [h])


@model
def softmax_head(loop, x, h, U, V, b):
    def step(x, h):
        h = T.tanh(x + h @ V)
        return [h, T.nnet.softmax(T.tanh(h @ U + b) @ V), -T.log(T.nnet.softmax(h @ U))[:, 0].mean()]

    return loop(step, [x], [h, None, None])[1:]


@model
def no_state(loop, x, h, U, V, b):
    return loop(lambda x, y: [T.tanh(x @ U + b), x, (x * y).sum(), h, x.T @ y], [x, x[::-1]], [None] * 5)


@model
def totals(loop, x, h, U, V, b):
    def step(x, h, outer, rows, twice):
        new = T.tanh(x + h @ V)
        return [new, outer + new.T @ x - U @ (x.T @ h), (x * new).sum(0) + rows + b, twice + (y := h @ U) + y]

    states, *sums = loop(step, [x], [h, U, b, h])
    return [states, *(each[-1] for each in sums)]


@model
def lookups(loop, x, h, U, V, b):
    def step(words, t, h):
        return T.tanh(U[words] @ V + h * V[words[0]] + x[t])

    return loop(step, [x.argmax(2), T.arange(STEPS)], [h])


@model
def writes(loop, x, h, U, V, b):
    return loop(lambda x, t, h: T.set_subtensor(h[t % BATCH], (x * h).sum(0) @ U), [x, T.arange(STEPS)], [h])


@model
def vectors_and_scalars(loop, x, h, U, V, b):
    def step(x, v, s, count):
        return [T.tanh(V @ v + x @ U + s), T.sin(s * b[0] + v @ v) / (count + 1).astype("float64"), count + 1]

    return loop(step, [x[:, 0]], [b, b[1], np.int32(0)])[:2]


@model
def swapped_states(loop, x, h, U, V, b):
    return loop(lambda x, p, q, kept: [q, T.tanh(p @ U + x + kept), kept], [x], [h, h @ V, b])


@model
def fewer_steps(loop, x, h, U, V, b):
    return loop(lambda x, h: T.tanh(x @ U + h), [x], [h], 2)


@model
def lengths_in_the_step(loop, x, h, U, V, b):
    def step(x, h):
        flat = T.concatenate([x @ U, h], 1).flatten()
        return T.tanh(flat.reshape((2, x.shape[0], -1)).mean(0) + T.ones_like(h) @ V) / h.shape[0].astype("float64")

    return loop(step, [x], [h])


@model
def two_layers(loop, x, h, U, V, b):
    (lower,) = loop(lambda x, h: T.tanh(x @ U + h @ V), [x], [h])
    (upper,) = loop(lambda x, h: T.tanh(x @ V + h @ U + b), [lower[::-1]], [T.zeros_like(lower[0]) + lower[-1]])
    return [upper[-1]]


@model
def one_recurrence_twice(loop, x, h, U, V, b):
    def run(scale):
        return loop(lambda x, h: [T.tanh(x + h @ V), h * scale], [x], [h, None])[1]

    return [run(run(b).sum((0, 1))), run(b * 2)]


@model
def nested(loop, x, h, U, V, b):
    def outer(x, h):
        (inner,) = loop(lambda row, v: T.tanh(row @ U + v @ V + h.sum(0)), [x], [b], BATCH)
        return inner + inner[-1] * h

    return loop(outer, [x], [h])


@model
def attention(loop, x, h, U, V, b):
    def step(row, h):
        weights = T.nnet.softmax((T.tanh(x @ U + h @ V) @ b).T)
        return T.tanh(T.batched_dot(weights, x.swapaxes(0, 1)) + row)

    return loop(step, [x], [h])


@model
def convolution(loop, x, h, U, V, b):
    def step(x, h):
        return T.tanh(T.nnet.conv2d(h[None, None], U[None, None], border_mode="full")[0, 0, 1:, 1:] + x)

    return loop(step, [x], [h])


@model
def gradient_in_the_step(loop, x, h, U, V, b):
    return loop(lambda x, h: h - 0.1 * forno.grad(T.sqr(T.tanh(h @ U) - x).sum(), h), [x], [h])


@model
def clipped(loop, x, h, U, V, b):
    return loop(lambda x, h: T.tanh(forno.gradient.grad_clip(x @ U + h @ V, -0.2, 0.2)), [x], [h])
