"""The format of forno's pickles, which deep copies use too.

The format's number comes before the name of any class, so a newer pickle is refused before one of its names can fail to
resolve. An object from an older pickle is brought up to date by `MIGRATIONS`, which `forno.old_pickles` fills.

Graphs may have any depth, and a node that occurs twice stays one node. Left alone, a pickler recurses once for each
level of a graph. Here the first node that it meets brings a prelude, which saves that node's ancestors as empty
objects, and only then their attributes, which by now refer to saved objects.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any, SupportsIndex
from weakref import WeakValueDictionary

from .walks import postorder

if TYPE_CHECKING:
    from .variable import TensorVariable


class _Format(int):
    """Unpickles through `_check_format`. A pickle holds an object once, so it has one check, at its first object."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _check_format, (int(self),)


# Raise this for a release whose pickles the release before it would misread, or could not load.
FORMAT = _Format(2)
UNNUMBERED = 1  # the format of pickles that state none
MIGRATIONS: dict[int, dict[type, Callable[[Any], None]]] = {}
_PENDING = "_pickle_format"  # an attribute that lasts from an object's creation until it has its state


def _check_format(format: int) -> int:
    if format > FORMAT:
        from pickle import UnpicklingError

        raise UnpicklingError(
            f"this pickle was written by a newer forno, in format {format}, but this one reads formats up to {FORMAT}. "
            "Upgrade forno to load it."
        )
    return format


def _migrate(value: object, format: int) -> None:
    for step in range(format, FORMAT):
        for kind, migration in MIGRATIONS.get(step, {}).items():
            if isinstance(value, kind):
                migration(value)


def with_format(make: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for the call `make(*arguments)`, with the format in front."""
    return _call, (FORMAT, make, *arguments)


def _call(format: int, make: Callable[..., Any], *arguments: Any) -> Any:
    return make(*arguments)


def _call_before_state(format: int, make: Callable[..., Any], *arguments: Any) -> Any:
    value = make(*arguments)
    vars(value)[_PENDING] = format
    return value


class Versioned:
    """The base of classes whose attributes are pickled. It records the format, and migrates older objects."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # What protocol 2 gives is an ordinary call here, so it works for every protocol.
        if isinstance(reduced := super().__reduce_ex__(2), str):
            return reduced
        make, arguments, *rest = reduced
        call = _call_before_state if rest and rest[0] is not None else _call
        return call, (FORMAT, make, *arguments), *rest

    def __setstate__(self, state: Any) -> None:
        if state is None:  # a prelude has set the attributes
            return
        format = vars(self).pop(_PENDING, UNNUMBERED)
        if inherited := getattr(super(), "__setstate__", None):
            inherited(state)
        else:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            vars(self).update(attributes or {})
            for name, value in slots.items():
                setattr(self, name, value)
        _migrate(self, format)


class _Registry(threading.local):
    def __init__(self) -> None:
        # By a node's id. A pickler's memo keeps a prelude alive, and a prelude keeps its nodes alive.
        self.preludes: WeakValueDictionary[int, _Prelude] = WeakValueDictionary()


_registry = _Registry()


class _Prelude:
    def __init__(self, nodes: list[TensorVariable]) -> None:
        self.nodes = nodes
        self.awaited = set(nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _fill, (self.nodes, _Attributes(self), FORMAT)


class _Attributes:
    def __init__(self, prelude: _Prelude) -> None:
        self.prelude = prelude

    def __reduce__(self) -> tuple[Any, ...]:
        self.prelude.awaited.clear()  # so that another pickler never saves one of these nodes empty
        return list, ([vars(node) for node in self.prelude.nodes],)


def _empty(kind: type[TensorVariable]) -> TensorVariable:
    return object.__new__(kind)


def _fill(nodes: list[TensorVariable], attributes: list[dict[str, Any]], format: int = UNNUMBERED) -> None:
    for node, each in zip(nodes, attributes, strict=True):
        vars(node).update(each)
    for node in nodes:
        _migrate(node, format)


def reduce_node(node: Any, below: Callable[[Any], Iterable[Any]] = lambda node: node.inputs) -> tuple[Any, ...]:
    """What `node.__reduce__` returns. `below` gives the edges of another kind of graph, such as one of layers."""
    preludes = _registry.preludes
    earlier = preludes.get(id(node))
    if earlier is not None and node in earlier.awaited:
        return _empty, (type(node),)
    # A pickler asks about a node once. If this one was saved before, it was by another, whose preludes do not count.
    saved = preludes if earlier is None else {}
    prelude = _Prelude(postorder([node], lambda each: [source for source in below(each) if id(source) not in saved]))
    preludes.update({id(each): prelude for each in prelude.nodes})
    return *with_format(_empty, type(node)), prelude


def name_closures(namespace: dict[str, Any]) -> None:
    """Let a module's functions that factories made be pickled by name, as a layer's nonlinearity must be."""
    for name, value in namespace.items():
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            value.__module__, value.__qualname__ = namespace["__name__"], name
