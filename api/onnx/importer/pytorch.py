"""PyTorch modules, by way of PyTorch's own ONNX exporter."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ...dsl.primitives import TensorConstant
from ...dsl.shared import SharedVariable
from ...runtime.values.origin import located
from .errors import Unsupported
from .graphs import Graph, Node, stored_variable
from .loading import InputType, load
from .model import ImportedModel

_TRUE = "forno.true"  # the name of a constant that is added to a training graph


class TorchModel(ImportedModel):
    """An `ImportedModel` whose variables have the names of a PyTorch module's. `forno.import_torch` makes one."""

    def __init__(self, module: torch.nn.Module, example_inputs: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(located(f"import_torch takes a torch.nn.Module, not {type(module).__name__}"))
        variables = _variables(module)
        self._state = {
            name: (variables[name], each.dtype) for name, each in module.state_dict().items() if name in variables
        }
        trained = tuple(variables[name] for name, each in module.named_parameters() if each.requires_grad)

        def exported(predicting: Iterable[torch.nn.Module]) -> tuple[Graph, dict[str, InputType]]:
            with _in_eval_mode(predicting):
                graph, types = load(_export(module, example_inputs, variables))
            return replace(graph, stored=graph.stored | variables, weights=trained), types

        # Whatever a module does only in training, `deterministic=True` leaves out by taking this graph.
        graph, types = exported(module.modules())
        self._predicting = graph
        if any(each.training for each in module.modules()):
            # In training mode the exporter takes batch normalisation apart, and drops the updates of its statistics.
            norms = [each for each in module.modules() if _moves_statistics(each)]
            graph, types = exported(norms)
            owners = {
                name: each
                for name, buffer in module.named_buffers(remove_duplicate=False)
                for each in norms
                if each.running_mean is buffer
            }
            nodes = tuple(_for_training(node, owners) for node in graph.nodes)
            graph = replace(graph, nodes=nodes, stored=graph.stored | {_TRUE: TensorConstant(np.array(True))})
        super().__init__(graph, types, {}, {})

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Return the variables' current values, for the module's `load_state_dict`.

        Returns
        -------
        dict from str to torch.Tensor
            A new tensor for each entry of the module's own `state_dict()`, in its dtype.
        """
        return {name: torch.from_numpy(each.get_value()).to(dtype) for name, (each, dtype) in self._state.items()}

    def _graph_for(self, deterministic: bool) -> Graph:
        return self._predicting if deterministic else self._graph


def _variables(module: torch.nn.Module) -> dict[str, SharedVariable]:
    """A copy of each parameter and buffer, under all of its names. Tied weights are one variable."""
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    made: dict[int, SharedVariable] = {}
    for name, tensor in named:
        if id(tensor) not in made:
            dtype = torch.float32 if tensor.dtype in (torch.float16, torch.bfloat16) else tensor.dtype
            copy = tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)
            made[id(tensor)] = stored_variable(copy.numpy(), name)
    return {name: made[id(tensor)] for name, tensor in named}


@contextmanager
def _in_eval_mode(modules: Iterable[torch.nn.Module]) -> Iterator[None]:
    training = [each for each in modules if each.training]
    try:
        for each in training:
            each.training = False
        yield
    finally:
        for each in training:
            each.training = True


def _export(module: torch.nn.Module, example_inputs: Any, left_out: Iterable[str]) -> Any:
    """The module's ONNX model, without the named initializers. Each size that the module does not fix is free."""
    positional = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)
    args, kwargs = ((), dict(example_inputs)) if isinstance(example_inputs, Mapping) else (positional, {})
    shapes = torch.export.ShapesCollection()
    for each in (*args, *kwargs.values()):
        if isinstance(each, torch.Tensor):
            shapes[each] = dict.fromkeys(range(each.ndim), torch.export.Dim.AUTO)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Exporting a model while it is in training mode")
        traced = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
        # The optimiser would fold and rename parameters.
        program = torch.onnx.export(traced, optimize=False, verbose=False)
    assert program is not None
    for name in left_out:
        program.model.graph.initializers.pop(name, None)
    return program.model_proto


def _moves_statistics(module: torch.nn.Module) -> bool:
    if not (module.training and getattr(module, "track_running_stats", False)):
        return False
    if not isinstance(module, torch.nn.modules.batchnorm._BatchNorm) or module.momentum is None:
        raise Unsupported(
            located(f"{module} can be imported only in eval mode, since its statistics cannot be updated")
        )
    return True


def _for_training(node: Node, norms: Mapping[str, Any]) -> Node:
    """`norms` has the batch normalisation modules that train, by the names of their means."""
    if node.op == "BatchNormalization" and node.inputs[3] in norms:
        settings = {"training_mode": 1, "momentum": 1 - norms[node.inputs[3]].momentum, "variance_ddof": 1}
        return replace(node, attributes=node.attributes | settings)
    if node.op == "Dropout" and len(node.inputs) == 2:  # of attention, which the exporter does not turn on
        return replace(node, inputs=(*node.inputs, _TRUE))
    return node
