"""Reads and checks a package's manifest, and rebuilds the objects that its entries describe.

The checks are for accidental damage, so they use CRC-32: importing `hashlib` would add a tenth to a package's start.
"""

from __future__ import annotations

import json
import os
import zlib
from typing import TYPE_CHECKING, Any

from ..identity import WeightIdentity
from ..program import CpuProgram, Operand, Variable
from ..values.layout import Layout

if TYPE_CHECKING:
    from .manifest import Manifest, ProgramEntry

MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"


def read_manifest(folder: str) -> Manifest:
    with open(path := os.path.join(folder, MANIFEST), "rb") as file:
        try:
            manifest: Manifest = json.load(file)
        except ValueError as error:
            raise ImportError(f"{path} is damaged ({error}); copy or compile it again") from None
    if not isinstance(manifest, dict) or manifest.get("checksum") != manifest_checksum(manifest):
        raise ImportError(f"{path} is damaged: its checksum does not match its content; copy or compile it again")
    return manifest


def checksum(content: bytes) -> int:
    return zlib.crc32(content)


def manifest_checksum(manifest: Manifest) -> int:
    """The checksum of all the other fields. It does not depend on the white space in the file."""
    return checksum(json.dumps(manifest | {"checksum": 0}).encode())


def identities_in(manifest: Manifest) -> dict[str, WeightIdentity]:
    return {
        each["name"]: WeightIdentity(each["record"], each["random"], each["by_position"], each["by_position_alone"])
        for each in manifest["variables"]
    }


def program_of(entry: ProgramEntry) -> CpuProgram:
    return CpuProgram(**program_fields(entry))


def program_fields(entry: ProgramEntry) -> dict[str, Any]:
    """The fields that all `Program`s share get their Python types back. The others stay as JSON gave them."""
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
