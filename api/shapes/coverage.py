"""Finds the calls that no program accepts yet, by running the programs' shape guards on many calls at once."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from ..codegen.build import VariableState
from ..codegen.graph.shapes import LARGEST_EXTENT
from ..codegen.ir.guards import Read, ShapeGuards
from ..codegen.ir.index import Size, Symbol, evaluate, terms
from ..dsl.graph import Array
from ..dsl.primitives import Elementwise
from ..dsl.shared import SharedVariable
from .family import Family, Point, limits_of

LARGEST_PROBE = 1 << 20  # no size class starts beyond this
SAMPLES = 40_000  # of each kind that `sample_calls` draws; not tuned
SMALL = 4  # sizes below this, which include the special cases 0 and 1, are sampled densely


class Coverage:
    """Those of some calls of one stage, given as the rows of `points`, that none of the programs so far accepts."""

    def __init__(
        self,
        family: Family,
        arity: int,
        variables: Sequence[tuple[SharedVariable, VariableState]],
        points: Array,
        all_guards: Sequence[ShapeGuards],
    ) -> None:
        self._family, self._arity, self._variables = family, arity, variables
        extents = dict(zip(family.free, points.T.astype(float), strict=False))
        possible = np.ones(len(points), bool)
        for shape in family.arguments:
            lengths = [evaluate(size, extents.__getitem__) for size in shape]
            possible &= reduce(np.minimum, lengths, 0) >= 0
            possible &= reduce(np.multiply, [np.maximum(each, 1) for each in lengths], 1) < LARGEST_EXTENT
        self._points = points[possible]
        for guards in all_guards:
            self.remove(guards)

    def __len__(self) -> int:
        return len(self._points)

    def take(self) -> Point | None:
        """The first call that is left."""
        if not len(self._points):
            return None
        first, self._points = self._points[0], self._points[1:]
        return tuple(first.tolist())

    def remove(self, guards: ShapeGuards) -> None:
        """Remove the calls that a program accepts or, if its shape rules failed, those that fail in the same way."""

        @cache
        def symbol_value(symbol: Symbol) -> Any:
            if isinstance(source := guards.symbols[symbol], Read):
                return self._read(source)
            operands = [value(each) for each in source.operands]
            result = operands[0] if source.name == "copy" else Elementwise(source.name).reference(*operands)
            return result.astype(np.int64)

        def value(size: Size) -> Array:
            return np.asarray(evaluate(size, symbol_value), np.int64)

        with np.errstate(all="ignore"):
            tests = [self._read(read) == extent for read, extent in guards.fixed.items()]
            tests += [value(size) == 0 for size in guards.zero] + [value(size) >= 0 for size in guards.not_negative]
            tests += [reduce(np.logical_or, (value(x) < 0 for x in guards.broken))] if guards.broken else []
        self._points = self._points[~reduce(np.logical_and, tests, np.ones(len(self._points), bool))]

    def _read(self, read: Read) -> Any:
        family, columns = self._family, self._points.T
        integers = zip(family.integers, columns[len(family.free) :], strict=True)
        if read.operand < self._arity:
            if read.axis is None:
                return dict(integers)[family.stages[-1].inputs[read.operand]]
            extents = dict(zip(family.free, columns, strict=False))
            return evaluate(family.arguments[read.operand][read.axis], extents.__getitem__)
        variable, state = self._variables[read.operand - self._arity]
        if read.axis is None:
            return {getattr(node, "storage", None): each for node, each in integers}.get(variable.storage, state.value)
        return state.shape[read.axis]


def _thresholds(all_guards: Sequence[ShapeGuards]) -> list[int]:
    """The numbers in the programs' arithmetic, and their quotients: sizes can change class around them."""
    sizes: list[Size] = []
    for guards in all_guards:
        sizes += [*guards.fixed.values(), *guards.zero, *guards.not_negative]
        sizes += [x for each in guards.symbols.values() if not isinstance(each, Read) for x in each.operands]
    parts = [(bool(monomial), abs(factor)) for size in set(sizes) for monomial, factor in terms(size) if factor]
    numbers, factors = {0, *(each for _, each in parts)}, {1, *(each for is_factor, each in parts if is_factor)}
    return sorted({number // factor for number in numbers for factor in factors if number < LARGEST_EXTENT // 2})


def sample_calls(family: Family, all_guards: Sequence[ShapeGuards], ends: Sequence[int] = ()) -> Array:
    """Points in order of size, dense where sizes can reach zero, one of `ends` or each other, or change their class.

    The same family always gets the same ones, so builds can be repeated.
    """
    thresholds = [*_thresholds(all_guards), *ends]
    random, free = np.random.default_rng(0), len(family.free)
    shape = SAMPLES, len(family.usual)
    small = random.integers(0, SMALL, shape)
    near = random.choice(thresholds, shape) + random.integers(-2, 3, shape)
    spread = (LARGEST_PROBE ** random.random(shape)).astype(np.int64)
    mixed = np.choose(random.integers(0, 4, shape), [small, near, spread, np.broadcast_to(family.usual, shape)])
    # Some coordinates lie at a threshold's distance from another, or at a multiple of it.
    related = mixed.copy()
    for axis, other in itertools.permutations(range(shape[1]), 2):
        choices = [
            related[:, other] + small[:, axis] - 1,
            related[:, other] + near[:, axis] * random.choice([-1, 1], SAMPLES),
        ]
        choices.append(related[:, other] * small[:, other])
        chosen = np.choose(random.integers(0, 3, SAMPLES), choices)
        related[:, axis] = np.where(random.random(SAMPLES) < 1 / shape[1], chosen, related[:, axis])
    points = np.concatenate([random.integers(0, 2, shape), small, mixed, related])
    points[:, free:] *= random.choice([1, 1, -1], points[:, free:].shape)
    lows, highs = zip(*[(0, LARGEST_EXTENT)] * free, *map(limits_of, family.integers), strict=True)
    points = np.clip(points, lows, np.array([min(each, LARGEST_EXTENT) for each in highs]))
    return np.asarray(points[np.argsort(abs(points).sum(axis=1), kind="stable")])
