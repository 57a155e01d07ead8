"""Builds an ONNX graph, node by node."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ...dsl.evaluate import evaluate
from ...dsl.graph import Array, postorder
from ...dsl.primitives import Scan, TensorConstant
from ...dsl.variable import TensorVariable

Operand = str | TensorVariable | Array  # a name in the graph, or what is to get one

_SMALL = 1024  # a constant of this many elements is stored, however little it was computed from


class GraphWriter:
    """Gives each variable a name in the graph. `translate` rewrites a node as ONNX operators or other nodes."""

    def __init__(self, translate: Callable[[GraphWriter, TensorVariable], Operand]) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.names: dict[TensorVariable, str] = {}
        self._values: dict[TensorVariable, Array | None] = {}
        self._taken: set[str] = set()
        self._numbers = count(1)
        self._translate = translate

    def nested(self) -> GraphWriter:
        """A writer for a loop's body, whose constants go into this graph and whose names differ from all here."""
        body = copy.copy(self)
        body.nodes, body.names = [], {}
        return body

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken or not name:
            name = f"{stem}_{next(self._numbers)}"
        self._taken.add(name)
        return name

    def name(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, TensorVariable):
            return self._stored(operand, None)

        def pending(node: TensorVariable) -> list[TensorVariable]:
            # A rule names the sizes and constants that it needs, so that the others leave nothing in the file.
            tensors = node.inputs[: len(node.inputs) - len(node.op.size_inputs(node.inputs))]
            return [each for each in tensors if each not in self.names and self.value(each) is None]

        if operand not in self.names and (value := self.value(operand)) is not None:
            self.names[operand] = self._stored(value, operand.name)
        if operand not in self.names:
            for node in postorder([operand], pending):
                if node not in self.names:
                    self.names[node] = self.name(self._translate(self, node))
        return self.names[operand]

    def value(self, variable: TensorVariable) -> Array | None:
        """The value, if it depends on no input and storing it takes no more room than its operands."""
        for node in postorder([variable], lambda node: () if node in self._values else node.inputs):
            if node not in self._values:
                self._values[node] = self._folded(node)
        return self._values[variable]

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """The name of a new operator's result."""
        names, result = [self.name(operand) for operand in operands], self.fresh(operator.lower())
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def variable(self, name: str, like: TensorVariable) -> TensorVariable:
        """A variable that stands for an operator's result in further expressions."""
        self.names[result := like.type()] = name
        return result

    def cast(self, operand: Operand, dtype: str) -> str:
        return self.add("Cast", operand, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def vector(self, sizes: Sequence[int | TensorVariable]) -> Operand:
        """Integers and int64 scalars side by side."""
        known: list[Any] = [self.value(size) if isinstance(size, TensorVariable) else size for size in sizes]
        if all(value is not None for value in known):
            return np.array(known, "int64")
        parts = [
            self.add("Unsqueeze", size, self.vector([0])) if value is None else self.vector([value])  # type: ignore[arg-type]
            for size, value in zip(sizes, known, strict=True)
        ]
        return self.add("Concat", *parts, axis=0)

    def _stored(self, value: Array, name: str | None) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(value), self.fresh(name or "constant")))
        return self.initializers[-1].name

    def _folded(self, node: TensorVariable) -> Array | None:
        if isinstance(node, TensorConstant):
            return node.data
        if isinstance(node.op, Scan):
            return None
        if node.known_value is not None:
            return np.array(node.known_value, node.dtype)
        operands = {each: value for each in node.inputs if (value := self._values[each]) is not None}
        if not node.inputs or not operands.keys() >= set(node.inputs) or None in node.type.extents:
            return None
        room = max(_SMALL, sum(value.size for value in operands.values()))
        return evaluate([node], operands)[0] if math.prod(n or 0 for n in node.type.extents) <= room else None


def described(nodes: Iterable[TensorVariable], names: Sequence[str]) -> list[ValueInfoProto]:
    """Their types under these names. A size that may vary has a name of its own."""
    return [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(np.dtype(node.dtype)),
            [f"{name}_{axis}" if extent is None else extent for axis, extent in enumerate(node.type.extents)],
        )
        for node, name in zip(nodes, names, strict=True)
    ]
