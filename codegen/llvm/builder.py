"""Operators and structured control flow over llvmlite's builder, for intrinsics and for the driver."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

BIT, BYTE, INT32, WORD = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, DOUBLE, VOID = ir.FloatType(), ir.DoubleType(), ir.VoidType()


def element_type(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, ir.VectorType) else kind


def with_element(kind: ir.Type, element: ir.Type) -> ir.Type:
    """The type with as many lanes as `kind`, each an `element`."""
    return ir.VectorType(element, kind.count) if isinstance(kind, ir.VectorType) else element


def type_suffix(kind: ir.Type) -> str:
    """The suffix for a type in the name of an overloaded LLVM intrinsic."""
    lanes = f"v{kind.count}" if isinstance(kind, ir.VectorType) else ""
    return lanes + str(element_type(kind).intrinsic_name)


def constant(kind: ir.Type, number: float) -> ir.Value:
    """`number` in every lane."""
    scalar = ir.Constant(element_type(kind), number)
    if not isinstance(kind, ir.VectorType):
        return scalar
    # llvmlite would print every lane, which is slow both to print and to parse.
    vector = ir.FormattedConstant(element_type(kind), f"splat ({scalar})")
    vector.type = kind
    return vector


def call_named(builder: ir.IRBuilder, name: str, result: ir.Type, arguments: Sequence[ir.Value]) -> ir.Value:
    """Call an LLVM intrinsic or an external function, declaring it on first use."""
    module = builder.module
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)


class Value:
    """A scalar or vector of floats or signed integers. Python numbers beside it take its type.

    Addresses are 64-bit words. `//` and `%` truncate as in C, and `>>` keeps the sign. `==` builds a comparison.
    """

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw = builder, raw

    @property
    def type(self) -> ir.Type:
        return self.raw.type

    @property
    def is_float(self) -> bool:
        return not isinstance(element_type(self.type), ir.IntType)

    def like(self, other: Value | float) -> Value:
        """`other`, as a constant of this type if it is a number."""
        return other if isinstance(other, Value) else Value(self.builder, constant(self.type, other))

    def instruction(self, name: str, *others: Value | float) -> Value:
        """The builder's method `name` on this value and others of its type."""
        return Value(self.builder, getattr(self.builder, name)(self.raw, *(self.like(each).raw for each in others)))

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """`llvm.NAME` on this value and others of its type."""
        arguments = [self.raw, *(self.like(each).raw for each in others)]
        full_name = f"llvm.{name}.{type_suffix(self.type)}"
        return Value(self.builder, call_named(self.builder, full_name, self.type, arguments))

    def convert(self, name: str, element: ir.Type) -> Value:
        """The conversion `name` (sext, bitcast, fptrunc, ...) of each lane."""
        return Value(self.builder, getattr(self.builder, name)(self.raw, with_element(self.type, element)))

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """`chosen` where this condition holds. If both are numbers, they are words."""
        typed = [each for each in (chosen, otherwise) if isinstance(each, Value)]
        model = typed[0] if typed else Value(self.builder, constant(with_element(self.type, WORD), 0))
        return Value(self.builder, self.builder.select(self.raw, model.like(chosen).raw, model.like(otherwise).raw))

    def _arithmetic(self, name: str, other: Value | float) -> Value:
        return self.instruction("f" + name if self.is_float else name, other)

    def _compare(self, relation: str, other: Any) -> Value:
        floats = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        compare = floats if self.is_float else self.builder.icmp_signed
        return Value(self.builder, compare(relation, self.raw, self.like(other).raw))

    def __add__(self, other: Value | float) -> Value:
        return self._arithmetic("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.instruction("fdiv", other)

    def __radd__(self, other: float) -> Value:
        return self + other

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Value | int) -> Value:
        return self.instruction("sdiv", other)

    def __mod__(self, other: Value | int) -> Value:
        return self.instruction("srem", other)

    def __neg__(self) -> Value:
        return self.instruction("fneg") if self.is_float else 0 - self

    def __and__(self, other: Value | int) -> Value:
        return self.instruction("and_", other)

    def __or__(self, other: Value | int) -> Value:
        return self.instruction("or_", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.instruction("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, other: Value | int) -> Value:
        return self.instruction("shl", other)

    def __rshift__(self, other: Value | int) -> Value:
        return self.instruction("ashr", other)

    def __lt__(self, other: Value | float) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Value | float) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Value | float) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Value | float) -> Value:
        return self._compare(">=", other)

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return self._compare("!=", other)

    def __bool__(self) -> bool:
        raise TypeError("a native value has no truth value while its code is being built; use `when` or `select`")

    def pointer(self, kind: ir.Type) -> ir.Value:
        """This address as a pointer to `kind`."""
        return self.builder.inttoptr(self.raw, kind.as_pointer())

    def load(self, kind: ir.Type = WORD) -> Value:
        return Value(self.builder, self.builder.load(self.pointer(kind)))

    def store(self, value: Value | int) -> None:
        raw = self.like(value).raw
        self.builder.store(raw, self.pointer(raw.type))

    def __getitem__(self, index: Value | int) -> Value:
        """Word `index` of the array at this address."""
        return (self + index * 8).load()

    def __setitem__(self, index: Value | int, value: Value | int) -> None:
        (self + index * 8).store(value)


class Procedure:
    """A C function under construction. It takes words and returns a word, by default 0."""

    def __init__(self, module: ir.Module, name: str, arity: int, exported: bool = True) -> None:
        self.function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), name)
        self.function.attributes.add("nounwind")
        if not exported:
            self.function.linkage = "internal"
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.arguments = [Value(self.builder, argument) for argument in self.function.args]

    def __enter__(self) -> Procedure:
        return self

    def __exit__(self, *_: object) -> None:
        if not self.builder.block.is_terminated:
            self.leave(0)

    def word(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self.builder, WORD(int(value)))

    def leave(self, result: Value | int) -> None:
        self.builder.ret(self.word(result).raw)

    def address_of(self, other: Procedure) -> Value:
        return Value(self.builder, self.builder.ptrtoint(other.function, WORD))

    def call(self, callee: str | Value | Procedure, *arguments: Value | int, result: ir.Type = WORD) -> Value:
        """Call a symbol, the function at an address, or another procedure."""
        raw = [self.word(argument).raw for argument in arguments]
        if isinstance(callee, Value):
            kind = ir.FunctionType(result, [each.type for each in raw])
            return Value(self.builder, self.builder.call(callee.pointer(kind), raw))
        name = callee if isinstance(callee, str) else callee.function.name
        return Value(self.builder, call_named(self.builder, name, result, raw))

    @contextmanager
    def when(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        with self.builder.if_then(condition.raw, likely):
            yield

    @contextmanager
    def count(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A loop that counts upwards."""
        builder, first, before = self.builder, self.word(start), self.builder.block
        test, body, after = (self.function.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        counter = Value(builder, builder.phi(WORD))
        counter.raw.add_incoming(first.raw, before)
        builder.cbranch((counter < stop).raw, body, after)
        builder.position_at_end(body)
        yield counter
        counter.raw.add_incoming((counter + step).raw, builder.block)
        builder.branch(test)
        builder.position_at_end(after)
