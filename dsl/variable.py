"""The nodes of a graph, with the operators and methods that make more of them."""

from __future__ import annotations

import copy
import dis
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import NDArray

from ..runtime.values.config import config
from ..runtime.values.origin import Origin, attributed_to, current_origin, is_users, located
from . import tensor as library
from .pickling import reduce_node
from .types import KINDS, TensorType

if TYPE_CHECKING:
    from .graph import Op


def _method(name: str) -> Callable[..., TensorVariable]:
    def method(self: TensorVariable, *arguments: Any, **options: Any) -> TensorVariable:
        result: TensorVariable = getattr(library, name)(self, *arguments, **options)
        return result

    method.__name__, method.__doc__ = name, f"`tensor.{name}` of this variable."
    return method


def _reflected(name: str) -> Callable[..., TensorVariable]:
    def method(self: TensorVariable, other: Any) -> TensorVariable:
        result: TensorVariable = getattr(library, name)(other, self)
        return result

    return method


def _listed(arguments: tuple[Any, ...]) -> Any:
    """Methods take `x.f(1, 0)` as well as `x.f((1, 0))`."""
    return arguments[0] if len(arguments) == 1 and not isinstance(arguments[0], int | str) else arguments


class TensorVariable:
    """A symbolic tensor: the result of `op` on `inputs`. Only its name and tag ever change.

    `==` and `!=` compare elements. The truth of the result is whether the two are one variable, so that `in`,
    `list.index` and dicts work. Under `config.strict` they compare identity alone, as in Theano.
    """

    __array_priority__ = 100  # makes `array + variable` call __radd__

    name: str | None = None
    weak = False  # whether the dtype gives way to that of other operands; see `promotion`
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
        return self.type.dtype

    @property
    def broadcastable(self) -> tuple[bool, ...]:
        return self.type.broadcastable

    @property
    def ndim(self) -> int:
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

    def eval(self, inputs_to_values: Mapping[TensorVariable, Any] | None = None) -> NDArray[Any]:
        """The value, computed by NumPy with no compiling. For trying things out."""
        from .computation import evaluate_now

        return evaluate_now(self, inputs_to_values or {})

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

    def __eq__(self, other: object) -> Any:
        return _compare("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return _compare("neq", self, other)

    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[TensorVariable]:
        if not self.ndim or (length := self.type.extents[0]) is None:
            raise TypeError(located(f"cannot iterate over {self}, whose length is unknown; did you mean tensor.sum?"))
        return (self[index] for index in range(length))

    def __getitem__(self, key: Any) -> TensorVariable:
        return library.subtensor(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(located("a variable cannot be assigned to; write x = set_subtensor(x[key], value)"))

    @property
    def shape(self) -> TensorVariable:
        return library.shape(self)

    @property
    def size(self) -> TensorVariable:
        return library.size(self)

    @property
    def T(self) -> TensorVariable:
        return library.transpose(self)

    @property
    def mT(self) -> TensorVariable:
        return library.matrix_transpose(self)

    def dimshuffle(self, *pattern: Any) -> TensorVariable:
        """Reorder the axes. "x" adds one that broadcasts, and one that broadcasts may be left out."""
        return library.dimshuffle(self, _listed(pattern))

    def transpose(self, *axes: Any) -> TensorVariable:
        return library.transpose(self, _listed(axes) if axes else None)

    def reshape(self, shape: Any, *more: Any, ndim: int | None = None) -> TensorVariable:
        if len(more) == 1 and (isinstance(shape, tuple | list) or getattr(shape, "ndim", None)):
            return library.reshape(self, shape, more[0])
        return library.reshape(self, (shape, *more) if more else shape, ndim)

    def nonzero(self, return_matrix: bool = False) -> Any:
        return library.nonzero(self, return_matrix)

    def compress(self, condition: Any, axis: int | None = None) -> TensorVariable:
        return library.compress(condition, self, axis)

    def __round__(self) -> TensorVariable:
        return library.round(self)

    def transfer(self, target: str) -> Self:
        """This variable: values move between devices as they are needed."""
        return self

    def __divmod__(self, other: Any) -> tuple[TensorVariable, TensorVariable]:
        return self // other, self % other

    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("sub"), _reflected("sub")
    __mul__, __rmul__ = _method("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _method("true_div"), _reflected("true_div")
    __floordiv__, __rfloordiv__ = _method("int_div"), _reflected("int_div")
    __mod__, __rmod__ = _method("mod"), _reflected("mod")
    __pow__, __rpow__ = _method("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __and__, __rand__ = _method("and_"), _reflected("and_")
    __or__, __ror__ = _method("or_"), _reflected("or_")
    __xor__, __rxor__ = _method("xor"), _reflected("xor")
    __lshift__, __rlshift__ = _method("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _method("right_shift"), _reflected("right_shift")
    __lt__, __le__, __gt__, __ge__ = _method("lt"), _method("le"), _method("gt"), _method("ge")
    __neg__, __pos__, __abs__, __invert__ = _method("neg"), _method("positive"), _method("abs_"), _method("invert")

    astype, copy, clip, round = _method("cast"), _method("copy"), _method("clip"), _method("round")
    sum, prod, mean, var, std = _method("sum"), _method("prod"), _method("mean"), _method("var"), _method("std")
    max, min, argmax, argmin = _method("max"), _method("min"), _method("argmax"), _method("argmin")
    any, all, ptp, norm = _method("any"), _method("all"), _method("ptp"), _method("norm")
    flatten, ravel, squeeze, swapaxes = _method("flatten"), _method("ravel"), _method("squeeze"), _method("swapaxes")
    dot, take, repeat = _method("dot"), _method("take"), _method("repeat")
    diagonal, trace = _method("diagonal"), _method("trace")
    cumsum, cumprod, sort, argsort = _method("cumsum"), _method("cumprod"), _method("sort"), _method("argsort")
    nonzero_values, searchsorted, choose = _method("nonzero_values"), _method("searchsorted"), _method("choose")
    zeros_like, ones_like, fill = _method("zeros_like"), _method("ones_like"), _method("fill")

    # NumPy calls these by name, so `np.sqrt(variable)` works too.
    exp, exp2, expm1, sqrt = _method("exp"), _method("exp2"), _method("expm1"), _method("sqrt")
    log, log2, log10, log1p = _method("log"), _method("log2"), _method("log10"), _method("log1p")
    sin, cos, tan = _method("sin"), _method("cos"), _method("tan")
    sinh, cosh, tanh = _method("sinh"), _method("cosh"), _method("tanh")
    arcsin, arccos, arctan = _method("arcsin"), _method("arccos"), _method("arctan")
    arcsinh, arccosh, arctanh = _method("arcsinh"), _method("arccosh"), _method("arctanh")
    floor, ceil, trunc = _method("floor"), _method("ceil"), _method("trunc")


def same_nodes(first: Sequence[TensorVariable], second: Sequence[TensorVariable]) -> bool:
    """Whether two sequences hold the very same variables."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


class Comparison(TensorVariable):
    """What `==` and `!=` give. It becomes a node when it is first used as one.

    So a search of a list, which asks only for its truth, builds no graph and never fails on shapes that differ.
    """

    def __init__(self, function: str, left: TensorVariable, right: Any, truth: bool | None) -> None:
        self.origin, self._truth, self._pending = current_origin(), truth, (function, left, right)

    if not TYPE_CHECKING:  # a type checker would take every name for an attribute

        def __getattr__(self, name: str) -> Any:
            if name not in ("type", "op", "inputs", "known_value") or "_pending" not in vars(self):
                raise AttributeError(f"'TensorVariable' object has no attribute {name!r}")
            function, left, right = self._pending
            with attributed_to(self.origin):
                vars(self).update(vars(getattr(library, function)(left, right)))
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


def _compare(function: str, left: TensorVariable, right: Any) -> Any:
    is_variable = isinstance(right, TensorVariable)
    is_operand = is_variable or isinstance(right, int | float | list | tuple) or hasattr(right, "__array__")
    if config.strict or not is_operand:
        return NotImplemented
    # Identity would be a wrong answer to `if x == 0` or `assert x.shape == y.shape`. But `in` and `list.index` come
    # here too, and must search any list; only the caller's instruction tells them from a written `==`.
    caller = sys._getframe(2)
    is_written = is_users(caller) and dis.opname[caller.f_code.co_code[caller.f_lasti]] == "COMPARE_OP"
    asks_for_values = is_written and left is not right and (not is_variable or _is_size(left) or _is_size(right))
    truth = None if asks_for_values else (left is right) == (function == "eq")
    return Comparison(function, left, right if is_variable else copy.copy(right), truth)


def _is_size(x: TensorVariable) -> bool:
    return x.weak and x.ndim <= 1 and KINDS[x.dtype] == "i"
