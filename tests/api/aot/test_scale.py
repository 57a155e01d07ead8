"""The ways in which compiled models fail at scale or in a process, tried just in time and from a package."""

import gc
import os
import signal
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import layers, objectives
from tests.support.packages import BEST, build, imported, output_of

pytestmark = pytest.mark.cpu

MANY = 200_000  # elements: enough for several threads


def hazards():
    forno.seed(0)
    v, rows, column, y = T.vector("v"), T.ivector("rows"), T.col("column"), T.vector("y")
    sequences, mask, words = T.tensor3("sequences"), T.matrix("mask"), forno.sparse.csr_matrix("words")
    counts, weights = (forno.shared(np.zeros(size, "float32"), name) for name, size in (("counts", 3), ("weights", 4)))
    moments, ticks = forno.shared(np.full(MANY, 2e-38, "float32"), "moments"), forno.shared(np.zeros(2), "ticks")
    masked = layers.RecurrentLayer(
        layers.InputLayer((None, 3, 2), sequences),
        2,
        nonlinearity=T.tanh,
        mask_input=layers.InputLayer((None, 3), mask),
    )
    final = layers.get_output(masked)
    doubled = v
    for _ in range(50):
        doubled = (doubled + doubled) / 2
    error = T.dot(words, weights).sum()
    return {
        "moments": forno.function([v], [v.mean(), v.var()]),
        "count": forno.function([rows], counts, updates={counts: T.inc_subtensor(counts[rows], 1)}),
        "noise": forno.function([], forno.random.RandomStreams(1).uniform((MANY,))),
        "decay": forno.function([], moments, updates={moments: moments * 0.25}),
        "tick": forno.function([v], ticks, updates={ticks: ticks + v.sum()}),
        "loss": forno.function([column, y], objectives.squared_error(column, y).mean()),
        "slope": forno.function([v, y], forno.grad((v * y).sum(), v)),
        "masked": forno.function([sequences, mask], [final[:, -1], forno.grad(final.sum(), masked.W_in_to_hid)]),
        "sparse": forno.function([words], weights, updates={weights: weights + forno.grad(error, weights)}),
        "doubled": forno.function([v], doubled),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shapes = {"column": (5, 1), "loss.2": (5,), "sequences": (2, 3, 2), "mask": (2, 3), "doubled.1": (3,)}
    shapes |= {"rows": (MANY,), "moments.1": (30_000_000,), "tick.1": (2,), "slope.1": (5,), "slope.2": (5,)}
    folder = tmp_path_factory.mktemp("scale") / "hazards"
    return forno.compile(hazards(), folder, shapes=shapes, target=BEST, quiet=True)


@pytest.fixture(params=["just in time", "package"])
def make(request, folder):
    return (lambda: imported(folder)) if request.param == "package" else (lambda: SimpleNamespace(**hazards()))


def test_long_sums_far_from_zero(make):
    values = np.tile(np.float32([9999, 10_001]), 15_000_000)
    assert_allclose(make().moments(values), [10_000, 1], 1e-5)


def test_draws_and_repeated_indices_do_not_depend_on_the_threads(make, monkeypatch):
    rows, draws = np.random.default_rng(0).integers(0, 3, MANY), []
    for threads in "123":
        monkeypatch.setenv("FORNO_NUM_THREADS", threads)
        model = make()
        model.count(rows)
        assert_array_equal(model.count(rows), np.bincount(rows))
        draws.append([model.noise(), model.noise()])
    assert_array_equal(draws[1:], draws[:2])
    assert abs(np.corrcoef(*draws[0])[0, 1]) < 0.01


def test_every_thread_flushes_denormals_and_the_caller_keeps_its_own(make):
    decay = make().decay
    assert decay().all()
    assert not decay().view("int32").any()
    assert (np.float32(2e-38) * np.float32(0.25)).view("int32") > 0


def test_a_column_meets_a_vector_row_by_row_and_one_element_never_stretches(make):
    model, values = make(), np.arange(5.0)
    assert model.loss(values[:, None], values + 2) == 4
    assert_array_equal(model.slope(values, values), values)
    for function, arguments in (model.slope, ([1], values)), (model.loss, (values[:, None], [1])):
        with pytest.raises(ValueError) as caught:
            function(*arguments)
        assert type(caught.value).__name__ == "ShapeError"


def test_nan_in_masked_steps_reaches_no_result(make):
    masked, mask = make().masked, np.array([[1, 1, 0], [1, 0, 0]])
    clean, spoilt = (masked(np.where(mask[..., None], 0.5, [padding] * 2), mask) for padding in (0, np.nan))
    for found, right in zip(spoilt, clean, strict=True):
        assert right.all()
        assert_array_equal(found, right)


@pytest.mark.parametrize("column", [4, -1, 2**31 - 1])
def test_a_corrupt_sparse_column_changes_nothing(make, column):
    step, words = make().sparse, scipy.sparse.csr_matrix(np.eye(4, dtype="float32"))
    damaged = words.copy()
    damaged.indices[-1] = column
    for use in (step, step.fit):
        with pytest.raises(IndexError, match="out of range"):
            use(damaged)
    assert [step(words).tolist(), step(words).tolist()] == [[0] * 4, [1] * 4]


def test_a_graph_with_very_many_paths(make):
    assert make().doubled([1, 2, 3]).tolist() == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_goes_on_with_threads_of_its_own(make):
    model, rows = make(), np.zeros(MANY, "int32")
    model.noise(), model.count(rows)
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            model.noise(), model.count(rows)
            os._exit(int(model.count(rows)[0]) // MANY)
        finally:
            os._exit(99)
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), model.count(rows)[0]) == (2, MANY)


def test_ctrl_c_lands_between_steps(make):
    tick = make().tick
    tick([0, 0])
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            tick.fit(np.ones(2_000_000, "float32"), batch_size=2, epochs=10**6, shuffle=False, progress=False)
    finally:
        signal.signal(signal.SIGALRM, previous)
    (steps,) = set(tick([1, 1]))
    assert tick([0, 0]).tolist() == [steps + 2] * 2


def test_a_packages_dead_states_leave_nothing_behind_and_it_writes_no_file(folder):
    def memory_after(count):
        for _ in range(count):
            package.Model().tick.fit(np.ones(4), batch_size=2, epochs=1, progress=False)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    files, package = sorted(folder.rglob("*")), imported(folder)
    tracemalloc.start()
    try:
        before, after = memory_after(5), memory_after(30)
    finally:
        tracemalloc.stop()
    assert after - before < 100_000
    assert sorted(folder.rglob("*")) == files


def test_forked_children_draw_alike_only_if_seeded(tmp_path):
    x = T.vector("x")
    noisy = forno.function([x], x + forno.random.RandomStreams().normal(x.shape))
    build({"noisy": noisy}, tmp_path / "noise")
    script = """
import os, noise
for seed in None, 1:
    model = noise.Model(seed=seed)
    for child in range(2):
        if not os.fork():
            print(model.noisy([0, 0]).tobytes().hex(), flush=True)
            os._exit(0)
        os.wait()
"""
    first, second, third, fourth = output_of(sys.executable, "-c", script, cwd=tmp_path).split()
    assert first != second and third == fourth
