"""What shape rules compute with. One rule works on static sizes, real arrays and the compiler's symbols."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..runtime.values.errors import ShapeError
from ..runtime.values.origin import Origin

if TYPE_CHECKING:
    from .graph import Op
    from .variable import TensorVariable

Size = Any  # an int, or something else with an int's arithmetic
Shape = tuple[Size, ...]


class Unknown:
    """A size that is not known until a call. Arithmetic on it stays unknown."""

    def _absorb(self, other: object) -> Unknown:
        return self

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb

    def __repr__(self) -> str:
        return "?"


UNKNOWN = Unknown()


class Sizes(ABC):
    """The shapes and integer values of nodes, and the checks between them."""

    @abstractmethod
    def shape(self, node: TensorVariable) -> Shape: ...

    @abstractmethod
    def value(self, node: TensorVariable) -> Size:
        """The value of an integer scalar."""

    def shown(self, size: Size) -> Size:
        """The number that a message gives for `size`."""
        return size

    def equal(self, first: Size, second: Size) -> bool:
        """Whether two sizes are equal, or may yet be."""
        return first is UNKNOWN or second is UNKNOWN or bool(first == second)

    def ordered(self, low: Size, high: Size) -> bool:
        """Whether `low <= high` holds, or may yet hold."""
        return low is UNKNOWN or high is UNKNOWN or bool(low <= high)

    def same(self, first: Size, second: Size, reason: str) -> Size:
        """The size that both must be. `reason` has a `{}` for each."""
        if not self.equal(first, second):
            raise ShapeError(reason.format(self.shown(first), self.shown(second)))
        return second if first is UNKNOWN else first

    def at_most(self, low: Size, high: Size, reason: str, error: type[Exception] = ShapeError) -> None:
        if not self.ordered(low, high):
            raise error(reason.format(self.shown(low), self.shown(high)))

    def extent(self, node: TensorVariable) -> Size:
        """The value of an integer scalar that gives the size of an axis."""
        size = self.value(node)
        self.at_most(0, size, "an axis cannot have the negative size {1}")
        return size

    def step_count(self, node: TensorVariable) -> Size:
        """The extent that a loop's number of steps gives its stacks."""
        return self.extent(node)

    def of_body(
        self,
        nodes: Sequence[TensorVariable],
        shapes: Mapping[TensorVariable, Shape],
        sources: Mapping[TensorVariable, TensorVariable],
    ) -> Sizes:
        """The sizes of a loop body's `nodes`, given its placeholders' `shapes` and each invariant's outer node."""
        return KnownSizes()

    def infer(self, op: Op, inputs: Sequence[TensorVariable], origin: Origin) -> Shape:
        """Apply a shape rule. Any error gains the user's line and the operands' names and shapes."""
        try:
            return op.shape(self, *inputs)
        except (ShapeError, IndexError) as error:
            operands = " and ".join(self._describe(node) for node in inputs if node.ndim)
            raise type(error)(f"{origin}: {error}" + (f", with {operands}" if operands else "")) from None

    def _describe(self, node: TensorVariable) -> str:
        shape = tuple(self.shown(size) for size in self.shape(node))
        source = node
        while source.name is None and len(tensors := [each for each in source.inputs if each.ndim]) == 1:
            source = tensors[0]
        if source.name is None:
            return f"shape {shape}"
        return f"{source.name!r} of shape {shape}" if source is node else f"shape {shape} from {source.name!r}"


class KnownSizes(Sizes):
    """The sizes that types give while a graph is being built."""

    def shape(self, node: TensorVariable) -> Shape:
        return tuple(UNKNOWN if extent is None else extent for extent in node.type.extents)

    def value(self, node: TensorVariable) -> Size:
        return UNKNOWN if node.known_value is None else node.known_value
