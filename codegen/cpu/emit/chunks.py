"""Blocked summation: cuts a nest's reduction loops into chunks, each summed from zero and then added to the total.

One accumulator would round every term of a long sum to the last digit of the total. BLAS libraries sum in chunks too.

A tiled matmul counts its chunks in one loop (`Chunks`), since it must know the first and the last, and it may put other
loops inside. A vector loop's chunks may be as short as eight terms, so it keeps its nested loops (`nested_chunks`),
which need no division.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...ir.index import Loop, Size, product
from ..schedule.lanes import Lanes
from .printer import CpuPrinter

Ranges = dict[Loop, tuple[str, str]]

LONGEST_UNCUT_MATMUL = 1024  # float32 terms; up to here, the error stays within about twice that of BLAS
MATMUL_CHUNK = 512  # terms; adding a chunk to the total then costs under 1% of summing it


class Chunks:
    """Chunks of about `length` terms. `most` has the loops, outermost first, with their largest trip counts.

    The loop that `groups` names counts groups of iterations.
    """

    def __init__(self, printer: CpuPrinter, most: Mapping[Loop, int], length: int, groups: Lanes | None) -> None:
        self._limits = {loop: printer.limits(loop, groups) for loop in most}
        self._printer, self._cuts = printer, dict[Loop, tuple[Size, Size]]()
        loops, lengths = list(most), [stop - start for start, stop in self._limits.values()]
        for number, loop in enumerate(loops):
            if math.prod(most[each] for each in loops[number:]) > length:
                inner = product(lengths[number + 1 :])
                step = max(length // max(inner, 1), 1) if isinstance(inner, int) else length // (inner + 1) + 1
                step = self._named("step", step)
                # An empty sum has one chunk too, which gives its zero.
                self._cuts[loop] = step, self._named("chunks", (lengths[number] + step - 1) // step, least=1)
        self._count = product(count for _, count in self._cuts.values())
        self._chunk = Loop(self._count)

    def _named(self, stem: str, size: Size, least: int | None = None) -> Size:
        """A size that is computed once, here, and not in the loops that use it."""
        if isinstance(size, int):
            return max(size, least or 0)
        text = self._printer.size(size)
        return self._printer.define(stem, text if least is None else f"maximum({text}, {least})")

    @contextmanager
    def loop(self) -> Iterator[Ranges]:
        """A loop over the chunks. It yields the range, within one chunk, of each loop that is cut."""
        printer, ranges = self._printer, Ranges()
        with printer.counting(self._chunk, 0, self._count, stem="chunk"):
            rest: Size = self._chunk.index
            for loop, (step, count) in reversed(self._cuts.items()):
                rest, position = (0, rest) if loop is next(iter(self._cuts)) else (rest // count, rest % count)
                start, stop = self._limits[loop]
                first = self._named("first", start + position * step)
                end = printer.assign("stop", f"minimum({printer.size(first + step)}, {printer.size(stop)})")
                ranges[loop] = printer.size(first), end
            yield ranges

    @property
    def is_later(self) -> str:
        return f"0 < {self._printer.size(self._chunk.index)}"

    @property
    def is_last(self) -> str:
        return f"{self._printer.size(self._chunk.index + 1)} == {self._printer.size(self._count)}"


@contextmanager
def nested_chunks(
    printer: CpuPrinter, trip_counts: dict[Loop, int], length: int
) -> Iterator[tuple[dict[Loop, int], Ranges]]:
    """Open loops over short chunks of a sum. Yields the loops that remain within a chunk, and their ranges."""
    loops, counts = list(trip_counts), list(trip_counts.values())
    cut = next(n for n in range(len(loops)) if math.prod(counts[n + 1 :]) <= 2 * length)
    inside, step = (
        {loop: trip_counts[loop] for loop in loops[cut + 1 :]},
        max(length // math.prod(counts[cut + 1 :]), 1),
    )
    start, stop = printer.limits(loops[cut], printer.lanes)
    first = Loop(stop)
    with (
        printer.loops(loops[:cut], [printer.lanes] if printer.lanes else [], "k"),
        printer.counting(first, start, stop, step, "chunk"),
    ):
        end = f"minimum({printer.size(first.index + step)}, {printer.size(stop)})"
        yield {loops[cut]: step} | inside, {loops[cut]: (printer.size(first.index), end)}
