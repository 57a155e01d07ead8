"""What `compile(precision=...)` does to a package's functions and weights."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from ..dsl.graph import Array, toposort
from ..dsl.primitives import Contract, Convolution
from ..dsl.shared import SharedVariable
from ..functions import Function
from ..quantization import quantize
from ..quantization.layers import find_layers
from ..runtime.files import Filename
from ..runtime.values.config import checked_precision
from ..runtime.values.halves import as_bfloat16, widened
from ..weight_names import Identified, identify, values_of

type CalibrationData = Filename | Mapping[str, Any]


class Narrowed(NamedTuple):
    functions: dict[str, Function]
    identified: Identified
    stored: dict[str, Array]  # the variables' values, as the weight file has them

    @property
    def values(self) -> dict[str, Array]:
        return {name: widened(array) for name, array in self.stored.items()}


def in_precision(
    given: Narrowed, precision: str | None, calibration: CalibrationData | None, report: Callable[[str], object]
) -> Narrowed:
    """Other functions and values, in `precision`. The given ones stay as they are."""
    if precision == "int8":
        return _quantized(given, None if calibration is None else _arrays(calibration), report)
    if calibration is not None:
        raise ValueError("calibration data is for the precision 'int8' alone")
    if precision is None:
        return given
    checked_precision(precision)
    functions = {name: each._redefined(precision=precision) for name, each in given.functions.items()}
    computations = [each.computation for each in functions.values()]
    halved = {layer.weight.storage for each in computations for layer in find_layers(each.roots)}
    halved -= {variable.storage for each in computations for variable, _ in each.updates}
    stored = {
        name: as_bfloat16(given.stored[name]) if precision == "bfloat16" and x.storage in halved else given.stored[name]
        for name, x in given.identified.variables.items()
    }
    return Narrowed(functions, given.identified, stored)


def narrow_dtypes(functions: Iterable[Function]) -> set[str]:
    """The dtypes for whose matmuls the functions can use a dot-product instruction."""
    found = set()
    for function in functions:
        nodes = toposort(function.computation.roots)
        if any(isinstance(node.op, Contract | Convolution) and node.dtype == "int32" for node in nodes):
            found.add("int8")
        if function.precision == "bfloat16":
            found.add("bfloat16")
    return found


def _arrays(calibration: CalibrationData) -> Mapping[str, Any]:
    if isinstance(calibration, Mapping):
        return calibration
    try:
        with np.load(calibration) as file:
            return dict(file)
    except ValueError, TypeError, EOFError, BadZipFile:
        raise ValueError(f"{os.fspath(calibration)} is not an .npz file of numbers, as numpy.savez writes") from None


def _quantized(given: Narrowed, arrays: Mapping[str, Any] | None, report: Callable[[str], object]) -> Narrowed:
    functions, variables = copy.deepcopy((given.functions, given.identified.variables))
    for name, variable in variables.items():
        variable.set_value(given.stored[name], borrow=True)
    updated = {x.storage: name for name, each in functions.items() for x, _ in each.computation.updates}
    layers = {name: find_layers(each.computation.roots) for name, each in functions.items()}
    for weight in (layer.weight for each in layers.values() for layer in each if layer.weight.storage in updated):
        raise ValueError(
            f"{updated[weight.storage]!r} updates {weight}, so that cannot be quantised. Build only the functions "
            "that predict, with --function or only="
        )
    known: dict[tuple[object, ...], SharedVariable] = {}
    originals = {variable.storage for variable in variables.values()}
    for name in [name for name in functions if layers[name]] or list(functions)[:1]:
        small = quantize(functions[name], *(() if arrays is None else _arguments(name, functions[name], arrays)))
        report(f"Quantised {name!r}:\n{small.quantization}")
        # Functions that shared a weight go on sharing it.
        made = (each for each in small.get_shared() if each.storage not in originals)
        twins = {each: known.setdefault(_content(each), each) for each in made}
        functions[name] = small.copy(swap={old: new for old, new in twins.items() if new is not old})
    functions = {name: each._redefined(**vars(functions[name].definition)) for name, each in given.functions.items()}
    identified = identify(functions.values())
    return Narrowed(functions, identified, values_of(identified.variables))


def _content(variable: SharedVariable) -> tuple[object, ...]:
    value = variable.get_value()
    return variable.name, variable.type, value.shape, hashlib.blake2b(value.tobytes()).digest()


def _arguments(name: str, function: Function, arrays: Mapping[str, Any]) -> list[Any]:
    """Each input's array is under its name, or under FUNCTION.POSITION as in `shapes`."""
    arguments = []
    for position, each in enumerate(function.definition.inputs, 1):
        keys = [f"{name}.{position}", *filter(None, [each.name])]
        if (key := next((key for key in keys if key in arrays), None)) is None:
            raise ValueError(f"the calibration data has no array {keys[-1]!r}, for {name!r}; it has {sorted(arrays)}")
        arguments.append(arrays[key])
    return arguments
