"""Extreme sizes, values and lifetimes on a GPU. `codegen/test_numbers.py` tries more of them on the emulator."""

import gc

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno.runtime.cuda.step import LoadedProgram
from tests.support.cuda.classifier import Classifier, assert_close, data


@pytest.fixture(autouse=True)
def emulated(monkeypatch):
    monkeypatch.setattr(forno.config, "device", "cuda-emulator")


def test_an_axis_that_arrives_as_1_does_not_broadcast():
    a, b = T.vectors("a", "b")
    slope = forno.function([a, b], forno.grad((a * b).sum(), a))
    assert slope([1, 1], [2, 3]).tolist() == [2, 3]
    with pytest.raises(forno.ShapeError):
        slope([1], [2, 3])


def test_a_corrupt_sparse_column_changes_nothing():
    x, w = forno.sparse.csr_matrix(), forno.shared(np.ones((5, 2), "float32"))
    matrix = scipy.sparse.csr_array(np.ones((10, 5), "float32"))
    matrix.indices[7] = 5
    with pytest.raises(IndexError, match="index 5 "):
        forno.function([x], updates={w: w - forno.grad((x @ w).sum(), w)})(matrix)
    assert (w.get_value() == 1).all()


@pytest.mark.parametrize("width", [1, 7, 17, 33])
def test_idle_threads_reach_no_maximum(width):
    x, values = T.matrix(), -1 - abs(data(5, width)[0])
    np.testing.assert_array_equal(forno.function([x], x.max(1))(values), values.max(1))


def test_a_long_sum_does_not_drift():
    x = T.vector()
    assert forno.function([x], x.mean())(np.full(1_000_000, 0.1)) == pytest.approx(0.1, rel=3e-7)


def test_denormal_numbers_are_kept(device):
    x = T.vector()
    assert forno.function([x], x * 0.25, device=device)([2e-38]) == np.float32(2e-38) / 4 > 0


def test_the_cache_tells_constants_and_precisions_apart_and_heals(monkeypatch, tmp_path):
    def matmul(factor, precision):
        monkeypatch.setattr(forno.config, "precision", precision)
        x = T.matrix()
        return forno.function([x], x @ x.T * factor)(np.full((64, 512), 1 + 2**-12))[0, 0] / 512

    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    for _ in range(2):
        assert [matmul(2.0, "float32"), matmul(2.0, "tf32"), matmul(3.0, "tf32")] == [2 + 2**-10, 2, 3]
        entries = list(tmp_path.rglob("*.forno"))
        assert entries
        for entry in entries:
            entry.write_bytes(entry.read_bytes()[:-5])


def test_deep_and_wide_graphs_stay_within_a_kernels_limits():
    chain = doubled = x = T.vector()
    for step in range(1000):
        chain, doubled = chain + np.float32(step % 2), doubled + doubled if step < 50 else doubled
    terms = [forno.shared(np.ones(2, "float32")) for _ in range(600)]
    results = forno.function([x], [chain, doubled, sum(terms)], updates={each: each + x for each in terms})([1, 1])
    assert [*(each[0] for each in results), terms[-1].get_value()[0]] == [501, 2**50, 600, 2]


def test_batch_sizes_and_rates_need_few_programs():
    x, rate = T.matrix(), forno.shared(np.float32(0))
    scale = forno.function([x], x.sum(0) * rate)
    for rows in range(1, 501, 7):
        rate.set_value(rows)
        assert scale(np.ones((rows, 2))).tolist() == [rows**2] * 2
    assert scale.compile_count <= 4


def test_equal_models_share_their_kernels_and_leave_no_memory_behind(mock):
    counts = []
    for rate in (0.1, 0.2):
        Classifier("cuda", rate=rate).train.fit(*data(4), epochs=1, progress=False)
        gc.collect()
        counts.append(mock.calls["cuModuleLoadDataEx"])
    assert counts[0] == counts[1] > 0
    assert not mock.allocations


def test_ctrl_c_leaves_whole_steps_and_training_goes_on(device, monkeypatch):
    def interrupted(*arguments):
        start(*arguments)
        raise KeyboardInterrupt

    model, twin, start, (x, y) = Classifier(device), Classifier("cpu"), LoadedProgram.start, data(8)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LoadedProgram, "start", interrupted)
        model.train.fit(x, y, batch_size=4, shuffle=False, progress=False)
    gc.collect()
    twin.train(x[:4], y[:4]), twin.train(x[4:], y[4:])  # one graph held both steps
    for each in (model, twin):
        each.train.fit(x, y, batch_size=4, epochs=1, shuffle=False, progress=False)
    assert_close(model.weights, twin.weights)
