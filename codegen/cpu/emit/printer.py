"""How a CPU kernel's text spells loops, accesses and expressions that may be spread over lanes."""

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
SMALLEST_FAR_BUFFER = 768 << 10  # bytes; one this large is seldom in a core's own caches
SMALLEST_FAR_SEQUENCE = 20_000  # elements, at nominal lengths
PREFETCHED_TURNS = 8
FRAME = Buffer("frame", "int64", (), "frame")


def is_far(buffer: Buffer) -> bool:
    return size_hint(product(buffer.shape)) * buffer.itemsize > SMALLEST_FAR_BUFFER


class CpuPrinter(SourcePrinter):
    def __init__(self, layouts: Mapping[Buffer, Layout], name: Callable[[Parameter], str], split: Loop | None) -> None:
        super().__init__(lambda parameter: parameter.name if parameter in (BEGIN, END, FRAME) else name(parameter))
        self.layouts, self.split = layouts, split
        self.lanes: Lanes | None = None

    def limits(self, loop: Loop, lanes: Lanes | None = None) -> tuple[Size, Size]:
        """Where a loop starts and stops, in vectors if it is the one that `lanes` spreads."""
        start, stop = (BEGIN.index, END.index) if loop is self.split else (0, loop.extent)
        return (start // lanes.width, ceiling(stop, lanes.width)) if lanes and loop is lanes.loop else (start, stop)

    @contextmanager
    def loops(
        self,
        loops: Iterable[Loop],
        spread: Sequence[Lanes] = (),
        stem: str = "i",
        ranges: Mapping[Loop, tuple[str, str]] | None = None,
    ) -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                lanes = next((each for each in spread if each.loop is loop), None)
                start, stop = (ranges or {}).get(loop) or self.limits(loop, lanes)
                stack.enter_context(self.counting(lanes.vector if lanes else loop, start, stop, stem=stem))
            yield

    def by_stride(self, nest: Nest, loops: Sequence[Loop]) -> list[Loop]:
        """Loops with the longest steps through memory first. Those whose order matters keep it."""
        longest = sorted(loops, key=lambda loop: -stride(nest, loop, self.lanes, self.layouts)) if loops[1:] else loops
        ordered = (loop for loop in loops if loop in nest.ordered)
        return [next(ordered) if loop in nest.ordered else loop for loop in longest]

    def place(self, access: Access, values: Mapping[Loop, Size]) -> Size:
        return substitute(offset(access, self.layouts[access.buffer]), values)

    def _atom(self, atom: Atom) -> str:
        """A loop that has no counter runs over lanes."""
        return f"ramp({atom.extent})" if isinstance(atom, Loop) and atom not in self.known else super()._atom(atom)

    def count(self, lanes: Lanes) -> str:
        """How many lanes of the current vector are real."""
        left = lanes.loop.extent - lanes.first
        if not lanes.has_tail or lanes.first == 0:
            return self.size(left if lanes.has_tail else lanes.width)
        if lanes not in self.known:
            self.known[lanes] = Printed(self.assign("count", f"minimum({self.size(left)}, {lanes.width})"), False)
        return self.known[lanes].text

    def masking(self) -> str:
        """The last argument of a word that must keep its garbage lanes out."""
        return f", {self.count(self.lanes)}" if self.lanes and self.lanes.has_tail else ""

    def strips(self, buffer: Buffer, place: Size, lane: Loop) -> str:
        """A pointer and a vector of offsets, for the places that the turns of `lane` reach."""
        varying = collect(term for term in terms(place) if any(lane in atom.leaves for atom in term[0]))
        offsets = self.size(varying) if varying != 0 else f"splat(0, {lane.extent})"
        return f"{self.pointer(buffer, place - varying)}, {offsets}"

    def _memory(self, access: Access) -> tuple[Pattern, str, str]:
        """An access's pattern, and the first and last arguments of the word that makes it."""
        layout = self.layouts[access.buffer]
        found, place = pattern(access, layout, self.lanes), offset(access, layout)
        if found is Pattern.SAME or self.lanes is None:
            return found, self.pointer(access.buffer, place), ""
        if found is Pattern.SCATTERED:
            return found, self.strips(access.buffer, place, self.lanes.lane), self.masking()
        return (
            found,
            self.pointer(access.buffer, place - self.lanes.lane.index),
            self.masking() * (found is Pattern.MASKED),
        )

    def load(self, access: Access) -> Printed:
        if access not in self.known:
            found, place, mask = self._memory(access)
            if found in (Pattern.WHOLE, Pattern.MASKED):
                self._look_ahead(access)
            self._step_ahead(access)
            width = f", {self.lanes.width}" if self.lanes and found in (Pattern.WHOLE, Pattern.MASKED) else ""
            text = f"{'gather' if found is Pattern.SCATTERED else 'load'}({place}{width}{mask})"
            layout = self.layouts[access.buffer]
            if self.lanes and found is Pattern.SCATTERED and (step := short_step(access, layout, self.lanes)):
                first = self.pointer(access.buffer, self.place(access, {self.lanes.lane: 0}))
                text = f"load_every({first}, {step}, {self.lanes.width}{mask})"
            self.known[access] = Printed(self.assign("x", text), found is not Pattern.SAME)
        return self.known[access]

    def _look_ahead(self, access: Access) -> None:
        """Ask early for the rows that later turns look up in a large table, since the CPU cannot guess them."""
        lookups = [atom for atom in access.leaves if isinstance(atom, IndirectIndex)]
        loops = [atom for lookup in lookups for atom in lookup.leaves if isinstance(atom, Loop)]
        if len(lookups) != 1 or len(loops) != 1 or not is_far(access.buffer) or access.buffer.is_scratch:
            return
        if loops[0] is self.split or loops[0] not in self.known:
            return
        ahead, turn = Loop(loops[0].extent), loops[0].index + PREFETCHED_TURNS
        self.known[ahead] = Printed(self.assign("ahead", f"minimum({self.size(turn)}, {self.size(ahead.extent - 1)})"))
        self.prefetch(access.substituted({loops[0]: ahead.index}))

    def _step_ahead(self, access: Access) -> None:
        """Ask for what a loop's next step takes from a sequence, or puts on a stack."""
        counters = [atom for atom in access.leaves if isinstance(atom, StepCounter)]
        if (
            counters
            and access.buffer.kind != "state"
            and size_hint(product(access.buffer.shape)) >= SMALLEST_FAR_SEQUENCE
        ):
            counter = max(counters, key=lambda each: each.serial)
            self.prefetch(access.substituted({counter: counter.index + 1}))

    def prefetch(self, access: Access) -> None:
        found, place, _ = self._memory(access)
        if self.lanes and found in (Pattern.WHOLE, Pattern.MASKED):
            self.line(f"prefetch({place}, {self.lanes.width})")

    def _store(self, stores: Sequence[Store]) -> None:
        places = [self._memory(store.access) for store in stores]
        for store, (found, place, mask) in zip(stores, places, strict=True):
            self._step_ahead(store.access)
            value = self.known[store.value].text if found is Pattern.SAME else self.vector(self.known[store.value])
            self.line(f"{'scatter' if found is Pattern.SCATTERED else 'store'}({place}, {value}{mask})")

    def vector(self, value: Printed) -> str:
        return value.text if value.is_vector or not self.lanes else f"splat({value.text}, {self.lanes.width})"

    def _is_vector(self, size: Size) -> bool:
        return bool(self.lanes and self.lanes.lane in leaves(size))

    def _check(self, check: Check, index: Printed) -> str:
        rest = f"{self.size(check.extent)}, {check.number}, {self.parameter(FRAME)}"
        return f"check({index.text}, {rest}{self.masking() if index.is_vector else ''})"
