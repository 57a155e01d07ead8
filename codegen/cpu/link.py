"""The code round a program's kernels: `plan`, `run`, and a task for each stage. See `runtime.program`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import reduce

from llvmlite import ir

from ...dsl.primitives import SCALAR_OPS
from ...runtime.program import ALIGNMENT, Program, Word
from ..index import Atom, Quotient, Size, Symbol, ceiling, evaluate, terms
from ..loops import Access, Buffer
from ..memory import Arena
from ..sizes import Derived, Prologue, Read
from ..text import Parameter
from . import maths
from .builder import BYTE, DOUBLE, WORD, Procedure, Value
from .lanes import offset
from .schedules import NANOSECONDS_PER_SLOT, SLOTS_WORTH_THREADS
from .stages import Kernel, Plan, Stage, all_turns, slots_per_turn
from .target import Target
from .writer import BEGIN, END, FRAME

TOO_MANY = 2**60  # stands for any count of bytes or nanoseconds that could overflow
SLOTS_PER_TASK = 1_000_000  # a long stage has several tasks for each thread, so that a slow thread is helped out
MOST_TASKS_PER_THREAD = 4

Calls = Mapping[Kernel, tuple[str, Sequence[Parameter]]]


def link(program: Program, prologue: Prologue, plan: Plan, calls: Calls, target: Target) -> tuple[str, int]:
    """The module's text, and how many private words its frame needs. `calls` has each kernel's symbol and parameters."""
    linker = _Linker(program, plan, calls, target)
    linker.write_plan(prologue)
    linker.write_run()
    return str(linker.module), len(linker.words)


class _Linker:
    def __init__(self, program: Program, plan: Plan, calls: Calls, target: Target) -> None:
        self.program, self.plan, self.calls, self.target = program, plan, calls, target
        self.module = ir.Module(program.name)
        self.operands = plan.scheduled.routine.operands
        self.places = dict(zip(self.operands, program.operand_words, strict=False))
        self.words: dict[Hashable, int] = {}  # what `plan` leaves for `run`
        self.constant_offsets: dict[Hashable, int] = {}

    def begin(self, name: str, arity: int, exported: bool = True) -> Procedure:
        self.code = Procedure(self.module, name, arity, exported)
        self.frame = self.code.arguments[0]
        self.values: dict[Atom, Value] = {}
        return self.code

    def keep(self, key: Hashable, value: Value | int) -> None:
        self.frame[self.words.setdefault(key, self.program.operand_words[-1] + len(self.words))] = value

    def kept(self, key: Hashable) -> Value:
        return (
            self.code.word(self.constant_offsets[key]) if key in self.constant_offsets else self.frame[self.words[key]]
        )

    def apply(self, name: str, *operands: Value | int) -> Value:
        values = [self.code.word(each) for each in operands]
        if name == "where":
            values[0] = values[0] != 0
        result = maths.apply(name, "int64", values, self.target)
        return result.convert("zext", WORD) if SCALAR_OPS[name].predicate else result

    def atom(self, atom: Atom) -> Value:
        if isinstance(atom, Quotient):
            return self.apply("floordiv", *map(self.size, atom.parts))
        return self.values[atom] if atom in self.values else self.kept(atom)

    def size(self, size: Size) -> Value:
        return self.code.word(evaluate(size, self.atom))

    def real(self, size: Size, scale: float = 1.0) -> Value:
        """A size as a float, which cannot overflow."""
        total = Value(self.code.builder, DOUBLE(0))
        for monomial, factor in terms(size):
            factors = (self.atom(atom).convert("sitofp", DOUBLE) for atom in monomial)
            total = total + reduce(Value.__mul__, factors, total.like(min(factor, TOO_MANY) * scale))
        return total

    def capped(self, number: Value) -> Value:
        return (number < TOO_MANY).select(number, TOO_MANY).convert("fptosi", WORD)

    def write_plan(self, prologue: Prologue) -> None:
        with self.begin(self.program.name + "_plan", 1) as code:
            tests = [self.read(read) != extent for read, extent in prologue.fixed.items()]
            for symbol, definition in prologue.symbols.items():
                self.values[symbol] = self.read(definition) if isinstance(definition, Read) else self.derive(definition)
                self.keep(symbol, self.values[symbol])
            tests += [self.size(size) != 0 for size in prologue.zero]
            tests += [self.size(size) < 0 for size in prologue.not_negative]
            with code.when(reduce(Value.__or__, tests, code.word(0) != 0)):
                code.leave(1)
            for result in self.plan.scheduled.routine.results:
                for axis, extent in enumerate(result.shape):
                    self.frame[self.places[result] + 1 + axis] = self.size(extent)
            shared, private = self.lay_out("shared", self.plan.shared), self.lay_out("private", self.plan.private)
            self.keep("shared", self.capped(shared))
            self.keep("private", self.capped(private))
            threads = self.frame[Word.THREADS].convert("sitofp", DOUBLE)
            self.frame[Word.ARENA_BYTES] = self.capped(shared + private * threads)
            slots = sum((self.deal(stage) for stage in self.plan.stages), self.real(0))
            self.frame[Word.WORK] = self.capped(slots * NANOSECONDS_PER_SLOT)

    def read(self, read: Read) -> Value:
        operand = self.operands[read.operand]
        if read.axis is not None:
            return self.frame[self.places[operand] + 1 + read.axis]
        data = self.frame[self.places[operand]]
        value = data.load(BYTE) != 0 if operand.dtype == "bool" else data.load(maths.register_type(operand.dtype))
        return maths.cast(value, operand.dtype, "int64")

    def derive(self, definition: Derived) -> Value:
        operands = [self.size(each) for each in definition.operands]
        return operands[0] if definition.name == "copy" else self.apply(definition.name, *operands)

    def lay_out(self, name: str, arena: Arena) -> Value:
        """Give each slot its offset, those of constant size first. Returns the arena's bytes as a float."""
        fixed = 0
        for slot, size in enumerate(arena.slot_bytes):
            if isinstance(size, int):
                self.constant_offsets[name, slot] = fixed
                fixed = min(fixed + -(-size // ALIGNMENT) * ALIGNMENT, TOO_MANY)
        end = self.real(fixed)
        for slot, size in enumerate(arena.slot_bytes):
            if not isinstance(size, int):
                self.keep((name, slot), self.capped(end))
                end = end + self.real(ceiling(size, ALIGNMENT), ALIGNMENT)
        return end

    def deal(self, stage: Stage) -> Value:
        """Decide into how many tasks a stage is cut, and whether threads share them. Returns its work in slots."""
        schedules = self.plan.scheduled.schedules
        nests = [nest for kernel in stage.kernels for nest in kernel.nests]
        slots = sum((self.real(all_turns(nest), slots_per_turn(nest, schedules[nest])) for nest in nests), self.real(0))
        if stage.extent is not None:
            threads = (slots > SLOTS_WORTH_THREADS).select(self.frame[Word.THREADS], 1)
            each = self.apply("minimum", self.capped(slots / SLOTS_PER_TASK) // threads + 1, MOST_TASKS_PER_THREAD)
            if stage.block:
                each = (self.size(ceiling(stage.extent, stage.block)) + threads - 1) // threads
            count = threads * ((threads > 1) | (self.code.word(bool(stage.block)) != 0)).select(each, 1)
            self.keep((stage, "threads"), threads)
            self.keep((stage, "tasks"), self.apply("minimum", count, self.size(ceiling(stage.extent, stage.granule))))
        return slots

    def write_run(self) -> None:
        stages = enumerate(self.plan.stages)
        tasks = {stage: self.write_task(number, stage) for number, stage in stages if stage.extent is not None}
        with self.begin(self.program.name + "_run", 1) as code:
            if any(kernel.checks for kernel in self.calls):
                self.frame[Word.FAULT] = 0
            for stage in self.plan.stages:
                if stage in tasks:
                    self.run_tasks(stage, tasks[stage])
                    self.stop_at_fault(stage.kernels)
                else:
                    for kernel in stage.kernels:
                        self.call(kernel, stage, None)
                        self.stop_at_fault([kernel])
            code.leave(0)

    def stop_at_fault(self, kernels: Sequence[Kernel]) -> None:
        if any(kernel.checks for kernel in kernels):
            fault = self.frame[Word.FAULT]
            with self.code.when(fault != 0, likely=False):
                self.code.leave(fault)

    def run_tasks(self, stage: Stage, task: Procedure) -> None:
        code, frame, count = self.code, self.frame, self.kept((stage, "tasks"))
        with code.builder.if_else((self.kept((stage, "threads")) > 1).raw) as (spread, alone):
            with spread:
                code.call(frame[Word.PARALLEL], frame[Word.POOL], code.address_of(task), frame, count)
            with alone, code.count(0, count) as number:
                code.call(task, frame, number, 0)

    def write_task(self, place: int, stage: Stage) -> Procedure:
        assert stage.extent is not None
        with self.begin(f"stage{place}", 3, exported=False) as code:
            code.function.attributes.add("noinline")
            _, number, thread = code.arguments
            pieces, count = self.size(ceiling(stage.extent, stage.granule)), self.kept((stage, "tasks"))
            for symbol, before in ((BEGIN, number), (END, number + 1)):
                piece = pieces // count * before + self.apply("minimum", before, pieces % count)
                self.values[symbol] = self.apply("minimum", piece * stage.granule, self.size(stage.extent))
            for kernel in stage.kernels:
                self.call(kernel, stage, thread)
        return code

    def call(self, kernel: Kernel, stage: Stage, thread: Value | None) -> None:
        name, parameters = self.calls[kernel]
        self.code.call(name, *(self.argument(parameter, stage, thread) for parameter in parameters))

    def argument(self, parameter: Parameter, stage: Stage, thread: Value | None) -> Value:
        if isinstance(parameter, Symbol):
            return self.atom(parameter)
        if parameter is FRAME:
            return self.frame
        if parameter in self.places:
            return self.frame[self.places[parameter]]
        if parameter in self.plan.shared.slots:
            return self.frame[Word.ARENA] + self.kept(("shared", self.plan.shared.slots[parameter]))
        assert thread is not None
        own = self.frame[Word.ARENA] + self.kept("shared") + self.kept("private") * thread
        return own + self.kept(("private", self.plan.private.slots[parameter])) - self.block_start(parameter, stage)

    def block_start(self, buffer: Buffer, stage: Stage) -> Value:
        """The bytes that would lie before this task's block, if a buffer that holds one block were whole."""
        index = tuple(BEGIN.index if axis == stage.local[buffer] else 0 for axis in range(len(buffer.shape)))
        return self.size(offset(Access(buffer, index), self.plan.scheduled.layouts[buffer]) * buffer.itemsize)
