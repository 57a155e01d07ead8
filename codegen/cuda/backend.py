"""From a graph to a program, and to the reports on it."""

from __future__ import annotations

from collections.abc import Sequence

from ...runtime.cuda.program import ENTRY, Feeding, Kernel, Program, Role
from ...runtime.layout import Layout
from ...runtime.program import Operand, Variable
from ..describe import description, model_names
from ..fuse import fuse
from ..index import nominal, product
from ..loops import Buffer
from ..lower import lower
from ..memory import lifetimes, plan_arena
from ..order import order
from ..sizes import Read
from ..terms import Graph
from ..text import Parameter, anonymous_names
from .emit import emit
from .grouping import FAULT, REPORT, Group, group
from .host import launch_text, plan_text, repeated, size_text
from .layouts import Layouts
from .scatters import with_sorted_scatters
from .transfers import for_calls, for_fit

SMALLEST_REUSED = 1 << 20  # bytes; kernels that share a place must wait for each other, which small gains do not repay
HEADING = "# Numba kernels for a GPU. Their functions and types come from forno.codegen.cuda.language.\n"


class Backend:
    """All decisions on one graph. With `feeding`, they are for a step of `fit`."""

    def __init__(self, graph: Graph, feeding: Feeding | None, precision: str) -> None:
        routine = order(fuse(with_sorted_scatters(lower(graph), graph.prologue)))
        self._prologue, self._routine, self._feeding = graph.prologue, routine, feeding
        self._transfers = transfers = for_calls(routine) if feeding is None else for_fit(routine, feeding)
        inputs = (*transfers.arguments, *routine.variables, *routine.constants)
        self._operands = (*inputs, *transfers.results, FAULT, REPORT, *transfers.extras)
        self._guarded = any(nest.checks for nest in (*transfers.before, *routine.nests))
        self._layouts = Layouts(routine.nests)
        self._groups = group(transfers.before, routine.nests, transfers.after, self._layouts, precision)
        steps = lifetimes(
            (each.within, [x for phase in each.phases for x in phase.nest.buffers]) for each in self._groups
        )
        own = {buffer for step in steps for buffer in step} - set(self._operands)
        sizes = {buffer: product(buffer.shape) * buffer.itemsize for buffer in own}
        small = [buffer for step in steps for buffer in step if nominal(sizes.get(buffer, 0)) < SMALLEST_REUSED]
        self._arena = plan_arena([small, *steps, small], sizes)

    def program(self, name: str) -> Program:
        places = {buffer: f"operands[{number}]" for number, buffer in enumerate(self._operands)}
        places |= {buffer: f"slots[{slot}]" for buffer, slot in self._arena.slots.items()}
        unwritten = {*self._arena.slots, *self._transfers.results}
        kernels, launches = [], []
        for number, each in enumerate(self._groups):
            emitted = emit(each, self._layouts, self._guarded, ENTRY, anonymous_names())
            parameters = emitted.text.parameters
            dtypes = tuple(parameter.dtype if isinstance(parameter, Buffer) else None for parameter in parameters)
            roles = tuple(_role(parameter, each, unwritten) for parameter in parameters)
            unwritten -= each.uses.written
            kernels.append(Kernel(emitted.text.source, dtypes, roles, emitted.threads, emitted.shared_bytes))
            launches.append((each.launched_within, launch_text(number, emitted.blocks, parameters, places)))
        routine, definitions = self._routine, self._prologue.symbols.values()
        return Program(
            name,
            _described(routine.arguments),
            tuple(map(self._variable, routine.variables)),
            _described(routine.constants),
            _described(self._transfers.results),
            routine.replaced,
            0,
            self._feeding,
            tuple(each.operand for each in definitions if isinstance(each, Read) and each.axis is None),
            self._transfers.staged,
            tuple(kernels),
            plan_text(self._prologue, self._transfers.results, self._arena.slot_bytes, repeated(launches, places)),
        )

    def source(self) -> str:
        parts, name = [HEADING], model_names()
        for number, each in enumerate(self._groups, 1):
            comments = "".join(f"# {line}\n" for line in _description(each))
            parts.append(comments + emit(each, self._layouts, self._guarded, f"kernel{number}", name).text.source)
        return "\n\n".join(parts)

    def explain(self) -> str:
        lines = []
        for number, each in enumerate(self._groups, 1):
            emitted = emit(each, self._layouts, self._guarded, ENTRY, anonymous_names())
            blocks = "one block" if emitted.blocks == 1 else f"{size_text(emitted.blocks)} blocks"
            repeats = "".join(f", for each of {size_text(repeat.steps)} steps" for repeat in each.launched_within)
            repeats += f", which make all {size_text(each.repeat.steps)} steps" if each.repeat else ""
            lines.append(f"kernel {number}: {blocks} of {emitted.threads} threads{repeats}")
            lines += [f"  {line}" for line in _description(each)]
        return "\n".join([*lines, f"scratch memory: {sum(self._arena.slot_bytes)} bytes\n"])

    def table(self, seconds: Sequence[float]) -> str:
        """A row for each kernel, the slowest first, given the time that each takes in a call."""
        lines, total = ["kernel        us  share  what"], sum(seconds) or 1
        for number in sorted(range(len(self._groups)), key=lambda number: -seconds[number]):
            first, *others = sorted(self._groups[number].phases, key=lambda phase: -phase.schedule.cycles)
            made, ops, origins = (line.strip() for line in description(first.nest, first.schedule))
            figures = f"{number + 1:6} {seconds[number] * 1e6:9.2f} {seconds[number] / total:6.1%}"
            more = f" (and {len(others)} more)" if others else ""
            lines += [f"{figures}  {origins}: {made}{more}", f"{'':{len(figures)}}    {ops}"]
        return "\n".join(lines) + "\n"

    def _variable(self, buffer: Buffer) -> Variable:
        written = any(buffer in each.uses.written for each in self._groups)
        touched = written or any(buffer in each.uses.read for each in self._groups)
        return Variable(buffer.dtype, len(buffer.shape), Layout.plain(len(buffer.shape)) if touched else None, written)


def _role(parameter: Parameter, kernel: Group, unwritten: set[Buffer]) -> Role:
    if not isinstance(parameter, Buffer):
        return Role.NUMBER
    if parameter not in kernel.uses.written:
        return Role.READ
    return Role.CREATE if parameter in unwritten and not kernel.within else Role.UPDATE


def _described(buffers: Sequence[Buffer]) -> tuple[Operand, ...]:
    return tuple(Operand(buffer.dtype, len(buffer.shape)) for buffer in buffers)


def _description(kernel: Group) -> list[str]:
    return [line for phase in kernel.phases for line in description(phase.nest, phase.schedule) if line.strip()]
