"""The object that `import_onnx` gives."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...codegen.ir.index import Size
from ...dsl import primitives as ops
from ...dsl import tensor as T
from ...dsl.graph import substitute, toposort
from ...dsl.primitives.views import FirstInput
from ...dsl.shared import SharedVariable
from ...dsl.variable import TensorVariable
from ...runtime.values.convert import convert
from ...runtime.values.dtypes import kind_of
from ...runtime.values.origin import demanding, located
from ..inputs import inputs_by_name
from .dtypes import dtype_of
from .errors import Unsupported
from .graphs import Graph
from .loading import Dimension, InputType, Shapes
from .translation import Translation

# The inputs of each op that hold statistics or scales, which gradient descent must leave alone.
_UNTRAINED_INPUTS = {
    "BatchNormalization": (3, 4),
    "DequantizeLinear": (1,),
    "QuantizeLinear": (1,),
    "QLinearConv": (1, 4, 6),
    "QLinearMatMul": (1, 4, 6),
}


class ImportedModel:
    """A model from another framework, as ordinary expressions and shared variables. `forno.import_onnx` makes one.

    `model[name]` is the expression of any tensor in the model's main graph. Calling the model builds it again on other
    expressions, with the same parameters.

    Attributes
    ----------
    inputs : list of TensorVariable
        The input variables, with the file's names and in its order.
    outputs : list of TensorVariable
        The expressions of the outputs.
    output_names : list of str
        The file's names for them.
    params : dict from str to SharedVariable
        The weights to train: the float initializers of at least one dimension that the outputs depend on.
    buffers : dict from str to SharedVariable
        The other variables: batch normalisation's statistics, quantisation scales, and large constants.
    tensors : dict from str to TensorVariable
        Every named tensor, in the order of the file.
    """

    def __init__(
        self, graph: Graph, types: Mapping[str, InputType], shapes: Shapes, constants: Mapping[str, Any]
    ) -> None:
        if unknown := [name for name in (*shapes, *constants) if name not in types]:
            raise ValueError(located(f"no input is named {unknown[0]!r}; the names are {list(types)}"))
        self._graph, self.output_names = graph, list(graph.outputs)
        self._shapes: dict[str, tuple[Dimension, ...]] = {}
        self._constants: dict[str, TensorVariable] = {}
        self.inputs: list[TensorVariable] = []
        translation = Translation()
        for name, declared in _with_fixed_sizes(types, shapes).items():
            try:
                self._add_input(name, declared, shapes.get(name), constants)
            except Unsupported as error:
                translation.refuse(f"the input {name!r}", error)
        self.tensors = self._build(translation, graph, dict(zip(self._shapes, self.inputs, strict=True)))
        self._use_every_input()
        self.outputs = [self.tensors[name] for name in graph.outputs]
        self.params, self.buffers = _variables(graph, self.outputs)

    def __call__(self, *inputs: Any, outputs: str | Sequence[str] | None = None, deterministic: bool = False) -> Any:
        """Build the model on other expressions, as a part of a larger network. All calls share the parameters.

        Parameters
        ----------
        *inputs : TensorVariable or array-like
            A value for each input, in order; or one dict of them by name.
        outputs : str or sequence of str, optional
            The names of the tensors to give, which may be inner ones. By default, the model's outputs.
        deterministic : bool, default False
            Whether to turn off dropout and use batch normalisation's stored statistics, in a model that was exported
            for training.

        Returns
        -------
        TensorVariable or list of TensorVariable
            One expression if `outputs` is a name, or is left out and the model has one output. Otherwise a list.
        """
        given = inputs_by_name(inputs, list(self._shapes), "the model")
        fitted = {name: _fitted(given[name], own) for name, own in zip(self._shapes, self.inputs, strict=True)}
        graph = self._graph_for(deterministic)
        tensors = self._build(Translation(deterministic), graph, fitted)
        if outputs is None:
            outputs = graph.outputs if len(graph.outputs) > 1 else graph.outputs[0]
        return _find(tensors, outputs) if isinstance(outputs, str) else [_find(tensors, name) for name in outputs]

    def __getitem__(self, name: str) -> TensorVariable:
        return _find(self.tensors, name)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{x.name!r}: {x.dtype}{list(self._shapes[x.name or ''])}" for x in self.inputs)
        return f"<ImportedModel ({inputs}) -> {self.output_names}, {len(self.params)} parameter tensors>"

    def _graph_for(self, deterministic: bool) -> Graph:
        return self._graph

    def _add_input(
        self, name: str, declared: InputType, shape: Sequence[Dimension] | None, constants: Mapping[str, Any]
    ) -> None:
        if declared.element_type is None:
            raise Unsupported("it is not a tensor")
        dtype = dtype_of(declared.element_type)
        if shape is not None:
            _check_shape(name, shape, declared.shape)
        elif (shape := declared.shape) is None:
            if name not in constants:
                raise Unsupported(f"the file does not give its rank; pass shapes={{{name!r}: (None, ...)}}")
            shape = np.shape(constants[name])
        sizes = [int(size) if isinstance(size, int | np.integer) else None for size in shape]
        type = T.TensorType(dtype, [size == 1 for size in sizes], extents=sizes)
        if name in constants:
            self._constants[name] = ops.TensorConstant(convert(constants[name], type, name))
        else:
            self._shapes[name] = tuple(shape)
            self.inputs.append(type(name))
            self.inputs[-1].tag.expected_shape = tuple(sizes)

    def _build(
        self, translation: Translation, graph: Graph, inputs: Mapping[str, TensorVariable]
    ) -> dict[str, TensorVariable]:
        """Every tensor by name. Each input is first held to its fixed sizes, and to the free sizes that it shares."""
        values: dict[str, TensorVariable | None] = dict.fromkeys(graph.inputs) | self._constants
        sizes = translation.sizes
        named: dict[str, Size] = {}
        for name, x in inputs.items():
            own = sizes.shape(x)
            wanted = tuple(
                named.setdefault(dimension, size)
                if isinstance(dimension, str)
                else size
                if dimension is None
                else int(dimension)
                for dimension, size in zip(self._shapes[name], own, strict=True)
            )
            if wanted != own:
                with demanding(f"the input {name!r} must have the shape {self._shapes[name]}"):
                    x = ops.Broadcast(x.broadcastable)(T.unbroadcast(x, *range(x.ndim)), *sizes.scalars(wanted))
                sizes.shape(x)
                sizes.declare(
                    x, [mine if isinstance(mine, int) else size for mine, size in zip(own, wanted, strict=True)]
                )
            values[name] = sizes.settled(x)
        return translation.translate(graph, values)

    def _use_every_input(self) -> None:
        """ONNX allows an input that no output needs, and `function` does not. So it rides along with another."""
        reached = set(toposort(self.tensors[name] for name in self.output_names))
        if unused := [x for x in self.inputs if x not in reached]:
            carrier = next((x for x in self.inputs if x in reached), self.tensors[self.output_names[0]])
            rebuilt = substitute(list(self.tensors.values()), {carrier: FirstInput()(carrier, *unused)})
            self.tensors = dict(zip(self.tensors, rebuilt, strict=True))


def _with_fixed_sizes(types: Mapping[str, InputType], shapes: Shapes) -> dict[str, InputType]:
    """A named size that `shapes` fixes for one input is fixed for all that have it."""
    fixed: dict[Dimension, Dimension] = {
        declared: size
        for name, shape in shapes.items()
        for declared, size in zip(types[name].shape or (), shape, strict=False)
        if isinstance(declared, str) and isinstance(size, int | np.integer)
    }
    return {
        name: each._replace(shape=each.shape and tuple(fixed.get(size, size) for size in each.shape))
        for name, each in types.items()
    }


def _check_shape(name: str, shape: Sequence[Dimension], declared: Sequence[Dimension] | None) -> None:
    are_valid = (
        size is None or isinstance(size, str) or (isinstance(size, int | np.integer) and size >= 0) for size in shape
    )
    if not all(are_valid) or (declared is not None and len(shape) != len(declared)):
        count = "" if declared is None else f"{len(declared)} "
        raise ValueError(
            located(f"the shape of {name!r} needs {count}sizes, each a number, a name or None, not {shape}")
        )


def _fitted(value: Any, model: TensorVariable) -> TensorVariable:
    """`value` with the dtype of the input `model`."""
    x = T.as_tensor_variable(value)
    if x.ndim != model.ndim:
        raise TypeError(located(f"the input {model.name!r} has {model.ndim} dimensions, but got {x.ndim}"))
    if kind_of(x.dtype) == "f" != kind_of(model.dtype):
        raise TypeError(located(f"the input {model.name!r} is {model.dtype}, but got {x.dtype}"))
    x = T.cast(x, model.dtype)
    # The importer names what it gives out, which must not rename the caller's expression.
    return T.copy(x, model.name) if x.inputs and x.name is None else x


def _find(tensors: Mapping[str, TensorVariable], name: str) -> TensorVariable:
    if name not in tensors:
        similar = difflib.get_close_matches(str(name), tensors)
        raise KeyError(
            located(f"the model has no tensor named {name!r}" + (f"; similar are {similar}" * bool(similar)))
        )
    return tensors[name]


def _variables(
    graph: Graph, outputs: Sequence[TensorVariable]
) -> tuple[dict[str, SharedVariable], dict[str, SharedVariable]]:
    """The parameters and the buffers that `outputs` read. Subgraphs may repeat a name, so later ones get a number."""
    read = {node.storage for node in toposort(outputs) if isinstance(node, SharedVariable)}
    nodes = [node for each in graph.walk() for node in each.nodes]
    untrained = {
        node.inputs[place] for node in nodes for place in _UNTRAINED_INPUTS.get(node.op, ()) if place < len(node.inputs)
    }
    for node in reversed(nodes):  # exporters store equal tensors once, and copy them
        if node.op in ("Identity", "Cast") and node.outputs[0] in untrained:
            untrained.add(node.inputs[0])
    params: dict[str, SharedVariable] = {}
    buffers: dict[str, SharedVariable] = {}
    for each in graph.walk():
        weights = set(each.weights)
        for name, variable in each.stored.items():
            if isinstance(variable, SharedVariable) and variable.storage in read:
                read.remove(variable.storage)  # tied weights have several names
                unique, count = name, 1
                while unique in params or unique in buffers:
                    unique = f"{name}.{(count := count + 1)}"
                variable.name = unique
                (params if variable in weights and name not in untrained else buffers)[unique] = variable
    return params, buffers
