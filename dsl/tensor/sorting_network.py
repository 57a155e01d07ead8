"""The op that sorts. Unless a back end has a better algorithm, it expands to a loop over a bitonic network's layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import demanding
from ..graph import Array, Composite, Gradients, Pattern
from ..primitives import Extent, Iota, Pick, Scan
from ..primitives.windows import cropped
from ..sizes import Shape, Sizes
from ..types import TensorType
from ..variable import TensorVariable
from .arithmetic import isnan, switch
from .creation import fill
from .operands import as_tensor_variable, checked_size
from .reductions import sum
from .shaping import moveaxis, patternbroadcast, positions, shape_padright, unbroadcast

_MOST_BITS = 40  # of an axis's size, which allows 2 ** 40 entries

# In each layer, entry i is compared with entry i ^ mask, and the lower index takes the lesser one. So a partner beyond
# the end can be ignored, and the first k levels sort any size up to 2 ** k.
_NETWORK = np.array(
    [
        mask
        for level in range(_MOST_BITS)
        for mask in (2 ** (level + 1) - 1, *(2**bit for bit in reversed(range(level))))
    ],
    "int64",
)


def bit_length(size: TensorVariable) -> TensorVariable:
    return sum(size >= 2 ** np.arange(_MOST_BITS, dtype="int64"))


def folded(
    step: Callable[..., list[TensorVariable]],
    sequence: TensorVariable,
    initial: Sequence[TensorVariable],
    fixed: Sequence[TensorVariable] = (),
) -> list[TensorVariable]:
    """The states after `step(entry, *states, *fixed)` has given new ones for each entry of a vector."""
    entry = TensorType(sequence.dtype, ())()
    states, invariants = (tuple(x.type.clone()() for x in group) for group in (initial, fixed))
    loop = Scan((entry,), states, invariants, tuple(step(entry, *states, *invariants)), ())
    handle = loop(sequence, *initial, *fixed, Extent(0)(sequence))
    return [Pick("final", index)(handle) for index in range(len(states))]


def precedes(a: TensorVariable, b: TensorVariable) -> TensorVariable:
    """a < b, with NaN above every number."""
    return (a < b) | (isnan(b) & ~isnan(a)) if is_float(a.dtype) else a < b


@dataclass(frozen=True)
class Argsort(Composite):
    """The indices that sort `axis`, or the first `count` of them. NaN is greatest, and equals keep their order."""

    axis: int
    descending: bool
    count: int | None = None

    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        pattern = list(inputs[0].broadcastable)
        pattern[self.axis] &= self.count is None
        return "int64", tuple(pattern)

    def is_weak(self, dtype: str, inputs: Sequence[TensorVariable]) -> bool:
        return False

    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        shape = list(sizes.shape(inputs[0]))
        if self.count is not None:
            sizes.at_most(self.count, shape[self.axis], "kth must not exceed the size of the axis, but {} exceeds {}")
            shape[self.axis] = self.count
        return tuple(shape)

    def mixed_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def reference(self, *values: Array) -> Array:
        (x,) = values
        if self.descending:
            order = x.shape[self.axis] - 1 - np.flip(np.argsort(np.flip(x, self.axis), self.axis, "stable"), self.axis)
        else:
            order = np.argsort(x, self.axis, "stable")
        return np.asarray(order[(*[slice(None)] * self.axis, slice(self.count))])

    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        return ()

    def truncated(self, order: TensorVariable) -> TensorVariable:
        """The first `count` of all the sorting indices. An expansion must state the shape rule's constraint again."""
        if self.count is None:
            return order
        with demanding("kth must not exceed the size of the axis"):
            length = Extent(self.axis)(order)
            return cropped(order, self.axis, 0, length - checked_size(length - self.count))

    def expand(self, *inputs: TensorVariable) -> TensorVariable:
        (x,) = inputs
        if self.count is not None:
            return self.truncated(replace(self, count=None)(x))
        keys = unbroadcast(moveaxis(x, self.axis, 0), 0)  # so that an exchange moves whole rows

        def exchange(mask: TensorVariable, own: TensorVariable, origin: TensorVariable) -> list[TensorVariable]:
            index = Iota()(Extent(0)(own))
            partner = switch((index ^ mask) < Extent(0)(own), index ^ mask, index)
            other, other_origin = own[partner], origin[partner]
            low, high = (own, other) if self.descending else (other, own)
            ahead = precedes(low, high) | ((other_origin < origin) & ~precedes(high, low))
            swaps = ahead ^ shape_padright((index ^ mask) < index, own.ndim - 1)
            return [switch(swaps, other, own), switch(swaps, other_origin, origin)]

        levels = bit_length(Extent(0)(keys) - 1)
        masks = cropped(as_tensor_variable(_NETWORK), 0, 0, levels * (levels + 1) // 2)
        _, origins = folded(exchange, masks, [keys, fill(keys, positions(keys, 0))])
        return patternbroadcast(moveaxis(origins, 0, self.axis), x.broadcastable)
