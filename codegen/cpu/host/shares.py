"""Emits the code that divides a range evenly: among tasks, into blocks, and over a grid of several loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import mul

from ...ir.index import ceiling, varies
from ...llvm.builder import Value
from ..driver.builder import StackVariable
from ..parallel.kernels import BlockGroup, Stage
from .frame import HostFunction

type Range = tuple[Value, Value]


def share(code: HostFunction, whole: Range, count: Value, number: Value) -> Range:
    """Where one of `count` even shares of a range starts and stops."""
    first, length = whole[0], whole[1] - whole[0]
    start, stop = (first + length // count * n + code.apply("minimum", n, length % count) for n in (number, number + 1))
    return start, stop


def task_range(code: HostFunction, stage: Stage, number: Value) -> Range:
    """The granules of one of a stage's tasks."""
    assert stage.extent is not None
    return share(code, (code.word(0), code.size(ceiling(stage.extent, stage.granule))), code.kept(stage), number)


@contextmanager
def blocks(
    code: HostFunction, stage: Stage, granules: Range, groups: Sequence[BlockGroup], subdivided: bool = False
) -> Iterator[Range]:
    """A loop over even blocks, none longer than the longest that one of `groups` takes."""
    sizes = [x.rows.index if varies(x.fitting_rows) else x.fitting_rows for x in groups if x.block]
    if not sizes and not subdivided:
        yield granules
        return
    count, length = code.word(1), granules[1] - granules[0]
    if sizes:
        longest = reduce(partial(code.apply, "maximum"), map(code.size, sizes))
        count = (length - 1) // (longest // stage.granule) + 1
    if subdivided:
        count = code.apply("maximum", count, code.apply("minimum", code.kept(("subdivisions", stage)), length))
    with code.count(0, count) as number:
        yield share(code, granules, count, number)


@contextmanager
def runs_in_grid(code: HostFunction, lengths: Sequence[Value], count: Value, number: Value) -> Iterator[list[Range]]:
    """A loop over one of `count` even shares of a grid. Each step has one piece of every axis, or a run of the last."""
    first, stop = share(code, (code.word(0), reduce(mul, lengths)), count, number)
    position = StackVariable(code, first)
    with code.loop() as stop_if:
        stop_if(~((rest := position.get()) < stop))
        start = rest % lengths[-1]
        run = code.apply("minimum", lengths[-1] - start, stop - rest)
        position.set(rest + run)
        ranges, rest = [(start, start + run)], rest // lengths[-1]
        for length in reversed(lengths[:-1]):
            ranges.insert(0, (rest % length, rest % length + 1))
            rest = rest // length
        yield ranges
