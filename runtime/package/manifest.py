"""What `manifest.json` says of a compiled package. The C library's tables are made from the same description."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from ..identity import WeightIdentity
from ..program import CpuProgram, Operand, Variable
from ..values.layout import Layout

if TYPE_CHECKING:
    from ..training.subject import Fingerprint

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
FORMAT = 2  # a package reads its manifest with its own copy of the runtime


class TensorEntry(TypedDict):
    name: str  # of a constant, its symbol
    dtype: str
    shape: list[int]


class VariableEntry(TensorEntry):
    """With the fields of its `WeightIdentity`."""

    record: str
    random: bool
    by_position: str
    by_position_alone: str


class ProgramEntry(TypedDict):
    program: dict[str, Any]  # the fields of a `Program`
    constants: list[TensorEntry]
    checks: list[str]


class StageEntry(TypedDict):
    """Each stage but a function's last computes one size, which those after it take as a further argument."""

    variables: list[int]
    updated: list[bool]
    programs: dict[str, list[ProgramEntry]]  # by target


class InputEntry(TypedDict):
    name: str | None
    dtype: str
    extents: list[int | None]  # those of its type
    shape: list[str]  # what was compiled: each extent as a formula of the free ones
    default: tuple[Any, Sequence[int]] | None  # as nested lists, and its shape, which empty lists lose
    allow_downcast: bool | None
    strict: bool
    sparse: bool  # whether it is the values of a sparse matrix, whose other parts are the next inputs


class OutputEntry(TypedDict):
    label: str
    dtype: str
    shape: list[str]


class FunctionEntry(TypedDict):
    name: str
    identifier: str  # the name as Python can spell it
    symbol: str  # and as C can
    takes: str  # the shapes that it accepts, in words
    free: list[str]  # the names of its free extents
    inputs: list[InputEntry]
    outputs: list[OutputEntry]
    single: bool
    keys: list[str | int] | None
    stages: list[StageEntry]
    fingerprint: Fingerprint
    numbered: list[int]  # the variables that the fingerprint numbers
    split: NotRequired[SplitEntry]  # of a function that can validate


class PassEntry(TypedDict):
    function: FunctionEntry
    operands: list[int]
    rules: list[tuple[str, int]]


class SplitEntry(TypedDict):
    """The fields of a `Split`. Only Python calls its passes."""

    method: str
    passes: list[PassEntry]
    fixed_rows: list[int]
    addresses_rows: bool


class EstimatorEntry(TypedDict):
    classes: list[Any] | None
    labelled: bool  # whether the function "predict" gives places among the classes
    feature_names: list[str] | None


class Manifest(TypedDict):
    format: int
    forno: str
    prefix: str  # of the library's symbols
    build: str  # a digest, which the library holds too
    targets: list[str]  # best first
    variables: list[VariableEntry]
    functions: list[FunctionEntry]
    estimator: EstimatorEntry | None
    files: dict[str, str]  # each that the build wrote, with its digest


def read_manifest(folder: str) -> Manifest:
    with open(path := os.path.join(folder, MANIFEST), "rb") as file:
        try:
            manifest: Manifest = json.load(file)
        except ValueError as error:
            raise ImportError(f"{path} is damaged ({error}); copy or compile it again") from None
    if not isinstance(manifest, dict) or manifest.get("build") != build_digest(manifest):
        raise ImportError(f"{path} is damaged: its checksum does not match its content; copy or compile it again")
    return manifest


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def build_digest(manifest: Manifest) -> str:
    """Of all but the files' digests, since the library is one of those files and holds this one."""
    return digest(json.dumps(manifest | {"build": "", "files": {}}).encode())[:16]


def identities_in(manifest: Manifest) -> dict[str, WeightIdentity]:
    return {
        each["name"]: WeightIdentity(each["record"], each["random"], each["by_position"], each["by_position_alone"])
        for each in manifest["variables"]
    }


def program_of(entry: ProgramEntry) -> CpuProgram:
    return CpuProgram(**program_fields(entry))


def program_fields(entry: ProgramEntry) -> dict[str, Any]:
    """Those that every `Program` has get their types back. The others stay as JSON gave them."""
    fields = entry["program"]
    variables = []
    for each in fields["variables"]:
        given = each["layout"]
        layout = given and Layout(tuple(given["order"]), tuple((axis, size) for axis, size in given["blocks"]))
        variables.append(Variable(**each | {"layout": layout}))
    operands: dict[str, Any] = {
        kind: tuple(Operand(**each) for each in fields[kind]) for kind in ("arguments", "constants", "results")
    }
    operands |= {"variables": tuple(variables), "replaced": tuple(fields["replaced"])}
    return fields | operands
