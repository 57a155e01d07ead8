"""The Python text that plans a call and lists its launches. See `runtime.cuda.program`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..ir.blocks import Computed
from ..ir.guards import Derived, Read, ShapeGuards
from ..ir.index import Atom, Quotient, Size, Symbol, print_size
from ..ir.loops import Buffer, Conditional, SequentialLoop
from ..ir.units import Enclosed, inside_loops
from ..kernels.printer import Parameter

# The integer ops, and the bits that a sort needs, for the extents that a call derives.
_PYTHON = {
    "copy": "{0}",
    "bits": "max({0} - 1, 0).bit_length()",
    "floordiv": "{1} and {0} // {1}",
    "mod": "{1} and {0} % {1}",
    "pow": "{0} ** {1} if {1} >= 0 else {0} ** ({1} & 1) * (abs({0}) == 1)",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "abs": "abs({0})",
    "sign": "({0} > 0) - ({0} < 0)",
    "eq": "int({0} == {1})",
    "neq": "int({0} != {1})",
    "lt": "int({0} < {1})",
    "le": "int({0} <= {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "invert": "~{0}",
    "shift_left": "{0} << {1} if 0 <= {1} < 64 else 0",
    "shift_right": "{0} >> ({1} if {1} >= 0 else 63)",
    "where": "{1} if {0} else {2}",
}


def plan_text(
    guards: ShapeGuards, results: Sequence[Buffer], slot_bytes: Sequence[Size], launches: Iterable[str]
) -> str:
    lines = _unless(f"{_read(read)} != {extent}" for read, extent in guards.fixed.items())
    for symbol, definition in guards.symbols.items():
        lines.append(f"{symbol.name} = {_read(definition) if isinstance(definition, Read) else _derived(definition)}")
    lines += _unless(f"{size_text(size)} != 0" for size in guards.zero)
    lines += _unless(f"{size_text(size)} < 0" for size in guards.not_negative)
    lines += ["", "def launches(kernels, operands, slots, stopped):"]
    lines += [f"    {line}" for line in list(launches) or ["return ()"]]
    shapes = ", ".join(_tuple(map(size_text, result.shape)) for result in results)
    lines += ["", f"return Plan([{shapes}], [{', '.join(map(size_text, slot_bytes))}], launches)"]
    return "def plan(shapes, values):\n" + "".join(f"    {line}".rstrip() + "\n" for line in lines)


def launch_text(number: int, blocks: Size, parameters: Sequence[Parameter], locations: Mapping[Buffer, str]) -> str:
    arguments = (_atom(each) if isinstance(each, Symbol) else locations[each] for each in parameters)
    count = max(blocks, 1) if isinstance(blocks, int) else f"max({size_text(blocks)}, 1)"
    return f"yield kernels[{number}], {count}, {_tuple(arguments)}"


def repeated(launches: Iterable[Enclosed[str]], locations: Mapping[Buffer, str]) -> list[str]:
    """The lines that make the launches, inside their loops."""
    blocks: list[list[str]] = [[]]  # the lines of each block that is open

    @contextmanager
    def enter(loop: SequentialLoop) -> Iterator[None]:
        blocks.append([])
        yield
        if isinstance(loop, Conditional):
            # Kernels test the predicate themselves. But a loop that waits to be stopped must not begin in vain.
            body, test = blocks.pop(), f"if stopped({locations[loop.predicate]}) == {loop.holds}:"
            blocks[-1] += [test, *(f"    {line}" for line in body)] if "break" in map(str.strip, body) else body
            return
        body = blocks.pop() + ([f"if stopped({locations[loop.stop]}):", "    break"] if loop.stop else [])
        blocks[-1] += [f"for {loop.counter.name} in range({size_text(loop.steps)}):", *(f"    {line}" for line in body)]

    for launch in inside_loops(launches, enter):
        blocks[-1].append(launch)
    return blocks[0]


def size_text(size: Size) -> str:
    return print_size(size, _atom)


def _atom(atom: Atom) -> str:
    if isinstance(atom, Quotient):
        top, bottom = atom.parts
        return f"(({size_text(top)}) // {bottom if isinstance(bottom, int) else f'max({size_text(bottom)}, 1)'})"
    if isinstance(atom, Computed):
        return f"({_derived(Derived(atom.op, atom.operands))})"
    assert isinstance(atom, Symbol)
    return atom.name


def _read(read: Read) -> str:
    return f"values[{read.operand}]" if read.axis is None else f"shapes[{read.operand}][{read.axis}]"


def _derived(definition: Derived) -> str:
    return _PYTHON[definition.name].format(*(f"({size_text(each)})" for each in definition.operands))


def _unless(failures: Iterable[str]) -> list[str]:
    condition = " or ".join(failures)
    return [f"if {condition}:", "    return None"] if condition else []


def _tuple(items: Iterable[str]) -> str:
    listed = list(items)
    return f"({', '.join(listed)}{',' * (len(listed) == 1)})"
