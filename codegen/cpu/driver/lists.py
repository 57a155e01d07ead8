"""Reads arguments that come as nested lists of Python numbers, several times as fast as NumPy does."""

from __future__ import annotations

from llvmlite import ir

from ....runtime.cpu.records import Api
from ...llvm.builder import DOUBLE, INT32, Value
from ...target import Target
from .builder import FunctionBuilder, StackVariable
from .cpython import api, list_items, list_length, python, scalar_address, type_of

FLOAT32_WHOLE = 1 << 24  # float32 holds every whole number up to this
MAX_RANK = 8  # the extents lie in a fixed array on the stack; NumPy converts deeper lists


def measure(code: FunctionBuilder, given: Value, rank: Value, most: int) -> Value:
    """The address of a list's extents, from its first items. The caller returns 0 if it is empty or over `most`."""
    extents, inner, count = code.stack(MAX_RANK), StackVariable(code, given), StackVariable(code, 1)
    code.leave_if(rank > MAX_RANK)
    with code.count(0, rank) as axis:
        code.leave_if(type_of(inner.get()) != api(code, Api.LIST_TYPE))
        extents[axis] = list_length(inner.get())
        count.set(count.get() * extents[axis])
        code.leave_if((count.get() == 0) | (count.get() > most))
        inner.set(list_items(inner.get())[0])
    return extents


def unpacking(module: ir.Module, target: Target) -> FunctionBuilder:
    """`unpack(list, rank, extents, as_floats, out)` writes float64 or int64, and returns where they end.

    It returns 0 if the list has another shape, or holds anything that NumPy must convert.
    """
    with FunctionBuilder(module, target, "unpack", 5, inline=False) as code:
        given, rank, extents, as_floats, out = code.arguments
        code.leave_if(type_of(given) != api(code, Api.LIST_TYPE))
        code.leave_if(list_length(given) != extents[0])
        items, length = list_items(given), list_length(given)
        with code.when(rank > 1):
            end = StackVariable(code, out)
            with code.count(0, length) as index:
                end.set(code.call(code, items[index], rank - 1, extents + 8, as_floats, end.get()))
                code.leave_if(end.get() == 0)
            code.leave(end.get())
        float_type = (as_floats != 0).select(api(code, Api.FLOAT_TYPE), 0)
        with code.count(0, length) as index:
            item = items[index]
            with code.builder.if_else((type_of(item) == float_type).raw, likely=True) as (is_float, otherwise):
                with is_float:
                    out[index] = scalar_address(item).load()
                with otherwise:
                    code.leave_if(type_of(item) != api(code, Api.INT_TYPE))
                    store_int(code, item, as_floats != 0, out + 8 * index)
        code.leave(out + 8 * length)
    return code


def store_int(code: FunctionBuilder, given: Value, as_float: Value, address: Value) -> None:
    """Store a Python int as an int64 or a float64. The caller returns 0 if a value might be lost."""
    overflow = code.stack(1)
    value = python(code, Api.PyLong_AsLongLongAndOverflow, given, overflow)
    code.leave_if(overflow.load(INT32) != 0)
    address.store(value)
    with code.when(as_float):
        code.leave_if((value > FLOAT32_WHOLE) | (value < -FLOAT32_WHOLE))
        address.store(value.convert("sitofp", DOUBLE))
