"""Algorithms for long axes, where a sorting network's n log² n work costs more: radix sort, and selection."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...dsl import tensor as T
from ...dsl.graph import Array, Gradients, Op, Pattern
from ...dsl.sizes import Shape, Sizes
from ...dsl.tensor.sorting_network import Argsort
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import is_float
from ..ir.index import bounds, product, size_hint
from .expand import Algorithm
from .shapes import SymbolicSizes

POSITION_BITS = 31  # a position shares a word with 32 bits of its key
LONGEST_FOR_NETWORK = 64  # entries; up to here, a radix sort spends most of its time on its 256 counters
SELECTIVITY = 32  # entries for each one that is wanted; with fewer, selection sorts over a third of them anyway
FEW_ROWS = 64  # their counters cost little, however short the rows turn out to be


@dataclass(frozen=True)
class RadixSort(Op):
    """An `Argsort` as a primitive, whose nests `passes/radix_sort.py` makes."""

    sort: Argsort

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        return self.sort.result_type(*inputs)

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = self.sort.shape(sizes, *inputs)
        sizes.at_most(shape[self.sort.axis], 2**POSITION_BITS, "an axis of size {} is too long to sort; {} is the most")
        return shape

    def reference(self, *values: Array) -> Array:
        return self.sort.reference(*values)

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return ()


class FasterSorting:
    """An expansion of `Argsort`."""

    def matches(self, node: TensorVariable) -> bool:
        return isinstance(node.op, Argsort)

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Algorithm | None:
        assert isinstance(node.op, Argsort)
        others = list(sizes.shape(node.inputs[0]))
        length, count = others.pop(node.op.axis), node.op.count
        if count and isinstance(length, int) and length >= SELECTIVITY * count and is_float(node.inputs[0].dtype):
            return _Selection(length)
        assumed = bounds(length)[1] if bounds(product(others))[1] <= FEW_ROWS else size_hint(length)
        return _by_radix if assumed > LONGEST_FOR_NETWORK else None


def _by_radix(node: TensorVariable) -> TensorVariable:
    op = node.op
    assert isinstance(op, Argsort)
    return op.truncated(RadixSort(replace(op, count=None))(*node.inputs))


@dataclass(frozen=True)
class _Selection:
    """The first k of `length` entries lie in the k chunks whose own first entries lead, so only those are sorted."""

    length: int

    def __call__(self, node: TensorVariable) -> TensorVariable:
        op = node.op
        assert isinstance(op, Argsort) and op.count
        x = T.moveaxis(node.inputs[0], op.axis, -1)
        size = math.isqrt(self.length // op.count)
        count, rows = -(-self.length // size), T.extents(x)[:-1]
        padding = T.alloc(
            T.constant(-math.inf if op.descending else math.nan, dtype=x.dtype), *rows, -self.length % size
        )
        padded = T.concatenate([x, padding], -1) if self.length % size else x
        chunks = padded.reshape((*rows, count, size))
        if op.descending:
            leaders = chunks.max(-1)
        else:
            is_nan = T.isnan(chunks)
            leaders = T.switch(is_nan.all(-1), math.nan, T.switch(is_nan, math.inf, chunks).min(-1))
        # The chosen chunks go back in order of position, so that equal entries stay in order.
        chosen = _first(leaders, count, op.descending, op.count)
        chosen = T.take_along_axis(chosen, _first(chosen, op.count, False, op.count), -1)
        positions = (T.shape_padright(chosen) * size + T.arange(size)).reshape((*rows, op.count * size))
        first = _first(T.take_along_axis(padded, positions, -1), op.count * size, op.descending, op.count)
        return T.patternbroadcast(T.moveaxis(T.take_along_axis(positions, first, -1), -1, op.axis), node.broadcastable)


def _first(x: TensorVariable, length: int, descending: bool, count: int) -> TensorVariable:
    order = Argsort(x.ndim - 1, descending, count)(x)
    return _by_radix(order) if length > LONGEST_FOR_NETWORK else order
