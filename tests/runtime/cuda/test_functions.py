"""Functions on a device behave as they do on the CPU."""

import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.compat import flags
from tests.support import ROOT
from tests.support.cuda.classifier import Classifier, assert_close, data
from tests.support.plans import GPU, ops_of, plan_of


def test_training_with_dropout_follows_the_cpu(device):
    runs = []
    for model in (Classifier("cpu", dropout=0.5), Classifier(device, dropout=0.5)):
        runs.append([*(model.train(*data(rows)) for rows in (7, 9, 7)), *model.weights])
    assert_close(*runs)


def test_devices_alternate_on_the_same_variables(device):
    w = forno.shared(np.zeros((3, 4), "float32"))
    add, double = (forno.function([], updates={w: new}, device=at) for new, at in ((w + 1, device), (w * 2, "cpu")))
    reads = [forno.function([], w.sum(), device=at) for at in (device, "cpu")]
    expected = 0
    for action in "aadadsbaddaab":
        if action == "s":
            w.set_value(np.full((3, 4), expected := 5))
        elif action == "b":
            w.get_value(borrow=True)[:] = expected = expected + 3
        else:
            (add if action == "a" else double)()
            expected = expected + 1 if action == "a" else expected * 2
        assert [read() for read in reads * 2] == [12 * expected] * 4
    w.set_value(np.ones((2, 2)))
    add()
    assert reads[0]() == 8


def test_threads_on_two_devices_lose_no_update():
    count = forno.shared(np.zeros(3, "int64"))
    functions = [forno.function([], updates={count: count + 1}, device=at) for at in ("cpu", "cuda-emulator") * 2]
    threads = [threading.Thread(target=lambda f=f: [(f(), count.get_value()) for _ in range(50)]) for f in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert count.get_value().tolist() == [200] * 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_waits_for_another_threads_call():
    first, second, done = forno.shared(np.zeros(70_000)), forno.shared(np.zeros(3)), threading.Event()
    add = forno.function(
        [], first[0] - second[0], updates={first: first + 1, second: second + 1}, device="cuda-emulator"
    )
    add()
    thread = threading.Thread(target=lambda: [add() for _ in iter(done.is_set, True)])
    thread.start()
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(int(add())), daemon=True)
    child.start()
    done.set()
    thread.join()
    child.join(120)
    assert child.exitcode == 0


def test_a_pickle_holds_the_trained_values_and_no_device(device, monkeypatch):
    model = Classifier(device)
    model.train(*data(7))
    monkeypatch.setattr(forno.config, "device", "cpu")
    loaded = pickle.loads(pickle.dumps(model.train))
    assert (loaded.device, model.train.copy().device) == ("cpu", device)
    assert_close(loaded(*data(7)), model.train(*data(7)))


def test_a_bad_label_changes_nothing_and_the_device_goes_on(device):
    model, twin, (x, y) = Classifier(device), Classifier("cpu"), data(7)
    messages = []
    for each in (model, twin):
        each.train(x, y)
        before = each.weights
        with pytest.raises(IndexError, match="index 3 is out of range for an axis of size 3") as caught:
            each.train(x, [0, 1, 2, 3, 0, 1, 2])
        messages.append(str(caught.value))
        np.testing.assert_array_equal(each.weights, before)
        each.train(x, y)
    assert messages[0] == messages[1]
    assert_close(model.weights, twin.weights)


def test_an_index_into_an_empty_axis_touches_no_memory(device):
    x, indices = T.vector(), T.ivector()
    with pytest.raises(IndexError, match="size 0"):
        forno.function([x, indices], x[indices], device=device)([], [0, 0])
    rest = forno.function([x, indices], x[3:][indices], device=device)
    assert rest([1, 2, 3, 4], [0, 0]).tolist() == [4, 4]
    with pytest.raises(IndexError, match="size 0"):
        rest([1, 2, 3], [0, 0])


def test_shapes_follow_scalars_variables_and_data(device):
    x, index, start = T.vector("x"), T.lscalar("index"), forno.shared(1)
    table, log = forno.shared(np.arange(12, dtype="float32")), forno.shared(np.zeros(0, "float32"))
    rows = forno.function([index], table[3 * index : 3 * index + 3], device=device)
    assert [rows(number).tolist() for number in (0, 2, 4)] == [[0, 1, 2], [6, 7, 8], []]
    tail = forno.function([], table[start:].sum(), updates={start: start + 5}, device=device)
    assert [tail(), tail(), start.get_value()] == [66, 51, 11]
    length = forno.function([], log.shape[0], device=device)
    keep = forno.function([x], x[x > 0], updates={log: T.concatenate([log, x])}, device=device)
    assert [length(), keep([1, -1, 2]).tolist(), length(), keep([-1, -1]).tolist(), length()] == [0, [1, 2], 3, [], 5]


def test_loops_run_their_steps_and_can_stop_early(device):
    x, limit = T.matrix("x"), T.scalar("limit")
    sums, _ = forno.scan(lambda row, total: total + row, x, T.zeros_like(x[0]))
    powers, _ = forno.scan(lambda p: (p * 2, forno.until(p * 2 > limit)), outputs_info=T.ones(()), n_steps=1000)
    values = np.arange(8, dtype="float32").reshape(4, 2)
    np.testing.assert_array_equal(forno.function([x], sums, device=device)(values), values.cumsum(0))
    until = forno.function([limit], powers, device=device)
    assert [until(10).tolist(), until(3).tolist()] == [[2, 4, 8, 16], [2, 4]]


def test_large_arguments_and_results_are_copied_and_belong_to_the_caller(device):
    x = T.matrix()
    double, values = forno.function([x], x * 2, device=device), np.arange(140_000, dtype="float32").reshape(1, -1)
    results = [double(each) for each in (values, -values, values[:, :3], -values[:, :3])]
    for result, wanted in zip(results, (values, -values, values[:, :3], -values[:, :3]), strict=True):
        np.testing.assert_array_equal(result, wanted * 2, strict=True)


def test_the_work_within_a_sample_shares_a_kernel():
    groups = plan_of(Classifier("cuda-emulator").train, *data(20), backend=GPU).groups
    assert all(phase.schedule.row for phase in groups[0].phases)
    assert {op for phase in groups[0].phases for op in ops_of(phase.nest)} >= {"check", "tanh", "exp"}
    assert len(groups) <= 4


def test_reports_show_every_kernel():
    train = Classifier("cuda-emulator").train
    count, explanation = len(plan_of(train, *data(20), backend=GPU).groups), train.explain(*data(20))
    assert train.source.count("def kernel") == explanation.count("kernel ") == count
    assert "tanh" in explanation


def test_a_profile_has_every_kernel_and_leaves_the_model_alone(device):
    model = Classifier(device)
    before, report = model.weights, model.train.profile(*data(20), seconds=0)
    rows = re.findall(r"^ +(\d+) +([\d.]+) +([\d.]+)%  classifier", report, re.MULTILINE)
    assert sorted(int(number) for number, _, _ in rows) == [*range(1, model.train.source.count("def kernel") + 1)]
    assert sum(float(share) for _, _, share in rows) == pytest.approx(100, abs=0.5)
    np.testing.assert_array_equal(model.weights, before)


def test_a_profile_counts_each_launch_of_a_loop_and_covers_both_segments_of_a_split_function(mock):
    x = T.vector("x")
    powers, _ = forno.scan(lambda p: (p * 2, forno.until(p > 3)), outputs_info=x.sum(), n_steps=9)
    report = forno.function([x], powers, device="cuda").profile([1], seconds=0)
    assert report.count("share") == 2
    assert set(re.findall(r" ([\d.]+) +[\d.]+%", report)) == {"1000.00", "3000.00"}


@pytest.mark.parametrize("name", ["gpu", "cuda:", "CUDA", 0])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match=r"test_functions\.py.*the device must be"):
        forno.function([], T.ones(1), device=name)


def test_the_emulator_gives_what_theano_and_lasagne_gave():
    checker = ROOT / "tests" / "conformance" / "check.py"
    command = [sys.executable, "-m", "forno", "run", checker, "tutorials", "updates", "stabilisation"]
    environment = os.environ | {"FORNO_DEVICE": "cuda-emulator", "THEANO_FLAGS": "", "THEANORC": os.devnull}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("flag", "variable", "chosen"), [("gpu", "", "cuda:0"), ("cuda1", "", "cuda:1"), ("gpu", "cpu", "cpu")]
)
def test_theanos_flag_chooses_the_device_unless_the_variable_has(flag, variable, chosen, monkeypatch):
    monkeypatch.setenv("FORNO_DEVICE", variable)
    monkeypatch.setattr(forno.config, "device", "cpu")
    flags.config.device = flag
    assert forno.function([], T.ones(1)).device == chosen
