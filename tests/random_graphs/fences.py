"""Proves the CPU kernels' bounds. Within `fenced()`, a stray access kills the process and a stale read gives NaN.

Each operand, and each scratch buffer of each thread, gets memory of its own between pages that no access may touch.
A program runs twice, with its buffers flush with their starts and then with their ends. What it must not write is
read-only, and every byte that holds no value yet is 255, which makes a NaN of either float.
"""

import ctypes
import mmap
import os
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np

from forno.codegen import compiler
from forno.codegen.cpu import plan
from forno.codegen.cpu.host import guards
from forno.codegen.passes import memory
from forno.jit import cpu
from forno.runtime.program import FrameField
from forno.runtime.values.layout import Layout
from forno.runtime.values.packing import matching_views, unpack

FENCE = 1 << 20  # bytes; wide enough that a whole row too far still lands in it
POISON = 255

_Run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)


@contextmanager
def fenced():
    """Applies to the programs that are built inside, none of which enters the cache."""
    glues, errors = {}, []
    lay_out, executable = guards._lay_out, cpu.Executable

    def lay_out_in_frame(code, name, arena):
        """Every slot's offset becomes a word of the frame, where it can be changed, and so does its size."""
        total = lay_out(code, name, arena)
        glues[code.host.program.name] = code.host
        for slot, size in enumerate(arena.slot_bytes):
            code.host.constants.pop((name, slot), None)
            code.keep((name, slot), 0)
            code.keep((name, slot, "bytes"), code.size(size))
        return total

    def wrapped(*fields):
        plain = executable(*fields)

        @_Run
        def run(frame):
            try:
                return _run_twice(plain, glues[plain.program.name], frame)
            except BaseException as error:  # it cannot pass through machine code
                errors.append(error)
                return 0

        return replace(plain, run=ctypes.cast(run, ctypes.c_void_p).value, code=(plain.code, run))

    def unshared(steps, sizes):
        """No buffer inherits plausible numbers from another."""
        return memory.plan_arena([[buffer for step in steps for buffer in step]], sizes)

    no_cache = SimpleNamespace(key=lambda *_: os.urandom(16).hex(), load=lambda _: None, store=lambda *_: None)
    with (
        mock.patch.object(guards, "_lay_out", lay_out_in_frame),
        mock.patch.object(plan, "plan_arena", unshared),
        mock.patch.object(cpu, "Executable", wrapped),
        mock.patch.object(compiler, "cache", no_cache),
    ):
        try:
            yield
        finally:
            if errors:
                raise errors[0]


def fenced_copy(array, at_end):
    [[place]], _ = _places([array.nbytes], 1, at_end)
    copy = place.view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _run_twice(executable, glue, address):
    frame = _array_at(address, (executable.program.frame_words,), "int64")
    (_, _, first), (fault, used, second) = (_run(executable, glue, frame.copy(), at_end) for at_end in (False, True))
    frame[FrameField.FAULT : FrameField.FAULT_EXTENT + 1] = used[FrameField.FAULT : FrameField.FAULT_EXTENT + 1]
    for (_, one, _), (home, other, (layout, shape)) in zip(first, second, strict=True):
        same = np.array_equal(unpack(one, layout, shape), unpack(other, layout, shape), equal_nan=True)
        assert same or fault, "a result depends on where its buffers lie"
        home[...] = other
    return fault


def _run(executable, glue, frame, at_end):
    """The fault, the frame, and for each operand that may have been written, its home, its copy and its form."""
    program, written, kept = executable.program, [], []
    operands = (*program.arguments, *program.variables, *program.constants, *program.results)
    for number, (operand, word) in enumerate(zip(operands, program.operand_words, strict=False)):
        if (layout := getattr(operand, "layout", Layout.plain(operand.rank))) is None:
            frame[word] = 0
            continue
        shape = tuple(frame[word + 1 : word + 1 + operand.rank].tolist())
        home = _array_at(frame.item(word), layout.stored_shape(shape), operand.dtype)
        [[place]], _ = _places([home.nbytes], 1, at_end)
        copy, is_result = place.view(home.dtype).reshape(home.shape), number >= len(operands) - len(program.results)
        if not is_result:
            for target, source in matching_views(layout, copy, unpack(home, layout, shape)):
                target[...] = source
        frame[word] = _address(place)
        if is_result or getattr(operand, "written", False):
            written.append((home, copy, (layout, shape)))
        else:
            _protect(_address(place), place.size, mmap.PROT_READ)
        kept.append(place)
    frame[FrameField.ARENA] = frame[glue.words["shared"]] = 0  # so that an offset is an address
    for name, count in ("shared", 1), ("private", executable.threads):
        slots = range(len(getattr(glue.plan, name).slot_bytes))
        places, stride = _places([frame.item(glue.words[name, slot, "bytes"]) for slot in slots], count, at_end)
        frame[[glue.words[name, slot] for slot in slots]] = [_address(place) for place in places[0]]
        kept.append(places)
    frame[glue.words["private"]] = stride
    return _Run(executable.run)(frame.ctypes.data), frame, written


def _places(sizes, count, at_end):
    """`count` rows of poisoned buffers with fences between them, and the bytes from one row to the next."""
    rooms = [-(-size // mmap.PAGESIZE) * mmap.PAGESIZE for size in sizes]
    stride = sum(rooms) + FENCE * len(rooms)
    whole = mmap.mmap(-1, FENCE + stride * count, mmap.MAP_PRIVATE)
    _protect(base := _address(np.frombuffer(whole, "uint8")), len(whole), 0)
    rows, start = [[] for _ in range(count)], FENCE
    for row in rows:
        for size, room in zip(sizes, rooms, strict=True):
            _protect(base + start, room, mmap.PROT_READ | mmap.PROT_WRITE)
            np.frombuffer(whole, "uint8", room, start)[:] = POISON
            row.append(np.frombuffer(whole, "uint8", size, start + (room - size) * at_end))
            start += room + FENCE
    return rows, stride


def _protect(address, size, access):
    before = address % mmap.PAGESIZE
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(address - before), ctypes.c_size_t(size + before), access)


def _address(array):
    return array.ctypes.data


def _array_at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address)) if size else np.empty(shape, dtype)
