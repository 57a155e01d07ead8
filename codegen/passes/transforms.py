"""Lowers a `Transform` to a nest that computes all the elements of one vector together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce

from ..graph.transform import Transform
from ..ir.index import Shape
from ..ir.loops import Access, Apply, Buffer, Expression, Nest, Number, Store, open_loops


def transform_nest(op: Transform, result: Buffer, operand: Callable[[Shape], Expression]) -> Nest:
    axis, dtype = op.axis, result.dtype
    loops, index = open_loops((*result.shape[:axis], *result.shape[axis + 1 :]))
    vector = [operand((*index[:axis], position, *index[axis:])) for position in range(len(op.matrix[0]))]

    @cache
    def constant(value: Fraction) -> Expression:
        top, bottom = (Number(dtype, (), each) for each in value.as_integer_ratio())
        return top if value.is_integer() else Apply(dtype, (top, bottom), "div")

    @cache
    def scaled(position: int, factor: Fraction) -> Expression:
        return vector[position] if factor == 1 else Apply(dtype, (vector[position], constant(factor)), "mul")

    def combination(row: Sequence[Fraction]) -> Expression:
        def joined(total: Expression, position: int) -> Expression:
            return Apply(dtype, (total, scaled(position, abs(row[position]))), "add" if row[position] > 0 else "sub")

        first, *rest = sorted((position for position, factor in enumerate(row) if factor), key=lambda x: row[x] < 0)
        return reduce(joined, rest, scaled(first, row[first]))

    targets = (Access(result, (*index[:axis], position, *index[axis:])) for position in range(len(op.matrix)))
    return Nest(loops, tuple(map(Store, targets, map(combination, op.matrix), strict=True)))
