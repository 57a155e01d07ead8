"""Where a shared variable's value lives between calls."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from .arrays import Array, address
from .layout import Layout
from .locks import Lockable, ReadWriteLock, bookkeeping, preparing
from .memory import require
from .packing import pack, unpack
from .records import NO_LAYOUT, READER, WRITER, StorageRecord

COPYING = "a copy of a variable"

Order = tuple[int, ...]

layout_numbers: defaultdict[Layout, int] = defaultdict(itertools.count(1).__next__)


class Contents(NamedTuple):
    array: Array
    shape: tuple[int, ...]
    layout: Layout | None  # as the first program chose it
    lent: Array | None  # an array that a user may hold, which `array` views; with None, `array` is packed
    is_exposed: bool = False  # whether a user has asked to borrow it, and so may edit it between any two calls

    def value(self) -> Array:
        """A new array, in logical order."""
        if self.lent is not None:
            return _copy(self.array)
        assert self.layout is not None
        require(self.array.nbytes, COPYING)
        return unpack(self.array, self.layout, self.shape)


def _copy(value: Array) -> Array:
    require(value.nbytes, COPYING)
    return value.copy()


def _borrowed(value: Array, layout: Layout | None) -> Contents:
    """Holds a view, as a user may reshape `value` in place. `tuple.__new__` makes creating a variable faster."""
    return tuple.__new__(Contents, (value.view(), value.shape, layout, value, False))


def _packed(value: Array, layout: Layout) -> Contents:
    return Contents(pack(value, layout), value.shape, layout, None)


class Replica(Protocol):
    """A copy of a variable's value on a device."""

    def upload(self, array: Array) -> None: ...

    def download(self, array: Array) -> None:
        """After this, the device writes its copy only once it has been replicated again."""

    def expire(self) -> None:
        """After this, the device does not read it either."""


class VariableStorage(Lockable):
    """The one holder of a variable's value, which a shared variable and its clones have in common.

    The value is either packed, in memory that only programs see, or an array that a user may hold. Programs write
    packed values only, so no argument or result can alias a variable that is being written. Until a function uses it, a
    storage has no record for native code and takes no lock, so that building and copying models stays cheap.
    """

    serials = itertools.count()

    changed = False  # whether it has been set, or given to a program that writes it, since a function first used it
    replica: Replica | None = None
    _replicated = False  # whether the replica holds the value
    _stale = False  # whether the replica alone does

    def __init__(
        self, value: Array, borrow: bool = True, was_set: bool = False, arrival: int = 0, order: Order = ()
    ) -> None:
        """It keeps the dtype and rank of `value` for good. Pickles pass these arguments by position."""
        self._contents = _borrowed(value if borrow else _copy(value), None)
        self.was_set = was_set  # whether it has been set at any time, even before it was pickled
        self.serial = next(self.serials)  # tells `scan` which variables its step has made
        # Sorts variables by creation, which is how weight files tell those of one name apart. The variables of a pickle
        # or a deep copy count as created when it is made, in the order that they had.
        self.order: Order = (arrival, *order) if order else (self.serial,)

    def __reduce__(self) -> tuple[Any, ...]:
        was_set = self.was_set or self.changed
        return VariableStorage, (self.read(borrow=False), True, was_set, _UNPICKLING_SERIAL, self.order)

    def placeholder(self) -> VariableStorage:
        """An empty storage that has this one's position in the order of creation, and keeps it in a pickle."""
        empty = VariableStorage(np.zeros(0))
        empty.order = self.order
        return empty

    @property
    def contents(self) -> Contents:
        """The memory itself, for reading only."""
        self.recall()
        return self._contents

    @property
    def shape(self) -> tuple[int, ...]:
        return self._contents.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._contents.array.dtype

    @property
    def layout(self) -> Layout | None:
        return self._contents.layout

    @property
    def integer(self) -> int | None:
        """The value, if this is an integer or boolean scalar."""
        return int(self.contents.array) if not self.shape and self.dtype.kind in "biu" else None

    def read(self, borrow: bool) -> Array:
        """The value. If borrowed, edits to it count until a call next reads the variable."""
        lent = self._contents.lent
        if self._words is None and lent is not None:
            return lent if borrow else _copy(lent)
        with ReadWriteLock({self: WRITER if borrow else READER}):
            contents = self.contents
            if borrow:
                self._expire()
            if borrow and contents.lent is not None:
                return contents.lent
            value = contents.value()
            if borrow:
                self._hold(_borrowed(value, contents.layout))
            return value

    def write(self, array: Array, borrow: bool) -> None:
        """Set the value. The layout stays unless the shape changes."""
        if self._words is None:
            contents = self.prepared(array, borrow)
            with bookkeeping:
                if self._words is None:  # still: another thread may be making a function
                    self._contents, self.was_set = contents, True
                    return
        with ReadWriteLock({self: WRITER}):
            self.install(array, borrow)

    def expose(self) -> None:
        """Count the value as changed at every call, for as long as programs read the array that was borrowed."""
        with bookkeeping:
            if self._words is None:
                self._contents = self._contents._replace(is_exposed=True)
                return
        with ReadWriteLock({self: WRITER}):
            self._hold(self._contents._replace(is_exposed=self._contents.lent is not None))

    def install(self, array: Array, borrow: bool) -> None:
        """`write`, for a caller that already holds the lock."""
        self.adopt(self.prepared(array, borrow))

    def prepared(self, array: Array, borrow: bool) -> Contents:
        """The part of `install` that can fail, which changes nothing."""
        old = self._contents
        if (array.dtype, array.ndim) != (old.array.dtype, len(old.shape)):
            raise TypeError(
                f"a variable of {old.array.dtype} and rank {len(old.shape)} cannot hold "
                f"an array of {array.dtype} and rank {array.ndim}"
            )
        layout = old.layout if array.shape == old.shape else None
        if borrow or layout is None:
            return _borrowed(array if borrow else _copy(array), layout)
        return _packed(array, layout)

    def adopt(self, contents: Contents) -> None:
        """The part of `install` that changes the value, and cannot fail."""
        self.changed = self.was_set = True
        self._hold(contents)
        self._expire()

    def lay_out(self, layout: Layout, written: bool) -> None:
        """Make the value ready for a program that needs this layout. The caller holds the lock."""
        contents, self.changed = self.contents, self.changed or written
        if written:
            self._expire()
        if contents.lent is not None:
            stays = not written and _is_laid_out(contents.array, layout)
            self._hold(contents._replace(layout=layout) if stays else _packed(contents.array, layout))

    def replicate(self, replica: Replica, written: bool) -> None:
        """Make the value ready for a program on a device. The caller holds the lock, and `preparing`."""
        if replica is not self.replica or not self._replicated:
            contents = self.contents
            self._expire()
            replica.upload(contents.value() if contents.lent is None else contents.array)
        self.replica, self._replicated, self._stale = replica, True, self._stale or written
        self.changed |= written
        self._hold(self._contents)

    def recall(self) -> None:
        """Fetch the value, if a device has changed it."""
        if self._stale:
            with preparing:
                if self._stale and self.replica:
                    require(math.prod(self.shape) * self.dtype.itemsize, COPYING)
                    self.replica.download(value := np.empty(self.shape, self.dtype))
                    self._hold(_borrowed(value, self.layout))
                    self._stale = False
                    self._hold(self._contents)

    def _expire(self) -> None:
        """From now on, the value is on the host alone."""
        if self._replicated and self.replica:
            self.replica.expire()
            self._replicated = self._stale = False
            self._hold(self._contents)

    def _hold(self, contents: Contents) -> None:
        record, words = self.words, self._described(contents)
        # There is no call between these statements, so neither a signal handler nor another thread can run there.
        record[StorageRecord.VERSION] += 1
        record[StorageRecord.LAYOUT :] = words
        self._contents = contents

    def _new_record(self) -> Array:
        return np.array([0] * StorageRecord.LAYOUT + [*self._described(self._contents)], np.int64)

    def _described(self, contents: Contents) -> tuple[int, ...]:
        """The record's words from `LAYOUT` on."""
        array, shape, layout, lent, is_exposed = contents
        ready = layout is not None and not self._stale and (lent is None or _is_laid_out(array, layout))
        owned = lent is None and not self._replicated
        return layout_numbers[layout] if layout and ready else NO_LAYOUT, owned, is_exposed, address(array), *shape


class _UnpicklingSerial:
    """Unpickles as a new serial number. A pickle holds an object once, so all its variables get the same one."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_serial, ()


def _new_serial() -> int:
    return next(VariableStorage.serials)


_UNPICKLING_SERIAL = _UnpicklingSerial()


def read_together[Key](storages: Mapping[Key, VariableStorage]) -> dict[Key, Array]:
    """Copies of the values, with no call of another thread between them."""
    with ReadWriteLock(dict.fromkeys(storages.values(), READER)):
        return {name: storage.read(borrow=False) for name, storage in storages.items()}


def write_together(values: Mapping[VariableStorage, Array]) -> None:
    """Set all the values or, if there is no memory for them, none."""
    with ReadWriteLock(dict.fromkeys(values, WRITER)):
        adopt_together({storage: storage.prepared(array, borrow=False) for storage, array in values.items()})


def adopt_together(contents: Mapping[VariableStorage, Contents]) -> None:
    """Set all the values, even if Ctrl-C arrives halfway."""
    with ReadWriteLock(dict.fromkeys(contents, WRITER)):
        try:
            for storage, each in contents.items():
                storage.adopt(each)
        except KeyboardInterrupt:
            adopt_together(contents)
            raise


def _is_laid_out(array: Array, layout: Layout) -> bool:
    return layout == Layout.plain(array.ndim) and array.flags.c_contiguous and array.flags.aligned
