"""Internal functions of a module, which hold all that is long or needs control flow."""

from __future__ import annotations

from collections.abc import Callable

from llvmlite import ir

from ..builder import FLOAT, Procedure, Value, call_named, element_type, type_suffix


class Routine(Procedure):
    """An internal function under construction, whose arguments and result have one type."""

    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self.builder, argument) for argument in function.args]


def call_routine(name: str, body: Callable[[Routine], Value], *operands: Value, inline: bool = True) -> Value:
    """Call the routine `name`, whose body is built only once for each module and type."""
    builder, kind = operands[0].builder, operands[0].type
    symbol = f"forno.{name}.{type_suffix(kind)}"
    function = builder.module.globals.get(symbol)
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(kind, [kind] * len(operands)), symbol)
        function.linkage = "internal"
        function.attributes.add("nounwind")
        function.attributes.add("alwaysinline" if inline else "noinline")
        routine = Routine(function)
        routine.leave(body(routine))
    return Value(builder, builder.call(function, [operand.raw for operand in operands]))


def libm(name: str, *operands: Value) -> Value:
    """The C library's function `name` on each lane."""
    kind = operands[0].type
    element = element_type(kind)
    symbol = name + "f" * (element == FLOAT)

    def lane_by_lane(routine: Routine) -> Value:
        builder = routine.builder
        if kind == element:
            return Value(builder, call_named(builder, symbol, kind, routine.function.args))
        copies = [Value(builder, builder.ptrtoint(builder.alloca(kind), ir.IntType(64))) for _ in operands]
        for copy, argument in zip(copies, routine.arguments, strict=True):
            copy.store(argument)
        size = 4 if element == FLOAT else 8
        with routine.count(0, kind.count * size, size) as offset:
            lanes = [(copy + offset).load(element) for copy in copies]
            (copies[0] + offset).store(routine.call(symbol, *lanes, result=element))
        return copies[0].load(kind)

    # Even a scalar call stays out of line: LLVM would rewrite it for constant operands, and change its last bit.
    return call_routine(f"libm.{name}", lane_by_lane, *operands, inline=False)


def any_lane(condition: Value) -> Value:
    if not isinstance(condition.type, ir.VectorType):
        return condition
    name = f"llvm.vector.reduce.or.{type_suffix(condition.type)}"
    return Value(condition.builder, call_named(condition.builder, name, condition.type.element, [condition.raw]))


def with_libm(usual: Value, rare: Value, name: str, *operands: Value) -> Value:
    """`usual`, but libm's result in the lanes that are `rare`. This branches, so it belongs inside a routine."""
    builder = usual.builder
    before = builder.block
    with builder.if_then(any_lane(rare).raw, likely=False):
        mended, slow = rare.select(libm(name, *operands), usual), builder.block
    merged = builder.phi(usual.type)
    merged.add_incoming(usual.raw, before)
    merged.add_incoming(mended.raw, slow)
    return Value(builder, merged)
