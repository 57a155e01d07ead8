"""Marks: hashes of how a function uses each variable. `runtime/identity.py` compares them with a file's."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from .dsl.computation import Computation
from .dsl.graph import toposort
from .dsl.primitives import Input
from .dsl.shared import SharedVariable
from .dsl.variable import TensorVariable
from .runtime.identity import FUNCTION, OPERATION, OUTPUT, SPACING
from .runtime.values.storage import Order, VariableStorage

MARKED_OUTPUTS = 8  # each costs a pass over the graph, and a function may return every gradient
MARKED_OPERATIONS = 8  # an unrolled loop reads a variable at every step
COMMUTATIVE = ("add", "mul")

Hashes = Mapping[TensorVariable, str]


def short_hash(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=5).hexdigest()


def group_of(variable: SharedVariable) -> str:
    """What the variables that could be mistaken for each other have in common."""
    return short_hash(str(variable.name or "variable"), variable.dtype, variable.storage.shape)


def marks_of(
    computation: Computation, orders: Mapping[VariableStorage, Order]
) -> Iterator[tuple[VariableStorage, str]]:
    """Each variable's marks. They depend on the graph's structure, and not on its constants or its results' names."""
    nodes = toposort([*computation.roots, *(target for target, _ in computation.updates)])
    hashes = _structure(nodes)
    for output in computation.outputs[:MARKED_OUTPUTS]:
        for storage, role in _roles(toposort([output]), [(output, "")], hashes).items():
            yield storage, OUTPUT + role
    for storage, operations in _operations(toposort(computation.outputs), hashes).items():
        yield from ((storage, OPERATION + each) for each in sorted(operations)[:MARKED_OPERATIONS])
    roots = [(output, str(position)) for position, output in enumerate(computation.outputs)]
    for target, value in computation.updates:
        roots += [(target, hashes[value]), (value, hashes[target])]
    roles, count = _roles(nodes, roots, hashes), len(computation.outputs)
    first = min((orders[storage][-1] for storage in roles), default=0)
    for storage, role in roles.items():
        yield storage, FUNCTION + short_hash(role, count)
        yield storage, SPACING + short_hash(role, count, orders[storage][-1] - first)


def _structure(nodes: Sequence[TensorVariable]) -> Hashes:
    """A hash of each node's expression."""
    hashes: dict[TensorVariable, str] = {}
    for node in nodes:
        if isinstance(node, SharedVariable):
            hashes[node] = group_of(node)
        elif isinstance(node.op, Input):
            hashes[node] = short_hash(str(node.name), node.ndim)
        else:
            inputs = [hashes[each] for each in node.inputs]
            hashes[node] = short_hash(node.op.label, sorted(inputs) if node.op.label in COMMUTATIVE else inputs)
    return hashes


def _roles(
    nodes: Sequence[TensorVariable], roots: Sequence[tuple[TensorVariable, str]], hashes: Hashes
) -> dict[VariableStorage, str]:
    """For each variable, a hash of all the paths from it to the labelled roots."""
    uses = defaultdict(list)
    for root, label in roots:
        uses[root].append(label)
    roles = defaultdict(list)
    for node in reversed(nodes):
        role = short_hash(hashes[node], sorted(uses[node]))
        for position, source in enumerate(node.inputs):
            uses[source].append(role if node.op.label in COMMUTATIVE else f"{role}{position}")
        if isinstance(node, SharedVariable):
            roles[node.storage].append(role)
    return {storage: short_hash(sorted(each)) for storage, each in roles.items()}


def _operations(nodes: Sequence[TensorVariable], hashes: Hashes) -> dict[VariableStorage, set[str]]:
    """For each variable, the first expressions that combine it with the function's inputs."""
    fed = set()
    for node in nodes:
        if isinstance(node.op, Input) or any(source in fed for source in node.inputs):
            fed.add(node)
    meetings: dict[TensorVariable, set[str]] = defaultdict(set)
    operations: dict[VariableStorage, set[str]] = defaultdict(set)
    for node in reversed(nodes):
        for source in node.inputs:
            if source not in fed:
                meetings[source] |= {hashes[node]} if node in fed else meetings[node]
        if isinstance(node, SharedVariable):
            operations[node.storage] |= meetings[node]
    return operations
