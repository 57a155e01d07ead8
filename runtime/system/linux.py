"""What Linux lets this process have: CPUs, caches and memory. `api/aot/c/native/limits.c` reads the same files."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

ROOT = "/"
CPUS = "sys/devices/system/cpu"
KERNEL_SHARE = 100  # one part in this many of a cgroup's limit is left for page tables and the like


def usable_cpus() -> int:
    """The CPUs that the process's affinity and its cgroups allow, less Arm's efficiency cores."""
    return min([_fast_count(ROOT, frozenset(os.sched_getaffinity(0))), *_own_quotas()])


def has_arm_feature(auxiliary_entry: int, bit: int, sysctl: str) -> bool:
    getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return os.uname().machine == "aarch64" and bool(getauxval(auxiliary_entry) & bit)


@cache
def _fast_count(root: str, cpus: frozenset[int]) -> int:
    """How many have over half the capacity of the fastest. A stage ends with its slowest thread.

    On x86 all count, since an efficiency core there is about as fast as a hyperthread.
    """
    if os.uname().machine != "x86_64":
        with suppress(OSError, ValueError):
            capacities = [int(_read(os.path.join(root, f"{CPUS}/cpu{cpu}/cpu_capacity"))) for cpu in cpus]
            return sum(2 * capacity > max(capacities) for capacity in capacities) or len(cpus)
    return len(cpus)


@cache
def _own_quotas() -> tuple[int, ...]:
    return tuple(cpu_quotas())


def cache_bytes(level: int) -> int | None:
    """The size of the first CPU's data cache of level 1 or 2, or None if the system does not tell."""
    index = 0 if level == 1 else level  # index 1 is the cache of instructions
    try:
        return 1024 * int(_read(os.path.join(ROOT, f"{CPUS}/cpu0/cache/index{index}/size")).strip().removesuffix(b"K"))
    except OSError, ValueError:
        return None


def cpu_quotas() -> Iterator[int]:
    """The whole CPUs allowed by each cgroup that holds this process."""
    for folder, version in _cgroups(ROOT, "cpu"):
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if version == 1 else ("cpu.max",)
        with suppress(OSError, ValueError):
            quota, period = map(int, b" ".join(_read(folder + name) for name in names).split())
            if quota > 0:
                yield max(1, quota // period)


def memory_left() -> int | None:
    """The bytes that the machine and every cgroup can still give, or None if the system does not tell.

    The page cache counts as free, since the kernel drops it before it kills a process.
    """
    try:
        meminfo = _read(os.path.join(ROOT, "proc/meminfo"))
        total, left = 1024 * _sum(meminfo, b"MemTotal:"), 1024 * _sum(meminfo, b"MemAvailable:", b"SwapFree:")
    except OSError, ValueError:
        return None
    for folder, version in _cgroups(ROOT, "memory"):
        with suppress(OSError, ValueError):
            if (limit := int(_read(folder + ("memory.limit_in_bytes" if version == 1 else "memory.max")))) < total:
                names = (b"total_rss ", b"total_shmem ") if version == 1 else (b"anon ", b"shmem ")
                left = min(left, limit - limit // KERNEL_SHARE - _sum(_read(folder + "memory.stat"), *names))
    return max(left, 0)


@cache
def _cgroups(root: str, controller: str) -> list[tuple[str, int]]:
    """The folder and version of each group that holds this process."""
    groups = []
    with suppress(OSError):
        for membership in os.fsdecode(_read(os.path.join(root, "proc/self/cgroup"))).splitlines():
            _, controllers, path = membership.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, names = [root, "sys/fs/cgroup", controller if controllers else ""], path.rstrip("/").split("/")
                # A container may see its own group at the top of the mount, whatever the path says.
                folders = (os.path.join(*mount, *names[:depth], "") for depth in range(len(names), 0, -1))
                groups += [(folder, 1 if controllers else 2) for folder in folders if os.path.isdir(folder)]
    return groups


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read(1 << 16)


def _sum(table: bytes, *names: bytes) -> int:
    """The sum of the numbers on the lines that begin with these names. Only the first name must be present."""
    rests = [(b"\n" + table).partition(b"\n" + name)[2].split(None, 1) for name in names]
    if not rests[0]:
        raise ValueError(names[0])
    return sum(int(rest[0]) for rest in rests if rest)
