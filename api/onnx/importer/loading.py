"""From a file or a ModelProto to one graph, with local functions inlined, and the types of its inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from onnx import ModelProto, ValueInfoProto, checker, defs, inliner, shape_inference, version_converter

from ...runtime.values.origin import located
from .errors import Unsupported
from .files import read_model
from .graphs import Graph, opsets_of, read_graph

OLDEST_OPSET = 11  # an older model is converted to this one

type Dimension = int | str | None  # a fixed size, the name of a free size, or a free size with no name
type Shapes = Mapping[str, Sequence[Dimension]]

_ONNX_ERRORS = (RuntimeError, checker.ValidationError, shape_inference.InferenceError, version_converter.ConvertError)


class InputType(NamedTuple):
    element_type: int | None  # None if the input is no tensor
    shape: tuple[Dimension, ...] | None  # None if not even its rank is declared

    def with_names(self, shape: Sequence[int | None]) -> tuple[Dimension, ...]:
        """`shape`, in which each free size has any name that the file gives it."""
        names = {axis: each for axis, each in enumerate(self.shape or ()) if isinstance(each, str)}
        return tuple(names.get(axis) if size is None else size for axis, size in enumerate(shape))


def load(source: Any) -> tuple[Graph, dict[str, InputType]]:
    if not isinstance(source, ModelProto | str | os.PathLike):
        raise TypeError(located(f"import_onnx takes a path or an onnx.ModelProto, not {type(source).__name__}"))
    path = None if isinstance(source, ModelProto) else Path(source).absolute()
    model = source if isinstance(source, ModelProto) else read_model(Path(source))
    opsets = opsets_of(model.opset_import)
    if not opsets or not model.graph.output or not all(each.name for each in model.graph.output):
        raise ValueError(located(f"{path or 'this'} is not a whole ONNX model: it has no outputs or no opset"))
    if (opset := opsets.get("", OLDEST_OPSET)) > (newest := defs.onnx_opset_version()):
        raise Unsupported(located(f"the model has opset {opset}, but the onnx package knows only {newest}; upgrade it"))
    if opset < 9 and any(node.op_type == "Scan" for node in model.graph.node):
        raise Unsupported(
            located("a Scan before opset 9 has a batch axis, which onnx drops when it upgrades the model")
        )
    try:
        if model.functions:
            model = inliner.inline_local_functions(model, convert_version=True)
        if opset < OLDEST_OPSET:
            model = version_converter.convert_version(model, OLDEST_OPSET)
    except _ONNX_ERRORS as error:
        raise Unsupported(located(f"onnx cannot inline the model's functions or upgrade its opset: {error}")) from error
    graph = read_graph(model.graph, opsets_of(model.opset_import), path)
    return graph, {each.name: _input_type(each) for each in model.graph.input if each.name in graph.inputs}


def _input_type(info: ValueInfoProto) -> InputType:
    if not info.type.HasField("tensor_type"):
        return InputType(None, None)
    tensor = info.type.tensor_type
    return InputType(tensor.elem_type, tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None)


def _dimension(proto: Any) -> Dimension:
    if proto.HasField("dim_value"):
        return int(proto.dim_value) if proto.dim_value >= 0 else None
    if (name := str(proto.dim_param)).isdecimal():  # PyTorch writes a size that it has found to be fixed as a name
        return int(name)
    return None if name in ("", "?", "None", "-1") else name  # these claim no equality
