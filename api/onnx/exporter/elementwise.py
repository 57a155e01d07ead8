"""Scalar functions in ONNX: by an operator of their own, or in terms of those that have one."""

from __future__ import annotations

from ...dsl import tensor as T
from ...dsl.primitives import Cast, Elementwise
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import is_float, kind_of
from . import floats, integers
from .writer import GraphWriter, Operand

_NAMED_ALIKE = "abs add ceil cos cosh div erf exp floor log mul neg pow relu sign sin sinh sqrt sub tan tanh"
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


def elementwise(writer: GraphWriter, op: Elementwise, node: TensorVariable) -> Operand | None:
    operands, name, dtype = node.inputs, op.name, node.inputs[-1].dtype
    if dtype == "bool" and name in _LOGIC:
        return writer.add(_LOGIC[name], *operands)
    if name == "neq":
        return ~T.eq(*operands)
    if is_float(dtype):
        if formula := floats.FORMULAS.get(name) or (dtype == "float64" and floats.FLOAT64_FORMULAS.get(name)):
            return formula(*operands)
        if dtype == "float64" and name in ("cos", "sin"):
            return floats.sine_or_cosine(writer, name, *operands)
        if name in ("floordiv", "mod"):
            x, y = operands
            return floats.divided(name, x, y, writer.variable(writer.add("Mod", x, y, fmod=1), node))
    elif name == "pow":
        return integers.power(writer, *operands)
    elif name in ("shift_left", "shift_right"):
        return integers.shifted(writer, name, *operands)
    elif dtype not in WIDE or (dtype == "uint64" and name in ("neg", "where")):
        conditions = int(name == "where")
        return T.cast(op(*operands[:conditions], *(T.cast(x, "int64") for x in operands[conditions:])), node.dtype)
    elif name in ("floordiv", "mod"):
        return integers.divided(writer, name, *operands)
    return writer.add(_OPERATORS[name], *operands) if name in _OPERATORS else None


def cast(writer: GraphWriter, op: Cast, node: TensorVariable) -> Operand:
    (x,) = node.inputs
    if is_float(x.dtype) and kind_of(op.dtype) in "iu":
        return floats.saturated(x, op.dtype, lambda inside: writer.variable(writer.cast(inside, op.dtype), node))
    return writer.cast(x, op.dtype)
