"""Integer arithmetic that wraps and never traps, as forno's does. ONNX leaves overflow and a zero divisor undefined."""

from __future__ import annotations

import numpy as np

from ...dsl import tensor as T
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import kind_of
from .floats import number
from .writer import GraphWriter


def divided(writer: GraphWriter, name: str, x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """ "floordiv" or "mod". A divisor of 0 gives 0, and one of -1 would trap on the least integer."""
    is_signed, known = kind_of(x.dtype) == "i", writer.value(y)
    if known is None or not np.all(known > 0):
        is_small = T.eq(y, number(0, y)) | T.eq(y, number(-1 if is_signed else 0, y))
        x, y = T.switch(is_small, x * y, x), T.switch(is_small, number(1, y), y)
    if name == "mod":
        return writer.variable(writer.add("Mod", x, y), x + y)
    truncated = writer.variable(writer.add("Div", x, y), x + y)
    if not is_signed:
        return truncated
    return truncated - T.cast(T.neq(truncated * y, x) & ((x < 0) ^ (y < 0)), x.dtype)


def power(writer: GraphWriter, x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """By repeated squaring, since runtimes take an integer's power in floating point."""
    known, square, exponent = writer.value(y), T.cast(x, "int64"), T.cast(y, "int64")
    bits = np.iinfo(y.dtype).bits if known is None else int(known.max(initial=0)).bit_length()
    result = number(1, square)
    for bit in range(max(bits, 1)):
        mask = T.constant(np.int64(1) << bit, dtype="int64")
        result, square = T.switch(T.eq(exponent & mask, 0), result, result * square), square * square
    if kind_of(x.dtype) == "i":
        result = T.switch((y < 0) & T.neq(abs(x), 1), number(0, result), result)
    return T.cast(result, x.dtype)


def shifted(writer: GraphWriter, name: str, x: TensorVariable, y: TensorVariable) -> TensorVariable:
    """ONNX shifts only unsigned integers, and by less than their width in bits."""
    wide, count = T.cast(x, "int64"), T.cast(y, "int64")
    keeps_sign = name == "shift_right" and kind_of(x.dtype) == "i"
    fill = -T.cast(wide < 0, "int64") if keeps_sign else number(0, wide)
    operands = T.cast(wide ^ fill, "uint64"), T.cast(count & 63, "uint64")
    moved = writer.add("BitShift", *operands, direction=name.removeprefix("shift_").upper())
    result = writer.variable(writer.cast(moved, "int64"), wide + count)
    return T.cast(T.switch((count >= 0) & (count < 64), result ^ fill, fill), x.dtype)
