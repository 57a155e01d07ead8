"""Random step functions, over tensors that all have the shape of a state."""

import numpy as np

import forno.tensor as T
from tests.dsl.scan.loop_models import UNITS

MOVES = [
    lambda p, q, W, b: p @ W,
    lambda p, q, W, b: p @ W.T + b,
    lambda p, q, W, b: (W @ p.T).T,
    lambda p, q, W, b: p + q,
    lambda p, q, W, b: p - q @ W,
    lambda p, q, W, b: p * q,
    lambda p, q, W, b: p * b,
    lambda p, q, W, b: T.tanh(p),
    lambda p, q, W, b: T.sigmoid(p + q),
    lambda p, q, W, b: T.switch(p > 0.1, q, p / 2),
    lambda p, q, W, b: T.nnet.softmax(p),
    lambda p, q, W, b: p - q.mean(0),
    lambda p, q, W, b: p * q.sum(1, keepdims=True),
    lambda p, q, W, b: p @ (q.T @ p) / 4,
    lambda p, q, W, b: T.concatenate([p, q], 1)[:, 1 : 1 + UNITS],
    lambda p, q, W, b: W[p.argmax(1)] + q[::-1],
    lambda p, q, W, b: p.T.reshape(q.shape),
    lambda p, q, W, b: T.inc_subtensor(p[0], q[-1] * b),
]


def random_model(seed):
    """A model like those of loop_models."""

    def model(loop, x, h, U, V, b):
        def step(*arguments):
            rng, known = np.random.default_rng(seed), [*arguments, h]

            def any_of(options):
                return options[rng.integers(len(options))]

            for _ in range(rng.integers(3, 10)):
                known.append(any_of(MOVES)(any_of(known[-4:]), any_of(known), any_of([U, V]), b))
            total = arguments[-1] + any_of(known)
            return [T.tanh(known[-1]), any_of(known), total, any_of(known), any_of(known) @ U]

        stacks = loop(step, [x, x[::-1] * 0.5], [h, h * b, T.zeros_like(h), None, None])
        ways = np.random.default_rng(seed).integers(3, size=len(stacks))
        return [stack if way else stack[-1] for stack, way in zip(stacks, ways, strict=True) if way < 2] or stacks

    return model
