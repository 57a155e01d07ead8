"""A container's limits, as Python and the C library read them, and the refusal of what memory cannot hold."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.aot.c.header import NATIVE
from forno.runtime.cpu import pool
from forno.runtime.system import linux
from forno.runtime.values import memory
from tests.support.packages import BEST, c_program, imported, output_of

pytestmark = pytest.mark.cpu

MB, SIDE = 1_000_000, 1500  # a square of float32 with this side takes 9 MB
MEMINFO = "MemTotal: 8000000 kB\nMemFree: 1000 kB\nMemAvailable:  3000000 kB\nSwapFree: 1000000 kB\n"
MACHINE = 4_096 * MB


def lay_out(root, membership, files):
    contents = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership + "\n", "proc/meminfo": MEMINFO}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def leave(root, size):
    """A container of 1 GB, nearly all of it in use."""
    lay_out(root, "0::/", {"memory.max": 1000 * MB, "memory.stat": f"anon {990 * MB - size}"})


@pytest.fixture(scope="module")
def c_reader(tmp_path_factory):
    source = tmp_path_factory.mktemp("reader") / "reader.c"
    source.write_text(
        "#define _GNU_SOURCE\n"
        + "".join(f"#include <{name}.h>\n" for name in ("sched", "stdint", "stdio", "stdlib", "string"))
        + f"#define KERNEL_SHARE {linux.KERNEL_SHARE}\n#define fopen(path, mode) fopen(path + 1, mode)\n"
        + "#define sched_getaffinity(process, size, cpus) (memset(cpus, 0, size), memset(cpus, 0xFF, 64 / 8), 0)\n"
        + "".join((NATIVE / name).read_text() for name in ("limits.c", "thread_count.c"))
        + 'int main(void) { printf("%ld %ld\\n%d", least_allowed("cpu", group_cpus, 64), memory_left(),'
        + " usual_threads()); }\n"
    )
    return c_program(source, [], source.with_suffix(""))


V1_STAT = f"rss 1\ntotal_cache {700 * MB}\ntotal_rss_huge 2\ntotal_rss {200 * MB}\ntotal_shmem {90 * MB}"
V2_STAT = f"anon {200 * MB}\nfile {700 * MB}\nshmem {90 * MB}\nanon_thp 2\ninactive_anon 3"


@pytest.mark.parametrize(
    ("membership", "files", "cpus", "left"),
    [
        ("0::/", {}, 64, MACHINE),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/memory.max": "max"}, 2, MACHINE),
        ("0::/elsewhere", {"cpu.max": "50000 100000", "memory.max": 1000 * MB, "memory.stat": V2_STAT}, 1, 700 * MB),
        (
            "0::/a:1/b",
            {f"a:1/{name}": text for name, text in (("memory.max", 1000 * MB), ("memory.stat", V2_STAT))}
            | {"a:1/b/memory.max": 900 * MB, "a:1/b/memory.stat": "anon 0"},
            64,
            700 * MB,
        ),
        (
            "3:cpuset:/b\n2:memory:/a\n1:cpuacct,cpu:/a\n0::/",
            {"cpu/a/cpu.cfs_quota_us": 300, "cpu/a/cpu.cfs_period_us": 100}
            | {"cpu/b/cpu.cfs_quota_us": 100, "cpu/b/cpu.cfs_period_us": 100}
            | {"memory/a/memory.limit_in_bytes": 1000 * MB, "memory/a/memory.stat": V1_STAT},
            3,
            700 * MB,
        ),
        (
            "2:memory:/\n1:cpu:/",
            {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100, "memory/memory.limit_in_bytes": 2**63 - 4096},
            64,
            MACHINE,
        ),
    ],
)
def test_python_and_c_read_the_same_limits(c_reader, tmp_path, monkeypatch, membership, files, cpus, left):
    lay_out(tmp_path, membership, files)
    monkeypatch.setattr(linux, "ROOT", str(tmp_path))
    assert (min(linux.cpu_quotas(), default=64), linux.memory_left()) == (cpus, left)
    assert output_of(c_reader, cwd=tmp_path).splitlines()[0] == f"{cpus} {left}"


@pytest.mark.parametrize(
    ("forno_threads", "openmp_threads", "expected"),
    [
        (None, None, 8),
        (None, "3", 3),
        (None, " 4 ,2", 4),
        (" ", "3", 3),
        (" 20 ", "3", 20),
        *((None, ignored, 8) for ignored in ("", "100", "0", "-2", "+2", "many", "2x", "2.5", ",2", str(2**32 + 2))),
        *((refused, "3", 0) for refused in ("0", "-1", "two", "2x", "2,1")),
    ],
)
def test_python_and_c_use_as_many_threads(c_reader, tmp_path, monkeypatch, forno_threads, openmp_threads, expected):
    lay_out(tmp_path, "0::/", {"cpu.max": "800000 100000"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(linux, "_own_quotas", lambda: (8,))
    for name, value in {"FORNO_NUM_THREADS": forno_threads, "OMP_NUM_THREADS": openmp_threads}.items():
        monkeypatch.delenv(name, raising=False)
        if value is not None:
            monkeypatch.setenv(name, value)
    assert int(output_of(c_reader, cwd=tmp_path).splitlines()[1]) == expected
    with nullcontext() if expected else pytest.raises(ValueError, match="FORNO_NUM_THREADS"):
        assert pool.thread_count() == expected


def test_a_system_that_does_not_tell_refuses_nothing(tmp_path, monkeypatch):
    assert sys.platform != "linux" or linux.memory_left() > 0
    monkeypatch.setattr(linux, "ROOT", str(tmp_path))
    assert linux.memory_left() is None
    memory.require(1 << 50, "anything")


def hungry():
    x, count = T.vector("x"), forno.shared(np.zeros((), "float32"), "count")
    tables = [forno.shared(np.zeros(SIDE * SIDE, "float32"), name) for name in "ab"]
    square = T.outer(x, T.ones([SIDE], "float32"))
    return {
        "result": forno.function([x], square, updates={count: count + 1}),
        "scratch": forno.function([x], T.inc_subtensor(square[[0, 0]], 1).sum(), updates={count: count + 1}),
        "counted": forno.function([], count),
        "train": forno.function([x], x.sum(), updates={table: table + x.sum() for table in tables}),
        "ends": forno.function([], [table[-1] for table in tables]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return forno.compile(hungry(), tmp_path_factory.mktemp("limits") / "hungry", target=BEST, quiet=True)


@pytest.fixture(params=["just in time", "package"])
def model(request, folder, tmp_path, monkeypatch):
    """`model.leave(size)` puts it in a container with so much room."""
    if request.param == "package":
        made = imported(folder)
        runtime = made._forno.runtime
    else:
        made, runtime = SimpleNamespace(**(functions := hungry())), forno.runtime
        made.save_weights = lambda path: forno.save_weights(functions, path)
        made.load_weights = lambda path: forno.load_weights(functions, path)

    def confine(size):
        leave(tmp_path, size)
        monkeypatch.setattr(runtime.system.linux, "ROOT", str(tmp_path))
        runtime.values.memory.allowance[0] = 0

    made.leave = confine
    return made


@pytest.mark.parametrize("name", ["result", "scratch"])
def test_a_call_that_does_not_fit_is_refused_and_smaller_ones_go_on(model, name):
    function, x = getattr(model, name), np.ones(SIDE, "float32")
    model.leave(8 * MB)
    for _ in range(2):  # the second has its program
        with pytest.raises(MemoryError, match=r"would take 9\.?\d* MB of memory, but only 8 MB is left"):
            function(x)
    with pytest.raises(MemoryError):
        function.fit(x, batch_size=SIDE, progress=False)
    assert model.counted() == 0
    function(x[:1000])
    model.leave(10 * MB)
    function(x)
    assert model.counted() == 2


def test_scratch_that_is_already_held_does_not_count_again(model):
    first = model.scratch(np.ones(SIDE))
    model.leave(0)
    assert model.scratch(np.ones(SIDE)) == first


def test_results_that_pile_up_meet_the_limit(model, tmp_path):
    model.leave(30 * MB)
    kept = []
    with pytest.raises(MemoryError):
        while len(kept) < 20:
            kept.append(model.result(np.ones(SIDE // 3, "float32")))
            leave(tmp_path, 30 * MB - sum(each.nbytes for each in kept))
    assert len(kept) == 10


def test_copies_of_variables_that_do_not_fit_change_nothing(model, tmp_path):
    path = tmp_path / "weights"
    model.leave(8 * MB)
    with pytest.raises(MemoryError, match="laying out a variable"):
        model.train([1])
    model.leave(100 * MB)
    model.save_weights(path)
    saved = path.read_bytes()
    model.train([1])
    model.leave(12 * MB)
    with pytest.raises(MemoryError, match="guard=False"):
        model.train.fit([1], progress=False)
    with pytest.raises(MemoryError, match=r"reading .*weights"):
        model.load_weights(path)
    with pytest.raises(MemoryError, match="for early stopping"):
        model.train.fit([1], guard=False, early_stopping="output", maximize=False, on_batch=pytest.fail)
    model.leave(8 * MB)
    with pytest.raises(MemoryError, match="a copy of a variable"):
        model.save_weights(path)
    assert (model.ends(), path.read_bytes()) == ([1, 1], saved)
    model.train.fit([1], epochs=2, guard=False, progress=False)
    assert model.ends() == [3, 3]


def test_an_epoch_is_undone_with_no_memory_left(model):
    def batches(epoch):
        yield ([1],)
        if epoch:
            model.leave(0)
            yield ([np.nan],)

    with pytest.raises(FloatingPointError):
        model.train.fit(batches=batches, progress=False)
    assert model.ends() == [1, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_argument_whose_copy_does_not_fit_is_refused(model, dtype):
    model.leave(8 * MB)
    for use in (model.train, model.train.fit):
        with pytest.raises(MemoryError, match=r"'x'.* would take 12 MB"):
            use(np.broadcast_to(np.ones((), dtype), 3 * MB))


def test_the_c_library_refuses_too(folder, tmp_path):
    program = c_program(Path(__file__).with_name("limits.c"), [folder], tmp_path / "program")
    outcomes = {}
    for size in (8, 15, 30, 100):
        leave(tmp_path, size * MB)
        outcomes[size] = output_of(program, folder / "weights.safetensors", cwd=tmp_path).split(" of scratch")[0]
    assert outcomes[8] == "there is no memory for 'a'"
    assert outcomes[15].startswith("there is no memory to read")
    assert outcomes[30].startswith("there is no memory for 60")
    assert outcomes[100] == ""
