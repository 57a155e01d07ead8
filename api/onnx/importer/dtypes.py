"""ONNX's element types as forno's dtypes. The 16-bit floats are held, and computed with, as float32."""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto, helper

from ...dsl import tensor as T
from ...dsl.primitives import ZeroGrad
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import DTYPES
from .errors import Unsupported


class _FloatFormat(NamedTuple):
    fraction_bits: int
    least_exponent: int  # of a normal number


_HALF_FORMATS: dict[int, _FloatFormat] = {
    TensorProto.FLOAT16: _FloatFormat(10, -14),
    TensorProto.BFLOAT16: _FloatFormat(7, -126),
}


def dtype_of(element_type: int) -> str:
    """The dtype that holds an ONNX element type."""
    if element_type in _HALF_FORMATS:
        return "float32"
    if element_type not in helper.get_all_tensor_dtypes():
        raise Unsupported(f"the dtype numbered {element_type} is not one that ONNX defines")
    if (name := helper.tensor_dtype_to_np_dtype(element_type).name) not in DTYPES:
        raise Unsupported(f"the dtype {TensorProto.DataType.Name(element_type).lower()} is not supported")
    return name


def cast_to(x: TensorVariable, element_type: int) -> TensorVariable:
    """`x` as an ONNX element type. A cast to a 16-bit float rounds as that type does, and has a slope of 1."""
    if element_type not in _HALF_FORMATS:
        return T.cast(x, dtype_of(element_type))
    fraction_bits, least_exponent = _HALF_FORMATS[element_type]
    wide = T.cast(x, "float64")
    value = ZeroGrad()(T.switch(T.isfinite(wide), wide, 0))
    # Where the logarithm's rounding gives the wrong exponent, the value is so near a power of 2 that it rounds to it.
    spacing = T.exp2(T.maximum(T.floor(T.log2(abs(value))), least_exponent) - fraction_bits)
    rounded = T.rint(value / spacing) * spacing
    overflows = abs(rounded) >= 2.0 ** (2 - least_exponent)
    return T.cast(wide - (value - T.switch(overflows, rounded * T.inf, rounded)), "float32")
