"""The types that dtypes have in registers, and conversions between them."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from ....runtime.values.dtypes import itemsize_of
from ...llvm.builder import BIT, DOUBLE, FLOAT, Value, element_type


def register_type(dtype: str) -> ir.Type:
    """The type of one element in a register. A bool is one bit there."""
    return {"bool": BIT, "float32": FLOAT, "float64": DOUBLE}.get(dtype) or ir.IntType(8 * itemsize_of(dtype))


def cast(value: Value, source: str, destination: str) -> Value:
    """Convert as `astype` does, except that a float outside an integer type saturates and NaN gives 0."""
    old, new = np.dtype(source), np.dtype(destination)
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


def _saturate(x: Value, dtype: np.dtype[np.integer]) -> Value:
    # LLVM's saturating intrinsics are expanded lane by lane on x86. Both bounds are exact as floats.
    limits = np.iinfo(dtype)
    low, beyond = float(limits.min), float(limits.max + 1)
    inside = (x < beyond).select((x < low).select(low, x), 0)
    whole = inside.convert("fptosi" if dtype.kind == "i" else "fptoui", register_type(dtype.name))
    return (x >= beyond).select(limits.max, whole)
