"""Performance cores and caches, on machines that are described to the code that reads them."""

import os
import sys
from types import SimpleNamespace

import pytest

from forno.runtime.system import linux, macos

M1_PRO = {
    "hw.nperflevels": 2,
    "hw.perflevel0.name": b"Performance\0",
    "hw.perflevel0.logicalcpu": 8,
    "hw.perflevel0.l1dcachesize": 128 << 10,
    "hw.perflevel0.l2cachesize": 12 << 20,
    "hw.perflevel0.cpusperl2": 4,
    "hw.perflevel1.name": b"Efficiency\0",
    "hw.perflevel1.logicalcpu": 2,
    "hw.memsize": 16 << 30,
}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [(M1_PRO, (8, 128 << 10, 3 << 20, 16 << 30)), ({}, (os.cpu_count(), None, None, None))],
    ids=["M1 Pro", "no settings"],
)
def test_a_mac_is_described_by_its_performance_cores(monkeypatch, settings, expected):
    values = {name: each if isinstance(each, bytes) else each.to_bytes(8, "little") for name, each in settings.items()}
    monkeypatch.setattr(macos, "_setting", lambda name: values.get(name, b""))
    assert (macos.usable_cpus(), macos.cache_bytes(1), macos.cache_bytes(2), macos.memory_left()) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="it asks for the process's affinity")
@pytest.mark.parametrize(
    ("machine", "allowed", "expected"),
    [("aarch64", range(8), 4), ("aarch64", range(3), 3), ("aarch64", range(9), 9), ("x86_64", range(8), 8)],
    ids=["all cores", "only little ones", "one with no capacity", "x86"],
)
def test_linux_leaves_out_arms_little_cores(tmp_path, monkeypatch, machine, allowed, expected):
    for cpu, capacity in enumerate([414] * 4 + [870] * 3 + [1024]):
        (folder := tmp_path / linux.CPUS / f"cpu{cpu}").mkdir(parents=True)
        (folder / "cpu_capacity").write_text(f"{capacity}\n")
    monkeypatch.setattr(linux, "ROOT", str(tmp_path))
    monkeypatch.setattr(linux, "_own_quotas", lambda: ())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine=machine))
    assert linux.usable_cpus() == expected
