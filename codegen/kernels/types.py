"""The types of the kernel language, and the table of its intrinsics. `numba_frontend` presents both to Numba."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import ir

from ..llvm.builder import BYTE, INT32, VOID, WORD, Value, constant
from ..target import Target
from .maths import register_type

POINTER = BYTE.as_pointer()


class KernelType:
    """The type of one LLVM value in a kernel. Types with the same name are the same."""

    def __init__(self, name: str, llvm: ir.Type, dtype: str = "", lanes: int = 1) -> None:
        self.name, self.llvm, self.dtype, self.lanes = name, llvm, dtype, lanes


class Vector(KernelType):
    def __init__(self, dtype: str, lanes: int) -> None:
        super().__init__(f"{dtype} x {lanes}", with_lanes(register_type(dtype), lanes), dtype, lanes)


class Literal(KernelType):
    """An integer that is written in the kernel source, so that it can set a number of lanes or rows."""

    def __init__(self, value: int) -> None:
        super().__init__(f"literal {value}", WORD, "int64")
        self.value = value


class Pointer(KernelType):
    def __init__(self, dtype: str) -> None:
        super().__init__(f"pointer to {dtype}", POINTER, dtype)


class Tile(KernelType):
    """Accumulators that intrinsics change in place. They lie on the stack until LLVM moves them into registers."""

    def __init__(self, dtype: str, rows: int, vectors: int, lanes: int) -> None:
        super().__init__(f"tile of {rows} x {vectors} x {lanes} {dtype}", POINTER, dtype, lanes)
        self.rows, self.vectors = rows, vectors


class Counter(KernelType):
    """A `range`: the address of its next value, its stop and its step."""

    def __init__(self) -> None:
        super().__init__("counter", ir.LiteralStructType([POINTER, WORD, WORD]))


NO_RESULT = KernelType("no result", VOID)


def with_lanes(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


@cache
def vector(dtype: str, lanes: int = 1) -> Vector:
    """The type of `lanes` numbers. A scalar is a vector with one lane."""
    return Vector(dtype, lanes)


def memory_type(dtype: str) -> ir.Type:
    return BYTE if dtype == "bool" else register_type(dtype)


@dataclass(frozen=True)
class TypedValue:
    """An argument of an intrinsic: its type and, once code is being generated, its LLVM value."""

    kind: Any
    raw: Any = None

    @property
    def dtype(self) -> str:
        return str(self.kind.dtype)

    @property
    def lanes(self) -> int:
        return int(self.kind.lanes)

    @property
    def literal(self) -> int | None:
        return self.kind.value if isinstance(self.kind, Literal) else None

    @property
    def number(self) -> int:
        """The value of an argument that must be a literal."""
        return int(self.kind.value)


@dataclass(frozen=True)
class Site:
    """The point in a kernel at which an intrinsic's code is inserted."""

    builder: ir.IRBuilder
    target: Target

    def value(self, operand: TypedValue, lanes: int = 1) -> Value:
        """An operand as a vector of at least `lanes` lanes. A scalar is broadcast."""
        if operand.literal is not None:
            return Value(self.builder, constant(with_lanes(WORD, lanes), operand.literal))
        value = Value(self.builder, operand.raw)
        return value if operand.lanes >= lanes else self.splat(value, lanes)

    def splat(self, value: Value, lanes: int) -> Value:
        if lanes == 1:
            return value
        nothing = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
        first = self.builder.insert_element(nothing, value.raw, INT32(0))
        zeros = ir.Constant(ir.VectorType(INT32, lanes), None)
        return Value(self.builder, self.builder.shuffle_vector(first, nothing, zeros))

    def ramp(self, lanes: int, element: ir.Type = WORD) -> Value:
        return Value(self.builder, ir.VectorType(element, lanes)(list(range(lanes))) if lanes > 1 else element(0))

    def mask(self, count: TypedValue | None, lanes: int) -> Value:
        """True in the first `count` lanes. A count is never above the number of lanes."""
        if count is None:
            return Value(self.builder, constant(with_lanes(ir.IntType(1), lanes), 1))
        return self.ramp(lanes, INT32) < self.splat(self.value(count).convert("trunc", INT32), lanes)

    def lane(self, value: Value, number: int | ir.Value) -> Value:
        if not isinstance(value.type, ir.VectorType):
            return value
        index = INT32(number) if isinstance(number, int) else number
        return Value(self.builder, self.builder.extract_element(value.raw, index))

    def shuffle(self, first: Value, second: Value, indices: list[int]) -> Value:
        order = ir.VectorType(INT32, len(indices))(indices)
        return Value(self.builder, self.builder.shuffle_vector(first.raw, second.raw, order))

    def moved(self, pointer: TypedValue, offset: Value | int) -> TypedValue:
        step = offset.raw if isinstance(offset, Value) else WORD(offset)
        return TypedValue(pointer.kind, self.builder.gep(pointer.raw, [step], source_etype=memory_type(pointer.dtype)))

    def stack(self, kind: ir.Type) -> ir.Value:
        """The address of a stack variable, which is allocated once in the kernel's entry block."""
        with self.builder.goto_entry_block():
            variable = self.builder.alloca(kind)
            variable.align = self.target.isa.vector_bytes
            return self.builder.bitcast(variable, POINTER)

    def put(self, address: ir.Value, raw: ir.Value, alignment: int | None = None) -> ir.Value:
        return self.builder.store(raw, self.builder.bitcast(address, raw.type.as_pointer()), alignment)


class Intrinsic(KernelType):
    """A function of the language, which is also its own type. `result` types a call, and `generate` emits its code.

    A cast can be passed to another intrinsic, where it stands for its dtype.
    """

    def __init__(self, name: str, result: Callable[..., KernelType], generate: Callable[..., Any]) -> None:
        super().__init__(f"intrinsic {name}", POINTER, dtype=name.rstrip("_"))
        self.result, self.generate = result, generate


INTRINSICS: dict[Hashable, Intrinsic] = {}  # by name, and by any Python operator or builtin that stands for it


def intrinsic[Generator: Callable[..., Any]](
    result: Callable[..., KernelType], *keys: Hashable
) -> Callable[[Generator], Generator]:
    """Add the decorated code generator to the language, under its own name unless `keys` are given."""

    def define(generate: Generator) -> Generator:
        first, *others = keys or (generate.__name__,)
        entry = Intrinsic(str(getattr(first, "__name__", first)), result, generate)
        INTRINSICS.update(dict.fromkeys((first, *others), entry))
        return generate

    return define


def nothing(*_: TypedValue) -> KernelType:
    """The typing rule of an intrinsic that has no result."""
    return NO_RESULT


def widest(*operands: TypedValue) -> int:
    return max(operand.lanes for operand in operands)
