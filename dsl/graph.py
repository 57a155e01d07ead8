"""Ops, and walks over the graphs that they make. No walk recurses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..runtime.values.dtypes import kind_of
from ..runtime.values.origin import Origin, current_origin
from .pickling import Versioned
from .sizes import UNKNOWN, KnownSizes, Shape, Sizes
from .types import TensorType
from .variable import TensorVariable
from .walks import postorder as postorder

Array = NDArray[Any]
Pattern = tuple[bool, ...]  # for each axis, whether it is declared to broadcast
Gradients = Sequence[TensorVariable | None]

_KNOWN = KnownSizes()


@dataclass(frozen=True)
class Op(Versioned, ABC):
    """A primitive: its type rule, shape rule, NumPy reference and gradient. Equal ops compute the same."""

    pointwise: ClassVar[bool] = False  # whether each element of the result comes from that element of each input
    connects: ClassVar[bool] = True  # whether `grad` counts the result as depending on the inputs

    def __call__(self, *inputs: TensorVariable) -> TensorVariable:
        return self.apply(inputs, current_origin())

    def apply(self, inputs: tuple[TensorVariable, ...], origin: Origin) -> TensorVariable:
        dtype, pattern = self.result_type(*inputs)
        extents = tuple(None if size is UNKNOWN else size for size in _KNOWN.infer(self, inputs, origin))
        known = self.known_value(*inputs) if not pattern and kind_of(dtype) in "biu" else None
        node = TensorVariable(TensorType(dtype, pattern, extents=extents), self, inputs, origin, known)
        if self.is_weak(dtype, inputs):
            node.weak = True
        return node

    def is_weak(self, dtype: str, inputs: Sequence[TensorVariable]) -> bool:
        """Whether the result is weakly typed. It is if all the inputs that have its dtype are; see `promotion`."""
        sources = [node.weak for node in inputs if node.type.dtype == dtype]
        return bool(sources) and all(sources)

    @property
    def label(self) -> str:
        """What messages and printed graphs call this op."""
        return type(self).__name__.lower()

    @abstractmethod
    def result_type(self, *inputs: TensorVariable) -> tuple[str, Pattern]:
        """The result's dtype and broadcast pattern."""

    @abstractmethod
    def shape(self, sizes: Sizes, *inputs: TensorVariable) -> Shape:
        """The result's shape. Every constraint on the inputs' shapes is checked here, through `sizes`."""

    @abstractmethod
    def reference(self, *values: Array) -> Array:
        """The result, by NumPy."""

    @abstractmethod
    def gradient(self, node: TensorVariable, g: TensorVariable) -> Gradients:
        """The gradient of each leading input, given `g` for `node`. None, or no entry, stands for zero.

        `grad` sums each one over the axes that its input broadcasts, and casts it to the input's dtype.
        An axis that broadcasts in a gradient, but not in its input, means the same value along that axis. Only a
        pointwise op is given such a `g`.
        """

    def selections(self, node: TensorVariable) -> Gradients:
        """For each leading input, the mask outside which its gradient is 0. None means no mask."""
        return ()

    def mixed_axes(self) -> Sequence[int] | None:
        """The only axes along which an element of the result reads other positions of its inputs, if the op can say."""
        return None

    def size_inputs(self, inputs: Sequence[TensorVariable]) -> Sequence[TensorVariable]:
        """The trailing inputs that are integer scalars on which the result's shape or addressing depends."""
        return ()

    def known_value(self, *inputs: TensorVariable) -> int | None:
        """The value of an integer scalar result, if it is known when the graph is built."""
        if not inputs or any(node.known_value is None for node in inputs):
            return None
        with np.errstate(all="ignore"):
            return int(self.reference(*(np.array(node.known_value, node.dtype) for node in inputs)))


@dataclass(frozen=True)
class Composite(Op):
    """An op that stays one node for rewrites and gradients, and that the compiler expands into other primitives."""

    can_compile: ClassVar[bool] = True  # if not, `expand` raises the error that says why

    @abstractmethod
    def expand(self, *inputs: TensorVariable) -> TensorVariable: ...


def toposort(outputs: Iterable[TensorVariable]) -> list[TensorVariable]:
    """The nodes that `outputs` depend on, inputs first."""
    return postorder(outputs, lambda node: node.inputs)


def rewrite(
    outputs: Sequence[TensorVariable], replacement: Callable[[TensorVariable], TensorVariable | None]
) -> list[TensorVariable]:
    """Copies of `outputs` in which each node is replaced by `replacement(node)`, unless that is None.

    A replacement is rewritten in turn, so it must not contain the node that it replaces.
    """
    replaced: dict[TensorVariable, TensorVariable] = {}

    def children(node: TensorVariable) -> Sequence[TensorVariable]:
        if (other := replacement(node)) is None:
            return node.inputs
        replaced[node] = other
        return (other,)

    new: dict[TensorVariable, TensorVariable] = {}
    for node in postorder(outputs, children):
        new[node] = new[replaced[node]] if node in replaced else node.with_inputs([new[each] for each in node.inputs])
    return [new[node] for node in outputs]


def substitute(
    outputs: Sequence[TensorVariable], replacements: Mapping[TensorVariable, TensorVariable]
) -> list[TensorVariable]:
    """Copies of `outputs` with all the replacements made at once. Nothing inside a replacement is replaced."""
    new = dict(replacements)
    for node in postorder(outputs, lambda node: () if node in replacements else node.inputs):
        if node not in replacements:
            new[node] = node.with_inputs([new[each] for each in node.inputs])
    return [new[node] for node in outputs]
