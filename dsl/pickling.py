"""Pickles and deep copies of graphs of any depth, in which a node that occurs twice stays one node.

Left alone, a pickler recurses once for each level of a graph. Here the first node that it meets brings a prelude, which
saves that node's ancestors as empty objects, and only then their attributes, which by now refer to saved objects.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from .walks import postorder

if TYPE_CHECKING:
    from .variable import TensorVariable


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
        return _fill, (self.nodes, _Attributes(self))


class _Attributes:
    def __init__(self, prelude: _Prelude) -> None:
        self.prelude = prelude

    def __reduce__(self) -> tuple[Any, ...]:
        self.prelude.awaited.clear()  # so that another pickler never saves one of these nodes empty
        return list, ([vars(node) for node in self.prelude.nodes],)


def _empty(kind: type[TensorVariable]) -> TensorVariable:
    return object.__new__(kind)


def _fill(nodes: list[TensorVariable], attributes: list[dict[str, Any]]) -> None:
    for node, each in zip(nodes, attributes, strict=True):
        vars(node).update(each)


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
    return _empty, (type(node),), prelude


def name_closures(namespace: dict[str, Any]) -> None:
    """Let a module's functions that factories made be pickled by name, as a layer's nonlinearity must be."""
    for name, value in namespace.items():
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            value.__module__, value.__qualname__ = namespace["__name__"], name
