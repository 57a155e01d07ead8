"""ONNX graphs as plain records, whose stored tensors are variables. They hold no protobuf, so its memory is freed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, NodeProto, SparseTensorProto, TensorProto, defs, helper

from ...dsl.graph import Array
from ...dsl.primitives import TensorConstant
from ...dsl.shared import SharedVariable
from ...dsl.types import TensorType
from ...dsl.variable import TensorVariable
from ...runtime.values.memory import require
from ...runtime.values.origin import located
from ...runtime.values.storage import VariableStorage
from .errors import Unsupported
from .files import read_tensor

LARGEST_CONSTANT = 4096  # elements; a larger tensor is a variable, which is packed and is not built into programs

type Opsets = Mapping[str, int]


@dataclass(frozen=True)
class Node:
    name: str
    domain: str
    op: str
    opset: int
    inputs: tuple[str, ...]  # "" stands for an optional one that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    problem: str | None  # why the node is invalid, or has an attribute that cannot be read
    serialized: bytes | None  # if ONNX defines the op by a function, whose body depends on the node

    def __str__(self) -> str:
        subject = f"node {self.name!r}" if self.name else f"the node for {next(filter(None, self.outputs), '')!r}"
        return f"{subject} ({self.op if str(self.op).isidentifier() else repr(self.op)})"

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    stored: dict[str, TensorVariable]  # initializers, and the values of Constant nodes
    unreadable: dict[str, str]  # why each other stored tensor cannot be used
    weights: tuple[SharedVariable, ...]  # the initializers that may be trained

    def walk(self) -> Iterator[Graph]:
        """This graph and all within it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.walk()


def schema_of(domain: str, op: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op, opset, domain)
    except defs.SchemaError, TypeError:  # protobuf gives bytes for a name that is not UTF-8
        return None


def opsets_of(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def read_graph(proto: GraphProto, opsets: Opsets, model_path: Path | None = None) -> Graph:
    """`model_path` tells where external data is."""
    initializers: dict[str, Any] = {each.name: each for each in proto.initializer}
    initializers |= {each.values.name: each for each in proto.sparse_initializer}
    constants = {node.output[0]: _constant_value(node) for node in proto.node if _is_constant(node)}
    stored: dict[str, TensorVariable] = {}
    unreadable, weights = {}, []
    for name, tensor in (initializers | constants).items():
        try:
            array = _array(tensor, model_path)
        except Unsupported as error:
            unreadable[name] = str(error)
            continue
        is_weight = name in initializers and array.dtype.kind == "f" and array.ndim > 0 and array.size > 0
        variable = stored_variable(array, name) if is_weight or array.size > LARGEST_CONSTANT else None
        stored[name] = TensorConstant(array) if variable is None else variable
        weights += [variable] if is_weight and variable is not None else []
    return Graph(
        tuple(each.name for each in proto.input if each.name not in initializers),
        tuple(each.name for each in proto.output),
        tuple(_node(node, opsets, model_path) for node in proto.node if not _is_constant(node)),
        stored,
        unreadable,
        tuple(weights),
    )


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def stored_variable(array: Array, name: str) -> SharedVariable:
    """The graph is built for the variable's shape, so its type holds that shape."""
    type = TensorType(array.dtype, [size == 1 for size in array.shape], extents=array.shape)
    return SharedVariable(type, VariableStorage(array, was_set=True), name)


def _is_constant(node: NodeProto) -> bool:
    return (_domain(node.domain), node.op_type, len(node.attribute), len(node.output)) == ("", "Constant", 1, 1)


def _constant_value(node: NodeProto) -> Any:
    (attribute,) = node.attribute
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.TENSOR | AttributeProto.SPARSE_TENSOR:
            return value
        case AttributeProto.FLOAT | AttributeProto.FLOATS:
            return np.array(value, "float32")
        case AttributeProto.INT | AttributeProto.INTS:
            return np.array(value, "int64")
    return TensorProto(data_type=TensorProto.STRING)


def _array(tensor: TensorProto | SparseTensorProto | Array, model_path: Path | None) -> Array:
    if isinstance(tensor, TensorProto):
        return read_tensor(tensor, model_path)
    if not isinstance(tensor, SparseTensorProto):
        return tensor
    values, indices = read_tensor(tensor.values, model_path), read_tensor(tensor.indices, model_path)
    require(int(np.prod(tensor.dims, dtype=float)) * values.itemsize, f"the tensor {tensor.values.name!r}")
    dense = np.zeros(tensor.dims, values.dtype)
    try:
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    except (IndexError, ValueError) as error:
        raise ValueError(located(f"cannot read the tensor {tensor.values.name!r}: {error}")) from error
    return dense


def _node(proto: NodeProto, opsets: Opsets, model_path: Path | None) -> Node:
    domain = _domain(proto.domain)
    opset = opsets.get(domain, 0)
    schema = schema_of(domain, proto.op_type, opset)
    attributes, problem = {}, None if schema is None else _violation(proto, schema)
    for each in proto.attribute:
        try:
            attributes[each.name] = _attribute(helper.get_attribute_value(each), opsets, model_path)
        except Unsupported as error:
            problem = f"in the attribute {each.name!r}, {error}"
    is_function = schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]
    serialized = proto.SerializeToString() if is_function else None
    inputs, outputs = tuple(proto.input), tuple(proto.output)
    return Node(proto.name, domain, proto.op_type, opset, inputs, outputs, attributes, problem, serialized)


def _violation(proto: NodeProto, schema: defs.OpSchema) -> str | None:
    """How a node breaks its op's definition. `onnx.checker` would also refuse deprecated ops, which files still use."""
    given = {each.name: each.type for each in proto.attribute}
    for name, kind in given.items():
        if name not in schema.attributes:
            return f"it has the unknown attribute {name!r}"
        if kind != schema.attributes[name].type.value:  # type: ignore[attr-defined]
            return f"its attribute {name!r} is of the wrong type"
    if missing := [name for name, attribute in schema.attributes.items() if attribute.required and name not in given]:
        return f"it lacks the attribute {missing[0]!r}"
    if not schema.min_input <= len(proto.input) <= schema.max_input:
        return f"it cannot take {len(proto.input)} inputs"
    if not schema.min_output <= len(proto.output) <= schema.max_output:
        return f"it cannot give {len(proto.output)} outputs"
    for name, parameter in zip(proto.input, schema.inputs, strict=False):
        if not name and parameter.option != defs.OpSchema.FormalParameterOption.Optional:
            return f"it lacks the input {parameter.name!r}"
    return None


def _attribute(value: Any, opsets: Opsets, model_path: Path | None) -> Any:
    if isinstance(value, list):
        return tuple(_attribute(each, opsets, model_path) for each in value)
    if isinstance(value, GraphProto):
        return read_graph(value, opsets, model_path)
    if isinstance(value, TensorProto | SparseTensorProto):
        return _array(value, model_path)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, int | float):
        raise Unsupported("a value that is no number, text, tensor or graph is not supported")
    return value
