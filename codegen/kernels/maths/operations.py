"""Which code computes each scalar operation, for each kind of dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial

from ....runtime.values.dtypes import kind_of
from ...llvm.builder import Value
from ...target import Target
from . import exponential, floats, gamma, integers, logarithm, powers, trigonometry
from .routines import call_routine, libm

Table = dict[str, Callable[..., Value]]


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda first, *others: first.intrinsic(name, *others)


_COMMON: Table = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "eq": operator.eq,
    "neq": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "isnan": floats.is_nan,
    "where": Value.select,
    "relu": lambda x: (x <= 0).select(0, x),
}

_FLOAT: Table = {
    **_COMMON,
    "div": operator.truediv,
    "floordiv": floats.floor_divide,
    "mod": floats.modulo,
    "maximum": floats.maximum,
    "minimum": floats.minimum,
    "abs": floats.magnitude,
    "sign": floats.sign,
    "isinf": lambda x: floats.magnitude(x) == math.inf,
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "rint", "sqrt")},
    "log10": partial(libm, "log10"),  # exact at powers of ten, as a multiple of our log would not be
    "arcsin": partial(libm, "asin"),
    "arccos": partial(libm, "acos"),
    "arctan": partial(libm, "atan"),
    "arctan2": partial(libm, "atan2"),
    "gammaln": partial(libm, "lgamma"),
}

# These take the target first, and become routines.
_FLOAT_ROUTINES: Table = {
    "pow": powers.power,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "erfc": exponential.erfc,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log1p": logarithm.log1p,
    "softplus": logarithm.softplus,
    "arcsinh": logarithm.arcsinh,
    "arccosh": logarithm.arccosh,
    "arctanh": logarithm.arctanh,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "psi": gamma.psi,
    "tri_gamma": gamma.tri_gamma,
}

_INTEGER: Table = {
    **_COMMON,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "invert": operator.invert,
    "shift_left": partial(integers.shift_in_zeros, "shl"),
    "isinf": floats.is_nan,  # never, for an integer
    **dict.fromkeys(("floor", "ceil", "trunc", "rint"), lambda x: x),
}

_SIGNED: Table = {
    **_INTEGER,
    "floordiv": integers.floor_divide,
    "mod": integers.modulo,
    "pow": integers.signed_power,
    "maximum": _intrinsic("smax"),
    "minimum": _intrinsic("smin"),
    "abs": lambda x: (x < 0).select(-x, x),
    "sign": lambda x: x.intrinsic("smin", 1).intrinsic("smax", -1),
    "shift_right": integers.shift_in_sign,
}

_UNSIGNED: Table = {
    **_INTEGER,
    "floordiv": partial(integers.unsigned_divide, "udiv"),
    "mod": partial(integers.unsigned_divide, "urem"),
    "pow": integers.unsigned_power,
    "maximum": _intrinsic("umax"),
    "minimum": _intrinsic("umin"),
    "abs": lambda x: x,
    "relu": lambda x: x,
    "sign": lambda x: x.intrinsic("umin", 1),
    "lt": partial(integers.unsigned_compare, "<"),
    "le": partial(integers.unsigned_compare, "<="),
    "shift_right": partial(integers.shift_in_zeros, "lshr"),
}

_BY_KIND = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _UNSIGNED}


def apply(name: str, dtype: str, operands: Sequence[Value], target: Target) -> Value:
    """The scalar operation `name` on each lane, with no control flow in the caller's function.

    `dtype` is that of the operands, or for `where`, of the branches.
    """
    kind = kind_of(dtype)
    if kind == "f" and name in _FLOAT_ROUTINES:
        return call_routine(name, lambda routine: _FLOAT_ROUTINES[name](target, *routine.arguments), *operands)
    if name not in _BY_KIND[kind]:
        raise NotImplementedError(f"there is no CPU code for {name} on {dtype}")
    return _BY_KIND[kind][name](*operands)
