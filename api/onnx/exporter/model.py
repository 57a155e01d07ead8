"""From a function's definition to a checked ONNX model."""

from __future__ import annotations

from onnx import ModelProto, checker, helper

from ..._version import __version__
from ...codegen.graph.scan.optimise import optimise_loops
from ...dsl import tensor as T
from ...dsl.computation import Computation
from ...dsl.graph import substitute, toposort
from ...dsl.shared import SharedVariable
from ...dsl.stability import stabilise
from ...dsl.types import TensorType
from ...dsl.variable import TensorVariable
from ...functions import Definition
from .rules import translate
from .writer import GraphWriter, described

# The oldest operator set in which a scatter can take a maximum, and the file format of its time.
OPSET, IR_VERSION = 18, 8


def model_of(definition: Definition) -> ModelProto:
    inputs, outputs = _frozen(definition.computation)
    writer = GraphWriter(translate)
    keys = definition.keys or [node.name for node in definition.computation.outputs]
    input_names = [writer.fresh(node.name or "input") for node in inputs]
    output_names = [writer.fresh("output" if key is None else str(key)) for key in keys]
    writer.names.update(zip(inputs, input_names, strict=True))
    for node, name in zip(outputs, output_names, strict=True):
        writer.nodes.append(helper.make_node("Identity", [writer.name(node)], [name]))
    ends = described(inputs, input_names), described(outputs, output_names)
    graph = helper.make_graph(writer.nodes, definition.name or "function", *ends, writer.initializers)
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="forno",
        producer_version=__version__,
    )
    checker.check_model(model, full_check=True)
    return model


def _frozen(computation: Computation) -> tuple[list[TensorVariable], list[TensorVariable]]:
    """The inputs and outputs of a graph that has constants for weights, and knows all the sizes that are fixed."""
    outputs = stabilise(computation.outputs)
    inputs = [_sized(node) for node in computation.inputs]
    replacements = dict(zip(computation.inputs, inputs, strict=True))
    for node in toposort(outputs):
        if isinstance(node, SharedVariable):
            replacements[node] = T.patternbroadcast(T.TensorConstant(node.get_value(), node.name), node.broadcastable)
    return inputs, optimise_loops(substitute(outputs, replacements))


def _sized(node: TensorVariable) -> TensorVariable:
    expected = getattr(node.tag, "expected_shape", None)
    extents = (None, *expected[1:]) if expected else node.type.extents
    return TensorType(node.dtype, node.broadcastable, extents=extents)(node.name)
