"""The nests by which data reaches a step and leaves it. Being nests, they share kernels with the step's own."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...runtime.cuda.program import HALTED, Feed, Feeding
from ..graph.shapes import LARGEST_EXTENT
from ..ir.index import Size, bounds, interned, product
from ..ir.loops import (
    Access,
    Apply,
    Buffer,
    Check,
    Expression,
    IndirectIndex,
    LoopProgram,
    Nest,
    Number,
    Reduction,
    Store,
    copy_nest,
    load,
    open_loops,
)

LARGEST_STAGED = 1 << 19  # bytes; the copy engine is slower to start than a kernel, but then faster


@dataclass(frozen=True)
class Transfers:
    """`arguments`, `results` and `extras` are the operands that the host gives, in place of the loop program's own."""

    before: list[Nest]
    after: list[Nest]
    arguments: tuple[Buffer, ...]
    staged: tuple[bool, ...]
    results: tuple[Buffer, ...] = ()
    extras: tuple[Buffer, ...] = ()


def for_calls(loop_program: LoopProgram) -> Transfers:
    """Each small argument is read once, so that it can lie in the host's memory."""
    staged = [bounds(product(each.shape))[1] * each.itemsize <= LARGEST_STAGED for each in loop_program.arguments]
    copies, arguments = [], []
    for buffer, is_small in zip(loop_program.arguments, staged, strict=True):
        readers = [nest for nest in loop_program.nests for access in nest.reads if access.buffer is buffer]
        reads = sum(map(_all_turns, readers))
        arguments.append(replace(buffer) if is_small and reads not in (0, product(buffer.shape)) else buffer)
        copies += [copy_nest(buffer, arguments[-1], ())] if arguments[-1] is not buffer else []
    return Transfers(_not_empty(copies), [], tuple(arguments), tuple(staged), loop_program.results)


def for_fit(loop_program: LoopProgram, feeding: Feeding) -> Transfers:
    """A step of `fit` takes its rows from whole data sets, and adds up its outputs.

    Totals and position are variables, so they stand still with the parameters after a failed check or a halt.
    """
    order = Buffer("order", "int64", (LARGEST_EXTENT,), "argument")
    position = Access(Buffer("position", "int64", (), "variable"), ())
    totals = Buffer("totals", "float64", (len(loop_program.results),), "variable")
    pairs = list(zip(loop_program.arguments, feeding.feeds, strict=True))
    rows = next((buffer.shape[0] for buffer, feed in pairs if feed is Feed.BATCH), 1)
    arguments, before, after = [], [], []
    for buffer, feed in pairs:
        arguments.append(buffer)
        if feed is not Feed.WHOLE:
            loops, index = open_loops(buffer.shape)
            taken = int(feed is Feed.BATCH)
            arguments[-1] = data = replace(buffer, shape=(LARGEST_EXTENT, *buffer.shape[taken:]))
            place = interned(IndirectIndex, position, LARGEST_EXTENT) + (index[0] if taken else 0)
            row = interned(IndirectIndex, Access(order, (place,)), LARGEST_EXTENT)
            before.append(Nest(loops, (Store(Access(buffer, index), load(Access(data, (row, *index[taken:])))),)))
    for number, result in enumerate(loop_program.results):
        after.append(_tally(Access(totals, (number,)), result, rows))
    after.append(Nest((), (Store(position, _apply("add", load(position), Number("int64", (), rows))),)))
    if feeding.watched:
        first = load(Access(totals, (0,)))
        halt = Check("int64", (Apply("bool", (_apply("sub", first, first),), "isnan"),), 1, HALTED)
        loops, index = open_loops((rows,))  # once for each sample, so that it can share their kernel
        before.append(Nest(loops, (Store(Access(Buffer("halt", "int64", (rows,)), index), halt),)))
    extras = order, position.buffer, totals
    return Transfers(_not_empty(before), after, tuple(arguments), (False,) * len(arguments), (), extras)


def _not_empty(nests: list[Nest]) -> list[Nest]:
    return [nest for nest in nests if nest.trip_count != 0]


def _all_turns(nest: Nest) -> Size:
    return nest.trip_count * product(
        [*(loop.extent for loop in nest.inner_loops), *(each.steps for each in nest.within)]
    )


def _tally(total: Access, result: Buffer, rows: Size) -> Nest:
    loops, index = open_loops(result.shape)
    summed = Reduction("float64", (Apply("float64", (load(Access(result, index)),), "cast"),), "sum")
    mean = _apply("div", summed, Number("float64", (), product(result.shape)))
    return Nest(
        (), (Store(total, _apply("add", load(total), _apply("mul", Number("float64", (), rows), mean))),), loops
    )


def _apply(name: str, *operands: Expression) -> Apply:
    return Apply(operands[0].dtype, operands, name)
