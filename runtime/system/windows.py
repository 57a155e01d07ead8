"""What Windows lets this process have: CPUs, caches, memory and child processes."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import NoReturn

from .windows_api import CURRENT_PROCESS, call, handle_from

assert sys.platform == "win32"

JOB_LIMITS, JOB_CPU_RATE = 9, 15  # classes of information about a job
HARD_CAP = 0x5  # the flags of a rate that is a limit, and not a weight
WHOLE_MACHINE = 10_000  # as a rate
KILL_ON_CLOSE, CHILDREN_BREAK_AWAY = 0x2000, 0x1000
PROCESSOR_RECORD = struct.Struct("<Q I 4x B 3x I I 4x")  # its CPUs and its kind; a cache's level, size and contents
CACHE_RECORD, INSTRUCTIONS = 2, 1


def has_arm_feature(auxiliary_entry: int, bit: int, sysctl: str) -> bool:
    """Windows on Arm gets plain NEON."""
    return False


def usable_cpus() -> int:
    """The CPUs that the process's affinity and its job's rate limit allow."""
    count = os.cpu_count() or 1
    own, machine = ctypes.c_uint64(), ctypes.c_uint64()
    call("GetProcessAffinityMask", CURRENT_PROCESS, ctypes.byref(own), ctypes.byref(machine))
    # A mask covers one group of 64 CPUs, and is 0 for a process that runs in several.
    limits = [own.value.bit_count() if 0 != own.value != machine.value else count]
    with suppress(OSError):  # the process may be in no job
        control = (ctypes.c_uint32 * 2)()
        call("QueryInformationJobObject", None, JOB_CPU_RATE, control, ctypes.sizeof(control), None)
        flags, rate = control
        if flags & HARD_CAP == HARD_CAP:
            limits.append(max(1, count * rate // WHOLE_MACHINE))
    return min(limits)


def cache_bytes(level: int) -> int | None:
    """The size of the first CPU's data cache of level 1 or 2, or None if the system does not tell."""
    for cpus, kind, its_level, size, contents in PROCESSOR_RECORD.iter_unpack(_processor_records()):
        if cpus & 1 and kind == CACHE_RECORD and its_level == level and contents != INSTRUCTIONS:
            return int(size)
    return None


@cache
def _processor_records() -> bytes:
    records = ctypes.create_string_buffer(1024 * PROCESSOR_RECORD.size)  # they describe at most 64 CPUs
    size = ctypes.c_uint32(len(records))
    with suppress(OSError):
        call("GetLogicalProcessorInformation", records, ctypes.byref(size))
        return records.raw[: size.value]
    return b""


def memory_left() -> int | None:
    """The bytes that Windows can still commit. Past a job's limit it fails the allocation, and kills nothing."""
    status = (ctypes.c_uint64 * 8)(64)
    call("GlobalMemoryStatusEx", status)
    free_physical, free_commit = status[2], status[4]
    return int(max(free_physical, free_commit))  # the page file grows when it must


def replace_process(command: Sequence[str]) -> NoReturn:
    """Windows cannot replace a process, so this one waits for `command`, and they end together with one status."""
    import signal
    import subprocess

    for each in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(each, signal.SIG_IGN)  # the console tells the child too, and it decides
    child = subprocess.Popen(command, close_fds=False)
    with suppress(OSError):
        job, limits = handle_from("CreateJobObjectW", None, None), (ctypes.c_uint64 * 18)()
        limits[2] = KILL_ON_CLOSE | CHILDREN_BREAK_AWAY
        call("SetInformationJobObject", job, JOB_LIMITS, limits, ctypes.sizeof(limits))
        call("AssignProcessToJobObject", job, ctypes.c_void_p(child._handle))  # type: ignore[attr-defined]
    os._exit(ctypes.c_int32(child.wait()).value)
