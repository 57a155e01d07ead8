"""Matrix products."""

from __future__ import annotations

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float
from ..context import Context, Rule
from .broadcasting import joint_shape, stretched


def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    sizes = context.sizes
    leading = joint_shape(sizes, [sizes.shape(a)[:-2], sizes.shape(b)[:-2]])
    return T.matmul(*(stretched(sizes, x, leading + sizes.shape(x)[-2:]) for x in (a, b)))


def gemm(
    context: Context,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * T.cast(factor, x.dtype if is_float(x.dtype) else "float64")

    product = scaled(T.matmul(T.matrix_transpose(a) if transA else a, T.matrix_transpose(b) if transB else b), alpha)
    if c is not None and beta != 0:
        product = product + scaled(stretched(context.sizes, c, context.sizes.shape(product)), beta)
    return T.cast(product, a.dtype)


RULES: dict[str, Rule] = {
    "Det": lambda context, x: T.linalg.det(x),
    "Einsum": lambda context, *operands, equation: T.einsum(equation, *operands),
    "Gemm": gemm,
    "MatMul": matmul,
}
