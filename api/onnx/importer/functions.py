"""The bodies of the ops that ONNX defines as functions of other ops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import FunctionProto, NodeProto, TypeProto, defs, helper, inliner

from ...dsl.variable import TensorVariable
from .errors import Unsupported
from .graphs import Graph, Node, opsets_of, read_graph, schema_of

_LOCAL = "forno.expanded"  # the domain under which a body is handed to ONNX's inliner


def function_body(node: Node, inputs: Sequence[TensorVariable | None]) -> Graph:
    """A graph that computes `node`. Its inputs and outputs are those of the node that are not left out."""
    schema, call = schema_of(node.domain, node.op, node.opset), NodeProto.FromString(node.serialized or b"")
    assert schema is not None
    # One tensor may be several inputs, and each needs a name of its own.
    call.input[:] = [name and f"input_{place}" for place, name in enumerate(node.inputs)]
    call.output[:] = [name and f"output_{place}" for place, name in enumerate(node.outputs)]
    defaults = (each.default_value for name, each in schema.attributes.items() if name not in node.attributes)
    call.attribute.extend(each for each in defaults if each.type)

    versions = schema.all_function_opset_versions  # type: ignore[attr-defined]
    version = max((each for each in versions if each <= node.opset), default=min(versions))
    if version in schema.function_opset_versions:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [_type_of(each).SerializeToString() for each in inputs]
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)  # type: ignore[attr-defined]
    if not (function := FunctionProto.FromString(body)).node:
        raise Unsupported("ONNX defines no function body for these inputs and attributes")

    if "" not in opsets_of(function.opset_import):  # the bodies of preview ops leave it out
        function.opset_import.append(helper.make_opsetid("", defs.onnx_opset_version()))
    call.domain = function.domain = _LOCAL
    inward, outward = (
        [helper.make_empty_tensor_value_info(name) for name in names if name] for names in (call.input, call.output)
    )
    imports = [*function.opset_import, helper.make_opsetid(_LOCAL, 1)]
    model = helper.make_model(
        helper.make_graph([call], node.op, inward, outward), functions=[function], opset_imports=imports
    )
    return read_graph(inliner.inline_local_functions(model).graph, opsets_of(imports))


def _type_of(x: TensorVariable | None) -> TypeProto:
    if x is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.type.extents)
