"""Proves that what follows from a softmax's exponential is 0 wherever the exponential is.

A product with 0 is 0 only if its other factor is finite. So each value gets a bound, as a number of bits, which holds
if the `guarded` loads pass a test when the program runs.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache

from ....runtime.values.dtypes import is_float
from ...ir.index import Loop, bounds
from ...ir.loops import Access, Apply, Buffer, Expression, IndirectIndex, Load, Nest, Number, Reduction, cast

GUARDED_BITS = 16  # each guarded value is below 2 ** 16; a larger one only keeps its block from skipping
FINITE_BITS = 127  # of float32
LONGEST_SUM_BITS = 32


def exponentials(nest: Nest, maxima: Collection[Buffer] | None = None) -> Iterator[tuple[Apply, Expression, Access]]:
    """Each `exp(score - maximum)` of a nest, with those two."""
    for each in nest.expressions:
        match each:
            case Apply(name="exp", operands=[Apply(name="sub", operands=[score, Load(access=maximum)])]):
                if maxima is None or maximum.buffer in maxima:
                    yield each, score, maximum


def row_maxima(nests: Iterable[Nest]) -> set[Buffer]:
    """The buffers that hold a tensor's maximum along one axis, and that exponentials subtract only from that tensor."""
    found: dict[Buffer, tuple[Buffer, list[int]]] = {}
    for nest in nests:
        for store in nest.stores:
            match store.value:
                case Reduction(kind="max", operands=[Load(access=source)]) if len(nest.inner_loops) == 1:
                    found[store.access.buffer] = _relation(source, store.access)
        for _, score, maximum in exponentials(nest):
            if not isinstance(score, Load) or found.get(maximum.buffer) != _relation(score.access, maximum):
                found.pop(maximum.buffer, None)
    return set(found)


def _relation(scores: Access, maximum: Access) -> tuple[Buffer, list[int]]:
    """The scores' buffer, and its axis that goes with each of the maximum's."""
    return scores.buffer, [scores.index.index(x) if x in scores.index else -1 for x in maximum.index]


class Zeros:
    """`stored` has the value of each buffer that the block writes. Those in `keyed` have an axis of keys."""

    def __init__(
        self, exponential: Expression, maximum: Buffer, stored: Mapping[Buffer, Expression], keyed: Collection[Buffer]
    ) -> None:
        self.exponential, self.maximum, self.stored, self.keyed = exponential, maximum, stored, keyed
        self.guarded: dict[tuple[Access, bool], Expression] = {}
        self.is_zero, self._bits = cache(self._is_zero), cache(self._bound)

    def may_skip(self, nest: Nest, keys: Loop, blocks: Collection[Buffer]) -> bool:
        """Whether the iterations at which the exponential is 0 change nothing outside the `blocks`."""
        if keys in nest.inner_loops:
            maxima = {store.value for store in nest.stores if store.access.buffer is self.maximum}
            if not all(each in maxima or self.is_zero(each) for each in nest.reductions):
                return False
        for store in nest.inner_stores if keys in nest.inner_loops else (*nest.inner_stores, *nest.stores):
            match store.value:
                case _ if store.access.buffer in blocks:
                    pass
                case Apply(name="add", operands=[Load(access=store.access), added]) if self.is_zero(added):
                    pass
                case _:
                    return False
        return True

    def _is_zero(self, value: Expression) -> bool:
        """Whether it is 0 at the skipped keys, or for a sum over the keys, whether its terms are."""
        match value:
            case self.exponential | Number(value=0):
                return True
            case Load(access=access) if access.buffer in self.keyed:
                return self.is_zero(self.stored[access.buffer])
            case Apply(name="mul", operands=pair) | Reduction(kind="dot", operands=pair):
                return any(self.is_zero(x) and self._bits(y) < FINITE_BITS for x, y in (pair, pair[::-1]))
            case Apply(name="div", operands=[top, bottom]):
                return self.is_zero(top) and self._inverse_bits(bottom) < FINITE_BITS
            case Apply(name="where", operands=[_, *sides]):
                return all(map(self.is_zero, sides))
            case Apply(name="add" | "sub" | "neg" | "cast") | Reduction(kind="sum"):
                return all(map(self.is_zero, value.operands))
        return False

    def _bound(self, value: Expression) -> float:
        match value:
            case self.exponential:
                return 0
            case _ if not is_float(value.dtype):
                return 0 if value.dtype == "bool" else 64
            case Number(value=number):
                return max(map(abs, bounds(number))).bit_length()
            case Load(access=access):
                return self._bits(self.stored[access.buffer]) if access.buffer in self.stored else self._guard(value)
            case Apply(name="add" | "sub" | "neg" | "where" | "cast"):
                return max(map(self._bits, value.operands)) + 1
            case Apply(name="mul") | Reduction(kind="dot" | "sum"):
                return sum(map(self._bits, value.operands)) + LONGEST_SUM_BITS * isinstance(value, Reduction)
            case Apply(name="div", operands=[top, bottom]):
                return self._bits(top) + self._inverse_bits(bottom)
        return math.inf

    def _inverse_bits(self, value: Expression) -> float:
        match value:
            case Reduction(kind="sum", operands=[self.exponential]):  # the greatest score gives a term of 1
                return 0
            case Load(access=access) if access.buffer in self.stored:
                return self._inverse_bits(self.stored[access.buffer])
            case Load():
                return self._guard(value, inverted=True)
            case Number(value=number) if bounds(number)[0] > 0:
                return 0
        return math.inf

    def _guard(self, value: Load, inverted: bool = False) -> float:
        if any(isinstance(atom, IndirectIndex) for atom in value.access.leaves):
            return math.inf
        tested = Apply(value.dtype, (Number(value.dtype, (), 1), value), "div") if inverted else value
        self.guarded[value.access, inverted] = cast(tested, self.exponential.dtype)
        return GUARDED_BITS
