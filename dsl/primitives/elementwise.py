"""Functions of one element of each operand."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ...runtime.values.origin import located
from ..graph import Array, Composite, Gradients, Op, Pattern
from ..promotion import Use, promote
from ..sizes import Shape, Sizes
from ..variable import TensorVariable
from . import references
from .coercion import Operand, aligned, as_tensor_variable, cast, constant, converted, keeping_weakness
from .references import BERNOULLI, SERIES_START
from .rules import broadcast_pattern, broadcast_shape, common_dtype


@dataclass(frozen=True)
class ScalarOp:
    """`kinds` are NumPy's letters for the dtypes that it takes. `gradient(g, result, *operands)` is None if it is 0."""

    name: str
    arity: int
    kinds: str
    reference: Callable[..., Any]
    gradient: Callable[..., Gradients] | None = None
    predicate: bool = False  # whether the result is bool
    can_overflow: bool = False  # whether a result may not fit the integer dtype of its operands

    @property
    def use(self) -> Use:
        """How its operands are promoted."""
        if self.kinds == "f":
            return "floating"
        return "comparison" if self.predicate else "arithmetic" if self.can_overflow else "join"


def _smooth(name: str, reference: Callable[..., Any], gradient: Callable[..., TensorVariable]) -> ScalarOp:
    return ScalarOp(name, 1, "f", reference, lambda g, y, x: (gradient(g, y, x),))


def _times(x: TensorVariable, factor: float) -> TensorVariable:
    return x * constant(factor, dtype=x.dtype)


def _extreme_gradient(g: TensorVariable, z: TensorVariable, x: TensorVariable, y: TensorVariable) -> Gradients:
    first = eq(z, x)  # a tie goes to the first operand
    return switch(first, g, 0), switch(first, 0, g)


def _power_gradient(g: TensorVariable, z: TensorVariable, x: TensorVariable, y: TensorVariable) -> Gradients:
    # x ** 0 and 0 ** y have a zero derivative, where the plain formulas give 0 * inf.
    at_zero = eq(x, 0)
    return g * y * x ** switch(at_zero & eq(y, 0), 1, y - 1), g * z * apply("log", switch(at_zero, 1, x))


def _angle_gradient(g: TensorVariable, z: TensorVariable, y: TensorVariable, x: TensorVariable) -> Gradients:
    scale = g / (x * x + y * y)
    return scale * x, -(scale * y)


def _bell(height: TensorVariable, x: TensorVariable) -> TensorVariable:
    return height * apply("exp", -(x * x))


_ERF_SLOPE = 2 / math.sqrt(math.pi)

SCALAR_OPS: dict[str, ScalarOp] = {
    op.name: op
    for op in [
        ScalarOp("add", 2, "iuf", np.add, lambda g, z, x, y: (g, g), can_overflow=True),
        ScalarOp("sub", 2, "iuf", np.subtract, lambda g, z, x, y: (g, -g), can_overflow=True),
        ScalarOp("mul", 2, "iuf", np.multiply, lambda g, z, x, y: (g * y, g * x), can_overflow=True),
        ScalarOp("div", 2, "f", np.divide, lambda g, z, x, y: (g / y, -(g / y * z))),
        ScalarOp("floordiv", 2, "iuf", np.floor_divide),
        ScalarOp("mod", 2, "iuf", np.mod, lambda g, z, x, y: (g, -(g * (x // y)))),
        ScalarOp("pow", 2, "iuf", references.power, _power_gradient, can_overflow=True),
        ScalarOp("maximum", 2, "biuf", np.maximum, _extreme_gradient),
        ScalarOp("minimum", 2, "biuf", np.minimum, _extreme_gradient),
        ScalarOp("neg", 1, "iuf", np.negative, lambda g, y, x: (-g,)),
        ScalarOp("abs", 1, "iuf", np.abs, lambda g, y, x: (g * apply("sign", x),)),
        ScalarOp("sign", 1, "iuf", np.sign),
        ScalarOp("eq", 2, "biuf", np.equal, predicate=True),
        ScalarOp("neq", 2, "biuf", np.not_equal, predicate=True),
        ScalarOp("lt", 2, "biuf", np.less, predicate=True),
        ScalarOp("le", 2, "biuf", np.less_equal, predicate=True),
        ScalarOp("isnan", 1, "f", np.isnan, predicate=True),
        ScalarOp("isinf", 1, "f", np.isinf, predicate=True),
        ScalarOp("and", 2, "biu", np.bitwise_and),
        ScalarOp("or", 2, "biu", np.bitwise_or),
        ScalarOp("xor", 2, "biu", np.bitwise_xor),
        ScalarOp("invert", 1, "biu", np.invert),
        ScalarOp("shift_left", 2, "iu", np.left_shift, can_overflow=True),
        ScalarOp("shift_right", 2, "iu", np.right_shift),
        ScalarOp("where", 3, "biuf", np.where, lambda g, z, condition, x, y: (None, g, g)),  # see `selections`
        ScalarOp("floor", 1, "f", np.floor),
        ScalarOp("ceil", 1, "f", np.ceil),
        ScalarOp("trunc", 1, "f", np.trunc),
        ScalarOp("rint", 1, "f", np.rint),
        ScalarOp("arctan2", 2, "f", np.arctan2, _angle_gradient),
        _smooth("sqrt", np.sqrt, lambda g, y, x: g / (2 * y)),
        _smooth("exp", np.exp, lambda g, y, x: g * y),
        _smooth("expm1", np.expm1, lambda g, y, x: g * apply("exp", x)),
        _smooth("exp2", np.exp2, lambda g, y, x: _times(g, math.log(2)) * y),
        _smooth("log", np.log, lambda g, y, x: g / x),
        _smooth("log1p", np.log1p, lambda g, y, x: g / (1 + x)),
        _smooth("log2", np.log2, lambda g, y, x: g / _times(x, math.log(2))),
        _smooth("log10", np.log10, lambda g, y, x: g / _times(x, math.log(10))),
        _smooth("sin", np.sin, lambda g, y, x: g * apply("cos", x)),
        _smooth("cos", np.cos, lambda g, y, x: -g * apply("sin", x)),
        _smooth("tan", np.tan, lambda g, y, x: g * (1 + y * y)),
        _smooth("arcsin", np.arcsin, lambda g, y, x: g / apply("sqrt", (1 - x) * (1 + x))),
        _smooth("arccos", np.arccos, lambda g, y, x: -g / apply("sqrt", (1 - x) * (1 + x))),
        _smooth("arctan", np.arctan, lambda g, y, x: g / (1 + x * x)),
        _smooth("sinh", np.sinh, lambda g, y, x: g * apply("cosh", x)),
        _smooth("cosh", np.cosh, lambda g, y, x: g * apply("sinh", x)),
        _smooth("tanh", np.tanh, lambda g, y, x: g * (1 - y * y)),
        _smooth("arcsinh", np.arcsinh, lambda g, y, x: g / apply("sqrt", x * x + 1)),
        _smooth("arccosh", np.arccosh, lambda g, y, x: g / apply("sqrt", (x - 1) * (x + 1))),
        _smooth("arctanh", np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x))),
        # Written as y * (1 - y), the derivative would be stabilised into a second exponential.
        _smooth("sigmoid", references.sigmoid, lambda g, y, x: g * (y - y * y)),
        _smooth("softplus", lambda x: np.logaddexp(0, x), lambda g, y, x: g * apply("sigmoid", x)),
        _smooth("relu", lambda x: np.maximum(x, 0), lambda g, y, x: switch(x > 0, g, switch(x < 0, 0, g / 2))),
        _smooth("erf", references.erf, lambda g, y, x: _bell(_times(g, _ERF_SLOPE), x)),
        _smooth("erfc", references.erfc, lambda g, y, x: _bell(_times(g, -_ERF_SLOPE), x)),
        _smooth("gammaln", references.gammaln, lambda g, y, x: g * apply("psi", x)),
        _smooth("psi", references.psi, lambda g, y, x: g * apply("tri_gamma", x)),
        _smooth("tri_gamma", references.tri_gamma, lambda g, y, x: g * tetra_gamma(x)),
    ]
}


@dataclass(frozen=True)
class Elementwise(Op):
    """`SCALAR_OPS[name]` on operands of one rank and one dtype, apart from the bool condition of "where"."""

    name: str
    pointwise: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return self.name

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        scalar = SCALAR_OPS[self.name]
        if len(inputs) != scalar.arity:
            raise TypeError(located(f"{self.name} takes {scalar.arity} operands, not {len(inputs)}"))
        dtype = common_dtype(self, inputs[self.name == "where" :], scalar.kinds)
        return "bool" if scalar.predicate else dtype, broadcast_pattern(inputs)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return broadcast_shape(sizes, inputs, f"the operands of {self.name}")

    def reference(self, *values: Array) -> Array:
        scalar = SCALAR_OPS[self.name]
        return np.asarray(scalar.reference(*values), bool if scalar.predicate else values[-1].dtype)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        rule = SCALAR_OPS[self.name].gradient
        return rule(g, node, *node.inputs) if rule else ()

    def selections(self, node: TensorVariable) -> Gradients:
        return (None, node.inputs[0], ~node.inputs[0]) if self.name == "where" else ()


@dataclass(frozen=True)
class Masked(Composite):
    """Takes (x, keep), and gives x with 0 for each NaN or infinity where `keep` is false.

    Finite values pass whatever `keep` says, and so do their derivatives. A weight of 0 masks in this way, because the
    derivatives for that weight still need the loss.
    """

    pointwise: ClassVar[bool] = True

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return common_dtype(self, inputs[:1], "f"), broadcast_pattern(inputs)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        return broadcast_shape(sizes, inputs, "the values and their weights")

    def reference(self, *values: Array) -> Array:
        x, keep = values
        return np.asarray(np.where(keep | np.isfinite(x), x, 0), x.dtype)

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        x, keep = inputs
        return switch(keep | eq(x - x, 0), x, 0)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return (g,)

    def selections(self, node: TensorVariable) -> Gradients:
        return node.inputs[1:]


def apply(name: str, *operands: Operand, on_bool: str | None = None) -> TensorVariable:
    """A scalar op on operands that are promoted to one dtype and rank. `on_bool` replaces it if that dtype is bool."""
    variables = [as_tensor_variable(x) for x in operands]
    promotion, rank = promote(variables, SCALAR_OPS[name].use), max(x.ndim for x in variables)
    op = Elementwise(on_bool if on_bool and promotion.dtype == "bool" else name)
    return op(*(converted(x, promotion, rank) for x in variables))


def eq(x: Operand, y: Operand) -> TensorVariable:
    """x == y."""
    return apply("eq", x, y)


def switch(cond: Operand, ift: Operand, iff: Operand) -> TensorVariable:
    """`ift` where `cond` is nonzero, and `iff` elsewhere. The branch not taken gets a gradient of exactly 0."""
    cond, ift, iff = map(as_tensor_variable, (cond, ift, iff))
    rank = max(cond.ndim, ift.ndim, iff.ndim)
    promotion = promote([ift, iff], rank=rank)
    return Elementwise("where")(aligned(cond, "bool", rank), *(converted(x, promotion, rank) for x in (ift, iff)))


def polynomial(x: TensorVariable, coefficients: Sequence[float]) -> TensorVariable:
    """A polynomial by Horner's rule. The constant term comes first."""
    total = cast(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = total * x + cast(coefficient, x.dtype)
    return total


@keeping_weakness
def tetra_gamma(x: TensorVariable) -> TensorVariable:
    """The derivative of `tri_gamma`."""
    positive = switch(x > 0, x, 1 - x)
    small = 1 / (positive + SERIES_START)
    series = polynomial(small * small, [(2 * k + 1) * number for k, number in enumerate(BERNOULLI, 1)])
    near = reduce(operator.add, (2 / (positive + k) ** 3 for k in range(SERIES_START)))
    direct = -(near + small * small * (1 + small + small * small * series))
    angle = cast(math.pi, x.dtype) * (x - apply("rint", x))
    return switch(
        x > 0, direct, direct - cast(2 * math.pi**3, x.dtype) * apply("cos", angle) / apply("sin", angle) ** 3
    )
