"""The operating system's threads and clock, as the driver calls them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...llvm.builder import INT32, Value
from ...target import WINDOWS

if TYPE_CHECKING:
    from .builder import FunctionBuilder

SECOND = 1_000_000_000  # nanoseconds
FOREVER = -1


class Posix:
    """Linux and macOS. A mutex, a condition variable and a thread's handle are each given by their address."""

    def __init__(self, code: FunctionBuilder) -> None:
        self._code = code

    def start_thread(self, handle: Value, routine: Value, argument: Value) -> None:
        self._call("pthread_create", handle, 0, routine, argument)

    def yield_cpu(self) -> None:
        self._call("sched_yield")

    def initialise(self, mutex: Value, condition: Value) -> None:
        self._call("pthread_mutex_init", mutex, 0)
        self._call("pthread_cond_init", condition, 0)

    def lock(self, mutex: Value) -> None:
        self._call("pthread_mutex_lock", mutex)

    def unlock(self, mutex: Value) -> None:
        self._call("pthread_mutex_unlock", mutex)

    def wait(self, condition: Value, mutex: Value) -> None:
        self._call("pthread_cond_wait", condition, mutex)

    def wake(self, condition: Value) -> None:
        self._call("pthread_cond_signal", condition)

    def nanoseconds(self) -> Value:
        """A monotonic clock."""
        platform, time = self._code.target.platform, self._code.stack(2)
        if platform.monotonic_clock is None:
            raise NotImplementedError(f"the driver needs a monotonic clock, and {platform.os} has none")
        self._call("clock_gettime", platform.monotonic_clock, time)
        return time[0] * SECOND + time[1]

    def _call(self, name: str, *arguments: Value | int) -> None:
        self._code.call(name, *arguments, result=INT32)


class Windows(Posix):
    """The same through kernel32."""

    def start_thread(self, handle: Value, routine: Value, argument: Value) -> None:
        handle[0] = self._code.call("CreateThread", 0, 0, routine, argument, 0, 0)

    def yield_cpu(self) -> None:
        self._call("SwitchToThread")

    def initialise(self, mutex: Value, condition: Value) -> None:
        self._call("InitializeSRWLock", mutex)
        self._call("InitializeConditionVariable", condition)

    def lock(self, mutex: Value) -> None:
        self._call("AcquireSRWLockExclusive", mutex)

    def unlock(self, mutex: Value) -> None:
        self._call("ReleaseSRWLockExclusive", mutex)

    def wait(self, condition: Value, mutex: Value) -> None:
        self._call("SleepConditionVariableSRW", condition, mutex, FOREVER, 0)

    def wake(self, condition: Value) -> None:
        self._call("WakeConditionVariable", condition)

    def nanoseconds(self) -> Value:
        readings = self._code.stack(2)
        self._call("QueryPerformanceCounter", readings)
        self._call("QueryPerformanceFrequency", readings + 8)
        ticks, per_second = readings[0], readings[1]
        return ticks // per_second * SECOND + ticks % per_second * SECOND // per_second  # split, or it would overflow


def system_calls(code: FunctionBuilder) -> Posix:
    return (Windows if code.target.platform.os == WINDOWS.os else Posix)(code)
