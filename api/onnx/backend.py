"""ONNX's backend interface, for `onnx.backend.test` and other tools that run models by it.

>>> import forno.onnx.backend as backend
>>> outputs = backend.prepare(model).run([x])  # doctest: +SKIP
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, defs, helper
from onnx.backend import base

from ..dsl.computation import prepare as prepare_computation
from ..dsl.evaluate import evaluate
from ..dsl.graph import Array
from ..dsl.stability import stabilise
from ..functions import function
from ..runtime.values.convert import convert
from .importer.dtypes import dtype_of
from .importer.errors import Unsupported
from .importer.loading import load
from .importer.model import ImportedModel

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run.

    An input on which a rank or an attribute depends, such as the `axes` of a reduction, cannot be symbolic. The model
    is imported anew for each value of such inputs, whose names are in `constant_inputs`.
    """

    def __init__(self, model: ModelProto, compiled: bool = True) -> None:
        self._graph, self._types = load(model)
        self._element_types = [each.type.tensor_type.elem_type for each in model.graph.output]
        self._compiled = compiled
        self._runners: dict[tuple[Any, ...], Callable[..., list[Array]]] = {}
        self.constant_inputs: set[str] = set()
        try:
            self._runner({})
        except Unsupported as error:
            if not error.needed_inputs:
                raise
            self.constant_inputs |= error.needed_inputs

    def run(self, inputs: Sequence[Any] | Mapping[str, Any] | Array, **kwargs: Any) -> tuple[Array, ...]:
        """The outputs, by position or by name, for a list of inputs or a dict of them."""
        inputs = [inputs] if isinstance(inputs, np.ndarray) else inputs
        given = inputs if isinstance(inputs, Mapping) else dict(zip(self._types, inputs, strict=False))
        if given.keys() != self._types.keys() or len(given) != len(inputs):
            raise TypeError(f"the model takes the inputs {list(self._types)}")
        arrays = {name: _widened(np.asarray(given[name])) for name in self._types}
        while True:
            try:
                runner = self._runner({name: arrays[name] for name in sorted(self.constant_inputs)})
                break
            except Unsupported as error:
                if not error.needed_inputs:
                    raise
                self.constant_inputs |= error.needed_inputs
        results = runner(*(array for name, array in arrays.items() if name not in self.constant_inputs))
        with np.errstate(over="ignore"):  # 16-bit floats were computed in float32
            pairs = zip(results, self._element_types, strict=True)
            results = [each.astype(helper.tensor_dtype_to_np_dtype(kind)) if kind else each for each, kind in pairs]
        outputs: tuple[Array, ...] = base.namedtupledict("Outputs", self._graph.outputs)(*results)
        return outputs

    def _runner(self, constants: Mapping[str, Array]) -> Callable[..., list[Array]]:
        key = tuple((name, value.shape, value.tobytes()) for name, value in constants.items())
        if key not in self._runners:
            model = ImportedModel(self._graph, self._types, {}, constants)
            self._runners[key] = function(model.inputs, model.outputs) if self._compiled else _evaluator(model)
        return self._runners[key]


def _widened(array: Array) -> Array:
    return array.astype(dtype_of(helper.np_dtype_to_tensor_dtype(array.dtype)), copy=False)


def _evaluator(model: ImportedModel) -> Callable[..., list[Array]]:
    computation = prepare_computation(model.inputs, model.outputs, no_default_updates=True)

    def run(*arrays: Array) -> list[Array]:
        pairs = zip(computation.inputs, arrays, strict=True)
        return evaluate(stabilise(computation.outputs), {x: convert(array, x.type, x.name) for x, array in pairs})

    return run


class Backend(base.Backend):
    """Imports a model and compiles it for the CPU. With `compiled=False`, the reference evaluator runs it instead."""

    @classmethod
    def is_compatible(cls, model: ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, compiled=False)
        except NotImplementedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: ModelProto, device: str = "CPU", compiled: bool = True, **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise Unsupported(f"this backend runs on 'CPU', not on {device!r}")
        return BackendRep(model, compiled)

    @classmethod
    def run_node(
        cls, node: NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Array, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", defs.onnx_opset_version()))
        model = helper.make_model(helper.make_graph([node], "node", described, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run_model, run_node = Backend.run_model, Backend.run_node
