"""Saving and loading the shared variables of functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .functions import Function
from .runtime import weights as files
from .runtime.files import Filename
from .runtime.values.storage import write_together
from .weight_names import identify, values_of


def save_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Write the functions' variables, the optimiser's and the random streams' included, to a safetensors file."""
    variables, identities = identify(_listed(functions))
    files.write(path, values_of(variables), identities)


def load_weights(functions: Function | Iterable[Function], path: Filename) -> None:
    """Set the functions' variables from a safetensors file. If the file does not fit, none is set."""
    found = identify(_listed(functions))
    write_together({found.variables[name].storage: array for name, array in found.values_from(path).items()})


def _listed(functions: Any) -> list[Function]:
    each_one = functions.values() if isinstance(functions, Mapping) else functions
    listed = list(each_one) if isinstance(each_one, Iterable) else [functions]
    if not listed or not all(isinstance(each, Function) for each in listed):
        raise TypeError(f"expected what forno.function returns, or a list of such, but got {functions!r}")
    return listed
