"""The ways in which tensor compilers give wrong numbers, tried just in time, from a package and on the GPU emulator.

Nearly all the functions have fixed shapes, so that one small package holds them.
"""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import layers, objectives
from forno.codegen.target import host_families

ROWS, WIDTH = 6, 17
NAN, INF = np.nan, np.inf


def hazards(device):
    """The functions, by name."""
    forno.seed(0)
    x, labels, v = T.matrix("x"), T.ivector("labels"), T.vector("v")
    a, b = (forno.shared(np.arange(9, dtype="float32").reshape(3, 3) + n, name) for n, name in enumerate("ab"))
    table = forno.shared(np.zeros((3, WIDTH), "float32"), "table")

    def slope(value):
        return forno.grad(value.sum(), x)

    losses = objectives.categorical_crossentropy(T.nnet.softmax(x), labels)
    binary = objectives.binary_crossentropy(T.sigmoid(x), 1 - T.eye(ROWS, WIDTH))
    sinc = T.switch(x > 0, T.sin(x) / x, 1)
    noisy = [layers.get_output(layers.DropoutLayer((None, WIDTH)), x) for _ in range(2)]
    pooled = T.nnet.pool_2d(x[None, None], (2, 3), ignore_border=True, stride=(2, 2))
    described = {
        "specials": ([x], [T.isnan(x), x.max(1), x.argmin(1), T.nnet.relu(x), T.clip(x, -1, 1), x * 0, x - x, x / x]),
        "stable": ([x, labels], [T.nnet.softmax(x * 0.3), losses, slope(losses), binary, slope(binary)]),
        "branches": ([x], [slope(sinc), slope(slope(sinc)), slope(T.switch(x[:, 0, None] > 0, T.sqrt(x), 0))]),
        "ties": ([x], slope(pooled)),
        "spread": ([x], x.var()),
        "shrink": ([v], [v.mean(), v * 1e-30]),
        "noise": ([x], [*noisy, slope(noisy[0])]),
        "swap": ([], [a, b], {a: b, b: a.T @ b + b[::-1]}),
        "embed": ([x, labels], table, {table: T.inc_subtensor(table[labels], x), a: a + 1}),
        "state": ([], [a, b, table]),
    }
    return {
        name: forno.function(inputs, outputs, updates=dict(*updates), device=device)
        for name, (inputs, outputs, *updates) in described.items()
    }


@pytest.fixture(scope="module", params=list(dict.fromkeys([forno.config.device, "package", "cuda-emulator"])))
def model(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORNO_CPU", host_families()[0])  # so that the package finds the kernels in the cache
        patch.setenv("FORNO_NUM_THREADS", "2")
        if request.param != "package":
            yield SimpleNamespace(**hazards(request.param))
            return
        shapes, folder = {"x": (ROWS, WIDTH), "labels": (ROWS,)}, tmp_path_factory.mktemp("hazards")
        forno.compile(hazards("cpu"), folder, shapes=shapes, target=host_families()[0], quiet=True)
        spec = importlib.util.spec_from_file_location("hazards", folder / "__init__.py")
        sys.modules["hazards"] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        yield package


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype("float32")


def test_nan_and_infinity_behave_as_in_numpy_and_padding_reaches_no_maximum(model, x):
    x[0, 0], x[1, -1], x[2, 5], x[3], x[4], x[5, 1] = NAN, NAN, INF, -INF, -5 - abs(x[4]), 0
    with np.errstate(all="ignore"):
        wanted = [np.isnan(x), x.max(1), x.argmin(1), np.maximum(x, 0), np.clip(x, -1, 1), x * 0, x - x, x / x]
    for found, right in zip(model.specials(x), wanted, strict=True):
        assert_array_equal(found, right, strict=True)


def test_results_are_the_callers_and_any_layout_gives_the_same(model, x, tmp_path):
    first = model.specials(x)[3]
    kept, spaced = first.copy(), np.repeat(x, 2, 0)
    model.specials(-x)
    assert_array_equal(first, kept)
    np.save(tmp_path / "x.npy", x)
    mapped, unaligned = np.load(tmp_path / "x.npy", "r"), np.frombuffer(b"." + x.tobytes(), "float32", offset=1)
    forms = spaced[::2], np.asfortranarray(x), x[::-1].copy()[::-1], x.astype(">f4"), mapped, unaligned.reshape(x.shape)
    for form in forms:
        assert_array_equal(model.specials(form)[3], kept)
    assert getattr(model.specials, "compile_count", 1) == 1


@pytest.mark.parametrize("scale", [200, 1e12, 1e30])
def test_softmax_and_cross_entropies_stay_finite(model, x, scale):
    x, labels = x * np.float32(scale), x.argmin(1)
    results = softmax, losses, slopes, *_ = model.stable(x, labels)
    assert all(np.isfinite(each).all() and each.dtype == "float32" for each in results)
    assert_allclose(softmax.sum(1), 1, 1e-6)
    assert_allclose(losses, np.ptp(x, 1), 1e-3)
    assert_allclose(slopes[range(ROWS), labels], -1, 1e-6)


def test_the_branch_not_taken_passes_back_zero(model, x):
    x[0], x[1], x[2], x[3:] = 0, NAN, -INF, abs(x[3:])
    for slopes in model.branches(x):
        assert not slopes[:3].any()
        assert np.isfinite(slopes).all() and slopes[3:].any()


@pytest.mark.parametrize("blank", [0, -INF])
def test_overlapping_windows_of_ties_each_pass_back_once_to_their_first_element(model, blank):
    wanted = np.zeros((ROWS, WIDTH))
    wanted[::2, :-1:2] = 1
    assert_array_equal(model.ties(np.full((ROWS, WIDTH), blank)), wanted)


def test_variance_far_from_zero(model, x):
    assert_allclose(model.spread(x + 10_000), (x + 10_000).astype("float64").var(), 1e-5)


def test_no_rows_give_none_and_a_short_last_batch_weighs_by_its_rows(model):
    assert model.shrink(np.zeros(0))[1].shape == (0,)
    [[mean, _]] = model.shrink.fit(np.arange(11.0), batch_size=10, epochs=1, progress=False)
    assert mean == pytest.approx(5)


def test_the_callers_own_denormals_survive_a_call(model):
    model.shrink([1e-10])
    assert np.float32(1e-30) * np.float32(1e-10) > 0


def test_threads_that_read_see_whole_steps_of_those_that_write(model):
    def gaps(number):
        if number % 2:
            model.embed(np.ones((ROWS, WIDTH)), [0, 1, 2] * 2)
        a, _, table = model.state()
        return table - 2 * a[0, 0]

    before, start = gaps(0), model.state()[0]
    with ThreadPoolExecutor(3) as pool:
        assert_allclose(list(pool.map(gaps, range(12))), [before] * 12, atol=1e-4)
    assert_array_equal(model.state()[0], start + 6)


def test_dropout_masks_are_independent_and_the_same_backwards(model):
    calls = np.array([model.noise(np.ones((ROWS, WIDTH))) for _ in range(10)])
    first, second, backward = calls.swapaxes(0, 1)
    assert_array_equal(first, backward)
    for one, other in (first, second), (first[1:], first[:-1]), (first[..., 1:], first[..., :-1]):
        assert 0.42 < (one == other).mean() < 0.58


def test_updates_see_the_old_values(model):
    a, b = model.swap()
    assert_array_equal(model.state()[:2], [b, a.T @ b + b[::-1]])


def test_repeated_indices_all_count(model, x):
    labels = [2, 2, 0, -1, 2, 0]
    wanted = model.embed(x, labels)
    np.add.at(wanted, labels, x)
    assert_allclose(model.state()[2], wanted, atol=1e-6)


def test_a_negative_class_is_refused_by_its_own_value(model, x):
    with pytest.raises(IndexError, match="index -1 "):
        model.stable(x, np.array([0, -1, 0, 0, 0, 0]))


@pytest.mark.parametrize(
    ("labels", "error", "words"),
    [
        ([0, 0, 0, 0, 0, 3], IndexError, "index 3 "),
        ([0, -4, 0, 0, 0, 0], IndexError, "index -4 "),
        ([0, 0, 2**31 - 1, 0, 0, 0], IndexError, "index 2147483647 "),
        ([0, 0, 2**32, 0, 0, 0], TypeError, "labels"),
        ([0, 0, 1.5, 0, 0, 0], TypeError, "labels"),
        ([0], ValueError, r"\(6, 17\)"),
        ([[0]] * 6, TypeError, "labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused_and_change_nothing(model, x, labels, error, words):
    before = model.state()
    with pytest.raises(error, match=words):
        model.embed(x, np.array(labels))
    for found, right in zip(model.state(), before, strict=True):
        assert_array_equal(found, right)


def test_graphs_that_differ_only_in_a_constant_never_take_each_others_results():
    v, values = T.vector(), np.arange(3000, dtype="float32") + 2
    for power in 2.0, 3.0, 0.5, 2, 3:
        assert_allclose(forno.function([v], v**power)(values), values**power, 1e-6)
    for factor in 0.0, -0.0:
        assert np.signbit(forno.function([v], v * factor)(values)[0]) == np.signbit(factor)
    for place in 1000, 1001:  # where a printed array shows only dots
        assert forno.function([v], v[place * (np.arange(3000) == 1500)].max())(values) == place + 2
