"""Locks on variables: many readers or one writer, granted in order of arrival.

The native entry takes no lock. Under the GIL it checks each variable's counts, and leaves any conflict to Python,
which queues here. A lock shows in the counts while it still waits, so a stream of native calls cannot starve it.
"""

from __future__ import annotations

import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..system import register_at_fork
from .arrays import Array
from .records import READER, WRITER, StorageRecord

SHORTEST_WAIT, LONGEST_WAIT = 2e-5, 1e-3  # seconds between polls, as native calls do not signal their end; not tuned

preparing = threading.RLock()
"""Held, inside a `ReadWriteLock`, to compile or to lay a variable out. Concurrent readers may both need to do so."""

device_locks: list[threading.RLock] = []
"""Calls on a device hold its lock, not a `ReadWriteLock`. It is taken after `preparing`, which guards this list."""

bookkeeping = threading.RLock()
"""Held briefly, to change the queue or make a record. It is re-entrant, because a signal handler may use variables."""

_queue: list[ReadWriteLock] = []
_everything: weakref.WeakSet[Lockable] = weakref.WeakSet()


class Lockable(ABC):
    """Something that a `ReadWriteLock` guards. Its counts are in a `StorageRecord`, which is made when first needed."""

    _words: Array | None = None

    @property
    def words(self) -> Array:
        return self.attach() if self._words is None else self._words

    def attach(self) -> Array:
        """Make the record, if there is none yet. From now on native code may use the value, so access is locked."""
        with bookkeeping:
            if self._words is None:
                _everything.add(self)
                self._words = self._new_record()
            return self._words

    @abstractmethod
    def _new_record(self) -> Array: ...


class ReadWriteLock:
    """A context in which no other thread does what conflicts with `uses`, which maps to READER or WRITER."""

    def __init__[Locked: Lockable](self, uses: Mapping[Locked, int]) -> None:
        self._uses: Mapping[Any, int] = uses
        self._thread, self._granted = threading.get_ident(), False

    def __enter__(self) -> None:
        try:
            with bookkeeping:
                _queue.append(self)
                self._publish()
            wait = SHORTEST_WAIT
            while not self._grant():
                time.sleep(wait)
                wait = min(2 * wait, LONGEST_WAIT)
        except BaseException:
            self._leave()
            raise

    @property
    def __exit__(self) -> Callable[..., None]:
        """Ctrl-C can end a method before its first line. `with` then drops this callable, which also unlocks."""
        leave = partial(self._leave)
        self._finaliser: object = weakref.ref(leave, self._leave)
        return leave

    def _leave(self, *_: object) -> None:
        with bookkeeping:
            _queue[:] = [request for request in _queue if request is not self]
            self._publish()
        self._finaliser = None

    def _publish(self) -> None:
        for guarded in self._uses:
            count = 0
            for request in _queue:
                count += request._uses.get(guarded, 0)
            guarded.words[StorageRecord.LOCKED] = count

    def _grant(self) -> bool:
        with bookkeeping:
            earlier = _queue[: _queue.index(self)]
            # Earlier requests may be waiting for an outer lock of this same thread, so a nested lock skips the queue.
            is_outermost = all(request._thread != self._thread for request in earlier)
            for request in _queue:
                ahead = request._granted or (is_outermost and request in earlier)
                if ahead and request._thread != self._thread and self._conflicts_with(request):
                    return False
            for guarded, use in self._uses.items():
                if _conflict(use, guarded.words.item(StorageRecord.RUNNING)):
                    return False
            self._granted = True
            return True

    def _conflicts_with(self, other: ReadWriteLock) -> bool:
        return any(_conflict(use, other._uses.get(guarded, 0)) for guarded, use in self._uses.items())


def _conflict(use: int, count: int) -> bool:
    return count >= (READER if use == WRITER else WRITER)


_forks: dict[int, ReadWriteLock] = {}


def _before_fork() -> None:
    """Wait for other threads' steps and compiles, so that the child inherits whole values and free locks."""
    with bookkeeping:
        request = _forks[threading.get_ident()] = ReadWriteLock(dict.fromkeys(_everything, READER))
    request.__enter__()
    preparing.acquire()
    for lock in device_locks:
        lock.acquire()
    bookkeeping.acquire()


def _after_fork() -> None:
    _forks.pop(threading.get_ident())._leave()
    bookkeeping.release()
    for lock in device_locks:
        lock.release()
    preparing.release()


def _after_fork_in_child() -> None:
    _queue[:] = [request for request in _queue if request._thread == threading.get_ident()]
    for guarded in _everything:
        guarded.words[StorageRecord.RUNNING] = 0
    _after_fork()


register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
