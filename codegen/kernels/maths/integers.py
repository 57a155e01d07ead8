"""Integer operations, defined for all the operands on which LLVM's instructions trap or yield poison."""

from __future__ import annotations

from ...llvm.builder import Value, element_type
from .routines import Subroutine, any_lane, call_routine


def unsigned_compare(relation: str, a: Value, b: Value | int) -> Value:
    return Value(a.builder, a.builder.icmp_unsigned(relation, a.raw, a.like(b).raw))


def unsigned_divide(instruction: str, a: Value, b: Value) -> Value:
    return (b == 0).select(0, a.instruction(instruction, (b == 0).select(1, b)))


def floor_divide(a: Value, b: Value) -> Value:
    trivial = (b == 0) | (b == -1)
    divisor = trivial.select(1, b)
    quotient = a // divisor
    return trivial.select(a * b, _rounded_up(a - quotient * divisor, b).select(quotient - 1, quotient))


def modulo(a: Value, b: Value) -> Value:
    remainder = a % ((b == 0) | (b == -1)).select(1, b)
    return _rounded_up(remainder, b).select(remainder + b, remainder)


def _rounded_up(remainder: Value, divisor: Value) -> Value:
    return (remainder != 0) & ((remainder ^ divisor) < 0)


def shift_in_zeros(instruction: str, a: Value, count: Value) -> Value:
    width = element_type(a.type).width
    return unsigned_compare("<", count, width).select(a.instruction(instruction, count & (width - 1)), 0)


def shift_in_sign(a: Value, count: Value) -> Value:
    return a >> count.intrinsic("umin", element_type(a.type).width - 1)


def signed_power(base: Value, exponent: Value) -> Value:
    """A negative exponent gives 0, unless the base is 1 or -1."""
    negative = exponent < 0
    power = unsigned_power(base, negative.select(exponent & 1, exponent))
    return (negative & (base != 1) & (base != -1)).select(0, power)


def unsigned_power(base: Value, exponent: Value) -> Value:
    return call_routine("power", _square_and_multiply, base, exponent)


def _square_and_multiply(routine: Subroutine) -> Value:
    builder, (base, exponent) = routine.builder, routine.arguments
    entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    power, square, bits = carried = [Value(builder, builder.phi(base.type)) for _ in range(3)]
    following = [((bits & 1) == 0).select(power, power * square), square * square, bits.instruction("lshr", 1)]
    for phi, first, later in zip(carried, (base.like(1), base, exponent), following, strict=True):
        phi.raw.add_incoming(first.raw, entry)
        phi.raw.add_incoming(later.raw, loop)
    builder.cbranch(any_lane(following[2] != 0).raw, loop, done)
    builder.position_at_end(done)
    return following[0]
