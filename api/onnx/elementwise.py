"""Scalar functions in ONNX: by an operator of their own, or in terms of those that have one."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..dsl import tensor as T
from ..dsl.primitives import Elementwise
from ..dsl.types import KINDS
from ..dsl.variable import TensorVariable
from .writer import Operand, Writer

_NAMED_ALIKE = (
    "abs add ceil cos cosh div erf exp floor log mul neg pow relu sigmoid sign sin sinh softplus sqrt sub tan tanh"
)
_OPERATORS = {
    **{name: name.capitalize() for name in [*_NAMED_ALIKE.split(), "where"]},
    **{f"arc{name}": f"A{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{"and": "BitwiseAnd", "invert": "BitwiseNot", "or": "BitwiseOr", "xor": "BitwiseXor"},
    **{"eq": "Equal", "isinf": "IsInf", "isnan": "IsNaN", "le": "LessOrEqual", "lt": "Less"},
    **{"maximum": "Max", "minimum": "Min", "rint": "Round"},
}
_LOGIC = {"and": "And", "eq": "Equal", "invert": "Not", "maximum": "Or", "minimum": "And", "or": "Or", "xor": "Xor"}

# Runtimes have most operators for these alone, so narrower integers are widened on the way.
WIDE = ("float32", "float64", "int32", "int64", "uint64")


def _number(value: float, like: TensorVariable) -> TensorVariable:
    return T.constant(value, dtype=like.dtype)


def _expm1(x: TensorVariable) -> TensorVariable:
    """Dividing by the logarithm of the rounded exponential cancels its error."""
    rounded = T.exp(x)
    return T.switch(abs(x) > 1, rounded - 1, T.switch(T.eq(rounded, 1), x, (rounded - 1) * (x / T.log(rounded))))


def _log1p(x: TensorVariable) -> TensorVariable:
    rounded = 1 + x
    return T.switch(x > 1, T.log(rounded), T.switch(T.eq(rounded, 1), x, T.log(rounded) * (x / (rounded - 1))))


def _arctan2(y: TensorVariable, x: TensorVariable) -> TensorVariable:
    angle = T.arctan(T.switch(T.eq(y, 0), 0, y / x))
    return angle + T.switch(x < 0, T.switch(y < 0, _number(-math.pi, x), _number(math.pi, x)), 0)


_FORMULAS: dict[str, Callable[..., TensorVariable]] = {
    "arctan2": _arctan2,
    "erfc": lambda x: 1 - T.erf(x),
    "exp2": lambda x: _number(2, x) ** x,
    "expm1": _expm1,
    "log10": lambda x: T.log(x) / _number(math.log(10), x),
    "log1p": _log1p,
    "log2": lambda x: T.log(x) / _number(math.log(2), x),
    "neq": lambda x, y: ~T.eq(x, y),
    "shift_left": lambda x, y: x * _number(2, x) ** y,
    "shift_right": lambda x, y: x // _number(2, x) ** y,
    "trunc": lambda x: T.switch(x < 0, T.ceil(x), T.floor(x)),
}


def elementwise(writer: Writer, op: Elementwise, node: TensorVariable) -> Operand | None:
    operands, dtype = node.inputs, node.inputs[-1].dtype
    if dtype == "bool" and op.name in _LOGIC:
        return writer.add(_LOGIC[op.name], *operands)
    if dtype not in WIDE:
        conditions = int(op.name == "where")
        return T.cast(op(*operands[:conditions], *(T.cast(x, "int64") for x in operands[conditions:])), node.dtype)
    if op.name in _OPERATORS:
        return writer.add(_OPERATORS[op.name], *operands)
    if op.name in ("floordiv", "mod"):
        return (_float_division if KINDS[dtype] == "f" else _whole_division)(writer, op.name, *operands)
    return _FORMULAS[op.name](*operands) if op.name in _FORMULAS else None


def _whole_division(writer: Writer, name: str, x: TensorVariable, y: TensorVariable) -> str:
    """ONNX's division truncates, and leaves undefined what a zero divisor gives: 0, here."""
    if (known := writer.value(y)) is None or not np.all(known):
        x, y = T.switch(T.eq(y, 0), 0, x), T.switch(T.eq(y, 0), 1, y)
    remainder = writer.add("Mod", x, y)
    return remainder if name == "mod" else writer.add("Div", writer.add("Sub", x, remainder), y)


def _float_division(writer: Writer, name: str, x: TensorVariable, y: TensorVariable) -> TensorVariable:
    if name == "floordiv":
        return T.switch(T.eq(y, 0), x / y, Elementwise("rint")((x - x % y) / y))
    remainder = (x + y).type()
    writer.names[remainder] = writer.add("Mod", x, y, fmod=1)  # which has the sign of x
    return T.switch(T.neq(remainder, 0) & ((remainder < 0) ^ (y < 0)), remainder + y, remainder)
