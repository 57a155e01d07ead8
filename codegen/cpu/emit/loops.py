"""Spells a kernel in the kernel language. All that matters has been decided by now."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ...ir.index import Loop, bounds, ceiling
from ...ir.loops import Nest, Total
from ...kernels.names import COMBINERS, word_for
from ...kernels.printer import KernelText, Parameter, Spelled, accumulator_dtype, applied, neutral
from ..parallel.kernels import Kernel
from ..parallel.routing import TESTED_AT_ONCE, Route
from ..parallel.scatters import CROWDED, CountedScatter
from ..plan import Plan
from ..schedule.lanes import Lanes, Pattern, fitting_width, pattern
from ..schedule.schedules import Sweep, Tiling, Transposition
from .printer import BEGIN, END, Writer
from .runs import LONGEST_UNCUT_MATMUL, MATMUL_RUN
from .tiles import Tiles

LONGEST_FLOAT32_SUM = 64
FLOAT32_RUN = 8  # terms of a longer sum that are added in float32 before they join a float64 total


def emit(kernel: Kernel, plan: Plan, title: str, name: Callable[[Parameter], str]) -> KernelText:
    scheduled = plan.scheduled
    writer = Writer(scheduled.layouts, name, kernel.split)
    for buffer in kernel.on_stack:
        size = max(scheduled.layouts[buffer].size(buffer.shape), 1)
        writer.known[buffer] = Spelled(name(buffer))
        writer.line(f"{name(buffer)} = scratch({word_for(buffer.dtype)}, {size})")
    outermost = dict(writer.known)
    for nest in kernel.nests:
        schedule = scheduled.schedules[nest]
        writer.lanes = schedule.lanes
        match schedule:
            case Sweep():
                _sweep(writer, nest, plan.longest_ranges[kernel])
            case Tiling():
                Tiles(writer, nest, schedule, plan.longest_ranges[kernel]).write()
            case Transposition():
                _transposition(writer, nest, schedule)
        writer.known.maps[:] = [dict(outermost)]  # the next nest may load what this one stored
    return writer.finished(title)


def _sweep(writer: Writer, nest: Nest, longest_range: int | None) -> None:
    lanes, loops, inner_loops = (
        writer.lanes,
        writer.by_stride(nest, nest.loops),
        writer.by_stride(nest, nest.inner_loops),
    )
    nest = nest.substituted(lanes.values) if lanes else nest
    across = lanes is not None and lanes.loop in inner_loops

    def most_turns(loop: Loop) -> int:
        length = longest_range if loop is writer.split and longest_range else loop.extent
        return bounds(ceiling(length, lanes.width if lanes and loop is lanes.loop else 1))[1]

    for variant in _outer_loops(writer, nest, loops):
        sums = _sums(writer, nest, {loop: most_turns(loop) for loop in inner_loops})
        for total, (name, dtype) in sums.items():
            text = f"{COMBINERS[total.kind]}_lanes({name})" if across else name
            text = applied(total.dtype, text) if dtype != total.dtype else text
            writer.known[total] = Spelled(
                name if text == name else writer.assign("t", text), bool(lanes) and not across
            )
        writer.statements(variant.epilogue, variant.stores)


def _sums(
    writer: Writer, nest: Nest, turns: dict[Loop, int], ranges: dict[Loop, tuple[str, str]] | None = None
) -> dict[Total, tuple[str, str]]:
    """Write inner loops, which have at most `turns`. Returns each total's accumulator and its dtype."""
    lanes, spread = writer.lanes, [writer.lanes] if writer.lanes else []
    dtypes = {total: _accumulator_dtype(total, math.prod(turns.values())) for total in nest.totals}
    names = {x: writer.assign("total", writer.vector(Spelled(neutral(x.kind, dtype)))) for x, dtype in dtypes.items()}
    if kinds := {total.kind for total, dtype in dtypes.items() if total.dtype != dtype}:
        with _runs(writer, turns, FLOAT32_RUN if "sum" in kinds else MATMUL_RUN) as (inside, ranges):
            for total, (run, _) in _sums(writer, nest, inside, ranges).items():
                widened = applied(dtypes[total], run)
                writer.line(f"{names[total]} = {applied(COMBINERS[total.kind], names[total], widened)}")
    elif nest.body:
        with writer.loops(turns, spread, "k", ranges):
            writer.statements(nest.body, nest.inner_stores)
            for total, name in names.items():
                text = writer.accumulated(total, name, total.dtype)
                if lanes and lanes.loop in nest.inner_loops and lanes.ragged:
                    text = f"first_lanes({writer.count(lanes)}, {text}, {name})"
                writer.line(f"{name} = {text}")
    return {total: (names[total], dtypes[total]) for total in nest.totals}


def _accumulator_dtype(total: Total, most_terms: int) -> str:
    if (total.kind, total.dtype) == ("dot", "float32") and most_terms > LONGEST_UNCUT_MATMUL:
        return "float64"
    return accumulator_dtype(total, most_terms, LONGEST_FLOAT32_SUM)


@contextmanager
def _runs(
    writer: Writer, turns: dict[Loop, int], length: int
) -> Iterator[tuple[dict[Loop, int], dict[Loop, tuple[str, str]]]]:
    """Loops over short runs of a sum's terms. Gives the loops that are left for one run, and their ranges."""
    loops, counts = list(turns), list(turns.values())
    cut = next(n for n in range(len(loops)) if math.prod(counts[n + 1 :]) <= 2 * length)
    inside, step = {loop: turns[loop] for loop in loops[cut + 1 :]}, max(length // math.prod(counts[cut + 1 :]), 1)
    start, stop = writer.limits(loops[cut], writer.lanes)
    first = Loop(stop)
    with (
        writer.loops(loops[:cut], [writer.lanes] if writer.lanes else [], "k"),
        writer.counting(first, start, stop, step, "run"),
    ):
        end = f"minimum({writer.size(first.index + step)}, {writer.size(stop)})"
        yield {loops[cut]: step} | inside, {loops[cut]: (writer.size(first.index), end)}


def _outer_loops(writer: Writer, nest: Nest, loops: list[Loop]) -> Iterator[Nest]:
    """Opens the loops and gives the nest to write inside; for a counted scatter, once in each of two branches."""
    spread = [writer.lanes] if writer.lanes else []
    with ExitStack() as stack:
        if isinstance(writer.split, Route):
            stack.enter_context(_routed(writer, writer.split, [loop for loop in loops if loop in nest.ordered]))
            loops = [loop for loop in loops if loop not in nest.ordered]
        if not isinstance(nest, CountedScatter):
            stack.enter_context(writer.loops(loops, spread))
            yield nest
            return
        cut = max((position for position, loop in enumerate(loops, 1) if loop in nest.entries), default=0)
        stack.enter_context(writer.loops(loops[:cut], spread))
        for header, variant in ((f"if {writer.load(nest.tally).text} < {CROWDED}", nest), ("else", nest.crowded())):
            with writer.block(header), writer.loops(loops[cut:], spread):
                yield variant


@contextmanager
def _routed(writer: Writer, route: Route, entries: list[Loop]) -> Iterator[None]:
    """Loops over the entries that land in the block of rows. Most do not, so they are tested a vector at a time."""
    *outer, last = entries
    tested, along_row = Lanes(last, fitting_width(last.extent, TESTED_AT_ONCE)), writer.lanes
    with writer.loops([*outer, last], [tested]):
        writer.lanes = tested
        rows = writer.vector(writer.load(route.indices.substituted(tested.values)))
        inside = f"uint64({rows} - {writer.size(BEGIN.index)}) < uint64({writer.size(END.index - BEGIN.index)})"
        hits = writer.assign("hits", f"lane_bits({inside}{writer.masking()})")
        writer.lanes = along_row
        with writer.block(f"while {hits} != 0"):
            writer.known[last] = Spelled(writer.assign("i", f"{writer.size(tested.first)} + trailing_zeros({hits})"))
            writer.line(f"{hits} = and_({hits}, {hits} - 1)")
            yield


def _transposition(writer: Writer, nest: Nest, schedule: Transposition) -> None:
    along, across = schedule.lanes, schedule.source_lanes
    source, target = (each.substituted(along.values | across.values) for each in (*nest.reads, *nest.writes))
    others = [loop for loop in nest.loops if loop not in (along.loop, across.loop)]
    with writer.loops([*others, along.loop, across.loop], [along, across]):
        written = writer.strips(target.buffer, writer.place(target, {along.lane: 0}), across.lane)
        read = writer.strips(source.buffer, writer.place(source, {across.lane: 0}), along.lane)
        masked = pattern(source, writer.layouts[source.buffer], across) is Pattern.MASKED
        mask = f", {writer.count(across)}" if masked else ""
        writer.line(f"transpose({written}, {writer.count(across)}, {read}, {writer.count(along)}{mask})")
