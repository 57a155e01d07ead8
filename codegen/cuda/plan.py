"""From a graph to a program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...runtime.cuda.card import Card
from ...runtime.cuda.program import ENTRY, CudaKernel, CudaProgram, Feeding, Role
from ...runtime.program import Operand, Variable
from ...runtime.values.layout import Layout
from ..ir.blocks import in_any_block
from ..ir.guards import Read
from ..ir.index import product, size_hint
from ..ir.loops import Buffer, LoopProgram, Nest
from ..ir.terms import Iterate, TermGraph
from ..kernels.printer import Parameter, anonymous_names
from ..passes.blocking.chains import with_products_blocked
from ..passes.blocking.sizing import Machine
from ..passes.debug import after_pass
from ..passes.fuse import fuse
from ..passes.lower import lower
from ..passes.memory import lifetimes, plan_arena
from ..passes.order import order
from .emit.loops import Emitted, emit
from .host import launch_text, plan_text, repeated
from .schedule.context import ScheduleContext
from .schedule.grouping import group
from .schedule.groups import FAULT, REPORT, Group
from .schedule.layouts import Layouts
from .schedule.scatters import with_sorted_scatters
from .transfers import for_calls, for_fit

SMALLEST_REUSED = 1 << 20  # bytes; kernels that share memory must wait for each other, which small gains do not repay
# Blocks only bound the memory here, so they are long enough for each kernel to fill the card (not tuned).
BLOCKING = Machine(cache_bytes=64 << 20, threads=1, rows=512)


class CudaPlan:
    """All decisions on one graph. With `feeding`, they are for a step of `fit`."""

    def __init__(self, graph: TermGraph, feeding: Feeding | None, precision: str, card: Card) -> None:
        """The GPU's pipeline."""
        # Ctrl-C can stop the host between the launches of a loop, and no kernel would then undo an overwrite.
        can_undo = not any(isinstance(term.op, Iterate) for term in graph.terms)
        loop_program = after_pass("lower", lower(graph, can_undo))
        loop_program = after_pass("sorted scatters", with_sorted_scatters(loop_program, graph.guards))
        loop_program = after_pass("fuse", fuse(loop_program))
        loop_program = after_pass("block products", with_products_blocked(loop_program, BLOCKING))
        loop_program = after_pass("order", order(loop_program), ordered=True)

        self._guards, self._loop_program, self._feeding = graph.guards, loop_program, feeding
        self._transfers = transfers = for_calls(loop_program) if feeding is None else for_fit(loop_program, feeding)
        after_pass("transfers", self._whole([*transfers.before, *loop_program.nests, *transfers.after]), ordered=True)
        inputs = (*transfers.arguments, *loop_program.variables, *loop_program.constants)
        self._operands = (*inputs, *transfers.results, FAULT, REPORT, *transfers.extras)
        self._guarded = any(nest.checks for nest in (*transfers.before, *loop_program.nests))

        # Grouping schedules the nests, splits some of them, and gathers them into kernels.
        self._layouts = Layouts(loop_program.nests)
        context = ScheduleContext(self._layouts, card, precision)
        self.groups = group(transfers.before, loop_program.nests, transfers.after, context)
        after_pass("group", self._whole([phase.nest for each in self.groups for phase in each.phases]), ordered=True)

        steps = lifetimes(
            (each.within, [x for phase in each.phases for x in phase.nest.buffers]) for each in self.groups
        )
        own = {buffer for step in steps for buffer in step} - set(self._operands)
        sizes = {buffer: product(map(in_any_block, buffer.shape)) * buffer.itemsize for buffer in own}
        small = [buffer for step in steps for buffer in step if size_hint(sizes.get(buffer, 0)) < SMALLEST_REUSED]
        self.arena = plan_arena([small, *steps, small], sizes)

    def program(self, name: str) -> CudaProgram:
        locations = {buffer: f"operands[{number}]" for number, buffer in enumerate(self._operands)}
        locations |= {buffer: f"slots[{slot}]" for buffer, slot in self.arena.slots.items()}
        unwritten = {*self.arena.slots, *self._transfers.results}
        kernels, launches = [], []
        for number, each in enumerate(self.groups):
            emitted = self.emitted(each)
            parameters = emitted.text.parameters
            dtypes = tuple(parameter.dtype if isinstance(parameter, Buffer) else None for parameter in parameters)
            roles = tuple(_role(parameter, each, unwritten) for parameter in parameters)
            unwritten -= each.uses.written
            kernels.append(CudaKernel(emitted.text.source, dtypes, roles, emitted.threads, emitted.shared_bytes))
            launches.append((each.launched_within, launch_text(number, emitted.blocks, parameters, locations)))
        loop_program, definitions = self._loop_program, self._guards.symbols.values()
        return CudaProgram(
            name,
            _described(loop_program.arguments),
            tuple(map(self._variable, loop_program.variables)),
            _described(loop_program.constants),
            _described(self._transfers.results),
            loop_program.replaced,
            self._feeding,
            tuple(each.operand for each in definitions if isinstance(each, Read) and each.axis is None),
            self._transfers.staged,
            tuple(kernels),
            plan_text(self._guards, self._transfers.results, self.arena.slot_bytes, repeated(launches, locations)),
        )

    def emitted(self, kernel: Group, title: str = ENTRY, name: Callable[[Parameter], str] | None = None) -> Emitted:
        return emit(kernel, self._layouts, self._guarded, title, name or anonymous_names())

    def _whole(self, nests: Sequence[Nest]) -> LoopProgram:
        """The program of nests that include the transfers, and so take the operands that the host gives."""
        variables = (*self._loop_program.variables, *self._transfers.extras)
        return replace(self._loop_program, arguments=self._transfers.arguments, variables=variables, nests=tuple(nests))

    def _variable(self, buffer: Buffer) -> Variable:
        written = any(buffer in each.uses.written for each in self.groups)
        touched = written or any(buffer in each.uses.read for each in self.groups)
        return Variable(buffer.dtype, len(buffer.shape), Layout.plain(len(buffer.shape)) if touched else None, written)


def _role(parameter: Parameter, kernel: Group, unwritten: set[Buffer]) -> Role:
    if not isinstance(parameter, Buffer):
        return Role.NUMBER
    if parameter not in kernel.uses.written:
        return Role.READ
    return Role.CREATE if parameter in unwritten and not kernel.within else Role.UPDATE


def _described(buffers: Sequence[Buffer]) -> tuple[Operand, ...]:
    return tuple(Operand(buffer.dtype, len(buffer.shape)) for buffer in buffers)
