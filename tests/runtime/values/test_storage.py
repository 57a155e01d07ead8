import copy
import itertools
import sys
import threading
import time

import numpy as np
import pytest

from forno.runtime.values import locks
from forno.runtime.values.arrays import address
from forno.runtime.values.layout import Layout
from forno.runtime.values.locks import ReadWriteLock
from forno.runtime.values.records import READER, WRITER, StorageRecord
from forno.runtime.values.storage import VariableStorage

PANELS = Layout.panels((0, 1), 4)


def test_a_layout_stays_until_the_shape_changes():
    cell = VariableStorage(np.ones((2, 3)))
    cell.lay_out(PANELS, written=True)
    cell.write(np.full((2, 3), 2.0), borrow=False)
    assert cell.layout == PANELS
    assert cell.read(borrow=True).tolist() == [[2] * 3] * 2
    assert cell.layout == PANELS
    cell.write(np.ones((3, 3)), borrow=False)
    assert (cell.layout, cell.shape) == (None, (3, 3))


def test_a_borrowed_array_is_copied_only_if_it_must_be():
    value = np.ones((2, 3))
    for given, layout, written, copied in [
        (value, Layout.plain(2), False, False),
        (value, Layout.plain(2), True, True),
        (value, PANELS, False, True),
        (value[:, ::2], Layout.plain(2), False, True),
    ]:
        cell = VariableStorage(given)
        cell.lay_out(layout, written)
        assert (cell.words[StorageRecord.DATA] != address(given)) == copied


def test_a_value_of_another_type_is_refused():
    cell = VariableStorage(np.ones(2))
    for value in (np.ones(2, np.float32), np.ones((2, 1))):
        with pytest.raises(TypeError, match="cannot hold"):
            cell.write(value, borrow=False)
    assert cell.read(borrow=False).tolist() == [1, 1]


def test_a_waiting_writer_goes_before_later_readers_but_not_before_an_inner_claim():
    cell, served, threads = VariableStorage(np.ones(2)), [], []

    def use(kind):
        with ReadWriteLock({cell: kind}):
            served.append(kind)

    with ReadWriteLock({cell: READER}):
        for kind in (WRITER, READER):
            threads.append(threading.Thread(target=use, args=(kind,)))
            threads[-1].start()
            while len(locks._queue) <= len(threads) and threads[-1].is_alive():
                time.sleep(0.001)
        assert cell.read(borrow=False).tolist() == [1, 1]
        assert served == []
    for thread in threads:
        thread.join()
    assert served == [WRITER, READER]
    assert cell.words[StorageRecord.LOCKED] == 0


def test_ctrl_c_at_any_call_within_a_claim_leaves_none_behind():
    cell, interrupts = VariableStorage(np.ones(2)), []
    cell.attach()

    def interrupt(frame, event, _):
        if frame.f_code.co_filename == locks.__file__ and event == "call" and next(countdown) == 0:
            raise KeyboardInterrupt

    for calls in range(100):
        countdown = itertools.count(-calls)
        sys.setprofile(interrupt)
        try:
            cell.write(np.ones(2), borrow=False)
            break
        except KeyboardInterrupt as error:
            interrupts.append(error)  # with its frames, as a notebook keeps them
        finally:
            sys.setprofile(None)
        assert (locks._queue, cell.words[StorageRecord.LOCKED]) == ([], 0)
    assert 5 < len(interrupts) < 100


def test_a_storage_has_no_record_until_it_is_attached():
    storage = VariableStorage(np.ones(2))
    storage.write(np.ones(3), borrow=False)
    copied = copy.deepcopy(storage)
    assert not {storage, copied} & set(locks._everything)
    assert (copied.read(borrow=False).tolist(), copied.was_set, storage.changed) == ([1, 1, 1], True, False)
    storage.attach()
    assert storage in locks._everything
    assert storage.words[StorageRecord.EXTENTS :].tolist() == [3]
    storage.write(np.ones(4), borrow=False)
    assert storage.words[StorageRecord.EXTENTS :].tolist() == [4]
    assert storage.changed
