"""Cuts the reduction loops of a nest into runs, each of which is summed from zero and then added to the total.

One accumulator would round every term of a long sum to the last digit of the total. BLAS libraries sum in runs too.

A tiled matmul counts its runs in one loop (`Runs`), since it must know the first and the last, and it may put other
loops inside. A vector loop's runs may be as short as eight terms, so it keeps its nested loops (`nested_runs`), which
need no division.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ...ir.index import Loop, Size, product
from .printer import CpuPrinter

Ranges = dict[Loop, tuple[str, str]]

LONGEST_UNCUT_MATMUL = 1024  # float32 terms; up to here, the error stays within about twice that of BLAS
MATMUL_RUN = 512  # terms; adding a run to the total then costs under 1% of summing it


class Runs:
    """Runs of about `length` terms. `most` has the loops, outermost first, with their largest trip counts."""

    def __init__(self, printer: CpuPrinter, most: Mapping[Loop, int], length: int) -> None:
        self._writer, self._cuts = printer, dict[Loop, tuple[Size, Size]]()
        loops, lengths = list(most), [stop - start for start, stop in map(printer.limits, most)]
        for number, loop in enumerate(loops):
            if math.prod(most[each] for each in loops[number:]) > length:
                inner = product(lengths[number + 1 :])
                step = max(length // max(inner, 1), 1) if isinstance(inner, int) else length // (inner + 1) + 1
                step = self._named("step", step)
                # An empty sum has one run too, which gives its zero.
                self._cuts[loop] = step, self._named("runs", (lengths[number] + step - 1) // step, least=1)
        self._count = product(count for _, count in self._cuts.values())
        self._run = Loop(self._count)

    def _named(self, stem: str, size: Size, least: int | None = None) -> Size:
        """A size that is computed once, here, and not in the loops that use it."""
        if isinstance(size, int):
            return max(size, least or 0)
        text = self._writer.size(size)
        return self._writer.define(stem, text if least is None else f"maximum({text}, {least})")

    @contextmanager
    def loop(self) -> Iterator[Ranges]:
        """A loop over the runs. It gives the range that each loop which is cut has in one run."""
        printer, ranges = self._writer, Ranges()
        with printer.counting(self._run, 0, self._count, stem="run"):
            rest: Size = self._run.index
            for loop, (step, count) in reversed(self._cuts.items()):
                rest, position = (0, rest) if loop is next(iter(self._cuts)) else (rest // count, rest % count)
                start, stop = printer.limits(loop)
                first = self._named("first", start + position * step)
                end = printer.assign("stop", f"minimum({printer.size(first + step)}, {printer.size(stop)})")
                ranges[loop] = printer.size(first), end
            yield ranges

    @property
    def is_later(self) -> str:
        return f"0 < {self._writer.size(self._run.index)}"

    @property
    def is_last(self) -> str:
        return f"{self._writer.size(self._run.index + 1)} == {self._writer.size(self._count)}"


@contextmanager
def nested_runs(printer: CpuPrinter, turns: dict[Loop, int], length: int) -> Iterator[tuple[dict[Loop, int], Ranges]]:
    """Loops over short runs of a sum's terms. Gives the loops that are left for one run, and their ranges."""
    loops, counts = list(turns), list(turns.values())
    cut = next(n for n in range(len(loops)) if math.prod(counts[n + 1 :]) <= 2 * length)
    inside, step = {loop: turns[loop] for loop in loops[cut + 1 :]}, max(length // math.prod(counts[cut + 1 :]), 1)
    start, stop = printer.limits(loops[cut], printer.lanes)
    first = Loop(stop)
    with (
        printer.loops(loops[:cut], [printer.lanes] if printer.lanes else [], "k"),
        printer.counting(first, start, stop, step, "run"),
    ):
        end = f"minimum({printer.size(first.index + step)}, {printer.size(stop)})"
        yield {loops[cut]: step} | inside, {loops[cut]: (printer.size(first.index), end)}
