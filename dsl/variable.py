"""The nodes of a graph, whose operators and methods are in `methods.py`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from ..runtime.values.config import config
from ..runtime.values.origin import Origin, attributed_to, current_origin, is_users, located
from .pickling import reduce_node
from .types import TensorType

if TYPE_CHECKING:
    from .graph import Op
    from .methods import TensorMethods
else:
    TensorMethods = object  # `methods.py` attaches them, since they call the library that is built on this class


class TensorVariable(TensorMethods):
    """A symbolic tensor: the result of `op` on `inputs`. Only its name and tag ever change.

    `==` and `!=` compare elements. The truth of the result is whether the two are one variable, so that `in`,
    `list.index` and dicts work. Under `config.strict` they compare identity alone, as in Theano.
    """

    __array_priority__ = 100  # makes `array + variable` call __radd__

    name: str | None = None
    weak = False  # whether the dtype adapts to that of other operands; see `promotion`
    subscript: tuple[TensorVariable, Any] | None = None  # (x, key), if this is x[key]; for set_subtensor

    def __init__(
        self,
        type: TensorType,
        op: Op,
        inputs: tuple[TensorVariable, ...],
        origin: Origin,
        known_value: int | None = None,
    ) -> None:
        self.type = type
        self.op = op
        self.inputs = inputs
        self.origin = origin
        self.known_value = known_value

    @property
    def dtype(self) -> str:
        """The name of the elements' type, such as "float32"."""
        return self.type.dtype

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        """For each axis, whether it is declared to have size 1 and to broadcast."""
        return self.type.broadcastable

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.type.broadcastable)

    @cached_property
    def tag(self) -> SimpleNamespace:
        """A place for notes of your own."""
        return SimpleNamespace()

    def with_inputs(self, inputs: Sequence[TensorVariable]) -> TensorVariable:
        """The same op, name and origin on other inputs."""
        if same_nodes(inputs, self.inputs):
            return self
        node = self.op.apply(tuple(inputs), self.origin)
        if node.weak is not self.weak:
            node.weak = self.weak
        if self.name is not None:
            node.name = self.name
        return node

    def clone(self) -> Self:
        """A new variable that is made in the same way. A shared variable's clone shares its value."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), tag=SimpleNamespace(**vars(self.tag)))
        return twin

    __copy__ = clone

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_node(self)

    def __repr__(self) -> str:
        if self.name is not None:
            return str(self.name)
        return f"<{self.op.label}: {self.type}>" if self.inputs else f"<{self.type}>"

    def __bool__(self) -> bool:
        # Theano takes any other variable for true, and forno's own code tells a node from None in that way.
        is_asked = not config.strict and (self.dtype == "bool" or not self.ndim) and is_users(sys._getframe(1))
        if is_asked and self.known_value is not None:
            return bool(self.known_value)
        if is_asked or (self.dtype == "bool" and self.inputs):
            raise TypeError(located("a symbolic condition is neither true nor false yet; use switch or ifelse"))
        return True

    def __iter__(self) -> Iterator[TensorVariable]:
        if not self.ndim or (length := self.type.extents[0]) is None:
            raise TypeError(located(f"cannot iterate over {self}, whose length is unknown; did you mean tensor.sum?"))
        return (self[index] for index in range(length))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(located("a variable cannot be assigned to; write x = set_subtensor(x[key], value)"))

    def transfer(self, target: str) -> Self:
        """This variable: values move between devices as they are needed."""
        return self


def same_nodes(first: Sequence[TensorVariable], second: Sequence[TensorVariable]) -> bool:
    """Whether two sequences hold the very same variables."""
    return len(first) == len(second) and all(map(operator.is_, first, second, strict=True))


class Comparison(TensorVariable):
    """What `==` and `!=` give. It becomes a node when it is first used as one.

    So a search of a list, which asks only for its truth, builds no graph and never fails on shapes that differ.
    """

    def __init__(
        self, function: Callable[..., TensorVariable], left: TensorVariable, right: Any, truth: bool | None
    ) -> None:
        self.origin, self._truth, self._pending = current_origin(), truth, (function, left, right)

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name not in ("type", "op", "inputs", "known_value") or "_pending" not in vars(self):
                raise AttributeError(f"'TensorVariable' object has no attribute {name!r}")
            function, left, right = self._pending
            with attributed_to(self.origin):
                vars(self).update(vars(function(left, right)))
            del self._pending
            return getattr(self, name)

    def __bool__(self) -> bool:
        if self._truth is not None:
            return self._truth
        if self.known_value is not None:
            return bool(self.known_value)
        raise TypeError(
            located("this comparison is symbolic, so it is neither true nor false yet; ")
            + "use switch or ifelse to choose, specify_shape to check a shape, or `is` to compare variables"
        )
