"""Lowers a `Transform` to a nest that computes all the elements of one vector together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache, reduce

from ..graph.transform import Matrix, Transform
from ..ir.index import Shape
from ..ir.loops import Access, Apply, Buffer, Expression, LoopProgram, Nest, Number, Store, open_loops


class TransformNest(Nest):
    """A nest with a store for each row of a `Transform`'s matrix."""


def transformed_variables(program: LoopProgram) -> set[Buffer]:
    """The results of transforming variables alone, once or more."""
    found: set[Buffer] = set()
    for nest in program.nests:
        if isinstance(nest, TransformNest) and all(
            x.buffer.kind == "variable" or x.buffer in found for x in nest.reads
        ):
            found.add(nest.writes[0].buffer)
    return found


def transform_nest(op: Transform, result: Buffer, operand: Callable[[Shape], Expression]) -> Nest:
    axis = op.axis
    loops, index = open_loops((*result.shape[:axis], *result.shape[axis + 1 :]))
    vector = [operand((*index[:axis], position, *index[axis:])) for position in range(len(op.matrix[0]))]
    values = _product(*_with_mirrored_columns_joined(op.matrix, vector))
    stores = (Store(Access(result, (*index[:axis], row, *index[axis:])), value) for row, value in enumerate(values))
    return TransformNest(loops, tuple(stores))


def _mirrors(lines: Matrix) -> dict[int, int]:
    """Pairs of rows, or of columns, that differ only in signs. Evaluating a polynomial at x and at -x gives those."""
    waiting, pairs = dict[tuple[Fraction, ...], int](), {}
    for number, line in enumerate(lines):
        if (sizes := tuple(map(abs, line))) in waiting:
            pairs[waiting.pop(sizes)] = number
        else:
            waiting[sizes] = number
    return pairs


def _with_mirrored_columns_joined(matrix: Matrix, vector: Sequence[Expression]) -> tuple[Matrix, list[Expression]]:
    """The same product, with the sum and the difference of two elements in their place. A row needs only one."""
    rows, joined = [list(row) for row in matrix], list(vector)
    for first, second in _mirrors(tuple(zip(*matrix, strict=True))).items():
        joined[first], joined[second] = _sum_and_difference(vector[first], vector[second])
        for row in rows:
            row[first], row[second] = (row[first] + row[second]) / 2, (row[first] - row[second]) / 2
    return tuple(map(tuple, rows)), joined


def _sum_and_difference(first: Expression, second: Expression) -> tuple[Expression, Expression]:
    return Apply(first.dtype, (first, second), "add"), Apply(first.dtype, (first, second), "sub")


def _product(matrix: Matrix, vector: Sequence[Expression]) -> list[Expression]:
    dtype = vector[0].dtype

    @cache
    def constant(value: Fraction) -> Expression:
        """LLVM does the division when it compiles."""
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

    values = list(map(combination, matrix))
    for first, second in _mirrors(matrix).items():
        pairs = list(zip(matrix[first], matrix[second], strict=True))
        shared, opposed = [(x + y) / 2 for x, y in pairs], [(x - y) / 2 for x, y in pairs]
        if any(shared) and any(opposed):
            values[first], values[second] = _sum_and_difference(combination(shared), combination(opposed))
    return values
