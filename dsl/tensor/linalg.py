"""Matrix functions over the last two axes. Theano calls this module `nlinalg`, and has part of it in `slinalg`.

A factorisation is unrolled into one step for each column, so it suits small matrices, and their size must be known
when the graph is built: state it with `specify_shape`.
"""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from ...runtime.values.origin import demanding, located
from ..primitives import Opaque, ZeroGrad
from ..variable import TensorVariable
from . import reductions
from .arithmetic import add, eq, log, mul, neq, sgn, sqrt, switch
from .creation import eye, fill, zeros_like
from .joining import concatenate, diag, diagonal, trace
from .operands import Operand, as_tensor_variable, cast, extents, floating, promoted
from .products import dot, matmul, outer, tensordot, vecdot
from .shaping import broadcast_to, expand_dims, matrix_transpose, positions, reshape, specify_shape
from .subscripts import take_along_axis

__all__ = [
    "alloc_diag", "cholesky", "det", "diag", "diagonal", "extract_diag", "inv", "kron", "matmul", "matrix_dot",
    "matrix_inverse", "matrix_power", "matrix_transpose", "norm", "outer", "slogdet", "solve", "tensordot", "trace",
    "vecdot",
]  # fmt: skip


def _square(x: Operand, subject: str) -> tuple[TensorVariable, int]:
    x = floating(x)
    if x.ndim < 2:
        raise TypeError(located(f"{subject} takes matrices, but {x} has {x.ndim} dimensions"))
    size = next((extent for extent in x.type.extents[-2:] if extent is not None), None)
    if size is None:
        raise NotImplementedError(
            located(f"{subject} must know the size of {x} when the graph is built; use specify_shape(x, (n, n))")
        )
    with demanding(f"{subject} takes square matrices"):
        return specify_shape(x, [*[None] * (x.ndim - 2), size, size]), size


def _eliminated(table: TensorVariable, size: int) -> tuple[TensorVariable, list[TensorVariable]]:
    """Gauss-Jordan elimination of the first `size` columns: the other columns, and the factors of the determinant."""
    rows, factors = positions(table, -2), [fill(table.sum((-2, -1)), cast(1, table.dtype))]
    for step in range(size):
        best = reductions.argmax(switch(rows >= step, abs(table[..., 0, None]), -1), -2, keepdims=True)
        table = take_along_axis(table, switch(eq(rows, step), best, switch(eq(rows, best), step, rows)), -2)
        pivot = table[..., step, 0]
        factors.append(switch(Opaque()(neq(best[..., 0, 0], step)), -pivot, pivot))
        scaled = expand_dims(table[..., step, 1:] / pivot[..., None], -2)
        table = switch(Opaque()(eq(rows, step)), scaled, table[..., 1:] - table[..., 0, None] * scaled)
    return table, factors


def solve(a: Operand, b: Operand) -> TensorVariable:
    """The x with a @ x = b, for a vector or matrices `b`. A singular `a` gives infinities or NaN."""
    a, b = promoted(a, b, use="floating")
    a, size = _square(a, "solve")
    columns = b[:, None] if b.ndim == 1 else b
    columns = broadcast_to(columns, [*extents(a)[:-1], columns.shape[-1]])
    result, _ = _eliminated(concatenate([a, columns], -1), size)
    return result[..., 0] if b.ndim == 1 else result


def matrix_inverse(x: Operand) -> TensorVariable:
    """The inverse. A singular matrix gives infinities or NaN."""
    x, size = _square(x, "matrix_inverse")
    return solve(x, eye(size, dtype=x.dtype))


def _factors(x: TensorVariable, size: int) -> tuple[TensorVariable, list[TensorVariable]]:
    """Whether the matrix is singular, and the determinant's factors."""
    _, factors = _eliminated(x, size)
    return add(*(eq(factor, 0) for factor in factors)), factors


def _determinant_without_division(x: TensorVariable, size: int) -> TensorVariable:
    """Bird's algorithm. It rounds more than elimination does, but has derivatives at a singular matrix too."""
    rows, columns, table = positions(x, -2), positions(x, -1), x
    for _ in range(size - 1):
        later = (expand_dims(diagonal(table, 0, -2, -1), -2) * (columns > rows)).sum(-1, keepdims=True)
        table = (table * (columns > rows) - later * eq(columns, rows)) @ x
    return table[..., 0, 0] * (-1) ** (size - 1) if size else x.sum((-2, -1))


def det(x: Operand) -> TensorVariable:
    """The determinant."""
    x, size = _square(x, "det")
    singular, factors = _factors(x, size)
    polynomial = _determinant_without_division(switch(singular[..., None, None], x, 0), size)
    return switch(singular, polynomial - ZeroGrad()(polynomial), mul(*factors))


def slogdet(x: Operand) -> tuple[TensorVariable, TensorVariable]:
    """The sign of the determinant, and the logarithm of its magnitude, whose gradient is NaN at a singular matrix."""
    x, size = _square(x, "slogdet")
    singular, factors = _factors(x, size)
    sign, logarithm = mul(*map(sgn, factors)), add(*(log(abs(factor)) for factor in factors))
    return switch(singular, 0, sign), switch(singular, log(abs(0 * x.sum((-2, -1)))), logarithm)


def cholesky(x: Operand) -> TensorVariable:
    """The lower triangle L with L @ L.T = x, from the lower triangle of x. Unless x is positive definite it has NaN."""
    x, size = _square(x, "cholesky")
    rows, columns, result = positions(x, -2), positions(x, -1), zeros_like(x)
    for step in range(size):
        column = switch(rows >= step, x[..., step, None] / sqrt(x[..., step, step, None, None]), 0)
        result, x = switch(eq(columns, step), column, result), x - column * matrix_transpose(column)
    return result


def matrix_dot(first: Operand, *others: Operand) -> TensorVariable:
    """`dot` of all the operands, from the left."""
    return reduce(dot, others, as_tensor_variable(first))


def matrix_power(M: Operand, n: int) -> TensorVariable:
    """`n` copies of a square matrix multiplied together. A negative `n` takes the inverse."""
    square = matrix_inverse(M) if operator.index(n) < 0 else as_tensor_variable(M)
    if not n:
        return fill(square, eye(square.shape[-1], dtype=square.dtype))
    result = square
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ square if digit == "1" else result @ result
    return result


def kron(a: Operand, b: Operand) -> TensorVariable:
    """The Kronecker product of two tensors."""
    a, b = promoted(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (as_tensor_variable(x, ndim=rank) for x in (a, b))
    blocks = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return reshape(blocks, [outer * inner for outer, inner in zip(extents(a), extents(b), strict=True)])


def norm(x: Operand, ord: Any = None) -> TensorVariable:
    """NumPy's norm of a vector or a matrix, apart from the norms that take singular values."""
    tensor, ord = floating(x), {"inf": math.inf, "-inf": -math.inf}.get(ord, ord)
    if ord is None or (tensor.ndim == 2 and ord == "fro"):
        return reductions.norm(tensor)
    if tensor.ndim == 1 and not isinstance(ord, str):
        return reductions.norm(tensor, ord) if ord else cast(reductions.count_nonzero(tensor), tensor.dtype)
    if tensor.ndim == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(tensor).sum(int(math.isinf(ord)))
        return sums.max() if ord > 0 else sums.min()
    raise ValueError(located(f"there is no norm of order {ord!r} for {tensor.ndim} dimensions"))


inv, alloc_diag, extract_diag = matrix_inverse, diag, diagonal
