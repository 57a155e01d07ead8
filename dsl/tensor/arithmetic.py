"""Elementwise functions. Operands are promoted to one dtype, and broadcast along the axes that are declared to."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from ...runtime.values.config import config
from ...runtime.values.dtypes import is_float, kind_of
from ...runtime.values.origin import located
from ..primitives import Elementwise, Identity, ZeroGrad
from ..primitives.elementwise import apply, eq, switch
from ..promotion import Promotion, promote
from ..variable import TensorVariable
from .operands import (
    Operand,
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
    return apply("tanh", x)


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
    return apply("sigmoid", x)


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
    return apply("softplus", x)


def sqrt(x: Operand) -> TensorVariable:
    """The square root of each element."""
    return apply("sqrt", x)


def exp(x: Operand) -> TensorVariable:
    """e to the power of each element."""
    return apply("exp", x)


def expm1(x: Operand) -> TensorVariable:
    """exp(x) - 1, which stays accurate near 0."""
    return apply("expm1", x)


def exp2(x: Operand) -> TensorVariable:
    """2 to the power of each element."""
    return apply("exp2", x)


def log(x: Operand) -> TensorVariable:
    """The natural logarithm of each element."""
    return apply("log", x)


def log1p(x: Operand) -> TensorVariable:
    """log(1 + x), which stays accurate near 0."""
    return apply("log1p", x)


def log2(x: Operand) -> TensorVariable:
    """The logarithm of each element to base 2."""
    return apply("log2", x)


def log10(x: Operand) -> TensorVariable:
    """The logarithm of each element to base 10."""
    return apply("log10", x)


def sin(x: Operand) -> TensorVariable:
    """The sine of each angle, given in radians."""
    return apply("sin", x)


def cos(x: Operand) -> TensorVariable:
    """The cosine of each angle, given in radians."""
    return apply("cos", x)


def tan(x: Operand) -> TensorVariable:
    """The tangent of each angle, given in radians."""
    return apply("tan", x)


def arcsin(x: Operand) -> TensorVariable:
    """The inverse sine of each element, from -pi / 2 to pi / 2."""
    return apply("arcsin", x)


def arccos(x: Operand) -> TensorVariable:
    """The inverse cosine of each element, from 0 to pi."""
    return apply("arccos", x)


def arctan(x: Operand) -> TensorVariable:
    """The inverse tangent of each element, from -pi / 2 to pi / 2."""
    return apply("arctan", x)


def sinh(x: Operand) -> TensorVariable:
    """The hyperbolic sine of each element."""
    return apply("sinh", x)


def cosh(x: Operand) -> TensorVariable:
    """The hyperbolic cosine of each element."""
    return apply("cosh", x)


def arcsinh(x: Operand) -> TensorVariable:
    """The inverse hyperbolic sine of each element."""
    return apply("arcsinh", x)


def arccosh(x: Operand) -> TensorVariable:
    """The inverse hyperbolic cosine of each element."""
    return apply("arccosh", x)


def arctanh(x: Operand) -> TensorVariable:
    """The inverse hyperbolic tangent of each element."""
    return apply("arctanh", x)


def erf(x: Operand) -> TensorVariable:
    """The error function of each element."""
    return apply("erf", x)


def erfc(x: Operand) -> TensorVariable:
    """1 - erf(x), which stays accurate for large x."""
    return apply("erfc", x)


def gammaln(x: Operand) -> TensorVariable:
    """The logarithm of the magnitude of the gamma function."""
    return apply("gammaln", x)


def psi(x: Operand) -> TensorVariable:
    """The digamma function, which is the derivative of `gammaln`."""
    return apply("psi", x)


def tri_gamma(x: Operand) -> TensorVariable:
    """The derivative of `psi`."""
    return apply("tri_gamma", x)


def neg(x: Operand) -> TensorVariable:
    """-x."""
    return apply("neg", x)


def sgn(x: Operand) -> TensorVariable:
    """-1, 0 or 1, according to the sign of each element."""
    return apply("sign", x)


def invert(x: Operand) -> TensorVariable:
    """~x: the logical not of bools, and the bitwise not of integers."""
    return apply("invert", x)


def _rounded(name: str, x: Operand) -> TensorVariable:
    tensor = as_tensor_variable(x)
    return apply(name, tensor) if config.strict or is_float(tensor.dtype) else tensor


def floor(x: Operand) -> TensorVariable:
    """Each element rounded down. Integers stay as they are."""
    return _rounded("floor", x)


def ceil(x: Operand) -> TensorVariable:
    """Each element rounded up. Integers stay as they are."""
    return _rounded("ceil", x)


def trunc(x: Operand) -> TensorVariable:
    """Each element rounded towards 0. Integers stay as they are."""
    return _rounded("trunc", x)


def rint(x: Operand) -> TensorVariable:
    """Each element rounded to the nearest whole number, and halves to the even one. Integers stay as they are."""
    return _rounded("rint", x)


def sub(x: Operand, y: Operand) -> TensorVariable:
    """x - y."""
    return apply("sub", x, y)


def int_div(x: Operand, y: Operand) -> TensorVariable:
    """x // y: the quotient, rounded down."""
    return apply("floordiv", x, y)


def mod(x: Operand, y: Operand) -> TensorVariable:
    """x % y: the remainder of `x // y`, which has the sign of `y`."""
    return apply("mod", x, y)


def maximum(x: Operand, y: Operand) -> TensorVariable:
    """The greater of each pair of elements. Where they are equal, the gradient goes to `x`."""
    return apply("maximum", x, y)


def minimum(x: Operand, y: Operand) -> TensorVariable:
    """The lesser of each pair of elements. Where they are equal, the gradient goes to `x`."""
    return apply("minimum", x, y)


def arctan2(x: Operand, y: Operand) -> TensorVariable:
    """The angle of the point whose ordinate is `x` and whose abscissa is `y`, from -pi to pi."""
    return apply("arctan2", x, y)


def and_(x: Operand, y: Operand) -> TensorVariable:
    """x & y: the logical and of bools, and the bitwise and of integers."""
    return apply("and", x, y)


def or_(x: Operand, y: Operand) -> TensorVariable:
    """x | y: the logical or of bools, and the bitwise or of integers."""
    return apply("or", x, y)


def xor(x: Operand, y: Operand) -> TensorVariable:
    """x ^ y: the exclusive or of bools, or of the bits of integers."""
    return apply("xor", x, y)


def left_shift(x: Operand, y: Operand) -> TensorVariable:
    """x << y: the bits of integers, shifted left."""
    return apply("shift_left", x, y)


def right_shift(x: Operand, y: Operand) -> TensorVariable:
    """x >> y: the bits of integers, shifted right."""
    return apply("shift_right", x, y)


def neq(x: Operand, y: Operand) -> TensorVariable:
    """x != y."""
    return apply("neq", x, y)


def lt(x: Operand, y: Operand) -> TensorVariable:
    """x < y."""
    return apply("lt", x, y)


def le(x: Operand, y: Operand) -> TensorVariable:
    """x <= y."""
    return apply("le", x, y)


def add(first: Operand, *others: Operand) -> TensorVariable:
    """The sum of the operands; of bools, whether any is true."""
    return reduce(lambda x, y: apply("add", x, y, on_bool="or"), others, as_tensor_variable(first))


def mul(first: Operand, *others: Operand) -> TensorVariable:
    """The product of the operands."""
    return reduce(lambda x, y: apply("mul", x, y, on_bool="and"), others, as_tensor_variable(first))


def true_div(x: Operand, y: Operand) -> TensorVariable:
    """x / y. The quotient of two integers is a `floatX`."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    if config.strict and "f" not in (kind_of(x.dtype), kind_of(y.dtype)):
        x, y = cast(x, config.floatX), cast(y, config.floatX)
    return apply("div", x, y)


def pow(x: Operand, y: Operand) -> TensorVariable:
    """x ** y. Among integers, a negative exponent gives 0 unless the base is 1 or -1."""
    x, y = as_tensor_variable(x), as_tensor_variable(y)
    promotion, rank = promote([x, y], "arithmetic"), max(x.ndim, y.ndim)
    promotion = Promotion("int8") if promotion.dtype == "bool" else promotion
    exponent = None if y.ndim else literal(y if not is_float(y.dtype) else converted(y, promotion))
    # The commonest powers cost far less than a general one.
    if exponent in (2, 3, 4):
        square = sqr(x := converted(x, promotion))
        return square if exponent == 2 else square * (x if exponent == 3 else square)
    if exponent in (0.5, -0.5, -1) and is_float(promotion.dtype):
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
    """The magnitude of each element. Its gradient at 0 is 0."""
    x = as_tensor_variable(x)
    return x if x.dtype == "bool" else apply("abs", x)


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
    return apply("isnan", x)


def isinf(x: Operand) -> TensorVariable:
    """Whether each element is an infinity."""
    return apply("isinf", x)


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


def clip(x: Operand, min: Operand = None, max: Operand = None) -> TensorVariable:
    """`x` clipped to two bounds, either of which may be None. At a bound the gradient is still 1."""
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
    if not is_float(tensor.dtype):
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
    """x ** exponent within a norm. At 0 its gradient is 0, like that of `abs`, where a power's would be infinite."""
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
    if not is_float(tensor.dtype):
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
