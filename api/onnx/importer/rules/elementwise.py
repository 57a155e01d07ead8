"""Ops on one element of each operand."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Literal

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float, itemsize_of, kind_of
from ..context import Context, Rule
from ..dtypes import cast_to, dtype_of
from ..errors import Unsupported
from .broadcasting import broadcast


def _plain(function: Callable[..., Tensor]) -> Rule:
    return lambda context, *operands: function(*broadcast(context.sizes, *operands))


def _of_floats(function: Callable[[Tensor], Tensor]) -> Rule:
    """Some float functions also take integers, and give them back."""
    return lambda context, x: function(x) if is_float(x.dtype) else T.cast(function(T.cast(x, "float64")), x.dtype)


def divide(a: Tensor, b: Tensor) -> Tensor:
    """Among integers, the quotient is rounded towards 0."""
    if is_float(a.dtype):
        return T.true_div(a, b)
    floor = T.int_div(a, b)
    return floor if kind_of(a.dtype) == "u" else T.switch(T.neq(a < 0, b < 0), T.ceil_intdiv(a, b), floor)


def mod(context: Context, a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    """With `fmod`, the remainder has the sign of `a`."""
    a, b = broadcast(context.sizes, a, b)
    if not fmod:
        return T.mod(a, b)
    return T.copysign(T.mod(abs(a), abs(b)), a) if is_float(a.dtype) else T.sub(a, divide(a, b) * b)


def power(x: Tensor, y: Tensor) -> Tensor:
    """The result has the dtype of the base."""
    if is_float(x.dtype) or not is_float(y.dtype):
        return T.cast(T.pow(x, T.cast(y, x.dtype)), x.dtype)
    return T.cast(T.pow(T.cast(x, "float64"), y), x.dtype)


def shift(context: Context, x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return (T.left_shift if direction == "LEFT" else T.right_shift)(*broadcast(context.sizes, x, y))


def is_inf(context: Context, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return T.isinf(x) & T.switch(x > 0, bool(detect_positive), bool(detect_negative))


def clip(context: Context, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return T.clip(x, low, high)


def cast(context: Context, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The last two attributes concern only 8-bit floats."""
    return cast_to(x, to)


def cast_like(context: Context, x: Tensor, model: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return T.cast(x, model.dtype)


def bit_cast(context: Context, x: Tensor, *, to: int) -> Tensor:
    if {kind_of(x.dtype), kind_of(dtype := dtype_of(to))} - {"i", "u"} or itemsize_of(dtype) != itemsize_of(x.dtype):
        raise Unsupported("only integers of one width can be read as each other")
    return T.cast(x, dtype)


def leaky_relu(x: Tensor, slope: Tensor) -> Tensor:
    return T.switch(x > 0, x, slope * x)


def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return T.clip(x * T.cast(alpha, x.dtype) + T.cast(beta, x.dtype), 0, 1)


def selu(context: Context, x: Tensor, *, alpha: float = T.nnet.SELU_ALPHA, gamma: float = T.nnet.SELU_SCALE) -> Tensor:
    return T.mul(T.cast(gamma, x.dtype), T.nnet.elu(x, T.cast(alpha, x.dtype)))


_PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": T.abs, "Acos": T.arccos, "Acosh": T.arccosh, "Add": T.add, "And": T.and_, "Asin": T.arcsin,
    "Asinh": T.arcsinh, "Atan": T.arctan, "Atanh": T.arctanh, "BitwiseAnd": T.and_, "BitwiseNot": T.invert,
    "BitwiseOr": T.or_, "BitwiseXor": T.xor, "Ceil": T.ceil, "Cos": T.cos, "Cosh": T.cosh, "Div": divide,
    "Equal": T.eq, "Exp": T.exp, "Expm1": T.expm1, "Floor": T.floor, "Greater": T.gt, "GreaterOrEqual": T.ge,
    "IsNaN": T.isnan, "Less": T.lt, "LessOrEqual": T.le, "Log": T.log, "Log1p": T.log1p, "Max": T.largest,
    "Min": T.smallest, "Mul": T.mul, "Neg": T.neg, "Not": T.invert, "Or": T.or_, "Pow": power, "PRelu": leaky_relu,
    "Reciprocal": T.inv, "Round": T.rint, "Sigmoid": T.sigmoid, "Sign": T.sign, "Sin": T.sin, "Sinh": T.sinh,
    "Softplus": T.softplus, "Softsign": T.nnet.softsign, "Sqrt": T.sqrt, "Sub": T.sub, "Sum": T.add, "Tan": T.tan,
    "Tanh": T.tanh, "Where": T.switch, "Xor": T.xor,
    "Mean": lambda *parts: reduce(T.add, parts) / len(parts),
    "Relu": lambda x: T.nnet.relu(x) if is_float(x.dtype) else T.maximum(x, 0),
}  # fmt: skip

RULES: dict[str, Rule] = {op: _plain(function) for op, function in _PLAIN.items()} | {
    "BitCast": bit_cast,
    "BitShift": shift,
    "Cast": cast,
    "CastLike": cast_like,
    "Clip": clip,
    "Elu": lambda context, x, alpha=1.0: T.nnet.elu(x, T.cast(alpha, x.dtype)),
    "Erf": _of_floats(T.erf),
    "HardSigmoid": lambda context, x, alpha=0.2, beta=0.5: hard_sigmoid(x, alpha, beta),
    "Identity": lambda context, x: x,
    "IsInf": is_inf,
    "LeakyRelu": lambda context, x, alpha=0.01: leaky_relu(x, T.cast(alpha, x.dtype)),
    "Mod": mod,
    "Selu": selu,
}
