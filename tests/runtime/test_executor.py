"""The parts that all executors share, and the promises that hold on every device."""

import gc
import subprocess
import sys
import weakref
from dataclasses import dataclass

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.cpu.driver import DRIVER
from forno.runtime.executor import ProgramCache, updated_variables
from forno.runtime.package.cuda import shuffle

DEVICES = ["cpu", "cuda-emulator"]


@dataclass(frozen=True)
class ForSize:
    size: int

    def accepts(self, arguments, storages):
        return arguments[0].size == self.size


def test_a_program_is_found_and_loaded_once():
    found = []

    def find_program(arguments, storages):
        found.append(arguments[0].size)
        return ForSize(arguments[0].size) if arguments[0].size else None

    programs = ProgramCache(find_program, lambda program: [program.size])
    first, other, again, missing = (programs.find([np.zeros(size)], []) for size in (2, 3, 2, 0))
    assert (first, other, missing) == ([2], [3], None)
    assert again is first
    assert found == [2, 3, 0]


def test_a_program_that_refuses_its_own_arguments_is_not_kept():
    programs = ProgramCache(lambda *_: ForSize(1), lambda program: program)
    with pytest.raises(RuntimeError, match=r"compiled for shapes \[\(2,\)\] refuses them"):
        programs.find([np.zeros(2)], [])
    assert not programs.loaded


@pytest.mark.parametrize("device", DEVICES)
def test_a_chain_trains_and_the_guard_undoes_its_epoch(device):
    x, total, limit = T.vector("x"), forno.shared(np.float32(0), "total"), forno.shared(np.float32(0), "limit")
    kept = x[x > limit]
    train = forno.function([x], kept.sum(), updates={total: total + kept.shape[0].astype("float32")}, device=device)
    train.fit(np.array([1, -1, 2, 3], "float32"), batch_size=2, epochs=2, progress=False)
    assert len(train._executor.segments) == 2
    assert updated_variables(train._executor) == [total.storage]
    assert total.get_value() == 6
    with pytest.raises(FloatingPointError, match="That epoch is undone"):
        train.fit(np.array([1, 1, np.inf, 1], "float32"), batch_size=2, shuffle=False, progress=False)
    assert total.get_value() == 6


@pytest.mark.parametrize("device", DEVICES)
def test_every_executor_of_a_function_is_freed_without_the_collector(device):
    x = T.vector("x")
    gc.disable()
    try:
        function = forno.function([x], x.sum(), device=device)
        function.fit(np.ones(4, "float32"), batch_size=2, epochs=1, progress=False)
        executors = [weakref.ref(each) for each in (function._executor, function._executor.unsplit)]
        del function
        assert [each() for each in executors] == [None, None]
    finally:
        gc.enable()


def test_a_call_on_a_gpu_imports_neither_the_cpus_back_end_nor_its_driver():
    script = """
import sys, forno
x = forno.tensor.vector("x")
assert forno.function([x], x + 1, device="cuda-emulator")([1]) == 2
print({"forno.codegen.cpu.backend", "forno.codegen.cpu.driver", "forno.runtime.cpu.executor"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("rows", [1, 2, 1000])
def test_a_package_for_a_gpu_shuffles_as_the_native_driver_does(rows):
    keys, (ours, native) = np.array([2**64 - 3, 7], np.uint64), np.empty((2, rows), np.int64)
    shuffle(ours, keys)
    DRIVER.shuffle(native, keys)
    assert ours.tolist() == native.tolist()
