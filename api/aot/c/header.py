"""The C header of a compiled package."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple

from ...runtime.package.manifest import FunctionEntry, Manifest
from ..names import c_comment, c_identifier, identifiers

NATIVE = Path(__file__).with_name("native")
COMMON_FUNCTIONS = ("address", "create", "error", "free", "load", "save", "seed", "target")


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


def header(manifest: Manifest) -> str:
    prefix = manifest["prefix"]
    functions = [f"{''.join(_comment(each))}{prototype(prefix, each)};\n" for each in manifest["functions"]]
    return Template((NATIVE / "public.h").read_text()).substitute(
        prefix=prefix,
        PREFIX=prefix.upper(),
        version=manifest["forno"],
        targets=", ".join(manifest["targets"]),
        functions="\n".join(functions),
    )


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
