"""Internal functions of a module, which hold the maths that is long or needs control flow."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from ...llvm.builder import DOUBLE, FLOAT, WORD, Procedure, Value, call_named, element_type, type_suffix


class Subroutine(Procedure):
    """An internal function under construction, whose arguments and result have one type."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self.builder, argument) for argument in function.args]


def call_routine(name: str, body: Callable[[Subroutine], Value], *operands: Value, inline: bool = True) -> Value:
    """Call the routine `name`, whose body is built only once for each module and type."""
    builder, kind = operands[0].builder, operands[0].type
    symbol = f"forno.{name}.{type_suffix(kind)}"
    function = builder.module.globals.get(symbol)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(kind, [kind] * len(operands)), symbol)
        function.linkage = "internal"
        function.attributes.add("nounwind")
        function.attributes.add("alwaysinline" if inline else "noinline")
        routine = Subroutine(function)
        routine.leave(body(routine))
    return Value(builder, builder.call(function, [operand.raw for operand in operands]))


def libm(name: str, *operands: Value) -> Value:
    """The C library's function `name` on each lane."""
    kind = operands[0].type
    element = element_type(kind)
    if element not in (FLOAT, DOUBLE):
        raise NotImplementedError(f"the C library has no {name} for the LLVM type {element}; widen it to float32 first")
    symbol = name + "f" * (element == FLOAT)

    def call(routine: Subroutine, arguments: list[Value]) -> Value:
        result = routine.call(symbol, *arguments, result=element)
        # LLVM would otherwise rewrite a scalar call with a constant operand, and change its last bit.
        result.raw.callee.attributes.add("nobuiltin")
        return result

    def lane_by_lane(routine: Subroutine) -> Value:
        builder = routine.builder
        # libm's results for denormal arguments are wrong while the CPU takes those for zero.
        arguments = [(x == 0).select(x.like(0).intrinsic("copysign", x), x) for x in routine.arguments]
        if kind == element:
            return call(routine, arguments)
        copies = [Value(builder, builder.ptrtoint(builder.alloca(kind), WORD)) for _ in operands]
        for copy, argument in zip(copies, arguments, strict=True):
            copy.store(argument)
        size = 4 if element == FLOAT else 8
        with routine.count(0, kind.count * size, size) as offset:
            (copies[0] + offset).store(call(routine, [(copy + offset).load(element) for copy in copies]))
        return copies[0].load(kind)

    return call_routine(f"libm.{name}", lane_by_lane, *operands, inline=False)


def any_lane(condition: Value) -> Value:
    if not isinstance(condition.type, ir.VectorType):
        return condition
    name = f"llvm.vector.reduce.or.{type_suffix(condition.type)}"
    return Value(condition.builder, call_named(condition.builder, name, condition.type.element, [condition.raw]))


def with_libm(usual: Value, rare: Value, name: str, *operands: Value) -> Value:
    return except_where(usual, rare, lambda: libm(name, *operands))


def except_where(usual: Value, rare: Value, slow: Callable[[], Value]) -> Value:
    """`usual`, but the result of `slow` in the lanes that are `rare`. This branches, so it belongs inside a routine."""
    builder = usual.builder
    before = builder.block
    with builder.if_then(any_lane(rare).raw, likely=False):
        patched, last = rare.select(slow(), usual), builder.block
    merged = builder.phi(usual.type)
    merged.add_incoming(usual.raw, before)
    merged.add_incoming(patched.raw, last)
    return Value(builder, merged)
