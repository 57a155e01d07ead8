"""What a program's `plan`, `run` and tasks share: the frame, an array of int64 words, and code that computes sizes."""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntEnum
from functools import reduce

from llvmlite import ir

from ....dsl.primitives import SCALAR_OPS
from ....runtime.program import CpuProgram
from ...ir.blocks import Computed, Loaded
from ...ir.index import Atom, Quotient, Size, Symbol, evaluate, terms
from ...ir.loops import Buffer
from ...kernels import maths
from ...llvm.builder import DOUBLE, WORD, Value
from ...target import Target
from ..driver.builder import FunctionBuilder
from ..plan import Plan

TOO_MANY = 2**60  # stands for any count of bytes or nanoseconds that could overflow


class KernelCounter(IntEnum):
    NANOSECONDS = 0
    FLOPS = 1  # of matmuls


class HostModule:
    """The LLVM module of a program's host code."""

    def __init__(self, program: CpuProgram, plan: Plan, target: Target, counters_address: int) -> None:
        self.program, self.plan, self.target, self.counters_address = program, plan, target, counters_address
        self.module = ir.Module(program.name)
        self.operand_offsets = dict(zip(plan.scheduled.loop_program.operands, program.operand_words, strict=False))
        self.words: dict[Hashable, int] = {}  # the frame's private words
        self.constants: dict[Hashable, int] = {}  # values that are known at compile time, and need no word


class HostFunction(FunctionBuilder):
    """A procedure whose first argument is the frame."""

    def __init__(self, host: HostModule, name: str, arity: int) -> None:
        super().__init__(host.module, host.target, name, arity, inline=False)
        self.host, self.frame = host, self.arguments[0]
        self.values: dict[Atom, Value] = {}  # of symbols that are not to be read from the frame
        self.loaded: dict[Buffer, Value] = {}  # the sizes that kernels have written

    def keep(self, key: Hashable, value: Value | int) -> None:
        words = self.host.words
        self.frame[words.setdefault(key, self.host.program.operand_words[-1] + len(words))] = value

    def kept(self, key: Hashable) -> Value:
        constants = self.host.constants
        return self.word(constants[key]) if key in constants else self.frame[self.host.words[key]]

    def apply(self, name: str, *operands: Value | int) -> Value:
        """A scalar op on int64 values."""
        values = [self.word(each) for each in operands]
        if name == "where":
            values[0] = values[0] != 0
        result = maths.apply(name, "int64", values, self.host.target)
        return result.convert("zext", WORD) if SCALAR_OPS[name].predicate else result

    def atom(self, atom: Atom) -> Value:
        if isinstance(atom, Quotient):
            return self.apply("floordiv", *map(self.size, atom.parts))
        if isinstance(atom, Loaded) and atom.buffer in self.loaded:
            return self.loaded[atom.buffer]
        if isinstance(atom, Computed):
            if not atom.counters <= self.values.keys():  # outside its loop, it only serves to estimate work
                return self.size(atom.most)
            operands = [self.size(each) for each in atom.operands]
            return operands[0] if atom.op == "copy" else self.apply(atom.op, *operands)
        if isinstance(atom, Symbol) and atom.low == atom.high:
            return self.word(atom.low)
        return self.values[atom] if atom in self.values else self.kept(atom)

    def size(self, size: Size) -> Value:
        return self.word(evaluate(size, self.atom))

    def real(self, size: Size, scale: float = 1.0) -> Value:
        """A size as a float, which cannot overflow."""
        total = Value(self.builder, DOUBLE(0))
        for monomial, factor in terms(size):
            factors = (self.atom(atom).convert("sitofp", DOUBLE) for atom in monomial)
            total = total + reduce(Value.__mul__, factors, total.like(min(factor, TOO_MANY) * scale))
        return total

    def capped(self, number: Value) -> Value:
        return (number < TOO_MANY).select(number, TOO_MANY).convert("fptosi", WORD)
