"""The known-answer test that runs when forno first meets a card and driver."""

import numpy as np
import pytest

import forno
from forno.jit import cuda
from forno.runtime.cuda import gpu, self_test
from forno.runtime.cuda.device import DeviceError
from tests.support.cuda.mock_driver import MockDriver
from tests.support.cuda.ptx_machine import Frame

FEATURES = ["mma fragments", "cp.async", "shuffles", "pinned memory", "graph updates"]


@pytest.fixture
def verdicts(mock, monkeypatch, tmp_path):
    """Turns the test on, and gives the folder of its verdicts. The kernel's PTX stays in the usual cache."""
    monkeypatch.setattr(gpu, "verify", self_test.verify)
    monkeypatch.setattr(self_test, "folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


def is_tested_on_opening(mock):
    """Opens the GPU as a new process would."""
    cuda._gpu.cache_clear()
    before = mock.kernels_run
    assert np.asarray(forno.to_device([1.0], "cuda")) == 1
    return mock.kernels_run > before


def test_a_sound_device_passes(device):
    with (opened := cuda.device_named(device)):
        assert self_test.mismatches(opened) == []


def test_a_pass_is_kept_for_each_card_and_driver(mock, verdicts):
    assert [is_tested_on_opening(mock) for _ in range(2)] == [True, False]
    assert verdicts.stat().st_mode & 0o077 == 0
    for change in ({"version": 13000}, {"capability": (8, 0)}):
        vars(mock).update(change)
        assert [is_tested_on_opening(mock) for _ in range(2)] == [True, False]


def test_a_folder_that_others_can_write_is_neither_trusted_nor_written(mock, verdicts):
    is_tested_on_opening(mock)
    verdicts.chmod(0o777)
    assert is_tested_on_opening(mock)
    mock.version = 13000
    assert is_tested_on_opening(mock)
    assert len(list(verdicts.iterdir())) == 1


def test_without_a_folder_every_process_runs_the_test(mock, verdicts):
    verdicts.write_text("a file in the folder's place")
    assert [is_tested_on_opening(mock) for _ in range(2)] == [True, True]


def swapping_registers(operand):
    def corrupted(original, frame, name, *operands):
        operands = [list(each) for each in operands]
        operands[operand][:2] = operands[operand][1::-1]
        original(frame, name, *operands)

    return corrupted


def without_waiting(original, frame, name, *operands):
    return None if "wait_group" in name else original(frame, name, *operands)


def without_masks(original, frame, name, *operands):
    return original(frame, name, *(operands[:3] + operands[2:3] if len(operands) == 4 else operands))


def within_half_a_warp(original, frame, name, target, x, distance, *rest):
    return original(frame, name, target, x, str(int(distance) % 16), *rest)


def with_a_stale_copy_of_pinned_memory(original, driver, addresses, size):
    memory, indices = original(driver, addresses, size)
    if addresses[0] == min(driver.pinned):  # the input
        return vars(driver).setdefault("stale", memory[: indices.max() + 1].copy()), indices
    return memory, indices


def losing_writes_to_pinned_memory(original, driver, addresses, size):
    memory, indices = original(driver, addresses, size)
    return (memory[: indices.max() + 1].copy() if addresses[0] == max(driver.pinned) else memory), indices


def updating_queued_launches_too(original, driver, executable, number, node):
    old = driver._objects[executable][number][0]
    original(driver, executable, number, node)
    driver._queue = [driver._objects[executable][number][0] if each is old else each for each in driver._queue]


@pytest.mark.parametrize(
    ("feature", "owner", "method", "corrupted"),
    [
        *(("mma fragments", Frame, "do_mma", swapping_registers(operand)) for operand in range(4)),
        ("cp.async", Frame, "do_cp", without_waiting),
        ("cp.async", Frame, "do_cp", without_masks),
        ("shuffles", Frame, "do_shfl", within_half_a_warp),
        ("pinned memory", MockDriver, "_locate", with_a_stale_copy_of_pinned_memory),
        ("pinned memory", MockDriver, "_locate", losing_writes_to_pinned_memory),
        ("graph updates", MockDriver, "_cuGraphExecKernelNodeSetParams", lambda *_: None),
        ("graph updates", MockDriver, "_cuGraphExecKernelNodeSetParams", updating_queued_launches_too),
    ],
)
def test_each_kind_of_corruption_is_caught_and_named(verdicts, monkeypatch, feature, owner, method, corrupted):
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *arguments: corrupted(original, *arguments))
    with pytest.raises(DeviceError, match=r"(?s)send this report.*Mock GPU, sm_90.*CUDA 12\.4") as caught:
        forno.to_device([1.0], "cuda")
    assert [each for each in FEATURES if each in str(caught.value)] == [feature]
    assert not verdicts.exists()


def test_a_gpu_that_has_failed_stays_refused(mock, verdicts):
    mock._cuGraphExecKernelNodeSetParams = lambda *_: None
    for _ in range(2):
        with pytest.raises(DeviceError, match="self-test"):
            forno.function([], forno.shared(1.0) + 1, device="cuda")()
