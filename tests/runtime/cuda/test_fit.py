"""`fit` on a device."""

from types import SimpleNamespace

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.cuda.schedule import grouping
from forno.runtime.cuda import fit, step
from tests.support.cuda.classifier import Classifier, assert_close, data
from tests.support.plans import GPU, plan_of

OPTIONS = {"batch_size": 4, "epochs": 2, "seed": 3, "progress": False}


def assert_fits_as_on_the_cpu(device, arrays, given=None):
    model, twin = Classifier(device), Classifier("cpu")
    assert_close(list(model.train.fit(*(given or arrays), **OPTIONS)), list(twin.train.fit(*arrays, **OPTIONS)))
    assert_close(model.weights, twin.weights)


def test_shuffled_and_ragged_batches_give_the_cpus_result(device):
    assert_fits_as_on_the_cpu(device, data(10))


def test_fit_gives_the_same_bits_as_calls(device):
    fitted, called, (x, y) = Classifier(device), Classifier(device), data(40)
    fitted.train.fit(x, y, batch_size=20, epochs=1, shuffle=False, progress=False)
    for start in (0, 20):
        called.train(x[start : start + 20], y[start : start + 20])
    np.testing.assert_array_equal(fitted.weights, called.weights)


def test_data_may_be_on_the_device_already(device):
    assert_fits_as_on_the_cpu(device, data(10), [forno.to_device(each, device) for each in data(10)])


def test_data_crosses_once_and_the_host_does_not_wait_for_each_step(mock):
    x, total, rows = T.matrix(), forno.shared(np.zeros(100, "float32")), np.ones((32, 100), "float32")
    add = forno.function([x], updates={total: total + x.sum(0)}, device="cuda")
    add.fit(rows, batch_size=2, epochs=1, progress=False, guard=False)
    assert mock.calls["cuGraphLaunch"] == 1
    before = mock.calls["bytes uploaded"]
    add.fit(rows, batch_size=2, epochs=2, progress=False, guard=False)
    assert rows.nbytes < mock.calls["bytes uploaded"] - before < 1.5 * rows.nbytes
    assert total.get_value().tolist() == [96] * 100


def test_a_later_epoch_records_nothing_and_waits_once_for_each_batch_size_and_for_the_guard(mock, monkeypatch):
    monkeypatch.setattr(fit, "time", SimpleNamespace(monotonic_ns=lambda: 0))  # the mock is slow
    counts = []
    Classifier("cuda").train.fit(
        *data(14), **OPTIONS | {"epochs": 3}, on_epoch=lambda _: counts.append(mock.calls.copy())
    )
    last = counts[2] - counts[1]
    assert {name: count for name, count in last.items() if name.startswith("cu") and "Ctx" not in name} == {
        "cuGraphLaunch": 5,  # the guard's copy; two steps, one step and the short batch; the guard's check
        "cuMemcpyHtoDAsync_v2": 3,  # the order, and the counters for each batch size
        "cuMemcpyDtoHAsync_v2": 2,
        "cuStreamSynchronize": 3,
    }


def test_a_graph_holds_as_many_steps_as_their_launches_allow(mock, monkeypatch):
    x, total = T.matrix(), forno.shared(np.zeros(2, "float32"))
    add, rows = forno.function([x], updates={total: total + x.sum(0)}, device="cuda"), np.ones((30, 2), "float32")
    add.fit(rows[:2], batch_size=2, epochs=1, progress=False, guard=False)
    monkeypatch.setattr(fit, "LONGEST_GRAPH", 5 * mock.kernels_run)
    monkeypatch.setattr(fit, "time", SimpleNamespace(monotonic_ns=lambda: 0))
    add.fit(rows[:2], batch_size=2, epochs=1, progress=False, guard=False)
    mock.calls.clear()
    add.fit(rows, batch_size=2, epochs=1, progress=False, guard=False)
    assert mock.calls["cuGraphLaunch"] == len([4, 4, 4, 2, 1])
    assert total.get_value().tolist() == [34, 34]


def test_one_function_fits_other_data_and_a_callback_may_replace_its_variables(device):
    def grow(report):
        total.set_value(np.append(total.get_value(), 0))

    x, total = T.vector(), forno.shared(np.zeros(2, "float32"))
    add = forno.function([x], updates={total: total + x.sum()}, device=device)
    ones, twos = (forno.to_device(np.full(rows, value, "float32"), device) for rows, value in ((5, 1), (9, 2)))
    for rows in (ones, twos, ones):
        add.fit(rows, batch_size=2, epochs=1, progress=False)
    add.fit(ones, batch_size=2, epochs=2, progress=False, on_epoch=grow)
    assert total.get_value().tolist() == [38, 38, 5, 0]


def test_data_that_does_not_fit_passes_through_a_window(mock):
    x, total = T.matrix(), forno.shared(np.zeros(200, "float32"))
    rows = np.random.default_rng(0).integers(9, size=(21, 200)).astype("float32")
    mock.capacity = rows.nbytes * 3 // 4
    add = forno.function([x], x.mean(), updates={total: total + x.sum(0)}, device="cuda")
    assert_close(list(add.fit(rows, batch_size=2, epochs=1, progress=False)), [rows.mean()])
    np.testing.assert_array_equal(total.get_value(), rows.sum(0))


@pytest.mark.parametrize(("argument", "value", "error"), [(1, 7, IndexError), (0, np.nan, FloatingPointError)])
def test_a_bad_batch_stops_the_steps_that_were_already_queued(device, argument, value, error):
    arrays, outcomes = data(40), []
    arrays[argument][9] = value
    for model in (Classifier(device), Classifier("cpu")):
        with pytest.raises(error) as caught:
            model.train.fit(*arrays, **OPTIONS, shuffle=False)
        model.train.fit(*data(8), **OPTIONS)
        outcomes.append((str(caught.value), model.weights))
    assert outcomes[0][0] == outcomes[1][0]
    assert_close(outcomes[0][1], outcomes[1][1])


def test_the_guards_copy_stays_on_the_device_if_there_is_room(mock):
    downloads, rows = [], np.ones((2, 1), "float32")
    for mock.capacity in (1 << 20, 20_000):
        x, total = T.matrix(), forno.shared(np.zeros(1000, "float32"))
        add = forno.function([x], updates={total: total + x.sum()}, device="cuda")
        mock.calls.clear()
        add.fit(rows, batch_size=1, epochs=2, progress=False)
        downloads.append(mock.calls["bytes downloaded"] // 4000)
        assert total.get_value().tolist() == [4] * 1000
    assert downloads == [0, 2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_guard_names_a_non_finite_variable_and_undoes_the_epoch(device, dtype):
    x, count, start = T.vector(), forno.shared(0), np.array([*[1] * 299, -np.inf], dtype)
    old, new = forno.shared(start, "old"), forno.shared(np.ones(300, dtype), "new")
    steps = {count: count + 1, old: old + x[0], new: T.set_subtensor(new[-1], new[-1] / (3 - count).astype(dtype))}
    with pytest.raises(FloatingPointError, match="'new' held NaN or infinity after batch 2 of epoch 2"):
        forno.function([x], updates=steps, device=device).fit([1, 1], batch_size=1, progress=False)
    np.testing.assert_array_equal(old.get_value(), start + 2)
    assert (count.get_value(), new.get_value()[-1]) == (2, pytest.approx(1 / 6))


def test_single_samples_scheduled_scalars_and_validation():
    def history(device):
        x, rate, w = T.vector("x"), T.scalar("rate"), forno.shared(np.zeros(6, "float32"))
        loss = T.sqr(x - w).sum()
        train = forno.function([x, rate], loss, updates={w: w - rate * forno.grad(loss, w)}, device=device)
        validator = forno.function([x], loss, device=device), data(3, seed=1)[0]
        return train.fit(
            data(5)[0], epochs=2, seed=0, progress=False, schedule={"rate": [0.1, 0.01]}, validation=validator
        )

    assert_close(history("cuda-emulator").figures, history("cpu").figures)


def test_a_loop_too_long_for_one_graph_runs_in_several(device, monkeypatch, tmp_path):
    monkeypatch.setattr(step, "MOST_LAUNCHES", 3)
    monkeypatch.setattr(grouping, "persistent_kernels", lambda *_: ())
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    x, total, rows = T.matrix(), forno.shared(np.zeros(2, "float32")), np.arange(16, dtype="float32").reshape(8, 2)
    doubled, _ = forno.scan(lambda value: value * 2, outputs_info=x.sum(0), n_steps=7)
    add = forno.function([x], updates={total: total + doubled[-1]}, device=device)
    assert 7 in [loop.steps for each in plan_of(add, rows, backend=GPU).groups for loop in each.launched_within]
    add(rows), add(rows)
    add.fit(rows, batch_size=4, epochs=1, progress=False)
    np.testing.assert_array_equal(total.get_value(), 3 * 128 * rows.sum(0))


def test_a_checkpoint_from_a_gpu_goes_on_on_the_cpu(tmp_path):
    first, second, whole = Classifier("cuda-emulator"), Classifier("cpu"), Classifier("cpu")
    first.train.fit(*data(10), **OPTIONS | {"epochs": 1}, checkpoint=tmp_path / "run")
    second.train.fit(*data(10), **OPTIONS, checkpoint=tmp_path / "run")
    whole.train.fit(*data(10), **OPTIONS)
    assert_close(second.weights, whole.weights)
