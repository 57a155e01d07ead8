"""The shared variables of some functions, under the names that weight files use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..dsl.graph import Array, toposort
from ..dsl.shared import SharedVariable
from ..dsl.variable import TensorVariable
from ..functions import Function
from ..loading import cell_of
from ..runtime import weights as files
from ..runtime.cell import read_together, write_together
from ..runtime.files import Filename
from .names import unused

Variables = Mapping[str, SharedVariable]


def save_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Write the functions' variables, the optimiser's and the random streams' included, to a safetensors file."""
    files.write(path, values_of(named_variables(_listed(functions))))


def load_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Set the functions' variables from a safetensors file. If the file does not fit, none is set."""
    variables = named_variables(_listed(functions))
    write_together({cell_of(variables[name]): array for name, array in values_from(path, variables).items()})


def named_variables(functions: Iterable[Function]) -> dict[str, SharedVariable]:
    """Variables that share a name become "W.1of3" and so on, so that a file for another set of them is refused."""
    # Numbered as the data meets them, in those that only predict first: a loss or an optimiser cannot change that.
    fed: dict[TensorVariable, None] = {}
    others: list[SharedVariable] = []
    for function in sorted(functions, key=lambda each: len(each.computation.updates)):
        fed |= dict.fromkeys(function.computation.inputs)
        for node in toposort(function.computation.outputs):
            if any(source in fed for source in node.inputs):
                fed[node] = None
        others += [variable for variable, _ in function.computation.updates] + function.get_shared()
    shared = (node for node in toposort([*fed, *others]) if isinstance(node, SharedVariable))
    variables = {node.storage: node for node in shared}.values()
    stems = [str(variable.name or "variable") for variable in variables]
    totals, seen = Counter(stems), Counter[str]()
    named: dict[str, SharedVariable] = {}
    for stem, variable in zip(stems, variables, strict=True):
        seen[stem] += 1
        name = stem if totals[stem] == 1 else f"{stem}.{seen[stem]}of{totals[stem]}"
        named[unused(name, {*named, files.METADATA})] = variable
    return named


def values_of(variables: Variables) -> dict[str, Array]:
    return read_together({name: cell_of(variable) for name, variable in variables.items()})


def values_from(path: Filename, variables: Variables) -> dict[str, Array]:
    return files.read(path, {name: (each.dtype, each.storage.home.shape) for name, each in variables.items()})


def is_random(variable: SharedVariable) -> bool:
    """Whether it is the state of a random stream."""
    return (variable.name, variable.dtype, variable.storage.home.shape) == ("random_state", "uint32", (2,))


def are_trained(variables: Variables) -> bool:
    """Whether weights have been updated or set since a function first used them."""
    return any(cell_of(each).changed for each in _weights_among(variables))


def were_set(variables: Variables) -> bool:
    """Whether weights were ever set. Before any function used them, that may be loading or only initialising."""
    return any(each.storage.was_set for each in _weights_among(variables))


def _weights_among(variables: Variables) -> list[SharedVariable]:
    """A learning rate is no weight."""
    weights = [each for each in variables.values() if each.ndim and np.dtype(each.dtype).kind == "f"]
    return weights or list(variables.values())


def _listed(functions: Any) -> list[Function]:
    each_one = functions.values() if isinstance(functions, Mapping) else functions
    listed = list(each_one) if isinstance(each_one, Iterable) else [functions]
    if not listed or not all(isinstance(each, Function) for each in listed):
        raise TypeError(f"expected what forno.function returns, or a list of such, but got {functions!r}")
    return listed
