"""Weights as safetensors files. Compiled packages may need only NumPy, so the format is read and written here."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .files import Filename, read_whole, write_atomically
from .records import Array

FORMAT_KEY, FORMAT = "forno_format", "1"
METADATA = "__metadata__"
CODES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float32": "F32",
    "float64": "F64",
}
_DTYPES = {code: np.dtype(name) for name, code in CODES.items()}

Models = Mapping[str, tuple[str, tuple[int, ...]]]  # a dtype and a shape for each name


def header(arrays: Mapping[str, Array], notes: Mapping[str, str] | None = None) -> bytes:
    """What a file holds before the arrays' elements, which follow in the order given."""
    table: dict[str, Any] = {METADATA: {FORMAT_KEY: FORMAT, **(notes or {})}}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        table[name] = {"dtype": CODES[array.dtype.name], "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(table, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def pieces(arrays: Mapping[str, Array], notes: Mapping[str, str] | None = None) -> Iterator[bytes | memoryview]:
    yield header(arrays, notes)
    yield from (array.ravel().view(np.uint8).data for array in arrays.values())


def write(path: Filename, arrays: Mapping[str, Array]) -> None:
    write_atomically(path, pieces(arrays))


def read(path: Filename, models: Models) -> dict[str, Array]:
    """The arrays that `models` names, each of the dtype and shape given there.

    Other arrays and metadata are ignored, so a checkpoint may add its own.
    """
    return parse(read_whole(path), os.fspath(path), models)[0]


def parse(content: bytes, name: str, models: Models) -> tuple[dict[str, Array], dict[str, str]]:
    """The arrays and the metadata in the content of the file that messages call `name`."""
    start = 8 + int.from_bytes(content[:8], "little")
    try:
        table = json.loads(content[8:start])
        notes = table.pop(METADATA, {})
        version = notes.get(FORMAT_KEY, FORMAT)
        entries: dict[str, Any] = {
            key: (each["dtype"], tuple(each["shape"]), *each["data_offsets"]) for key, each in table.items()
        }
        whole = len(content) == start + max((end for _, _, _, end in entries.values()), default=0)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        whole = False
    if not whole:
        raise ValueError(f"{name} is cut short, or is not a safetensors file")
    if version != FORMAT:
        raise ValueError(f"{name} has weights of format {version}, but this model reads format {FORMAT}")
    arrays = {}
    for key, (dtype, shape) in models.items():
        if key not in entries:
            raise ValueError(f"{name} has no value for {key!r}")
        code, given, first, end = entries[key]
        if (code, given) != (CODES[dtype], shape):
            raise ValueError(f"{key!r} is {CODES[dtype]} of shape {shape}, but {name} has {code} of shape {given}")
        count = math.prod(shape)
        if type(first) is not int or first < 0 or end - first != count * _DTYPES[code].itemsize:
            raise ValueError(f"{name} gives a wrong place for {key!r}")
        arrays[key] = np.frombuffer(content, dtype, count, start + first).reshape(shape)
    return arrays, notes
