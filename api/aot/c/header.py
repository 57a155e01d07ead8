"""The C header of a compiled package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from ...runtime.package.manifest import FunctionEntry
from ..names import c_comment, c_identifier, identifiers
from .contents import Contents

NATIVE = Path(__file__).with_name("native")
CORE_FUNCTIONS = ("error", "get_variable", "load_bytes", "reset_streaming", "save_bytes", "seed", "set_variable")
HOSTED_FUNCTIONS = ("address", "create", "create_from_bytes", "free", "load", "save", "target")
# A model's function with one of these names gets an underscore after it. Any other clash is refused.
AVOIDED_NAMES = ("address", "create", "error", "free", "load", "model", "save", "seed", "target")
ERRORS = ("ARGUMENT", "SHAPE", "INDEX", "CAPACITY", "FILE", "MEMORY", "CPU", "LOSS")


class Parameters(NamedTuple):
    """The stems of the names of a C function's parameters."""

    inputs: list[str]
    outputs: list[str]


def c_type(dtype: str) -> str:
    return {"bool": "uint8_t", "float32": "float", "float64": "double"}.get(dtype, f"{dtype}_t")


def parameters(function: FunctionEntry) -> Parameters:
    inputs = [each["name"] or f"input{position}" for position, each in enumerate(function["inputs"], 1)]
    outputs = [each["label"] for each in function["outputs"]]
    return Parameters(identifiers(inputs, c_identifier), identifiers(outputs, c_identifier))


def prototype(prefix: str, function: FunctionEntry) -> str:
    stems = parameters(function)
    groups = [", ".join([f"{prefix}_model *model", *(f"int64_t {name}" for name in function["free"])])]
    for stem, given in zip(stems.inputs, function["inputs"], strict=True):
        kind = c_type(given["dtype"])
        groups.append(f"const {kind} *{stem}_in" if given["shape"] else f"{kind} {stem}_in")
    for stem, output in zip(stems.outputs, function["outputs"], strict=True):
        sizes = f", int64_t {stem}_capacity, int64_t *{stem}_shape" if output["shape"] else ""
        groups.append(f"{c_type(output['dtype'])} *{stem}_out{sizes}")
    return f"int {prefix}_{function['symbol']}(\n    " + ",\n    ".join(groups) + ")"


def exports(contents: Contents, platform_functions: Sequence[str]) -> list[str]:
    """The names of the library's public functions."""
    common = [*CORE_FUNCTIONS, *platform_functions]
    for function in contents.functions:
        if function["symbol"] in common:
            name = f"{contents.prefix}_{function['symbol']}"
            raise ValueError(
                f"the function {function['name']!r} would be {name} in C, which the library has; rename it"
            )
    return [f"{contents.prefix}_{name}" for name in (*common, *(each["symbol"] for each in contents.functions))]


def header(contents: Contents, creation: str, **sizes: int) -> str:
    """`creation` names the template that declares the platform's functions, and `sizes` fill it in."""
    prefix, manifest = contents.prefix, contents.manifest
    names = {"prefix": prefix, "PREFIX": prefix.upper()}
    functions = [f"{''.join(_comment(each))}{prototype(prefix, each)};\n" for each in contents.functions]
    return Template((NATIVE / "public.h").read_text()).substitute(
        names,
        creation=Template((NATIVE / creation).read_text()).substitute(names, **sizes),
        file_bytes=contents.file_bytes,
        variables="".join(_variable_lines(contents)),
        version=manifest["forno"],
        targets=", ".join(manifest["targets"]),
        functions="\n".join(functions),
    )


def _variable_lines(contents: Contents) -> Iterator[str]:
    for each in contents.manifest["variables"]:
        name, described = each["name"], _described(each["dtype"], list(map(str, each["shape"])))
        role = ", streaming state" * (name in contents.streaming) + ", frozen" * (name in contents.frozen)
        yield f' *   "{c_comment(name)}": {described}{role}\n'


def _comment(function: FunctionEntry) -> Iterator[str]:
    stems = parameters(function)
    effect = ", which updates the model" if any(function["stages"][-1]["updated"]) else ""
    yield f"/* The function {c_comment(repr(function['name']))}{effect}.\n"
    for stem, given in zip(stems.inputs, function["inputs"], strict=True):
        yield f" *   {stem}_in: {_described(given['dtype'], given['shape'])}\n"
    for stem, output in zip(stems.outputs, function["outputs"], strict=True):
        yield f" *   {stem}_out: {_described(output['dtype'], output['shape'])}\n"
    yield " */\n"


def _described(dtype: str, shape: list[str]) -> str:
    return f"{dtype} of shape [{', '.join(shape)}]" if shape else f"one {dtype}"
