"""Convolution and pooling against plain loops: as their NumPy references, and as the primitives that get compiled."""

import itertools

import numpy as np
import pytest

import forno.dsl.tensor as T
from forno.dsl.evaluate import evaluate
from forno.dsl.gradient import Lop, grad, verify_grad
from forno.dsl.graph import toposort
from forno.dsl.primitives import Contract, Unslice
from forno.dsl.tensor import nnet
from forno.runtime.values.errors import ShapeError
from tests.support.cases import symbol
from tests.support.expansion import expanded

rng = np.random.default_rng(0)


def convolution_by_loops(x, w, stride, padding, dilation, groups, flip):
    """The result, and a function from its gradient to those of x and w."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding])
    spans = [(taps - 1) * step + 1 for taps, step in zip(w.shape[2:], dilation, strict=True)]
    shape = [(n - span) // step + 1 for n, span, step in zip(padded.shape[2:], spans, stride, strict=True)]
    terms = []
    for f, place, tap in itertools.product(range(len(w)), np.ndindex(*shape), np.ndindex(w.shape[2:])):
        offsets = np.subtract(w.shape[2:], 1) - tap if flip else tap
        first = f // (len(w) // groups) * w.shape[1]
        read = (
            slice(None),
            slice(first, first + w.shape[1]),
            *(np.multiply(place, stride) + np.multiply(offsets, dilation)),
        )
        terms.append(((slice(None), f, *place), read, (f, slice(None), *tap)))
    y = np.zeros((len(x), len(w), *shape))
    for result, read, weight in terms:
        y[result] += padded[read] @ w[weight]

    def back(g):
        dx, dw = np.zeros_like(padded), np.zeros_like(w)
        for result, read, weight in terms:
            dx[read] += np.outer(g[result], w[weight])
            dw[weight] += g[result] @ padded[read]
        return dx[:, :, *(slice(before, before + n) for (before, _), n in zip(padding, x.shape[2:], strict=True))], dw

    return y, back


@pytest.mark.parametrize("seed", range(60))
def test_random_convolutions(seed):
    rng = np.random.default_rng(seed)
    count, groups, flip = seed % 3 + 1, int(rng.integers(1, 4)), bool(rng.integers(2))
    stride, dilation, taps = (
        rng.integers(1, 4, count),
        rng.integers(1, 3, count),
        rng.integers(1, 5 - count // 2, count),
    )
    padding = rng.integers(0, 4, (count, 2)) * (seed % 4 > 0)
    lengths = np.maximum((taps - 1) * dilation + 1 - padding.sum(1), 1) + rng.integers(0, 7 - count, count)
    x, w = rng.normal(size=(2, 2 * groups, *lengths)), rng.normal(size=(groups * int(rng.integers(1, 3)), 2, *taps))
    options = stride, padding.tolist(), dilation, groups, flip
    y, back = convolution_by_loops(x, w, *options)
    g = rng.normal(size=y.shape)
    image, filters, gradient = symbol(x), symbol(w), symbol(g)
    result = nnet.convolve(image, filters, *options)
    outputs = [result, *Lop(result, [image, filters], gradient)]
    outputs.append(nnet.convolve_transpose(gradient, filters, x.shape[2:], *options))
    outputs.append(nnet.convolve_filters(image, gradient, w.shape[2:], *options))
    for graph in (outputs, expanded(outputs)):
        found = evaluate(graph, {image: x, filters: w, gradient: g})
        for got, wanted in zip(found, [y, *back(g), *back(g)], strict=True):
            np.testing.assert_allclose(got, wanted, atol=1e-12, strict=True)


def pool_by_loops(x, size, stride, pad, mode, shape, g):
    y, dx = np.zeros((len(x), *shape)), np.zeros_like(x)
    for row, place in itertools.product(range(len(x)), np.ndindex(shape)):
        starts = np.multiply(place, stride) - pad
        window = (row, *map(slice, np.maximum(starts, 0), starts + size, strict=False))
        part, incoming = x[window], g[row, *place]
        if mode == "max":
            y[row, *place] = part.max()
            dx[window][np.unravel_index(part.argmax(), part.shape)] += incoming
            continue
        with_padding = np.prod(np.minimum(starts + size, x.shape[1:] + pad) - starts)
        count = {"sum": 1, "average_exc_pad": part.size, "average_inc_pad": with_padding}[mode]
        y[row, *place] = part.sum() / count
        dx[window] += incoming / count
    return y, dx


@pytest.mark.parametrize("seed", range(60))
def test_random_pools(seed):
    rng = np.random.default_rng(seed)
    count, ignore_border = seed % 3 + 1, seed % 2 == 0
    mode = ["max", "max", "sum", "average_inc_pad", "average_exc_pad"][seed % 5]
    size, stride = rng.integers(1, 4, count), rng.integers(1, 4, count)
    pad = rng.integers(0, size) * ignore_border
    x = rng.integers(-4, 0, (2, *(size + rng.integers(0, 5, count)))).astype(float)  # with ties, and below the padding
    slack = x.shape[1:] + 2 * pad - size
    shape = slack // stride + 1 if ignore_border else np.minimum(-(-slack // stride), (slack + size - 1) // stride) + 1
    g = rng.normal(size=(2, *shape))
    image = symbol(x)
    result = nnet.pool(image, tuple(size), stride, pad, mode, ignore_border)
    outputs = [result, Lop(result, image, g)]
    for graph in (outputs, expanded(outputs)):
        for got, wanted in zip(
            evaluate(graph, {image: x}), pool_by_loops(x, size, stride, pad, mode, tuple(shape), g), strict=True
        ):
            np.testing.assert_allclose(got, wanted, atol=1e-12, strict=True)


@pytest.mark.slow
def test_second_derivatives():
    def slopes(x, w):
        y = nnet.pool_2d(T.tanh(nnet.conv2d(x, w, border_mode="half", subsample=(2, 1))), 2, stride=1)
        dx, dw = grad((y * y).sum(), [x, w])
        return T.concatenate([dx.flatten(), dw.flatten()])

    verify_grad(slopes, [rng.normal(size=(1, 2, 4, 3)), rng.normal(size=(2, 2, 3, 2)) / 3])


def test_gradients_are_contractions_over_views():
    x, w = T.tensor4(), T.tensor4()
    y = nnet.pool_2d(nnet.conv2d(x, w, border_mode=1, subsample=2), 3, True, stride=2)
    nodes = toposort(expanded(grad(y.sum(), [x, w])))
    assert sum(isinstance(node.op, Contract) for node in nodes) == 3
    assert all(node.ndim == 4 and node.op.count == 1 for node in nodes if isinstance(node.op, Unslice))
    assert not any(node.dtype == "float64" for node in nodes)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: nnet.conv2d(x, np.ones((2, 3, 5, 1))), "filter must not be larger"),
        (lambda x: nnet.conv2d(x, np.ones((2, 2, 3, 3))), "as many channels"),
        (lambda x: nnet.conv2d(x, np.ones((4, 1, 3, 3)), num_groups=3), "3 groups"),
        (lambda x: nnet.conv2d_transpose(x, np.ones((3, 2, 2, 2)), (None, 2, 9, 9)), "shape that convolving"),
        (lambda x: nnet.pool_2d(x, (5, 2), ignore_border=True), "pool must not be larger"),
    ],
)
def test_shapes_that_do_not_fit(build, words):
    x = T.dtensor4()
    for form in (list, expanded):
        with pytest.raises(ShapeError, match=rf"test_convolution.py:\d+: .*{words}"):
            evaluate(form([build(x)]), {x: np.ones((1, 3, 4, 4))})


def test_bad_options():
    x = T.tensor4()
    for options in ({"subsample": 0}, {"subsample": (1, 1, 1)}, {"border_mode": "wrap"}, {"border_mode": -1}):
        with pytest.raises(ValueError, match="test_convolution"):
            nnet.conv2d(x, x, **options)
    with pytest.raises(TypeError, match="4 dimensions"):
        nnet.conv2d(x[0], x[0])
    with pytest.raises(ValueError, match="smaller than the pool size"):
        nnet.pool_2d(x, 2, True, pad=2)
