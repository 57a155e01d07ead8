"""Intrinsics for a thread's position in the grid, and for synchronising threads."""

from __future__ import annotations

import operator
from functools import reduce

from llvmlite import binding, ir

from ....runtime.values.dtypes import is_float, itemsize_of
from ...kernels.types import INTRINSICS, Counter, Site, TypedValue, intrinsic, nothing, vector
from ...llvm.builder import INT32, VOID, WORD, Value, call_named

UNROLLED = "forno.unrolled"  # marks the instruction after which a loop begins that must be fully unrolled


def special(site: Site, register: str) -> Value:
    return Value(site.builder, call_named(site.builder, f"llvm.nvvm.read.ptx.sreg.{register}", INT32, []))


@intrinsic(lambda: vector("int64"))
def thread_number(site: Site) -> Value:
    return special(site, "tid.x").convert("zext", WORD)


@intrinsic(lambda: vector("int64"))
def block_number(site: Site) -> Value:
    return special(site, "ctaid.x").convert("zext", WORD)


@intrinsic(lambda top, bottom: vector("int64"))
def quotient(site: Site, top: TypedValue, bottom: TypedValue) -> Value:
    """Unsigned division. A divisor of 0, which only an empty loop has, counts as 1."""
    return site.value(top).instruction("udiv", site.value(bottom).intrinsic("umax", 1))


@intrinsic(lambda top, bottom: vector("int64"))
def short_quotient(site: Site, top: TypedValue, bottom: TypedValue) -> Value:
    """`quotient` of numbers below 2**32, which takes a fraction of the instructions."""
    dividend, divisor = (site.value(each).convert("trunc", INT32) for each in (top, bottom))
    return dividend.instruction("udiv", divisor.intrinsic("umax", 1)).convert("zext", WORD)


@intrinsic(lambda count: vector("int64"))
def longest(site: Site, count: TypedValue) -> Value:
    """The trip count of a loop in which each thread has its own `count`. On a GPU, a thread just leaves it early."""
    return site.value(count)


@intrinsic(lambda condition: vector("bool"))
def uniform(site: Site, condition: TypedValue) -> Value:
    """A condition on which all threads agree, so that a branch on it may hold barriers. The emulator checks that."""
    return site.value(condition)


@intrinsic(lambda count: Counter())
def unrolled(site: Site, count: TypedValue) -> Value:
    """`range`, for a loop that is fully unrolled, so that arrays indexed by it stay in registers."""
    counter: Value = INTRINSICS[range].generate(site, count)
    counter.raw.set_metadata(UNROLLED, site.builder.module.add_metadata([]))
    return counter


@intrinsic(nothing)
def barrier(site: Site) -> None:
    """Wait for the block's other threads, and see what they have written."""
    if binding.llvm_version_info >= (21,):  # which replaced the older intrinsic; both become `bar.sync 0`
        call_named(site.builder, "llvm.nvvm.barrier.cta.sync.aligned.all", VOID, [INT32(0)])
    else:
        call_named(site.builder, "llvm.nvvm.barrier0", VOID, [])


@intrinsic(lambda x, distance: x.kind)
def exchange(site: Site, x: TypedValue, distance: TypedValue) -> Value:
    """`x` as it is in the thread of this warp whose number differs in the bits of `distance`."""
    value = site.value(x)
    width = 8 * itemsize_of(x.dtype) if is_float(x.dtype) else value.type.width
    bits, pieces = value.convert("bitcast", ir.IntType(width)).convert("zext", WORD), []
    for shift in range(0, width, 32):
        arguments = [INT32(-1), (bits >> shift).convert("trunc", INT32).raw, INT32(distance.number), INT32(31)]
        piece = Value(site.builder, call_named(site.builder, "llvm.nvvm.shfl.sync.bfly.i32", INT32, arguments))
        pieces.append(piece.convert("zext", WORD) << shift)
    return reduce(operator.or_, pieces).convert("trunc", ir.IntType(width)).convert("bitcast", value.type)
