"""The loop IR as text. Names are given in order of appearance, so the same program always prints the same.

    for i0 < n0, i1 < 70:
        for k0 < 90:
            t0: float32 = reduce.dot(x[i0, k0], w[k0, i1])
        t1: float32 = tanh(t0)
        y[i0, i1] = t1

It also prints invalid programs, because the verifier quotes them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from .index import Atom, Loop, Quotient, Size, Symbol, leaves, print_size
from .loops import (
    Access,
    Apply,
    Buffer,
    Check,
    Conditional,
    Expression,
    IndirectIndex,
    Load,
    LoopProgram,
    Nest,
    Number,
    Reduction,
    Store,
)
from .units import units

INDENT = "    "


def print_program(program: LoopProgram) -> str:
    """A declaration for each size that has a role and for each buffer, and then the nests."""
    printer = Printer()
    buffers = dict.fromkeys([*program.operands, *(buffer for nest in program.nests for buffer in nest.buffers)])
    atoms = {atom for buffer in buffers for size in buffer.shape for atom in leaves(size)}
    sizes = sorted(f"{x.role.value} {x} in [{x.low}, {x.high}]" for x in atoms if isinstance(x, Symbol) and x.role)
    return "\n".join([*sizes, *map(printer.declaration, buffers), *printer.nests(program.nests), ""])


class Printer:
    """A buffer keeps its name for as long as the printer lives. Loops and values are numbered anew in each nest."""

    def __init__(self) -> None:
        self._buffers: dict[Buffer, str] = {}
        self._name_counts: Counter[str] = Counter()
        self._locals: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()

    def buffer(self, buffer: Buffer) -> str:
        if buffer not in self._buffers:
            stem = re.sub(r"[^\w.]+", "_", buffer.name)
            self._name_counts[stem] += 1
            self._buffers[buffer] = stem if self._name_counts[stem] == 1 else f"{stem}'{self._name_counts[stem]}"
        return self._buffers[buffer]

    def declaration(self, buffer: Buffer) -> str:
        kind = f"mutable {buffer.kind}" if buffer.mutable else buffer.kind
        return f"{kind} {self.buffer(buffer)}: {buffer.dtype}[{self._sizes(buffer.shape)}]"

    def access(self, access: Access) -> str:
        return f"{self.buffer(access.buffer)}[{self._sizes(access.index)}]"

    def size(self, size: Size) -> str:
        return print_size(size, self._atom)

    def nests(self, nests: Sequence[Nest], depth: int = 0) -> Iterator[str]:
        """The lines of nests that lie within `depth` sequential loops, under the headers of any deeper ones."""
        for unit in units(nests, depth):
            if not depth:
                yield ""
            if isinstance(unit, Nest):
                yield from self._nest(unit)
            else:
                loop = unit.nests[0].within[depth]
                until = f" until {self.buffer(loop.stop)}" if loop.stop else ""
                if isinstance(loop, Conditional):
                    yield f"if {'' if loop.holds else 'not '}{self.buffer(loop.predicate)}:"
                else:
                    yield f"sequential {loop.counter} < {self.size(loop.steps)}{until}:"
                yield from _indented(self.nests(unit.nests, depth + 1))

    def _nest(self, nest: Nest) -> Iterator[str]:
        self._locals.clear()
        self._counts.clear()
        notes = [type(nest).__name__] if type(nest) is not Nest else []
        notes += ["in place"] if nest.updates_in_place else []
        notes += ["only if the call ends early"] if nest.undoes else []
        yield self._header(nest, nest.loops, "i") + (f"  # {', '.join(notes)}" if notes else "")
        if nest.inner_loops or nest.inner_stores or nest.reductions:
            yield INDENT + self._header(nest, nest.inner_loops, "k")
            yield from _indented(_indented(self._statements([*nest.body, *nest.reductions], nest.inner_stores)))
        yield from _indented(self._statements((x for x in nest.epilogue if not isinstance(x, Reduction)), nest.stores))

    def _header(self, nest: Nest, loops: Sequence[Loop], stem: str) -> str:
        ranges = []
        for loop in loops:
            text = f"{self._local(loop, stem)} < {self.size(loop.extent)}"
            text += " in order" if loop in nest.ordered else ""
            text += f" split {nest.split.count} ways" if nest.split and nest.split.loop is loop else ""
            ranges.append(text)
        return f"for {', '.join(ranges)}:" if ranges else "once:"

    def _statements(self, expressions: Iterable[Expression], stores: Sequence[Store]) -> Iterator[str]:
        for each in expressions:
            operands = ", ".join(map(self._value, each.operands))
            match each:
                case Apply(name=name):
                    yield f"{self._value(each)}: {each.dtype} = {name}({operands})"
                case Reduction(kind=kind):
                    yield f"{self._value(each)}: {each.dtype} = reduce.{kind}({operands})"
                case Check(extent=extent):
                    yield f"{self._value(each)}: {each.dtype} = check({operands} < {self.size(extent)})"
        for store in stores:
            yield f"{self.access(store.access)} = {self._value(store.value)}"

    def _value(self, expression: Expression) -> str:
        if isinstance(expression, Load):
            return self.access(expression.access)
        if isinstance(expression, Number):
            return f"{expression.dtype}({self.size(expression.value)})"
        return self._local(expression, "t")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Loop):
            return self._local(atom, "unbound")
        if isinstance(atom, Quotient):
            numerator, divisor = (f"({text})" if " " in text else text for text in map(self.size, atom.parts))
            return f"({numerator} // {divisor})"
        if type(atom) is IndirectIndex:
            return self.access(atom.access)
        if isinstance(atom, IndirectIndex):  # a back end's subclass; its other operands follow the index in `parts`
            operands = [self.access(atom.access), *map(self.size, atom.parts[len(atom.access.index) :])]
            return f"{type(atom).__name__}({', '.join(operands)})"
        return repr(atom)

    def _sizes(self, sizes: Iterable[Size]) -> str:
        return ", ".join(map(self.size, sizes))

    def _local(self, key: Hashable, stem: str) -> str:
        if key not in self._locals:
            self._locals[key] = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
        return self._locals[key]


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (INDENT + line for line in lines)
