"""Elementwise functions. Operands are promoted to one dtype, and broadcast along the axes that are declared to."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.origin import located
from ..primitives import Elementwise, Identity, ZeroGrad
from ..promotion import Promotion, Use, promote
from ..types import KINDS
from ..variable import TensorVariable
from .operands import (
    Operand,
    aligned,
    as_tensor_variable,
    cast,
    constant,
    converted,
    floating,
    keeping_weakness,
    literal,
    promoted,
    weak_like,
)

__all__ = [
    "abs", "abs_", "absolute", "acos", "acosh", "add", "allclose", "and_", "arccos", "arccosh", "arcsin", "arcsinh",
    "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and", "bitwise_invert",
    "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "ceil", "ceil_intdiv",
    "clip", "copy", "copysign", "cos", "cosh", "deg2rad", "digamma", "divide", "eq", "equal", "erf", "erfc", "exp",
    "exp2", "expit", "expm1", "floor", "floor_div", "floor_divide", "gammaln", "ge", "greater", "greater_equal", "gt",
    "hypot", "int_div", "inv", "invert", "iround", "isclose", "isfinite", "isinf", "isnan", "largest", "le",
    "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not",
    "logical_or", "logical_xor", "lt", "maximum", "minimum", "mod", "mul", "multiply", "nan_to_num", "neg", "negative",
    "neq", "not_equal", "or_", "positive", "pow", "power", "psi", "rad2deg", "reciprocal", "remainder", "right_shift",
    "rint", "round", "sgn", "sigmoid", "sign", "signbit", "sin", "sinh", "smallest", "softplus", "sqr", "sqrt",
    "square", "sub", "subtract", "switch", "tan", "tanh", "tensor_copy", "tri_gamma", "true_div", "true_divide",
    "trunc", "xor",
]  # fmt: skip

Unary = Callable[[Operand], TensorVariable]
Binary = Callable[[Operand, Operand], TensorVariable]


def _apply(name: str, *operands: Operand, use: Use = "join", on_bool: str | None = None) -> TensorVariable:
    """A scalar op in the operands' promoted dtype. `on_bool` stands in for it if that is bool."""
    variables = [as_tensor_variable(x) for x in operands]
    promotion, rank = promote(variables, use), max(x.ndim for x in variables)
    op = Elementwise(on_bool if on_bool and promotion.dtype == "bool" else name)
    return op(*(converted(x, promotion, rank) for x in variables))


def _unary(name: str, use: Use = "floating") -> Unary:
    def function(x: Operand) -> TensorVariable:
        return _apply(name, x, use=use)

    function.__name__, function.__doc__ = name, f"The {name} of each element."
    return function


def _rounding(name: str) -> Unary:
    def function(x: Operand) -> TensorVariable:
        tensor = as_tensor_variable(x)
        return _apply(name, tensor, use="floating") if config.strict or KINDS[tensor.dtype] == "f" else tensor

    function.__name__, function.__doc__ = name, f"The {name} of each element. Integers stay as they are."
    return function


def _binary(name: str, use: Use = "join") -> Binary:
    def function(x: Operand, y: Operand) -> TensorVariable:
        return _apply(name, x, y, use=use)

    function.__name__, function.__doc__ = name, f"The {name} of each pair of elements."
    return function


def tanh(x: Operand) -> TensorVariable:
    """The hyperbolic tangent of each element.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        Values from -1 to 1, with the shape of `x`.

    Examples
    --------
    >>> T.tanh(np.array([-1.0, 0.0, 2.0])).eval().round(4)
    array([-0.7616,  0.    ,  0.964 ])
    """
    return _apply("tanh", x, use="floating")


def sigmoid(x: Operand) -> TensorVariable:
    """The logistic function of each element, `1 / (1 + exp(-x))`.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        Values from 0 to 1, with the shape of `x`.

    Examples
    --------
    >>> T.sigmoid(np.array([-1.0, 0.0, 2.0])).eval().round(4)
    array([0.2689, 0.5   , 0.8808])
    """
    return _apply("sigmoid", x, use="floating")


def softplus(x: Operand) -> TensorVariable:
    """A smooth ReLU, `log(1 + exp(x))`, computed so that large inputs do not overflow.

    Parameters
    ----------
    x : tensor or array
        The input, of any shape.

    Returns
    -------
    tensor
        Non-negative values, with the shape of `x`.

    Examples
    --------
    >>> T.softplus(np.array([0.0, 1000.0])).eval().round(4).tolist()
    [0.6931, 1000.0]
    """
    return _apply("softplus", x, use="floating")


sqrt: Unary = _unary("sqrt")
exp: Unary = _unary("exp")
expm1: Unary = _unary("expm1")
exp2: Unary = _unary("exp2")
log: Unary = _unary("log")
log1p: Unary = _unary("log1p")
log2: Unary = _unary("log2")
log10: Unary = _unary("log10")
sin: Unary = _unary("sin")
cos: Unary = _unary("cos")
tan: Unary = _unary("tan")
arcsin: Unary = _unary("arcsin")
arccos: Unary = _unary("arccos")
arctan: Unary = _unary("arctan")
sinh: Unary = _unary("sinh")
cosh: Unary = _unary("cosh")
arcsinh: Unary = _unary("arcsinh")
arccosh: Unary = _unary("arccosh")
arctanh: Unary = _unary("arctanh")
erf: Unary = _unary("erf")
erfc: Unary = _unary("erfc")
gammaln: Unary = _unary("gammaln")
psi: Unary = _unary("psi")
tri_gamma: Unary = _unary("tri_gamma")
floor: Unary = _rounding("floor")
ceil: Unary = _rounding("ceil")
trunc: Unary = _rounding("trunc")
rint: Unary = _rounding("rint")
neg: Unary = _unary("neg", "join")
sgn: Unary = _unary("sign", "join")
invert: Unary = _unary("invert", "join")

int_div, mod, maximum, minimum = map(_binary, ("floordiv", "mod", "maximum", "minimum"))
eq, neq, lt, le = (_binary(name, "comparison") for name in ("eq", "neq", "lt", "le"))
and_, or_, xor, right_shift = map(_binary, ("and", "or", "xor", "shift_right"))
sub, left_shift = _binary("sub", "arithmetic"), _binary("shift_left", "arithmetic")
arctan2 = _binary("arctan2", "floating")


def add(first: Operand, *others: Operand) -> TensorVariable:
    """The sum of the operands; of bools, whether any is true."""
    return reduce(lambda x, y: _apply("add", x, y, use="arithmetic", on_bool="or"), others, as_tensor_variable(first))


def mul(first: Operand, *others: Operand) -> TensorVariable:
    """The product of the operands."""
    return reduce(lambda x, y: _apply("mul", x, y, use="arithmetic", on_bool="and"), others, as_tensor_variable(first))


def true_div(x: Operand, y: Operand) -> TensorVariable:
    """x / y. The quotient of two integers is a `floatX`."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    if config.strict and "f" not in (KINDS[x.dtype], KINDS[y.dtype]):
        x, y = cast(x, config.floatX), cast(y, config.floatX)
    return _apply("div", x, y, use="floating")


def pow(x: Operand, y: Operand) -> TensorVariable:
    """x ** y. Among integers, a negative exponent gives 0 unless the base is 1 or -1."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    promotion, rank = promote([x, y], "arithmetic"), max(x.ndim, y.ndim)
    promotion = Promotion("int8") if promotion.dtype == "bool" else promotion
    exponent = None if y.ndim else literal(y if KINDS[y.dtype] != "f" else converted(y, promotion))
    # The commonest powers cost far less than a general one.
    if exponent in (2, 3, 4):
        square = sqr(x := converted(x, promotion))
        return square if exponent == 2 else square * (x if exponent == 3 else square)
    if exponent in (0.5, -0.5, -1) and KINDS[promotion.dtype] == "f":
        x = converted(x, promotion)
        return sqrt(x) if exponent == 0.5 else inv(x if exponent == -1 else sqrt(x))
    return Elementwise("pow")(converted(x, promotion, rank), converted(y, promotion, rank))


def sqr(x: Operand) -> TensorVariable:
    """x * x."""
    tensor = as_tensor_variable(x)
    return tensor * tensor


def inv(x: Operand) -> TensorVariable:
    """1 / x."""
    return true_div(1, floating(x))


def abs_(x: Operand) -> TensorVariable:
    """The magnitude of each element. Its slope at 0 is 0."""
    x = as_tensor_variable(x)
    return x if x.dtype == "bool" else _apply("abs", x)


def copy(x: Operand, name: str | None = None) -> TensorVariable:
    """A new variable with the same value."""
    result = Identity()(as_tensor_variable(x))
    result.name = name
    return result


def gt(x: Operand, y: Operand) -> TensorVariable:
    """x > y."""
    return lt(y, x)


def ge(x: Operand, y: Operand) -> TensorVariable:
    """x >= y."""
    return le(y, x)


def isnan(x: Operand) -> TensorVariable:
    """Whether each element is NaN."""
    return _apply("isnan", x, use="floating")


def isinf(x: Operand) -> TensorVariable:
    """Whether each element is an infinity."""
    return _apply("isinf", x, use="floating")


def isfinite(x: Operand) -> TensorVariable:
    """Whether each element is neither NaN nor an infinity."""
    return ~(isnan(x) | isinf(x))


def isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> TensorVariable:
    """Whether |a - b| <= atol + rtol * |b|, or both are the same infinity."""
    a, b = promoted(*promoted(a, b, use="comparison"), use="floating")
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | eq(a, b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> TensorVariable:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def logical_and(x: Operand, y: Operand) -> TensorVariable:
    """Whether both are nonzero."""
    return cast(x, "bool") & cast(y, "bool")


def logical_or(x: Operand, y: Operand) -> TensorVariable:
    """Whether either is nonzero."""
    return cast(x, "bool") | cast(y, "bool")


def logical_xor(x: Operand, y: Operand) -> TensorVariable:
    """Whether exactly one is nonzero."""
    return cast(x, "bool") ^ cast(y, "bool")


def logical_not(x: Operand) -> TensorVariable:
    """Whether each element is zero."""
    return ~cast(x, "bool")


def switch(cond: Operand, ift: Operand, iff: Operand) -> TensorVariable:
    """`ift` where `cond` is nonzero, and `iff` elsewhere. The branch not taken gets a gradient of exactly 0."""
    cond, ift, iff = map(as_tensor_variable, (cond, ift, iff))
    rank = max(cond.ndim, ift.ndim, iff.ndim)
    promotion = promote([ift, iff], rank=rank)
    return Elementwise("where")(aligned(cond, "bool", rank), *(converted(x, promotion, rank) for x in (ift, iff)))


def clip(x: Operand, min: Operand = None, max: Operand = None) -> TensorVariable:
    """`x` held between two bounds, either of which may be None. At a bound the slope is still 1."""
    above = as_tensor_variable(x) if min is None else maximum(x, min)
    return above if max is None else minimum(above, max)


def largest(first: Operand, *others: Operand) -> TensorVariable:
    """The elementwise maximum of all the operands."""
    return reduce(maximum, others, as_tensor_variable(first))


def smallest(first: Operand, *others: Operand) -> TensorVariable:
    """The elementwise minimum of all the operands."""
    return reduce(minimum, others, as_tensor_variable(first))


def round(x: Operand, mode: str | None = None) -> TensorVariable:
    """The nearest whole number. `mode` is "half_to_even" (the default) or "half_away_from_zero"."""
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise ValueError(located(f"round takes the mode 'half_to_even' or 'half_away_from_zero', not {mode!r}"))
    tensor = as_tensor_variable(x)
    if KINDS[tensor.dtype] != "f":
        return tensor
    if mode != "half_away_from_zero":
        return rint(tensor)
    whole = trunc(tensor)
    return switch(2 * abs(tensor - whole) >= 1, whole + sgn(tensor), whole)


def iround(x: Operand, mode: str | None = None) -> TensorVariable:
    """`round`, as int64."""
    return cast(round(x, mode), "int64")


def ceil_intdiv(x: Operand, y: Operand) -> TensorVariable:
    """x / y, rounded up."""
    return int_div(x, y) + neq(mod(x, y), 0)


@keeping_weakness
def deg2rad(x: TensorVariable) -> TensorVariable:
    """Degrees in radians."""
    return mul(x, constant(math.pi / 180, dtype=x.dtype))


@keeping_weakness
def rad2deg(x: TensorVariable) -> TensorVariable:
    """Radians in degrees."""
    return mul(x, constant(180 / math.pi, dtype=x.dtype))


def signbit(x: Operand) -> TensorVariable:
    """Whether each element is below 0, or is -0.0. NaN counts as positive."""
    x = floating(x)
    return lt(x, 0) | (inv(x) < 0)


def copysign(x: Operand, y: Operand) -> TensorVariable:
    """The magnitude of `x` with the `signbit` of `y`."""
    x, y = promoted(x, y, use="floating")
    return switch(signbit(y), -abs(x), abs(x))


def root(x: TensorVariable, exponent: float = 0.5) -> TensorVariable:
    """x ** exponent within a norm. At 0 it is 0 and flat, as `abs` is, where a power's slope would be infinite."""
    zero = cast(eq(x, 0), x.dtype)
    return weak_like(pow(x + zero, cast(exponent, x.dtype)) * (1 - zero), x)


def hypot(x: Operand, y: Operand) -> TensorVariable:
    """sqrt(x * x + y * y), without overflow."""
    x, y = promoted(x, y, use="floating")
    high = maximum(abs(x), abs(y))
    scale = ZeroGrad()(switch((high > 0) & isfinite(high), high, 1))
    return scale * root(sqr(x / scale) + sqr(y / scale))


def logaddexp(x: Operand, y: Operand) -> TensorVariable:
    """log(exp(x) + exp(y)), without overflow."""
    x, y = promoted(x, y, use="floating")
    first = x > y
    high, low = switch(first, x, y), switch(first, y, x)
    return switch(eq(x, y) & isinf(x), x, high + softplus(low - high))


def nan_to_num(x: Operand, nan: float = 0, posinf: float | None = None, neginf: float | None = None) -> TensorVariable:
    """`x` with `nan` in place of NaN, and by default the largest finite numbers in place of infinities."""
    tensor = as_tensor_variable(x)
    if KINDS[tensor.dtype] != "f":
        return tensor
    limit = float(np.finfo(tensor.dtype).max)
    high, low = limit if posinf is None else posinf, -limit if neginf is None else neginf
    finite = switch(isinf(tensor), switch(tensor > 0, cast(high, tensor.dtype), cast(low, tensor.dtype)), tensor)
    return weak_like(switch(isnan(tensor), cast(nan, tensor.dtype), finite), tensor)


# NumPy's names.
subtract, multiply, divide, true_divide, floor_divide, floor_div = sub, mul, true_div, true_div, int_div, int_div
remainder, power, square, reciprocal, negative, positive, sign = mod, pow, sqr, inv, neg, copy, sgn
abs = absolute = abs_
equal, not_equal, less, less_equal, greater, greater_equal = eq, neq, lt, le, gt, ge
bitwise_and, bitwise_or, bitwise_xor, bitwise_not, bitwise_invert = and_, or_, xor, invert, invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
asin, acos, atan, atan2, asinh, acosh, atanh = arcsin, arccos, arctan, arctan2, arcsinh, arccosh, arctanh
digamma, expit, tensor_copy = psi, sigmoid, copy
