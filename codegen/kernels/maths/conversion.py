"""The types that dtypes have in registers, and conversions between them."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ....runtime.values.dtypes import DTYPES, OPERAND_DTYPES, DType, itemsize_of, kind_of
from ...llvm.builder import BIT, DOUBLE, FLOAT, INT32, Value, element_type

_REGISTER_TYPES = {"bool": BIT, "float32": FLOAT, "float64": DOUBLE}  # of all but the integers
_REGISTER_TYPES |= {"bfloat16": ir.IntType(16), "wide_bfloat16": FLOAT}


def register_type(dtype: str) -> ir.Type:
    """The type of one element in a register. A bool is one bit there."""
    if kind_of(dtype) in "iu":
        return ir.IntType(8 * itemsize_of(dtype))
    if dtype not in _REGISTER_TYPES:
        raise NotImplementedError(f"kernels have no register type for {dtype}")
    return _REGISTER_TYPES[dtype]


def cast(value: Value, source: str, destination: str) -> Value:
    """Convert as `astype` does, except that a float outside an integer type saturates and NaN gives 0."""
    if source == destination:
        return value
    if source == "bfloat16":
        return cast((value.convert("zext", INT32) << 16).convert("bitcast", FLOAT), "float32", destination)
    if source == "wide_bfloat16":
        return cast(value, "float32", destination)
    if destination in OPERAND_DTYPES:
        bits = _rounded_to_bfloat16(cast(value, source, "float32"))
        if destination == "bfloat16":
            return (bits >> 16).convert("trunc", register_type(destination))
        return (bits & -0x10000).convert("bitcast", FLOAT)
    old, new = DTYPES[source], DTYPES[destination]
    element = register_type(destination)
    if element == element_type(value.type):
        return value
    if new.kind == "b":
        return value != 0
    widens = new.itemsize >= old.itemsize
    if old.kind == "f":
        return value.convert("fpext" if widens else "fptrunc", element) if new.kind == "f" else _saturate(value, new)
    if new.kind == "f":
        return value.convert("sitofp" if old.kind == "i" else "uitofp", element)
    return value.convert(("sext" if old.kind == "i" else "zext") if widens else "trunc", element)


def _rounded_to_bfloat16(x: Value) -> Value:
    """32 bits whose upper half is the nearest bfloat16, with ties to even. A NaN must not carry into its sign."""
    bits = x.convert("bitcast", INT32)
    return (x != x).select(0x7FC00000, bits + 0x7FFF + ((bits >> 16) & 1))


def _saturate(x: Value, dtype: DType) -> Value:
    # LLVM's saturating intrinsics are expanded lane by lane on x86. Both bounds are exact as floats.
    limits = np.iinfo(dtype.storage)
    low, beyond = float(limits.min), float(limits.max + 1)
    inside = (x < beyond).select((x < low).select(low, x), 0)
    whole = inside.convert("fptosi" if dtype.kind == "i" else "fptoui", register_type(dtype.name))
    return (x >= beyond).select(limits.max, whole)
