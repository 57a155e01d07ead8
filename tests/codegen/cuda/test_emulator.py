"""The emulator notices each kind of fault that a GPU would let pass."""

import numpy as np
import pytest

from forno.codegen.cuda.emulator import Emulator, KernelFault
from forno.runtime.cuda.program import CudaKernel, Launch, Role, Span
from forno.runtime.cuda.recording import dependencies

START = (
    "def kernel(given, made):\n    t = thread_number()\n    room = shared(float32, 64, 0)\n    x = read(given + t)\n"
)
COPY = "copy_ahead(room + t, given + t, 1); close_copies()"


def run(text, blocks=1):
    device = Emulator()
    given, made = device.holding(np.arange(64, dtype="float32")), device.allocate(256)
    kernel = CudaKernel(f"{START}    {text}\n", ("float32",) * 2, (Role.READ, Role.CREATE), 64, 256)
    device.launch(Launch(kernel, blocks, (given.span(), made.span())))
    device.download(result := np.empty(64, "float32"), made.address)
    return result.tolist()


@pytest.mark.parametrize("filling", ["write(room + t, x)", f"{COPY}; await_copies(0)"])
def test_threads_may_meet_in_shared_memory(filling):
    assert run(f"{filling}; barrier(); write(made + t, read(room + (63 - t)))") == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("write(made + (t + 1), x)", "element 64 is outside"),
        ("read(room + (t - 1))", "element -1 is outside"),
        ("read(made + t)", "nothing has been written"),
        ("read(room + t)", "nothing has been written"),
        ("write(made + t, x, t < 63)", "no kernel has written"),
        ("write(given + t, x)", "only read"),
        ("write(made + t, t)", "int64 is written"),
        ("write(made, x)", "writes what another has written"),
        ("write(room + t, x); read(room + (63 - t))", "reads what another has written"),
        ("write(room + t, x); barrier(); read(room); write(room + t, x)", "writes what another has read"),
        (f"{COPY}; await_copies(1); barrier(); read(room + t)", "nothing has been written"),
        (f"{COPY}; barrier(); await_copies(0); read(room)", "reads what another has written"),
        ("copy_ahead(room + t, given + t, 2)", "not aligned"),
        ("if t < 32: barrier()", "disagree on a branch"),
        ("for i in range(t): barrier()", "disagree on the length"),
        ("shared(float32, 8, 128)", "not free"),
    ],
)
def test_a_fault_is_noticed(text, complaint):
    with pytest.raises(KernelFault, match=complaint):
        run(text)


def test_a_barrier_does_not_order_blocks():
    with pytest.raises(KernelFault, match="a block reads what another has written"):
        run("write(made + t, x, block_number() == 0); barrier(); read(made + t)", blocks=2)


def test_launches_wait_for_what_they_read_or_overwrite_and_for_nothing_else():
    copy = CudaKernel("", ("float32",) * 2, (Role.READ, Role.UPDATE), 32, 0)
    pairs = [(0, 1), (0, 2), (1, 3), (2, 1), (4, 0)]
    launches = [Launch(copy, 1, (Span(source, 4), Span(target, 4))) for source, target in pairs]
    assert dependencies(launches) == [[], [], [0], [2, 1], [1, 0]]
