"""Matrix products."""

from __future__ import annotations

from ....dsl import tensor as T
from ....dsl.variable import TensorVariable as Tensor
from ....runtime.values.dtypes import is_float
from ..context import Context, Rule
from .broadcasting import joint_shape, stretched
from .integers import centred, centred_matmul, fits_int32, quantized_source


def matmul(context: Context, a: Tensor, b: Tensor) -> Tensor:
    if (product := _by_quantized_weights(context, a, b, 1)) is not None:
        return product
    sizes = context.sizes
    leading = joint_shape(sizes, [sizes.shape(a)[:-2], sizes.shape(b)[:-2]])
    return T.matmul(*(stretched(sizes, x, leading + sizes.shape(x)[-2:]) for x in (a, b)))


def _by_quantized_weights(context: Context, a: Tensor, b: Tensor, channel_axis: int) -> Tensor | None:
    """The matmul on the integers that a matrix `b` was dequantised from, if any, and on those of `a` too."""
    if a.ndim < 2 or b.ndim != 2 or not (weights := quantized_source(context, b, channel_axis)):
        return None
    matrix = weights.values if channel_axis else weights.values.T
    if (x := quantized_source(context, a)) and fits_int32(context, b, channel_axis):
        total = centred_matmul(x.values, x.zero_point, matrix, weights.zero_point)
        return T.cast(total, "float32") * (x.scale * weights.scale)
    return T.matmul(a, centred(matrix, weights.zero_point, "float32")) * weights.scale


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

    a = T.matrix_transpose(a) if transA else a
    if (product := _by_quantized_weights(context, a, b, 0 if transB else 1)) is None:
        product = T.matmul(a, T.matrix_transpose(b) if transB else b)
    product = scaled(product, alpha)
    if c is not None and beta != 0:
        product = product + scaled(stretched(context.sizes, c, context.sizes.shape(product)), beta)
    return T.cast(product, a.dtype)


RULES: dict[str, Rule] = {
    "Det": lambda context, x: T.linalg.det(x),
    "Einsum": lambda context, *operands, equation: T.einsum(equation, *operands),
    "Gemm": gemm,
    "MatMul": matmul,
}
