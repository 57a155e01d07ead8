"""What is known of shapes while a model is imported: each size is a polynomial of the inputs' free sizes.

An ONNX graph computes shapes with tensor ops. Following that arithmetic tells which sizes are equal, which are 1 and
which are constants, and lets each size be written again as a short expression of the inputs' sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...codegen.graph.shapes import (
    LARGEST_EXTENT,
    LARGEST_SIZE_VECTOR,
    apply_symbolically,
    fold_arithmetic,
    result_bounds,
)
from ...codegen.ir.index import Atom, Index, Shape, Size, Symbol, leaves, split_multiples, terms
from ...dsl import primitives as ops
from ...dsl import tensor as T
from ...dsl.evaluate import evaluate
from ...dsl.graph import Array, postorder
from ...dsl.primitives.coercion import as_size
from ...dsl.primitives.elementwise import apply
from ...dsl.scan.lengths import result_lengths
from ...dsl.shared import SharedVariable
from ...dsl.sizes import Sizes
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import is_float
from .errors import Unsupported
from .ratios import Ratio, apply_to_ratios, ratio_of, rounded

_MOVES = (ops.Broadcast, ops.Concatenate, ops.Declare, ops.Gather, ops.Identity, ops.Reshape, ops.Shuffle, ops.Slice)
_FOLDED_DTYPES = ("int64", "int32", "bool", "float32", "float64")  # narrower integers wrap, which polynomials do not


class FreeSizes(Sizes):
    """Runs shape rules on symbols. It raises only where no sizes could fit; each call checks the rest."""

    def __init__(self) -> None:
        self._shapes: dict[TensorVariable, Shape] = {}
        self._entries: dict[TensorVariable, Array | None] = {}  # of small tensors: sizes, or for floats ratios
        self._constant: set[TensorVariable] = set()
        self._expressions: dict[Size, TensorVariable] = {}
        self._derived: dict[tuple[Any, ...], Size] = {}
        self._capped: dict[Size, Size] = {}  # n for each min(n, c) with c > 1, such as a slice of a table of positions
        self._from_data: set[Atom] = set()
        self._broadcasts: dict[Size, frozenset[Size]] = {}  # the sizes that each of these is the broadcast of

    # Shapes

    def shape(self, node: TensorVariable) -> Shape:
        if node not in self._shapes:
            for each in postorder([node], lambda each: () if each in self._shapes else each.inputs):
                if each not in self._shapes:
                    self._learn(each)
        return self._shapes[node]

    def declare(self, placeholder: TensorVariable, shape: Iterable[Size]) -> None:
        self._shapes[placeholder] = tuple(shape)

    def settled(self, x: TensorVariable) -> TensorVariable:
        """`x` with a type that has each size that is known here, and that broadcasts wherever that size is 1."""
        shape = self.shape(x)
        known = tuple(size if isinstance(size, int) else None for size in shape)
        pattern = tuple(size == 1 for size in known)
        if (known, pattern) == (x.type.extents, x.broadcastable):
            return x
        sizes = [own if size is None else as_size(size) for size, own in zip(known, T.extents(x), strict=True)]
        return ops.Broadcast(pattern)(x, *sizes)

    def broadcast(self, sizes: Iterable[Size]) -> Size:
        """The size of an axis along which tensors of these sizes meet."""
        stretchable = [size for size in dict.fromkeys(sizes) if size != 1]
        if certain := [size for size in stretchable if self.is_one(size) == 0]:
            return min(certain, key=lambda size: isinstance(size, Index))
        distinct = [size for size in stretchable if self._capped.get(size) not in stretchable]
        return reduce(self._broadcast_pair, distinct) if distinct else 1

    def is_one(self, size: Size) -> Size:
        """1 if the size is 1, and else 0. Two sizes with equal results never stretch to each other."""
        return self.apply("eq", self._capped.get(size, size), 1)

    def _broadcast_pair(self, first: Size, second: Size) -> Size:
        mine, theirs = (self._broadcasts.get(size, frozenset([size])) for size in (first, second))
        if theirs <= mine or mine <= theirs:
            return first if theirs <= mine else second
        if (key := ("broadcast", mine | theirs)) not in self._derived:
            self._derived[key] = self.apply("where", self.is_one(first), second, first)
            self._broadcasts[self._derived[key]] = mine | theirs
        return self._derived[key]

    def _learn(self, node: TensorVariable) -> None:
        if not node.inputs or isinstance(node.op, ops.Scan):
            known = enumerate(node.type.extents)
            shape = [self._symbol(ops.Extent(axis)(node), 0, LARGEST_EXTENT) if n is None else n for axis, n in known]
        elif isinstance(node.op, ops.Pick):
            shape = [self.value(length) for length in result_lengths(node)]
        else:
            shape = list(self.infer(node.op, node.inputs, node.origin))
        self._shapes[node] = tuple(shape)
        is_computed = bool(node.inputs) and all(each in self._constant for each in node.inputs)
        if is_computed or isinstance(node, ops.TensorConstant) or self._known_size(node) is not None:
            self._constant.add(node)

    def _known_size(self, node: TensorVariable) -> int | None:
        size = self.shape(node.inputs[0])[node.op.axis] if isinstance(node.op, ops.Extent) else None
        return size if isinstance(size, int) else None

    def equal(self, first: Size, second: Size) -> bool:
        return isinstance(gap := first - second, Index) or gap == 0

    def same(self, first: Size, second: Size, reason: str) -> Size:
        super().same(first, second, reason)
        return second if isinstance(second, int) else first

    def ordered(self, low: Size, high: Size) -> bool:
        gap = high - low
        match terms(gap):  # a call that breaks the demand fails, so all others keep this bound
            case [[[atom], 1], *_] if isinstance(offset := gap - atom.index, int):
                atom.low = max(atom.low, -offset)
        return isinstance(gap, Index) or gap >= 0

    # Values

    def value(self, node: TensorVariable) -> Size:
        (size,) = self.values(node)
        return size

    def values(self, x: TensorVariable) -> list[Size]:
        """The entries of a small integer tensor. Each that only data can tell is a new symbol."""
        if (entries := self._folded(x)) is not None:
            return list(entries.flat)
        if (count := self._fixed_count(x)) is None:
            raise Unsupported(f"the length of {x} must be known at import", self.inputs_of(x))
        if x in self._constant:
            return [int(each) for each in self.constant(x).flat]
        scalars = [T.flatten(x)[place] if x.ndim else x for place in range(count)]
        symbols = [self._symbol(T.cast(each, "int64")) for each in scalars]
        self._from_data.update(*map(leaves, symbols))
        self._entries[x] = np.array(symbols, object).reshape(self._shapes[x])  # type: ignore[arg-type]
        return symbols

    def integers(self, x: TensorVariable | Sequence[int]) -> list[int]:
        """The entries of an attribute, or of the tensor that later opsets take in its place."""
        return [int(each) for each in (self.constant(x).flat if isinstance(x, TensorVariable) else x)]

    def constant(self, x: TensorVariable) -> Array:
        """The value of a tensor that must be known at import. It may come from initializers."""
        value = self._folded_value(x)
        return self._evaluated(x) if value is None else value

    def _evaluated(self, x: TensorVariable) -> Array:
        if isinstance(x, ops.TensorConstant):
            return x.data
        nodes = postorder([x], lambda node: node.inputs if self._known_size(node) is None else ())
        if any(isinstance(node.op, ops.Input) for node in nodes):
            raise Unsupported(f"the value of {x} must be known at import", self.inputs_of(x))
        if any(isinstance(node, SharedVariable) and node.default_update is not None for node in nodes):
            raise Unsupported(f"the value of {x} must be known at import, and so cannot be random")
        known = {node: np.array(size) for node in nodes if (size := self._known_size(node)) is not None}
        return evaluate([x], known)[0]

    def known(self, x: TensorVariable, largest: int) -> Array | None:
        """The value of `x` if it depends on no input or variable, and has at most `largest` elements."""
        if (count := self._fixed_count(x)) is None or count > largest:
            return None
        return self.constant(x) if x in self._constant else self._folded_value(x)

    @staticmethod
    def inputs_of(x: TensorVariable) -> list[str]:
        """The names of the inputs whose values `x` reads."""
        nodes = postorder([x], lambda node: () if isinstance(node.op, ops.Extent) else node.inputs)
        return [node.name for node in nodes if isinstance(node.op, ops.Input) and node.name]

    def depends_on_data(self, size: Size) -> bool:
        return not leaves(size).isdisjoint(self._from_data)

    def scalar(self, size: Size) -> TensorVariable:
        """An int64 expression for a size."""
        if isinstance(size, int):
            return as_size(size)
        if size not in self._expressions:
            parts = [
                T.mul(
                    *(self._expressions[atom.index] for atom in atoms), *[as_size(factor)] * (factor != 1 or not atoms)
                )
                for atoms, factor in terms(size)
            ]
            self._remember(T.add(*parts), size)
        return self._expressions[size]

    def scalars(self, sizes: Iterable[Size]) -> list[TensorVariable]:
        return [self.scalar(size) for size in sizes]

    def apply(self, name: str, *operands: Size) -> Size:
        """An elementwise op on sizes: a polynomial where that can be proved, or else a symbol."""
        if not any(isinstance(each, Index) for each in operands):
            with np.errstate(all="ignore"):
                return int(ops.Elementwise(name).reference(*(np.array(each) for each in operands)))
        if (known := apply_symbolically(name, *operands)) is not None:
            return known
        if name == "where" and operands[1] == operands[2]:
            return operands[1]
        if (key := (name, *operands)) not in self._derived:
            scalars = self.scalars(operands)
            expression = T.cast(T.switch(*scalars) if name == "where" else apply(name, *scalars), "int64")
            self._derived[key] = self._symbol(expression, *result_bounds(name, *operands))
            if name == "minimum" and any(isinstance(each, int) and each > 1 for each in operands):
                self._capped[self._derived[key]] = next(each for each in operands if isinstance(each, Index))
            if any(map(self.depends_on_data, operands)):
                self._from_data.update(leaves(self._derived[key]))
        return self._derived[key]

    def quotient(self, factors: Iterable[Size], divisors: Iterable[Size]) -> Size:
        """One product over another that divides it. Equal factors cancel, so an empty batch keeps its width."""
        above, below = list(factors), []
        for divisor in divisors:
            if divisor in above:
                above.remove(divisor)
            else:
                below.append(divisor)
        total, divisor = math.prod(above), math.prod(below)
        whole, rest = split_multiples(total, divisor) if divisor != 0 else (0, 0)
        return whole if rest == 0 else self.apply("floordiv", total, divisor)

    def _symbol(self, expression: TensorVariable, *bounds: int) -> Size:
        size = Symbol("?", *bounds).index
        self._remember(expression, size)
        return size

    def _remember(self, expression: TensorVariable, size: Size) -> None:
        self._expressions[size], self._shapes[expression] = expression, ()
        self._entries[expression] = np.array(size, object)

    def _folded_value(self, x: TensorVariable) -> Array | None:
        entries = None if is_float(x.dtype) else self._folded(x)
        if entries is None or any(isinstance(each, Index) for each in entries.flat):
            return None
        return entries.astype("int64").astype(x.dtype)

    def _folded(self, x: TensorVariable) -> Array | None:
        """The sizes that a small tensor holds, or None if only data can tell."""

        def needed(node: TensorVariable) -> Sequence[TensorVariable]:
            is_end = node in self._entries or isinstance(node.op, ops.Extent) or not self._may_hold_sizes(node)
            return () if is_end else node.inputs

        for node in postorder([x], needed):
            if node not in self._entries:
                entries = self._fold(node) if self._may_hold_sizes(node) else None
                entries = np.asarray(entries, object)
                self._entries[node] = None if any(each is None for each in entries.flat) else entries
        return self._entries[x]

    def _may_hold_sizes(self, x: TensorVariable) -> bool:
        count = self._fixed_count(x)
        return count is not None and count <= LARGEST_SIZE_VECTOR and x.dtype in _FOLDED_DTYPES

    def _fixed_count(self, x: TensorVariable) -> int | None:
        """The number of elements, if no size is free."""
        fixed = [size for size in self.shape(x) if isinstance(size, int)]
        return math.prod(fixed) if len(fixed) == x.ndim else None

    def _fold(self, node: TensorVariable) -> Any:
        if isinstance(node.op, ops.Extent):
            return self.shape(node.inputs[0])[node.op.axis]
        if node in self._constant:
            value = self._evaluated(node)
            return np.frompyfunc(ratio_of if is_float(node.dtype) else int, 1, 1)(value.astype(object))
        inputs: list[Any] = [self._entries[each] for each in node.inputs]
        if not inputs or any(each is None for each in inputs):
            return None
        if any(is_float(each.dtype) for each in (node, *node.inputs)) and not isinstance(node.op, _MOVES):
            return self._fold_floats(node, inputs)
        if isinstance(node.op, ops.Cast | ops.Elementwise | ops.Reduce):
            return fold_arithmetic(node, inputs, self.apply)
        moved = len(inputs) if isinstance(node.op, ops.Concatenate) else 1
        if not isinstance(node.op, _MOVES) or any(isinstance(n, Index) for each in inputs[moved:] for n in each.flat):
            return None
        return node.op.reference(*inputs[:moved], *(each.astype("int64") for each in inputs[moved:]))

    def _fold_floats(self, node: TensorVariable, inputs: Sequence[Array]) -> Any:
        function: Callable[..., Any]
        match node.op, is_float(node.inputs[0].dtype), is_float(node.dtype):
            case ops.Cast(), False, True:
                function = Ratio
            case ops.Cast(), True, True:
                return inputs[0]
            case ops.Cast(dtype="int32" | "int64"), True, False:
                function = partial(rounded, self.apply, "trunc")
            case ops.Elementwise(name=name), True, True:
                function = partial(apply_to_ratios, self.apply, name)
            case _:
                return None
        return np.frompyfunc(function, len(inputs), 1)(*inputs)
