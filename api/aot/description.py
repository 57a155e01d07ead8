"""Describes compiled functions in the terms of a package's manifest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict

from ..dsl.graph import Array
from ..fingerprint import fingerprint
from ..functions import Function
from ..runtime.package.manifest import (
    FunctionEntry,
    InputEntry,
    OutputEntry,
    ProgramEntry,
    StageEntry,
    TensorEntry,
    digest,
)
from ..runtime.values.storage import VariableStorage
from ..shapes.family import Family
from .c.header import AVOIDED_NAMES
from .names import c_identifier, identifiers, python_identifier
from .package import RESERVED
from .programs import CompiledFunction, TargetCode


def describe_functions(
    functions: Mapping[str, Function],
    families: Mapping[str, Family],
    code: Mapping[str, TargetCode],
    numbers: Mapping[VariableStorage, int],
) -> list[FunctionEntry]:
    """`numbers` gives each variable's position in the manifest."""
    in_python = identifiers(functions, python_identifier, RESERVED)
    in_c = identifiers(functions, c_identifier, AVOIDED_NAMES)
    entries = []
    for (name, function), identifier, symbol in zip(functions.items(), in_python, in_c, strict=True):
        family, definition = families[name], function.definition
        pairs = zip(function.parameters, family.arguments, strict=False)
        takes = ", ".join(f"{each.label} of shape {family.shown(shape)}" for each, shape in pairs)
        found, variables = fingerprint(function.computation)
        entries.append(
            FunctionEntry(
                name=name,
                identifier=identifier,
                symbol=symbol,
                takes=f"function {name!r} is compiled for {takes or 'no inputs'}",
                free=list(family.free.values()),
                inputs=_inputs(function, family),
                outputs=_outputs(function, family),
                single=definition.single,
                keys=None if definition.keys is None else [_key(name, key) for key in definition.keys],
                stages=[_stage(name, number, code, numbers) for number in range(len(family.stages))],
                fingerprint=found,
                numbered=[numbers[variable.storage] for variable in variables],
            )
        )
    return entries


def with_programs(
    entry: FunctionEntry, code: Mapping[str, TargetCode], numbers: Mapping[VariableStorage, int]
) -> FunctionEntry:
    """The same function, with its programs in `code`."""
    changed = entry.copy()
    changed["stages"] = [_stage(entry["name"], number, code, numbers) for number in range(len(entry["stages"]))]
    return changed


def constant_symbol(array: Array) -> str:
    return f"constant{digest(array.tobytes())[:16]}"


def _inputs(function: Function, family: Family) -> list[InputEntry]:
    usual = function.definition.allow_downcast
    return [
        InputEntry(
            name=given.name,
            dtype=given.variable.dtype,
            extents=list(parameter.extents),
            shape=[family.print_size(size) for size in shape],
            default=None if parameter.default is None else (parameter.default.tolist(), parameter.default.shape),
            allow_downcast=usual if given.allow_downcast is None else given.allow_downcast,
            strict=given.strict,
            sparse=given.sparse,
        )
        for given, parameter, shape in zip(
            function.definition.inputs, function.parameters, family.arguments, strict=False
        )
    ]


def _outputs(function: Function, family: Family) -> list[OutputEntry]:
    return [
        OutputEntry(label=label, dtype=node.dtype, shape=[family.print_size(size) for size in shape])
        for label, node, shape in zip(function.labels, function.computation.outputs, family.outputs, strict=True)
    ]


def _key(name: str, key: object) -> str | int:
    if not isinstance(key, str | int):
        raise TypeError(f"the keys of the outputs of {name!r} must be strings or integers to be compiled, not {key!r}")
    return key


def _stage(
    name: str, number: int, code: Mapping[str, TargetCode], numbers: Mapping[VariableStorage, int]
) -> StageEntry:
    stages = {target: each.functions[name][number] for target, each in code.items()}
    first = next(iter(stages.values()))
    return StageEntry(
        variables=[numbers[storage] for storage in first.storages],
        updated=list(first.updated),
        programs={target: [_program(each) for each in stage.programs] for target, stage in stages.items()},
    )


def _program(compiled: CompiledFunction) -> ProgramEntry:
    build = compiled.build
    constants = [
        TensorEntry(name=constant_symbol(each), dtype=each.dtype.name, shape=list(each.shape))
        for each in build.constants
    ]
    return ProgramEntry(program=asdict(build.code.program), constants=constants, checks=list(build.checks))
