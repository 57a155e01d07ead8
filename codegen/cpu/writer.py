"""The text of one kernel as it grows: its lines, its names, and how sizes, accesses and expressions are spelled."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...runtime.layout import Layout
from ..index import Atom, Loop, Quotient, Size, Symbol, ceiling, collect, leaves, spell, terms
from ..loops import Access, Apply, Buffer, Check, Expression, Load, Lookup, Number, Store
from .lanes import Lanes, Pattern, offset, pattern
from .spelling import INFIX, word_for

BEGIN, END = Symbol("begin", 0), Symbol("end", 0)  # the range of the split loop that a call runs
FRAME = Buffer("frame", "int64", (), "frame")

Parameter = Buffer | Symbol


class Spelled(NamedTuple):
    text: str
    is_vector: bool


class Writer:
    """`name` spells a buffer or symbol. Those that the text uses gather in `parameters`."""

    def __init__(self, layouts: Mapping[Buffer, Layout], name: Callable[[Parameter], str], split: Loop | None) -> None:
        self.layouts, self.split = layouts, split
        self.lines: list[str] = []
        self.parameters: dict[Parameter, str] = {}
        self.lanes: Lanes | None = None
        self.known: ChainMap[Hashable, Spelled] = ChainMap()  # what the enclosing blocks have computed
        self._name = name
        self._counts: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self.known.maps) + text)

    def fresh(self, stem: str) -> str:
        self._counts[stem] += 1
        return f"{stem}{self._counts[stem]}"

    def assign(self, stem: str, text: str) -> str:
        name = self.fresh(stem)
        self.line(f"{name} = {text}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header + ":")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    def limits(self, loop: Loop, lanes: Lanes | None = None) -> tuple[Size, Size]:
        """Where a loop starts and stops, in vectors if it is the one that `lanes` spreads."""
        start, stop = (BEGIN.index, END.index) if loop is self.split else (0, loop.extent)
        return (start // lanes.width, ceiling(stop, lanes.width)) if lanes and loop is lanes.loop else (start, stop)

    @contextmanager
    def counting(self, loop: Loop, start: Size, stop: Size | str, step: int = 1, stem: str = "i") -> Iterator[None]:
        """A loop, or none where it has one turn."""
        if start == 0 and isinstance(stop, int) and 0 < stop <= step:
            self.known[loop] = Spelled("0", False)
            yield
            return
        limits = [self.size(start), stop if isinstance(stop, str) else self.size(stop), str(step)]
        name = self.fresh(stem)
        with self.block(f"for {name} in range({', '.join(limits[start == 0 and step == 1 : 2 + (step > 1)])})"):
            self.known[loop] = Spelled(name, False)
            yield

    @contextmanager
    def loops(self, loops: Iterable[Loop], spread: Sequence[Lanes] = (), stem: str = "i") -> Iterator[None]:
        with ExitStack() as stack:
            for loop in loops:
                lanes = next((each for each in spread if each.loop is loop), None)
                stack.enter_context(
                    self.counting(lanes.vector if lanes else loop, *self.limits(loop, lanes), stem=stem)
                )
            yield

    def parameter(self, parameter: Parameter) -> str:
        if parameter in self.known:
            return self.known[parameter].text
        if parameter not in self.parameters:
            is_fixed = parameter in (BEGIN, END, FRAME)
            self.parameters[parameter] = parameter.name if is_fixed else self._name(parameter)
        return self.parameters[parameter]

    def size(self, size: Size) -> str:
        zeros = [atom for atom in leaves(size) if self.known.get(atom) == ("0", False)]
        return spell(collect(term for term in terms(size) if not any(atom in term[0] for atom in zeros)), self._atom)

    def _atom(self, atom: Atom) -> str:
        if atom in self.known:
            return self.known[atom].text
        if isinstance(atom, Symbol):
            return self.parameter(atom)
        if isinstance(atom, Quotient):
            return "({} // {})".format(*(_bracketed(self.size(part)) for part in atom.parts))
        if isinstance(atom, Lookup):
            return self.load(atom.access).text
        assert isinstance(atom, Loop), "a loop that has no counter runs over lanes"
        return f"ramp({atom.extent})"

    def count(self, lanes: Lanes) -> str:
        """How many lanes of the current vector are real."""
        left = lanes.loop.extent - lanes.first
        if not lanes.ragged or lanes.first == 0:
            return self.size(left if lanes.ragged else lanes.width)
        if lanes not in self.known:
            self.known[lanes] = Spelled(self.assign("count", f"minimum({self.size(left)}, {lanes.width})"), False)
        return self.known[lanes].text

    def masking(self) -> str:
        """The last argument of a word that must keep its garbage lanes out."""
        return f", {self.count(self.lanes)}" if self.lanes and self.lanes.ragged else ""

    def pointer(self, buffer: Buffer, place: Size) -> str:
        text = self.size(place)
        return self.parameter(buffer) + ("" if text == "0" else f" + {_bracketed(text, beside='+')}")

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

    def load(self, access: Access) -> Spelled:
        if access not in self.known:
            found, place, mask = self._memory(access)
            width = f", {self.lanes.width}" if self.lanes and found in (Pattern.WHOLE, Pattern.MASKED) else ""
            text = f"{'gather' if found is Pattern.SCATTERED else 'load'}({place}{width}{mask})"
            self.known[access] = Spelled(self.assign("x", text), found is not Pattern.SAME)
        return self.known[access]

    def statements(self, expressions: Iterable[Expression], stores: Sequence[Store]) -> None:
        """Compute `expressions`, operands first, and then store."""
        for each in expressions:
            if each not in self.known:
                self.known[each] = self._expression(each)
        places = [self._memory(store.access) for store in stores]
        for store, (found, place, mask) in zip(stores, places, strict=True):
            value = self.known[store.value].text if found is Pattern.SAME else self.vector(self.known[store.value])
            self.line(f"{'scatter' if found is Pattern.SCATTERED else 'store'}({place}, {value}{mask})")

    def vector(self, value: Spelled) -> str:
        return value.text if value.is_vector or not self.lanes else f"splat({value.text}, {self.lanes.width})"

    def _expression(self, expression: Expression) -> Spelled:
        if isinstance(expression, Load):
            return self.load(expression.access)
        if isinstance(expression, Number):
            value = expression.value
            text = self.size((value + 2**63) % 2**64 - 2**63 if isinstance(value, int) else value)
            is_vector = self.lanes is not None and self.lanes.lane in leaves(value)
            return Spelled(f"{word_for(expression.dtype)}({text})", is_vector)
        operands = [self.known[operand] for operand in expression.operands]
        is_vector = any(operand.is_vector for operand in operands)
        if isinstance(expression, Check):
            rest = f"{self.size(expression.extent)}, {expression.number}, {self.parameter(FRAME)}"
            text = f"check({operands[0].text}, {rest}{self.masking() if is_vector else ''})"
        else:
            assert isinstance(expression, Apply)
            text = applied(
                expression.dtype if expression.name == "cast" else expression.name, *(x.text for x in operands)
            )
        return Spelled(self.assign("t", text), is_vector)


def applied(name: str, *operands: str) -> str:
    return f" {INFIX[name]} ".join(operands) if name in INFIX else f"{word_for(name)}({', '.join(operands)})"


def _bracketed(text: str, beside: str = "//") -> str:
    loose = (" + ", " - ") if beside == "+" else (" ",)
    return f"({text})" if any(mark in text for mark in loose) else text
