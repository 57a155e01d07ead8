"""Digests that tell one computation from another, in any process.

They are stored in checkpoints. So they cover the ops' labels and settings, and no name of a module, a variable or a
field, no source line, and no variable's value.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import fields

from .dsl.computation import Computation
from .dsl.graph import Op, postorder
from .dsl.primitives import Scan, TensorConstant
from .dsl.primitives.views import FirstInput
from .dsl.shared import SharedVariable
from .dsl.variable import TensorVariable
from .runtime.training.trainable import Fingerprint
from .runtime.values.dtypes import is_float
from .runtime.values.storage import VariableStorage


def fingerprint(computation: Computation) -> tuple[Fingerprint, list[SharedVariable]]:
    """The fingerprint, and the shared variables in the order in which it numbers them."""
    roots = [*computation.outputs, *(node for pair in computation.updates for node in pair)]
    nodes = postorder(roots, _operands)
    variables = {node.storage: node for node in nodes if isinstance(node, SharedVariable)}
    positions = {storage: position for position, storage in enumerate(variables)}
    digester = _Digester(positions)
    graph = digester.digest(roots, computation.inputs, len(computation.outputs))
    fed = set(computation.inputs)
    for node in nodes:
        if not fed.isdisjoint(node.inputs):
            fed.add(node)
    # A setting is, for example, a rate that decays with each step. Unlike a weight, it starts where the user chose.
    settings = [
        positions[variable.storage]
        for variable, value in computation.updates
        if not variable.ndim and is_float(variable.dtype) and value not in fed
    ]
    numbers = {str(each.data.ravel()[0]) for each in digester.constants if each.data.size == 1}
    constants = _hash([hashlib.sha256(each.data.tobytes()).hexdigest() for each in digester.constants])
    found = Fingerprint(graph=graph, constants=constants, numbers=sorted(numbers), settings=settings)
    return found, list(variables.values())


class _Digester:
    """Digests the form of graphs, and lists their constants."""

    def __init__(self, positions: Mapping[VariableStorage, int]) -> None:
        self._positions = positions
        self.constants: list[TensorConstant] = []

    def digest(self, roots: Sequence[TensorVariable], inputs: Sequence[TensorVariable], note: object) -> str:
        digests = {node: _hash("input", position, node.dtype, node.ndim) for position, node in enumerate(inputs)}
        for node in postorder(roots, _operands):
            if isinstance(node, SharedVariable):
                digests[node] = _hash("variable", self._positions[node.storage], node.dtype, node.ndim)
            elif isinstance(node, TensorConstant):
                digests[node] = _hash("constant", len(self.constants), node.dtype, node.data.shape)
                self.constants.append(node)
            elif isinstance(node.op, FirstInput):
                digests[node] = digests[node.inputs[0]]
            elif node not in digests:
                digests[node] = _hash(node.op.label, self._settings(node.op), [digests[each] for each in node.inputs])
        return _hash([digests[root] for root in roots], note)

    def _settings(self, op: Op) -> object:
        if isinstance(op, Scan):
            return self.digest(op.roots, op.placeholders, [len(op.sequences), len(op.states), len(op.outputs)])
        # A field that has its default is left out, so that an op can gain one.
        values = [(getattr(op, field.name), field.default) for field in fields(op)]
        return [(position, value) for position, (value, default) in enumerate(values) if value != default]


def _operands(node: TensorVariable) -> Sequence[TensorVariable]:
    return node.inputs[:1] if isinstance(node.op, FirstInput) else node.inputs


def _hash(*parts: object) -> str:
    text = json.dumps(parts, default=lambda scalar: scalar.item())
    return hashlib.sha256(text.encode()).hexdigest()[:16]
