"""The schema of a package's `manifest.json`. The C library's tables are made from the same description.

Loading a package for the CPU needs these types only in annotations, so it does not import this module.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

if TYPE_CHECKING:
    from ..training.trainable import Fingerprint

FORMAT = 2  # a package reads its manifest with its own copy of the runtime


class TensorEntry(TypedDict):
    name: str  # for a constant, this is its symbol in the library
    dtype: str
    shape: list[int]


class VariableEntry(TensorEntry):
    """A variable, with the fields of its `WeightIdentity`."""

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
    shape: list[str]  # what was compiled: each size as a formula of the free sizes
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
    identifier: str  # the name as a Python identifier
    symbol: str  # the name as a C identifier
    takes: str  # the shapes that it accepts, in words
    free: list[str]  # the names of its free sizes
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
    labelled: bool  # whether the function "predict" gives indices into the classes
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
    files: dict[str, str]  # the digest of each file that the build wrote, so that the next build recognises it
    checksums: dict[str, int]  # of the files of code and constants, which loading checks
    checksum: int  # of the manifest itself


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def build_digest(manifest: Manifest) -> str:
    """Identifies a build. It is taken before the files' digests are filled in, because the library contains it."""
    return digest(json.dumps(manifest).encode())[:16]
