"""Sparse inputs give what their dense forms give, and are never made dense."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, sparse, updates

_random = np.random.default_rng(0)
DENSE = (_random.normal(size=(23, 40)) * (_random.random((23, 40)) < 0.2)).astype("float32")
DENSE[[0, 7, 22]] = 0
ROWS, LABELS = scipy.sparse.csr_matrix(DENSE), np.arange(23) % 3


def network(x, width=40, **options):
    forno.seed(0)
    y, net = T.ivector("y"), layers.DropoutLayer(layers.InputLayer((None, width), x), 0.2)
    net = layers.DenseLayer(layers.DenseLayer(net, 17), 3, nonlinearity=nonlinearities.softmax)
    loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
    return forno.function(
        [x, y], loss, updates=updates.nesterov_momentum(loss, layers.get_all_params(net), 0.1), **options
    )


def state(function):
    return np.concatenate([variable.get_value().ravel() for variable in function.get_shared() if variable.ndim == 2])


def test_each_op_and_its_gradient():
    w, v, u, full = (forno.shared(_random.normal(size=shape)) for shape in [(40, 5), 40, 23, (23, 40)])

    def results(x):
        outputs = [x @ w, sparse.dot(w.T, x.T), T.dot(x, v), T.dot(u, x), T.tensordot(x, full, 2), (x * v).sum(0)]
        outputs += [(-x / (2 + full**2)).mean(1), sparse.dense_from_sparse(x.T) + 1]
        outputs += [T.switch(full > 0, x, 0).sum(dtype="float64")]  # in float32, the order of its terms would show
        outputs += [T.einsum("ij,k->kji", x, u)[:2]]
        return [*outputs, x.shape, *T.grad(sum(T.sqr(each).sum() for each in outputs), [w, v, u])]

    x = sparse.csr_matrix("x")
    for got, expected in zip(forno.function([x], results(x))(ROWS), results(x), strict=True):
        assert_allclose(got, expected.eval({x: DENSE}), rtol=1e-10, atol=1e-12, strict=True)


def product():
    x, w = sparse.csr_matrix("x"), np.arange(120, dtype="float32").reshape(40, 3)
    return forno.function([x], T.dot(x, forno.shared(w, "w"))), w


def test_every_format_and_size_is_taken():
    (f, w), wide = product(), ROWS.astype("float64")
    wide.indices, wide.indptr = wide.indices.astype("int64"), wide.indptr.astype("int64")
    for matrix in (ROWS.tocsc(), ROWS.tolil(), scipy.sparse.coo_array(ROWS), wide, DENSE):
        assert_array_equal(f(matrix), f(x=ROWS))
    for rows in (slice(None), slice(0), slice(1), slice(1, 2)):
        assert_allclose(f(ROWS[rows]), DENSE[rows] @ w, atol=1e-3, strict=True)
    repeats = scipy.sparse.csr_matrix(([1, 2, 4], [5, 0, 5], [0, 3]), (1, 40))
    assert_array_equal(pickle.loads(pickle.dumps(f))(repeats), [5 * w[5] + 2 * w[0]])


def test_fit_takes_the_steps_of_the_dense_network():
    ours, dense = network(sparse.csr_matrix("x")), network(T.matrix("x"))
    options = {"batch_size": 10, "epochs": 3, "seed": 0, "progress": False}
    assert ours.fit(ROWS, LABELS, **options) == pytest.approx(dense.fit(DENSE, LABELS, **options), rel=1e-5)
    assert_allclose(state(ours), state(dense), atol=1e-6)
    batches = [(ROWS[:20], LABELS[:20]), (ROWS[20:], LABELS[20:])]
    expected = dense.fit(DENSE, LABELS, shuffle=False, epochs=1, progress=False)
    assert ours.fit(batches=batches, epochs=1, progress=False) == pytest.approx(expected, rel=1e-5)


def test_the_gpu_kernels_take_the_same_steps():
    here, there = (network(sparse.csr_matrix("x"), device=device) for device in ("cpu", "cuda-emulator"))
    options = {"batch_size": 12, "epochs": 1, "seed": 0, "progress": False}
    assert there.fit(ROWS, LABELS, **options) == pytest.approx(here.fit(ROWS, LABELS, **options), rel=1e-5)
    assert_allclose(state(there), state(here), atol=1e-6)


@pytest.mark.cpu
def test_a_huge_matrix_takes_little_memory():
    count = 20_000
    train, rows = network(sparse.csr_matrix("x"), count), scipy.sparse.eye(count, dtype="float32", format="csr")
    train(rows[:100], np.arange(100) % 3)
    tracemalloc.start()
    train.fit(rows, np.arange(count) % 3, batch_size=count, epochs=1, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * count**2 / 50


@pytest.mark.parametrize(
    ("part", "place", "value", "error", "message"),
    [
        ("indices", 5, 40, IndexError, "'x.columns': index 40"),
        ("indices", 5, -1, IndexError, "out of range"),
        ("indptr", 3, 10**6, ValueError, "indptr decreases"),
        ("indptr", -1, 10**6, ValueError, "indptr does not fit"),
    ],
)
def test_a_damaged_matrix_changes_nothing(part, place, value, error, message):
    train, damaged = network(sparse.csr_matrix("x")), ROWS.copy()
    getattr(damaged, part)[place] = value
    before = state(train)
    with pytest.raises(error, match=message):
        train(damaged, LABELS)
    assert_array_equal(state(train), before)


def test_mistakes_are_named_at_their_line():
    x, dense = sparse.csr_matrix("x"), T.matrix("dense")
    with pytest.raises(forno.ShapeError, match=r"test_sparse\.py:\d+: a sparse matrix must match.* 40, but .* 39"):
        product()[0](ROWS[:, :39])
    with pytest.raises(sparse.SparseError, match=r"test_sparse\.py:\d+: add cannot take a sparse matrix"):
        forno.function([x], (x + 1).sum())
    with pytest.raises(sparse.SparseError, match="is sparse"):
        forno.function([x], x * 2)
    with pytest.raises(TypeError, match="'dense' got a sparse matrix"):
        forno.function([dense], dense.sum())(ROWS)
