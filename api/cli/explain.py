"""What `forno explain` prints: a model's layers and variables, and each function's kernels and memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ..codegen.graph.shapes import FEW_ROWS_HINT
from ..dsl.layers import Layer, count_params
from ..dsl.shared import SharedVariable
from ..functions import Function
from ..jit.cpu import CpuJit
from ..jit.loader import Loader
from ..runtime.values.dtypes import itemsize_of
from ..runtime.values.memory import shown
from ..shapes.family import Family, Shapes, families
from ..weight_names import Variables

Row = Sequence[object]


def explanation(
    functions: Mapping[str, Function], layers: Sequence[Layer], variables: Variables, shapes: Shapes, batch: int | None
) -> str:
    """`batch` is the value of each function's first free size."""
    sections = [_layers(layers)] if layers else []
    sections += [_variables(variables)] if variables else []
    for name, family in families(functions, shapes).items():
        sections.append("\n".join(_function(name, functions[name], family, batch or FEW_ROWS_HINT)))
    return "\n\n".join(sections)


def _layers(layers: Sequence[Layer]) -> str:
    rows: list[Row] = []
    for layer in layers:
        count = sum(_count(each) for each in layer.get_params())
        rows.append([layer.name or "", type(layer).__name__, tuple(layer.output_shape), count])
    total = f"{count_params(layers):,} parameters, {count_params(layers, trainable=True):,} of them trainable"
    return f"{_table(['layer', 'kind', 'output shape', 'parameters'], rows)}\n{total}"


def _variables(variables: Variables) -> str:
    rows = [[name, each.dtype, each.storage.shape, _count(each)] for name, each in variables.items()]
    total = shown(sum(map(_bytes, variables.values())))
    return f"{_table(['variable', 'dtype', 'shape', 'elements'], rows)}\n{total} in all, any optimiser's state included"


def _function(name: str, function: Function, family: Family, batch: int) -> Iterator[str]:
    arguments = family.at((batch, *family.usual[1:]) if family.free else family.usual)
    shapes = ", ".join(
        f"{each.label} {array.shape}" for each, array in zip(function.parameters, arguments, strict=False)
    )
    yield f"function {name!r}, for {shapes or 'no inputs'}"
    cpu, scratch = CpuJit(function.precision), 0
    for stage in family.stages:
        loader, given = Loader(stage, cpu.backend), arguments[: len(stage.inputs)]
        yield loader.compiler.explain(given, loader.states()).rstrip()
        scratch += cpu.load(loader.build(given)).scratch_bytes(given, list(loader.variables)) or 0
    state = shown(sum(map(_bytes, function.get_shared())))
    yield f"memory for this call: {state} of variables, and {shown(scratch)} of scratch"


def _count(variable: SharedVariable) -> int:
    return math.prod(variable.storage.shape)


def _bytes(variable: SharedVariable) -> int:
    return _count(variable) * itemsize_of(variable.dtype)


def _table(headings: Row, rows: Sequence[Row]) -> str:
    """Its last column holds numbers."""
    cells = [list(map(str, headings)), *([*map(str, row[:-1]), f"{row[-1]:,}"] for row in rows)]
    *widths, last = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join("  ".join([*map(str.ljust, row, widths, strict=False), row[-1].rjust(last)]) for row in cells)
