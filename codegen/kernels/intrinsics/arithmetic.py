"""Intrinsics that compute on scalars and vectors. A scalar is broadcast to the lanes of a vector beside it."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from ....dsl.primitives import SCALAR_OPS
from ....runtime.values.dtypes import DTYPES, OPERAND_DTYPES, is_float
from ...llvm.builder import BIT, WORD, Value, constant
from .. import maths
from ..names import COMBINERS, intrinsic_name
from ..types import Pointer, Site, TypedValue, intrinsic, vector, widest

OPERATORS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "floordiv": operator.floordiv,
    "neg": operator.neg,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "neq": operator.ne,
}


def _scalar_op_type(name: str, *operands: TypedValue) -> Any:
    if isinstance(operands[0].kind, Pointer):
        return operands[0].kind
    return vector("bool" if SCALAR_OPS[name].predicate else operands[-1].dtype, widest(*operands))


def _scalar_op(name: str, site: Site, *operands: TypedValue) -> Any:
    if isinstance(operands[0].kind, Pointer):
        offset = site.value(operands[1])
        return site.moved(operands[0], offset if name == "add" else -offset)
    values = [site.value(operand, widest(*operands)) for operand in operands]
    divisor = operands[-1].literal or 0
    if name == "floordiv" and divisor > 0 and divisor.bit_count() == 1:
        return values[0] >> (divisor.bit_length() - 1)
    return maths.apply(name, operands[-1].dtype, values, site.target)


def _cast_type(dtype: str, x: TypedValue) -> Any:
    return vector(dtype, x.lanes)


def _cast(dtype: str, site: Site, x: TypedValue) -> Value:
    return maths.cast(site.value(x), x.dtype, dtype)


def _across(combiner: str, site: Site, x: TypedValue) -> Value:
    """A horizontal reduction, which combines the two halves of the vector until one lane is left."""
    value, lanes = site.value(x), x.lanes
    while (lanes := lanes // 2) > 0:
        halves = [site.shuffle(value, value, list(range(start, start + lanes))) for start in (0, lanes)]
        value = maths.apply(combiner, x.dtype, halves if lanes > 1 else [site.lane(h, 0) for h in halves], site.target)
    return value


def _limit(upper: bool, site: Site, dtype: TypedValue) -> Any:
    """The highest or lowest value of a dtype."""
    if is_float(dtype.dtype):
        limit = math.inf if upper else -math.inf
    else:
        limit = int(upper) if dtype.dtype == "bool" else getattr(np.iinfo(dtype.dtype), "max" if upper else "min")
    return Value(site.builder, constant(maths.register_type(dtype.dtype), limit))


def _one_number(x: TypedValue) -> Any:
    return vector(x.dtype)


for _name in SCALAR_OPS:
    _keys = (intrinsic_name(_name), *([OPERATORS[_name]] if _name in OPERATORS else []))
    intrinsic(partial(_scalar_op_type, _name), *_keys)(partial(_scalar_op, _name))
for _name in (*DTYPES, *OPERAND_DTYPES):
    intrinsic(partial(_cast_type, _name), intrinsic_name(_name))(partial(_cast, _name))
for _name in COMBINERS.values():
    intrinsic(_one_number, f"{_name}_lanes")(partial(_across, _name))
intrinsic(_one_number, "highest")(partial(_limit, True))
intrinsic(_one_number, "lowest")(partial(_limit, False))


@intrinsic(lambda lanes: vector("int64", lanes.number))
def ramp(site: Site, lanes: TypedValue) -> Value:
    """The vector 0, 1, 2, and so on."""
    return site.ramp(lanes.number)


@intrinsic(lambda x, lanes: vector(x.dtype, lanes.number))
def splat(site: Site, x: TypedValue, lanes: TypedValue) -> Value:
    return site.value(x, lanes.number)


@intrinsic(lambda count, x, otherwise: vector(x.dtype, widest(x, otherwise)))
def first_lanes(site: Site, count: TypedValue, x: TypedValue, otherwise: TypedValue) -> Value:
    lanes = widest(x, otherwise)
    return site.mask(count, lanes).select(site.value(x, lanes), site.value(otherwise, lanes))


@intrinsic(lambda x, count=None: vector("int64"))
def lane_bits(site: Site, x: TypedValue, count: TypedValue | None = None) -> Value:
    """A word whose bit n is lane n of a condition, for the first `count` of fewer than 64 lanes."""
    holds = site.value(x) & site.mask(count, x.lanes) if count else site.value(x)
    return Value(site.builder, site.builder.zext(site.builder.bitcast(holds.raw, ir.IntType(x.lanes)), WORD))


@intrinsic(_one_number)
def trailing_zeros(site: Site, x: TypedValue) -> Value:
    """The position of the lowest set bit of a word that is not 0."""
    return Value(site.builder, site.builder.cttz(site.value(x).raw, BIT(1)))


@intrinsic(lambda *operands: vector(operands[0].dtype, widest(*operands)))
def multiply_add(site: Site, *operands: TypedValue) -> Value:
    return fused(site, *(site.value(operand, widest(*operands)) for operand in operands))


def fused(site: Site, a: Value, b: Value, total: Value) -> Value:
    """a * b + total, rounded once where the CPU can. Only sums of products use it, so no value has two roundings."""
    return a.intrinsic("fma", b, total) if a.is_float and site.target.isa.has_fma else a * b + total
