"""The op that averages a tensor across processes, and the splitting of a computation at such ops."""

from __future__ import annotations

from dataclasses import dataclass

from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import located
from .computation import Computation
from .graph import toposort
from .primitives import Identity
from .stability import stabilise
from .variable import TensorVariable


@dataclass(frozen=True)
class Average(Identity):
    """The mean of a float tensor over all the ranks. In one process it is the tensor itself."""


def has_average(computation: Computation) -> bool:
    return any(isinstance(node.op, Average) for node in toposort(computation.roots))


def cut_at_averages(whole: Computation) -> tuple[Computation, Computation, int]:
    """Split `whole` into the part before its averages, which updates nothing, and the part after them.

    The third result is how many of the first part's leading outputs must be averaged before the second part takes them.
    A float update that depends only on one rank's data, such as a running mean, is averaged too, so that all the ranks
    hold the same model.
    """
    count = len(whole.outputs)
    roots = stabilise(whole.roots)
    late, fed = _descendants(whole, roots)
    local = {node for node in roots[count:] if node in fed and node not in late and is_float(node.dtype)}
    roots[count:] = [Average()(node) if node in local else node for node in roots[count:]]
    late, fed = _descendants(whole, roots)

    averages = [node for node in late if isinstance(node.op, Average)]
    if any(node.inputs[0] in late for node in averages):
        raise NotImplementedError(located("a function cannot average a value that depends on another average"))
    # What depends on variables alone is cheaper to compute again than to pass.
    read = [*roots, *(each for node in late if not isinstance(node.op, Average) for each in node.inputs)]
    passed = [node for node in dict.fromkeys(read) if node in fed and node not in late]
    sources = {node: node.inputs[0] for node in averages} | {node: node for node in passed}
    return *whole.with_roots(roots).split(sources, keep_inputs=False), len(averages)


def _descendants(
    whole: Computation, roots: list[TensorVariable]
) -> tuple[dict[TensorVariable, None], set[TensorVariable]]:
    """The nodes that depend on an average, in order, and those that depend on an input."""
    late: dict[TensorVariable, None] = {}
    fed = set(whole.inputs)
    for node in toposort(roots):
        if isinstance(node.op, Average) or any(each in late for each in node.inputs):
            late[node] = None
        if not fed.isdisjoint(node.inputs):
            fed.add(node)
    return late, fed
