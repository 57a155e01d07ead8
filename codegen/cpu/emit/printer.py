"""Prints the loops, accesses and expressions of a CPU kernel, scalar or vectorised."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from ....runtime.values.layout import Layout
from ...ir.index import Atom, Loop, Size, Symbol, ceiling, collect, leaves, product, size_hint, substitute, terms
from ...ir.loops import Access, Buffer, Check, IndirectIndex, Nest, Store
from ...ir.terms import StepCounter
from ...kernels.printer import Parameter, Printed, SourcePrinter
from ..schedule.lanes import Lanes, Pattern, offset, pattern, short_step, stride

BEGIN, END = Symbol("begin", 0), Symbol("end", 0)  # the range of the split loop that a call runs
SMALLEST_UNCACHED_BUFFER = 768 << 10  # bytes; one this large is seldom in a core's own caches
SHORTEST_PREFETCHED_SEQUENCE = 20_000  # elements, at the size hints; a shorter one stays near the L1 cache
PREFETCH_DISTANCE = 8  # iterations; it gives a row time to arrive from main memory (not tuned)
FRAME = Buffer("frame", "int64", (), "frame")


def exceeds_cache(buffer: Buffer) -> bool:
    return size_hint(product(buffer.shape)) * buffer.itemsize > SMALLEST_UNCACHED_BUFFER


class CpuPrinter(SourcePrinter):
    def __init__(
        self,
        layouts: Mapping[Buffer, Layout],
        name: Callable[[Parameter], str],
        split: Loop | None,
        ranges: Mapping[Loop, tuple[Size, Size]],
    ) -> None:
        """`ranges` has the loops of which a call runs only a part, such as `split`."""
        super().__init__(lambda parameter: parameter.name if parameter in (BEGIN, END, FRAME) else name(parameter))
        self.layouts, self.split, self._ranges = layouts, split, ranges
        self.lanes: Lanes | None = None

    def limits(self, loop: Loop, lanes: Lanes | None = None) -> tuple[Size, Size]:
        """Where a loop starts and stops, in vectors if it is the one that `lanes` vectorises."""
        start, stop = self._ranges.get(loop, (0, loop.extent))
        return (start // lanes.width, ceiling(stop, lanes.width)) if lanes and loop is lanes.loop else (start, stop)

    @contextmanager
    def loops(
        self,
        loops: Iterable[Loop],
        vectorised: Sequence[Lanes] = (),
        stem: str = "i",
        ranges: Mapping[Loop, tuple[str, str]] | None = None,
    ) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                lanes = next((each for each in vectorised if each.loop is loop), None)
                start, stop = (ranges or {}).get(loop) or self.limits(loop, lanes)
                stack.enter_context(self.counting(lanes.vector if lanes else loop, start, stop, stem=stem))
            yield

    def by_stride(self, nest: Nest, loops: Sequence[Loop]) -> list[Loop]:
        """The loops with the largest strides outermost. Ordered loops keep their relative order."""
        longest = sorted(loops, key=lambda loop: -stride(nest, loop, self.lanes, self.layouts)) if loops[1:] else loops
        ordered = (loop for loop in loops if loop in nest.ordered)
        return [next(ordered) if loop in nest.ordered else loop for loop in longest]

    def offset_at(self, access: Access, values: Mapping[Loop, Size]) -> Size:
        return substitute(offset(access, self.layouts[access.buffer]), values)

    def _atom(self, atom: Atom) -> str:
        """A loop without a counter is the one over a vector's lanes."""
        return f"ramp({atom.extent})" if isinstance(atom, Loop) and atom not in self.known else super()._atom(atom)

    def count(self, lanes: Lanes) -> str:
        """How many lanes of the current vector are valid."""
        left = lanes.loop.extent - lanes.first
        if not lanes.has_tail or lanes.first == 0:
            return self.size(left if lanes.has_tail else lanes.width)
        if lanes not in self.known:
            self.known[lanes] = Printed(self.assign("count", f"minimum({self.size(left)}, {lanes.width})"), False)
        return self.known[lanes].text

    def masking(self) -> str:
        """The last argument of an intrinsic that must mask off the garbage lanes."""
        return f", {self.count(self.lanes)}" if self.lanes and self.lanes.has_tail else ""

    def strips(self, buffer: Buffer, position: Size, lane: Loop) -> str:
        """A pointer and a vector of offsets, for the elements that the iterations of `lane` access."""
        varying = collect(term for term in terms(position) if any(lane in atom.leaves for atom in term[0]))
        offsets = self.size(varying) if varying != 0 else f"splat(0, {lane.extent})"
        return f"{self.pointer(buffer, position - varying)}, {offsets}"

    def _memory(self, access: Access) -> tuple[Pattern, str, str]:
        """An access's pattern, and the first and last arguments of the intrinsic that performs it."""
        layout = self.layouts[access.buffer]
        found, position = pattern(access, layout, self.lanes), offset(access, layout)
        if found is Pattern.SAME or self.lanes is None:
            return found, self.pointer(access.buffer, position), ""
        if found is Pattern.SCATTERED:
            return found, self.strips(access.buffer, position, self.lanes.lane), self.masking()
        return (
            found,
            self.pointer(access.buffer, position - self.lanes.lane.index),
            self.masking() * (found is Pattern.MASKED),
        )

    def load(self, access: Access) -> Printed:
        if access not in self.known:
            found, address, mask = self._memory(access)
            if found in (Pattern.WHOLE, Pattern.MASKED):
                self._prefetch_indirect(access)
            self._prefetch_next_step(access)
            width = f", {self.lanes.width}" if self.lanes and found in (Pattern.WHOLE, Pattern.MASKED) else ""
            text = f"{'gather' if found is Pattern.SCATTERED else 'load'}({address}{width}{mask})"
            layout = self.layouts[access.buffer]
            if self.lanes and found is Pattern.SCATTERED and (step := short_step(access, layout, self.lanes)):
                first = self.pointer(access.buffer, self.offset_at(access, {self.lanes.lane: 0}))
                text = f"load_every({first}, {step}, {self.lanes.width}{mask})"
            self.known[access] = Printed(self.assign("x", text), found is not Pattern.SAME)
        return self.known[access]

    def _prefetch_indirect(self, access: Access) -> None:
        """Prefetch the rows that later iterations gather from a large table, which the CPU cannot predict."""
        lookups = [atom for atom in access.leaves if isinstance(atom, IndirectIndex)]
        loops = [atom for lookup in lookups for atom in lookup.leaves if isinstance(atom, Loop)]
        if len(lookups) != 1 or len(loops) != 1 or not exceeds_cache(access.buffer) or access.buffer.is_scratch:
            return
        if loops[0] is self.split or loops[0] not in self.known:
            return
        ahead, later = Loop(loops[0].extent), loops[0].index + PREFETCH_DISTANCE
        self.known[ahead] = Printed(self.assign("ahead", f"minimum({self.size(later)}, {self.size(ahead.extent - 1)})"))
        self.prefetch(access.substituted({loops[0]: ahead.index}))

    def _prefetch_next_step(self, access: Access) -> None:
        """Prefetch what a sequential loop's next step reads from a sequence, or writes to its outputs."""
        counters = [atom for atom in access.leaves if isinstance(atom, StepCounter)]
        if (
            counters
            and access.buffer.kind != "state"
            and size_hint(product(access.buffer.shape)) >= SHORTEST_PREFETCHED_SEQUENCE
        ):
            counter = max(counters, key=lambda each: each.serial)
            self.prefetch(access.substituted({counter: counter.index + 1}))

    def prefetch(self, access: Access) -> None:
        found, address, _ = self._memory(access)
        if self.lanes and found in (Pattern.WHOLE, Pattern.MASKED):
            self.line(f"prefetch({address}, {self.lanes.width})")

    def _store(self, stores: Sequence[Store]) -> None:
        addresses = [self._memory(store.access) for store in stores]
        for store, (found, address, mask) in zip(stores, addresses, strict=True):
            self._prefetch_next_step(store.access)
            value = self.known[store.value].text if found is Pattern.SAME else self.vector(self.known[store.value])
            self.line(f"{'scatter' if found is Pattern.SCATTERED else 'store'}({address}, {value}{mask})")

    def vector(self, value: Printed) -> str:
        return value.text if value.is_vector or not self.lanes else f"splat({value.text}, {self.lanes.width})"

    def _is_vector(self, size: Size) -> bool:
        return bool(self.lanes and self.lanes.lane in leaves(size))

    def _check(self, check: Check, index: Printed) -> str:
        rest = f"{self.size(check.extent)}, {check.number}, {self.parameter(FRAME)}"
        return f"check({index.text}, {rest}{self.masking() if index.is_vector else ''})"
