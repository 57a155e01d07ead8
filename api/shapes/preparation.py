"""`Function.prepare`: compiles ahead for stated ranges of sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..codegen.graph.shapes import LARGEST_EXTENT
from ..codegen.ir.index import Atom, Size, evaluate
from ..dsl.graph import Array
from ..dsl.variable import TensorVariable
from ..runtime.values.errors import ShapeError
from ..runtime.values.origin import located
from .coverage import Coverage, sample_calls
from .family import Family, affine, family_of, is_integer, limits_of

if TYPE_CHECKING:
    from ..functions import Function
    from ..jit.executor import JitExecutor

MOST_CALLS = 1 << 20  # combinations of sizes that are all checked; of more, a sample is

type Ranges = Sequence[range]  # for each axis of an input, or for the value of an integer scalar


def prepare(function: Function, executor: JitExecutor, stated: Sequence[tuple[str, Any]]) -> None:
    """`stated` has the label of each input, and what the user has said of it."""
    inputs = function.computation.inputs
    ranges = [_ranges(node, label, given) for node, (label, given) in zip(inputs, stated, strict=True)]
    shapes = [own if node.ndim else () for node, own in zip(inputs, ranges, strict=True)]
    pinned = [tuple((len(sizes) == 1 and sizes[0]) or None for sizes in shape) for shape in shapes]
    family = family_of(function.name or "the function", function, pinned)
    if len(family.stages) > 1:
        raise ValueError(located("cannot prepare a function in which a shape depends on a tensor's values"))
    if not len(calls := _calls(family, ranges)):
        shown = ", ".join(map(family.shown, family.arguments))
        raise ShapeError(located(f"no call fits the stated sizes, since the function takes the shapes {shown}"))
    loader = executor.loader
    loader.compiler.declare_free([{axis for axis, sizes in enumerate(shape) if len(sizes) > 1} for shape in shapes])
    variables = list(zip(loader.compiler.variables, loader.states(), strict=True))
    coverage = Coverage(family, len(inputs), variables, calls, loader.guards)
    refusal: Exception | None = None
    fits = len(coverage) < len(calls)
    while (point := coverage.take()) is not None:
        try:
            executor.prepare(family.at(point))
            fits = True
        except (ShapeError, IndexError) as error:  # such as an image that is smaller than a filter
            refusal = refusal or error
        coverage.remove(loader.compiler.guards)
    if refusal and not fits:
        raise refusal


def _ranges(node: TensorVariable, label: str, given: Any) -> Ranges:
    if is_integer(node):
        low, high = limits_of(node)
        return [_range(given, f"the value of {label}", low, min(high, LARGEST_EXTENT))]
    if not node.ndim:
        return []
    if not isinstance(given, tuple | list) or len(given) != node.ndim:
        raise TypeError(located(f"the shape of {label} must be a tuple of {node.ndim} sizes or ranges, not {given!r}"))
    sizes = [_range(each, f"a size of {label}", 0, LARGEST_EXTENT) for each in given]
    for axis, (fixed, own) in enumerate(zip(node.type.extents, sizes, strict=True)):
        if fixed is not None and fixed not in own:
            raise ShapeError(located(f"axis {axis} of {label} must have size {fixed}, not {given[axis]}"))
    return sizes


def _range(given: Any, what: str, low: int, high: int) -> range:
    if isinstance(given, np.ndarray) and not given.ndim:  # an input's default
        given = given.item()
    if isinstance(given, int | np.integer):
        given = range(int(given), int(given) + 1)
    if not isinstance(given, range):
        raise TypeError(located(f"{what} must be an integer or a range, not {given!r}"))
    rising = given if given.step > 0 else given[::-1]
    if not rising or rising[0] < low or rising[-1] > high:
        raise ValueError(located(f"{what} must lie between {low} and {high}, which {given!r} does not"))
    return rising


def _calls(family: Family, ranges: Sequence[Ranges]) -> Array:
    """The points of the family at which every size and integer is within its range, the largest first.

    The first program chooses the weights' layout in memory, which matters most to large calls.
    """
    inputs = family.stages[-1].inputs
    demands = [
        (size, own)
        for shape, stated in zip(family.arguments, ranges, strict=True)
        for size, own in zip(shape, stated, strict=False)
    ]
    columns = [next(filter(None, (_values_of(symbol, *each) for each in demands)), range(0)) for symbol in family.free]
    integers = {node: own[0] for node, own in zip(inputs, ranges, strict=True) if is_integer(node)}
    usual = family.integers_at(family.usual)  # a shared variable keeps its value
    columns += [integers.get(node, range(value, value + 1)) for node, value in usual.items()]
    counts = [len(column) for column in columns]
    starts, steps = (np.array([getattr(each, part) for each in columns], np.int64) for part in ("start", "step"))
    if math.prod(counts) <= MOST_CALLS:
        positions = np.indices(counts).reshape(len(counts), math.prod(counts)).T
    else:
        ends = [end for column in columns for end in (column[0], column[-1])]
        positions = np.clip((sample_calls(family, (), ends) - starts) // steps, 0, np.array(counts) - 1)
    points = starts + positions * steps
    sizes, possible = dict(zip(family.free, points.T, strict=False)), np.ones(len(points), bool)
    for size, own in demands:
        value = evaluate(size, sizes.__getitem__)
        possible &= (own[0] <= value) & (value <= own[-1]) & ((value - own[0]) % own.step == 0)
    return np.asarray(points[possible][::-1])


def _values_of(symbol: Atom, size: Size, stated: range) -> range:
    """The values of `symbol` that put `size` within the ends of a range. It is empty if `size` does not tell."""
    if size == symbol.index:
        return stated
    if not (found := affine(size)) or found.symbol is not symbol:
        return range(0)
    return range(-((found.offset - stated[0]) // found.factor), (stated[-1] - found.offset) // found.factor + 1)
