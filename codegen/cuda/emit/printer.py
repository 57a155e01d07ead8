"""How a GPU kernel's text prints positions, accesses and expressions.

All threads of a grid take the same path through the text. One that has no work is switched off by a mask, which every
load, store and check takes; so a barrier is always reached by all, and the emulator can run the threads in step. Only
a loop along a run of a scatter is as long as each thread needs, and it holds no barrier.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ....runtime.values.dtypes import itemsize_of
from ...ir.index import Atom, Loop, Quotient, Size, as_loop, bounds, never_above, product
from ...ir.loops import Access, Check, IndirectIndex, Store
from ...kernels.names import intrinsic_name
from ...kernels.printer import Parameter, Printed, SourcePrinter, applied
from ..hardware import WARP, WIDEST_COPY
from ..schedule.groups import FAULT, REPORT
from ..schedule.layouts import Layouts
from ..schedule.sorting import Rank, lengths

_MASK = "mask"


class CudaPrinter(SourcePrinter):
    """If `guarded`, the program has checks, and variables are written only while none has failed."""

    def __init__(self, layouts: Layouts, name: Callable[[Parameter], str], threads: int, guarded: bool) -> None:
        super().__init__(name)
        self.layouts, self.threads, self.guarded, self.shared_bytes = layouts, threads, guarded, 0
        self._shared: dict[tuple[str, int, object], int] = {}
        self.thread = self.counter("thread", "thread_number()", threads)

    def counter(self, stem: str, text: str, extent: Size) -> Size:
        """A position from 0 up to `extent`."""
        loop = Loop(extent)
        self.known[loop] = Printed(self.assign(stem, text))
        return loop.index

    def named(self, stem: str, size: Size, extent: Size) -> Size:
        """`size`, computed once, and known from here on to be below `extent`."""
        if extent == 1:
            return 0
        return size if isinstance(size, int) or as_loop(size) else self.counter(stem, self.size(size), extent)

    def divided(self, size: Size, divisor: Size, stem: str) -> tuple[Size, Size]:
        """The quotient and the remainder."""
        return size // divisor, self.named(stem, size % divisor, divisor)

    def unravel(self, flat: Size, loops: Sequence[Loop], stem: str = "i") -> None:
        """Give `loops` their positions in iteration number `flat`, and switch off the threads beyond the last."""
        self.below(flat, product(loop.extent for loop in loops))
        if len(loops) > 1:
            flat = self.named("flat", flat, bounds(flat)[1] + 1)
        for number, loop in reversed(list(enumerate(loops))):
            flat, position = self.divided(flat, loop.extent, stem) if number else (0, flat)
            text = self.size(position)
            self.known[loop] = Printed(text if text.isalnum() else self.assign(stem, text))

    @contextmanager
    def nested(self, loops: Iterable[Loop], stem: str) -> Iterator[None]:
        with self.scope(), ExitStack() as stack:
            for loop in loops:
                if lengths([loop]):
                    stack.enter_context(self.counting(loop, 0, f"longest({self.size(loop.extent)})", stem=stem))
                    self.only(f"{self.size(loop.index)} < {self.size(loop.extent)}")
                else:
                    stack.enter_context(self.counting(loop, 0, loop.extent, stem=stem))
            yield

    @contextmanager
    def repeated(self, count: Size, stem: str, unrolled: bool = False) -> Iterator[Size]:
        loop = Loop(count)
        if unrolled and count != 1:
            name = self.fresh(stem)
            with self.block(f"for {name} in unrolled({count})"):
                self.known[loop] = Printed(name)
                yield loop.index
        else:
            with self.nested([loop], stem):
                yield 0 if count == 1 else loop.index

    @property
    def mask(self) -> str | None:
        return self.known[_MASK].text if _MASK in self.known else None

    @property
    def masking(self) -> str:
        """The last argument of an intrinsic that takes a mask."""
        return f", {self.mask}" if self.mask else ""

    def only(self, condition: str) -> None:
        """Switch off the other threads until the block or scope ends."""
        self.known[_MASK] = Printed(self.assign("on", f"and_({self.mask}, {condition})" if self.mask else condition))

    def below(self, size: Size, limit: Size) -> None:
        if not never_above(size + 1, limit):
            self.only(f"{self.size(size)} < {self.size(limit)}")

    def shared(self, dtype: str, count: int, owner: object = None) -> str:
        """An array in the block's shared memory. Calls with equal arguments get the same one."""
        if (key := (dtype, count, owner)) not in self._shared:
            self._shared[key] = self.shared_bytes
            self.shared_bytes += -(-count * itemsize_of(dtype) // WIDEST_COPY) * WIDEST_COPY
        return self.assign("array", f"shared({intrinsic_name(dtype)}, {count}, {self._shared[key]})")

    def reduce_team(self, name: str, dtype: str, combiner: str, team: int, adjacent: bool) -> None:
        """Reduce `name` into a team's first thread: by shuffles within a warp, and then through shared memory."""
        spacing = 1 if adjacent else self.threads // team
        reach = spacing * team
        while spacing < min(reach, WARP):
            self.line(f"{name} = {applied(combiner, name, f'exchange({name}, {spacing})')}")
            spacing *= 2
        if spacing < reach:
            array = self.shared(dtype, self.threads)
            self.line(f"write({self.at(array, self.thread)}, {name})")
            self.line("barrier()")
            with self.repeated(reach // spacing - 1, "other", unrolled=True) as other:
                position = self.at(array, self.thread + (other + 1) * spacing)
                first = f"{self.size(self.thread % reach)} < {spacing}"
                self.line(f"{name} = {applied(combiner, name, f'read({position}, {first})')}")
            self.line("barrier()")

    def rank(self, keys: str, count: str, bits: Size, key: str) -> str:
        """How many of the sorted `keys` are below `key`, among the first `count` and at most `2**bits`."""
        last = self.assign("last", f"minimum({count}, shift_left(1, {self.size(bits)}))")
        rank = self.assign("rank", "int64(0)")
        with self.repeated(bits + 1, "level") as level:
            probe = self.assign("probe", f"{rank} + shift_left(1, {self.size(bits - level)})")
            self.only(f"{probe} <= {last}")
            self.only(f"read({keys} + ({probe} - 1){self.masking}) < {key}")
            self.line(f"{rank} = where({self.mask}, {probe}, {rank})")
        return rank

    def at(self, array: str, position: Size) -> str:
        return array if position == 0 else f"{array} + ({self.size(position)})"

    def address(self, access: Access) -> str:
        return self.pointer(access.buffer, self.layouts.offset(access))

    def load(self, access: Access) -> Printed:
        if access not in self.known:
            address = self.address(access)
            with self.scope():
                self._keep_inside(access)
                name = self.assign("x", f"read({address}{self.masking})")
            self.known[access] = Printed(name)
        return self.known[access]

    def _store(self, stores: Sequence[Store]) -> None:
        for store, address in [(store, self.address(store.access)) for store in stores]:
            is_commit = self.guarded and store.access.buffer.is_committed
            fault = self.load(Access(FAULT, ())).text if is_commit else None
            with self.scope():
                if fault:
                    self.only(f"{fault} == 0")
                self._keep_inside(store.access)
                self.line(f"write({address}, {self.known[store.value].text}{self.masking})")

    def _keep_inside(self, access: Access) -> None:
        """Kernels go on after a failed check, with index 0, which an empty axis lacks."""
        lookups = sorted(
            (atom for atom in access.leaves if isinstance(atom, IndirectIndex)), key=lambda atom: atom.serial
        )
        for extent in (*(atom.extent for atom in lookups), *(each for each in access.buffer.shape if each == 0)):
            self.below(0, extent)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Quotient) and atom not in self.known:
            top, bottom = map(self.size, atom.parts)
            least, most = bounds(atom.parts[0])
            is_short = max(most, bounds(atom.parts[1])[1]) < 2**32
            division = "floordiv" if least < 0 else "short_quotient" if is_short else "quotient"
            self.known[atom] = Printed(self.assign("q", f"{division}({top}, {bottom})"))
        elif isinstance(atom, Rank) and atom not in self.known:
            count, key = self.size(atom.access.buffer.shape[1]), self.size(atom.key)
            self.known[atom] = Printed(self.rank(self.address(atom.access), count, atom.bits, key))
        return super()._atom(atom)

    def _check(self, check: Check, index: Printed) -> str:
        extent = self.size(check.extent)
        rest = f"{check.number}, {self.parameter(FAULT)}, {self.parameter(REPORT)}{self.masking}"
        return f"check_index({index.text}, {extent}, {rest})"
