"""The kernel language's types, and the table of its functions and operators."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba.core import datamodel, types
from numba.core.types.misc import unliteral

from ..llvm.builder import BYTE, INT32, WORD, Value, constant
from ..target import Target
from .maths import register_type

POINTER = BYTE.as_pointer()
Generator = TypeVar("Generator", bound=Callable[..., Any])


class KernelType(types.Type):
    """A Numba type of ours, which is one LLVM value. Numba tells types apart by name."""

    def __init__(self, name: str, llvm: ir.Type, dtype: str = "", lanes: int = 1) -> None:
        super().__init__(name)
        self.llvm, self.dtype, self.lanes = llvm, dtype, lanes


class Vector(KernelType):
    def __init__(self, dtype: str, lanes: int) -> None:
        super().__init__(f"{dtype} x {lanes}", with_lanes(register_type(dtype), lanes), dtype, lanes)


class Pointer(KernelType):
    def __init__(self, dtype: str) -> None:
        super().__init__(f"pointer to {dtype}", POINTER, dtype)


class Tile(KernelType):
    """Accumulators that words change in place. They lie on the stack until LLVM moves them into registers."""

    def __init__(self, dtype: str, rows: int, vectors: int, lanes: int) -> None:
        super().__init__(f"tile of {rows} x {vectors} x {lanes} {dtype}", POINTER, dtype, lanes)
        self.rows, self.vectors = rows, vectors


class Counter(KernelType):
    """A `range`: where its next value lies, its stop and its step."""

    def __init__(self) -> None:
        super().__init__("counter", ir.LiteralStructType([POINTER, WORD, WORD]))


for _kind in (Vector, Pointer, Tile, Counter):
    datamodel.register_default(_kind)(lambda manager, kind: datamodel.models.PrimitiveModel(manager, kind, kind.llvm))


def with_lanes(element: ir.Type, lanes: int) -> ir.Type:
    return element if lanes == 1 else ir.VectorType(element, lanes)


def vector(dtype: str, lanes: int = 1) -> types.Type:
    """The type of `lanes` numbers. One int64 or bool is Numba's own, so that it can count loops and choose branches."""
    return {("int64", 1): types.int64, ("bool", 1): types.boolean}.get((dtype, lanes)) or Vector(dtype, lanes)


def memory_type(dtype: str) -> ir.Type:
    return BYTE if dtype == "bool" else register_type(dtype)


@dataclass(frozen=True)
class TypedValue:
    """An argument of a word: its Numba type and, once code is being generated, its LLVM value."""

    kind: Any
    raw: Any = None

    @property
    def dtype(self) -> str:
        return {types.int64: "int64", types.boolean: "bool"}.get(unliteral(self.kind)) or str(self.kind.dtype)

    @property
    def lanes(self) -> int:
        return int(getattr(self.kind, "lanes", 1))

    @property
    def literal(self) -> int | None:
        return int(self.kind.literal_value) if isinstance(self.kind, types.IntegerLiteral) else None

    @property
    def number(self) -> int:
        """The value of an argument that must be a literal."""
        return int(self.kind.literal_value)


@dataclass(frozen=True)
class Site:
    """The place in a kernel where a word's code goes."""

    builder: ir.IRBuilder
    target: Target

    def value(self, operand: TypedValue, lanes: int = 1) -> Value:
        """An operand as a vector of at least `lanes`: a single number stands for itself in every lane."""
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
        place = INT32(number) if isinstance(number, int) else number
        return Value(self.builder, self.builder.extract_element(value.raw, place))

    def shuffle(self, first: Value, second: Value, places: list[int]) -> Value:
        order = ir.VectorType(INT32, len(places))(places)
        return Value(self.builder, self.builder.shuffle_vector(first.raw, second.raw, order))

    def moved(self, pointer: TypedValue, offset: Value | int) -> TypedValue:
        step = offset.raw if isinstance(offset, Value) else WORD(offset)
        return TypedValue(pointer.kind, self.builder.gep(pointer.raw, [step], source_etype=memory_type(pointer.dtype)))

    def stack(self, kind: ir.Type) -> ir.Value:
        """The address of a place on the stack, made once for the whole kernel."""
        with self.builder.goto_entry_block():
            place = self.builder.alloca(kind)
            place.align = self.target.isa.vector_bytes
            return self.builder.bitcast(place, POINTER)

    def put(self, address: ir.Value, raw: ir.Value, alignment: int | None = None) -> ir.Value:
        return self.builder.store(raw, self.builder.bitcast(address, raw.type.as_pointer()), alignment)


class Intrinsic(types.Dummy, types.Callable):
    """A function of the language, and its own Numba type. `result` types a call, and `generate` makes its code."""

    def __init__(self, name: str, result: Callable[..., Any], generate: Callable[..., Any]) -> None:
        super().__init__(f"forno word {name}")
        self.result, self.generate = result, generate
        self.dtype = name.rstrip("_")  # of a cast, which also stands for its dtype

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        return self.result(*map(TypedValue, args))(*args)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return self


datamodel.register_default(Intrinsic)(datamodel.models.OpaqueModel)

INTRINSICS: dict[Hashable, Intrinsic] = {}  # by name, and by the operator or builtin that spells it


def intrinsic(result: Callable[..., Any], *spellings: Hashable) -> Callable[[Generator], Generator]:
    """Add the decorated generator to the language, under its own name unless `spellings` are given."""

    def define(generate: Generator) -> Generator:
        first, *others = spellings or (generate.__name__,)
        entry = Intrinsic(str(getattr(first, "__name__", first)), result, generate)
        INTRINSICS.update(dict.fromkeys((first, *others), entry))
        return generate

    return define


def nothing(*_: TypedValue) -> Any:
    return types.none


def widest(*operands: TypedValue) -> int:
    return max(operand.lanes for operand in operands)


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize
