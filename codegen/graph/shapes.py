"""Symbolic shape inference: which sizes vary between calls, how a call computes them, and their shape guards."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ...dsl import primitives as ops
from ...dsl.graph import Array, postorder
from ...dsl.sizes import Sizes
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import is_float
from ..build import DataDependentSize
from ..ir.guards import Derived, Read, ShapeGuards
from ..ir.index import (
    Atom,
    AxisRole,
    Index,
    Shape,
    Size,
    Symbol,
    bounds,
    evaluate,
    leaves,
    never_above,
    product,
    size_hint,
    split_multiples,
    substitute,
)

LARGEST_EXTENT = 2**48  # keeps offsets far from overflow
LARGEST_SIZE_VECTOR = 64  # integer tensors beyond this are data, not shapes
FEW_ROWS_HINT = 24  # the size that schedules assume for a small batch, whose class ends at 32 on one thread (not tuned)
STEPS_HINT = 48  # the length that schedules assume for a sequence (not tuned)


class SizeClass(NamedTuple):
    """The sizes from `least` to `most` share a program, whose schedules assume the size `hint`."""

    least: int
    most: int
    hint: int


ANY_SIZE = SizeClass(1, LARGEST_EXTENT, STEPS_HINT)  # the one class of a sequence's length
PLAIN_CLASSES = (SizeClass(2, LARGEST_EXTENT, FEW_ROWS_HINT),)  # for finding shapes alone, with no back end


class SymbolicSizes(Sizes):
    """Runs shape rules on symbols, while knowing each symbol's value in the current call.

    A constraint that this call violates is the user's error. One that it satisfies becomes a shape guard. An equality
    also eliminates a symbol, so that sizes that must agree are the same polynomial. A size below the first of
    `size_classes` is compiled in as a constant.
    """

    def __init__(self, size_classes: Sequence[SizeClass]) -> None:
        self._size_classes = size_classes
        self.guards = ShapeGuards()
        self.shapes: dict[TensorVariable, Shape] = {}
        self.scalars: dict[TensorVariable, tuple[Read, int]] = {}  # integer operands that sizes may depend on
        self.bodies: dict[TensorVariable, SymbolicSizes] = {}
        self._values: dict[TensorVariable, Array] = {}
        self._actual: dict[Atom, int] = {}
        self._derived: dict[Derived, Size] = {}
        self._extents: set[Atom] = set()
        self._with_one_class: set[Atom] = set()  # the symbols whose derived sizes have one class
        self._solved: dict[Atom, Size] = {}
        self._outer: SymbolicSizes | None = None  # around a loop's body
        self._sources: Mapping[TensorVariable, TensorVariable] = {}

    def infer_all(self, nodes: Sequence[TensorVariable]) -> None:
        """Find the shapes that are not yet known, and the integers that they depend on."""
        for node in nodes:
            if isinstance(node, ops.TensorConstant):
                self.shapes[node] = node.data.shape
            elif node not in self.shapes:
                self.shapes[node] = tuple(self.infer(node.op, node.inputs, node.origin))
                if isinstance(node.op, ops.Scan):
                    self.bodies[node] = self._newest_body
                for each in node.op.size_inputs(node.inputs):
                    self.value(each)
            # Terms broadcast where a size is the constant 1, so an axis that is declared to broadcast keeps no symbol.
            for size in compress(self.shapes[node], node.broadcastable):
                self.unify(size, 1)
            self.shapes[node] = tuple(
                1 if broadcasts else size
                for size, broadcasts in zip(self.shapes[node], node.broadcastable, strict=True)
            )

    def of_body(
        self,
        nodes: Sequence[TensorVariable],
        shapes: Mapping[TensorVariable, Shape],
        sources: Mapping[TensorVariable, TensorVariable],
    ) -> SymbolicSizes:
        inner = self._newest_body = copy.copy(self)
        inner.shapes, inner.bodies, inner._values = dict(shapes), {}, {}
        inner._outer, inner._sources = self, sources
        inner.infer_all(nodes)
        return inner

    def read_extent(self, read: Read, actual: int, varies: bool, has_one_class: bool) -> Size:
        if varies and (size_class := self._class_of(actual, has_one_class)):
            return self._classed(read, actual, size_class)
        self.guards.fixed[read] = actual
        return actual

    def resolve(self, size: Size) -> Size:
        while not leaves(size).isdisjoint(self._solved):
            size = substitute(size, self._solved)
        return size

    def shape(self, node: TensorVariable) -> Shape:
        return tuple(self.resolve(size) for size in self.shapes[node])

    def shown(self, size: Size) -> int:
        return int(evaluate(size, self._actual.__getitem__))

    def equal(self, first: Size, second: Size) -> bool:
        if self.shown(first) != self.shown(second):
            self.guards.broken = first - second, second - first
            return False
        self.unify(first, second)
        return True

    def ordered(self, low: Size, high: Size) -> bool:
        if self.shown(low) > self.shown(high):
            self.guards.broken = (high - low,)
            return False
        if not never_above(low, high):
            self.guards.not_negative[high - low] = None
        return True

    def unify(self, first: Size, second: Size) -> None:
        gap = self.resolve(first - second)
        if not isinstance(gap, Index):
            return
        self.guards.zero[gap] = None
        for symbol in sorted(leaves(gap), key=lambda each: (each in self._extents, -each.serial)):
            factor, rest = split_multiples(gap, symbol.index)
            if isinstance(factor, int) and (value := split_multiples(-rest, factor))[1] == 0:
                if symbol not in self._extents or leaves(value[0]) <= self._extents:
                    self._solved[symbol] = value[0]
                return

    def step_count(self, node: TensorVariable) -> Size:
        steps = self.extent(node, has_one_class=True)
        for symbol in self.guards.symbols:
            if symbol.index == steps:
                symbol.role = AxisRole.SEQUENCE
        return steps

    def extent(self, node: TensorVariable, has_one_class: bool = False) -> Size:
        size: Size = super().extent(node)
        if leaves(size) <= self._extents:
            return size
        has_one_class = has_one_class or not leaves(size).isdisjoint(self._with_one_class)
        size_class = self._class_of(actual := self.shown(size), has_one_class)
        classed = self._classed(Derived("copy", (size,)), actual, size_class) if size_class else actual
        self.unify(size, classed)
        return classed

    def value(self, node: TensorVariable) -> Size:
        values = self._folded(node)
        if values is not None:
            return self.resolve(values.item())
        if self._outer is None:
            raise DataDependentSize(node)
        raise NotImplementedError(
            f"{node.origin}: a shape or a slice's bounds inside scan cannot depend on what the step computes. "
            "Index with an array, such as x[i + arange(n)], or use a mask"
        )

    def _folded(self, node: TensorVariable) -> Array | None:
        def needed(each: TensorVariable) -> Sequence[TensorVariable]:
            return () if each in self._values or isinstance(each.op, ops.Extent | ops.Pick) else each.inputs

        for each in postorder([node], needed):
            if each not in self._values:
                with np.errstate(all="ignore"):
                    values = self._fold(each)
                if values is None:
                    return None
                self._values[each] = np.asarray(values, object)
        return self._values[node]

    def _fold(self, node: TensorVariable) -> Any:
        """The sizes that a small integer tensor holds, or None if they depend on data."""
        shape = self.shape(node)
        if is_float(node.dtype) or not all(isinstance(extent, int) for extent in shape):
            return None
        if size_hint(product(shape)) > LARGEST_SIZE_VECTOR:
            return None
        if node in self.scalars:
            return self._symbol(*self.scalars[node]).index
        if self._outer and (source := self._sources.get(node)) is not None:
            return self._outer._folded(source) if source.ndim else self._outer.value(source)
        if isinstance(node.op, ops.Pick):
            return None
        if isinstance(node.op, ops.Extent):
            return self.shape(node.inputs[0])[node.op.axis]
        inputs = [self._values[each] for each in node.inputs]
        match node.op:
            case ops.Const():
                return np.asarray(node.data, np.int64).astype(object)  # type: ignore[attr-defined]
            case ops.Input() | ops.Shared():
                return None
            case ops.Cast() | ops.Elementwise() | ops.Reduce():
                return fold_arithmetic(node, inputs, self._apply)
        # The other ops only move values, which their NumPy references can do for arrays of objects too.
        moved = len(inputs) - len(node.op.size_inputs(node.inputs))
        moved = {ops.Gather: 1, ops.Scatter: 2}.get(type(node.op), moved)
        positions = [np.frompyfunc(self.resolve, 1, 1)(each) for each in inputs[moved:]]
        if any(isinstance(position, Index) for each in positions for position in np.asarray(each, object).flat):
            return None
        return node.op.reference(*inputs[:moved], *(np.asarray(each, np.int64) for each in positions))

    def _apply(self, name: str, *operands: Size) -> Size:
        """A scalar op on sizes: a polynomial where that can be proved, else a new symbol."""
        operands = tuple(self.resolve(each) for each in operands)
        if (
            any(isinstance(each, Index) for each in operands)
            and (known := apply_symbolically(name, *operands)) is not None
        ):
            return known
        actual = int(ops.Elementwise(name).reference(*(np.array(self.shown(each)) for each in operands)))
        if not any(isinstance(each, Index) for each in operands):
            return actual
        definition = Derived(name, operands)
        if definition not in self._derived:
            self._derived[definition] = self._symbol(definition, actual, *result_bounds(name, *operands)).index
        return self._derived[definition]

    def _symbol(self, definition: Read | Derived, actual: int, *limits: int) -> Symbol:
        symbol = Symbol(f"n{len(self.guards.symbols)}", *limits)
        self.guards.symbols[symbol], self._actual[symbol] = definition, actual
        sources = definition.operands if isinstance(definition, Derived) else ()
        # Each strided layer would otherwise cut a signal's lengths at the bounds of its own output's classes.
        is_inner = isinstance(definition, Read) and bool(definition.axis)
        if limits == ANY_SIZE or is_inner or any(leaves(each) & self._with_one_class for each in sources):
            self._with_one_class.add(symbol)
        return symbol

    def _class_of(self, actual: int, has_one_class: bool) -> SizeClass | None:
        classes = [ANY_SIZE] if has_one_class else self._size_classes
        return next((each for each in reversed(classes) if actual >= each.least), None)

    def _classed(self, definition: Read | Derived, actual: int, size_class: SizeClass) -> Size:
        """A new symbol, guarded to stay within its size class. Schedules see the class, never this call's value."""
        symbol = self._symbol(definition, actual, *size_class)
        symbol.role = AxisRole.BATCH  # until a loop steps along it
        self._extents.add(symbol)
        self.at_most(actual, LARGEST_EXTENT, "an axis of size {} is beyond the limit of {}")
        self.guards.not_negative |= {symbol.index - symbol.low: None, symbol.high - symbol.index: None}
        return symbol.index


def fold_arithmetic(node: TensorVariable, inputs: Sequence[Array], apply: Callable[..., Size]) -> Any:
    """A cast, elementwise op or reduction on arrays of sizes. `apply(name, *sizes)` computes one element."""

    def each(name: str, *operands: Any) -> Any:
        return np.frompyfunc(partial(apply, name), len(operands), 1)(*operands)

    match node.op:
        case ops.Cast(dtype="bool"):
            return each("neq", inputs[0], 0)
        case ops.Elementwise(name="invert") if node.dtype == "bool":
            return 1 - inputs[0]
        case ops.Elementwise(name="and" | "or" as name) if node.dtype == "bool":
            return each("minimum" if name == "and" else "maximum", *inputs)
        case ops.Elementwise(name=name):
            return each(name, *inputs)
        case ops.Reduce(kind="max" | "min" as kind, axes=axes):
            return np.frompyfunc(partial(apply, f"{kind}imum"), 2, 1, identity=None).reduce(inputs[0], axes)
        case ops.Reduce(kind=kind, axes=axes):
            return getattr(np, kind)(inputs[0], axes)
    return inputs[0]


def apply_symbolically(name: str, *operands: Size) -> Size | None:
    match name, operands:
        case "add", (a, b):
            return a + b
        case "sub", (a, b):
            return a - b
        case "mul", (a, b):
            return a * b
        case "neg", (a,):
            return -a
        case "abs", (a,) if never_above(0, a):
            return a
        case "floordiv" | "mod", (a, b) if never_above(1, b) and (parts := split_multiples(a, b))[1] == 0:
            return parts[name == "mod"]
        case "where", (int(condition), a, b):
            return a if condition else b
        case "maximum" | "minimum", (a, b) if (rising := never_above(a, b)) or never_above(b, a):
            return b if rising == (name == "maximum") else a
        case "lt", (a, b) if (holds := never_above(a + 1, b)) or never_above(b, a):
            return int(holds)
        case "le", (a, b):
            return apply_symbolically("lt", a, b + 1)
        case "eq" | "neq", (a, b) if a == b or never_above(a + 1, b) or never_above(b + 1, a):
            return int((a == b) == (name == "eq"))
    return None


def result_bounds(name: str, *operands: Size) -> tuple[int, ...]:
    """Bounds of a derived symbol, where they follow from its operands' bounds."""
    lows, highs = zip(*map(bounds, operands), strict=True)
    match name:
        case "maximum":
            return max(lows), max(highs)
        case "minimum":
            return min(lows), min(highs)
        case "where":
            return min(lows[1:]), max(highs[1:])
        case "eq" | "neq" | "lt" | "le":
            return 0, 1
        case "floordiv" if lows[0] >= 0 and lows[1] > 0:
            return lows[0] // highs[1], highs[0] // lows[1]
    return ()
