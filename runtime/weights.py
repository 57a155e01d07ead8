"""Weights as safetensors files. Compiled packages may need only NumPy, so the format is read and written here."""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .files import Filename, read_whole, write_atomically
from .identity import WeightIdentity, match
from .values.arrays import Array
from .values.dtypes import itemsize_of
from .values.halves import BFLOAT16_BITS, widened

METADATA = "__metadata__"
FORMAT_KEY, CHECKPOINT_KEY, RECORD_PREFIX = "forno_format", "forno_checkpoint", "forno_variable."
# Format 1 numbers variables of the same name in the order in which the data reaches them, and format 2 in the order of
# creation. A file in which both agree is of format 1, so that every reader takes it.
BY_POSITION, BY_CREATION = "1", "2"
# In a header, CHECKSUM_PREFIX is followed by the CRC-32, in 8 hex digits, of all later bytes. Other writers put no
# space after the brace, so a checksum that one of them has copied into an edited file does not count.
CHECKSUM_KEY = "forno_checksum"
CHECKSUM_PREFIX = f'{{ "{METADATA}":{{"{CHECKSUM_KEY}":"'.encode()
CHECKSUM_END = 8 + len(CHECKSUM_PREFIX) + 8
LONGEST_HEADER = 100_000_000  # as in the safetensors library
CODES = {
    "bool": "BOOL",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float32": "F32",
    "float64": "F64",
}
HALVES = {"F16": np.dtype(np.float16), "BF16": BFLOAT16_BITS}  # a float32 variable takes these too
BITS = {  # of every dtype that a file may hold
    **{code: 8 * itemsize_of(name) for name, code in CODES.items()},
    **dict.fromkeys(("F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **{"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "F16": 16, "BF16": 16, "C64": 64},
}

Models = Mapping[str, tuple[str, tuple[int, ...]]]  # a dtype and a shape for each name
Identities = Mapping[str, WeightIdentity]


def header(arrays: Mapping[str, Array], identities: Identities, notes: Mapping[str, str] | None = None) -> bytes:
    """What a file holds before the arrays' elements, which follow in the order given. Its checksum is still zero."""
    renumbered = any(each.by_position != name for name, each in identities.items())
    metadata = {CHECKSUM_KEY: "0" * 8, FORMAT_KEY: BY_CREATION if renumbered else BY_POSITION, **(notes or {})}
    metadata |= {RECORD_PREFIX + name: each.record for name, each in identities.items()}
    table: dict[str, Any] = {METADATA: metadata}
    end = 0
    for name, array in arrays.items():
        start, end = end, end + array.nbytes
        code = "BF16" if array.dtype == BFLOAT16_BITS else CODES[array.dtype.name]
        table[name] = {"dtype": code, "shape": array.shape, "data_offsets": [start, end]}
    text = b"{ " + json.dumps(table, separators=(",", ":")).encode()[1:]
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def pieces(
    arrays: Mapping[str, Array], identities: Identities, notes: Mapping[str, str] | None = None
) -> Iterator[bytes | memoryview]:
    start = header(arrays, identities, notes)
    covered: list[bytes | memoryview] = [start[CHECKSUM_END:]]
    covered += [array.ravel().view(np.uint8).data for array in arrays.values()]
    checksum = 0
    for piece in covered:
        checksum = zlib.crc32(piece, checksum)
    yield start[: CHECKSUM_END - 8] + b"%08x" % checksum
    yield from covered


def write(path: Filename, arrays: Mapping[str, Array], identities: Identities) -> None:
    write_atomically(path, pieces(arrays, identities))


def read(path: Filename, models: Models, identities: Identities) -> dict[str, Array]:
    """The arrays that `models` names, each of the dtype and shape given there.

    Other arrays and metadata are ignored, so a checkpoint may add its own.
    """
    return WeightFile(read_whole(path), os.fspath(path)).arrays(models, identities)


class TensorRecord(NamedTuple):
    code: str
    shape: tuple[int, ...]
    start: int
    end: int


class WeightFile:
    """The checked content of the file that messages call `name`."""

    def __init__(self, content: bytes, name: str) -> None:
        self._content, self._name = content, name
        self._start = 8 + int.from_bytes(content[:8], "little")
        try:
            self.notes, self._entries = _parse_header(content, self._start)
        except ValueError, TypeError, KeyError, AttributeError, RecursionError:
            raise ValueError(f"{name} is cut short, or is not a safetensors file") from None
        end = 0
        for key, entry in sorted(self._entries.items(), key=lambda item: item[1][2:]):
            if entry.start != end or 8 * (entry.end - entry.start) != math.prod(entry.shape) * BITS[entry.code]:
                raise ValueError(f"{name} gives wrong data offsets for {key!r}")
            end = entry.end
        if len(content) != self._start + end:
            raise ValueError(f"{name} is cut short, or is not a safetensors file")
        if (version := self.notes.get(FORMAT_KEY)) not in (None, BY_POSITION, BY_CREATION):
            raise ValueError(f"{name} has weights of format {version}, but this model reads formats 1 and 2")
        digits, covered = content[CHECKSUM_END - 8 : CHECKSUM_END], memoryview(content)[CHECKSUM_END:]
        if content.startswith(CHECKSUM_PREFIX, 8) and b"%08x" % zlib.crc32(covered) != digits:
            raise ValueError(f"{name} is damaged: its checksum does not match its content")

    def arrays(self, models: Models, identities: Identities, prefix: str = "") -> dict[str, Array]:
        """Views of the variables' values, or of the tensors whose names are theirs after `prefix`."""
        records = {x.removeprefix(RECORD_PREFIX): text for x, text in self.notes.items() if x.startswith(RECORD_PREFIX)}
        matched = match({key: identities[key] for key in models if key in identities}, records, self._name)
        arrays = {}
        for key, (dtype, shape) in models.items():
            names = [matched.get(key, key)] if records or key not in identities else self._names(key, identities[key])
            entries = [self._entries[prefix + each] for each in dict.fromkeys(names) if prefix + each in self._entries]
            codes = [CODES[dtype], *(HALVES if dtype == "float32" else ())]
            fitting = [each for each in entries if each.code in codes and each.shape == shape]
            if not entries:
                raise ValueError(f"{self._name} has no value for {prefix + key!r}")
            if not fitting:
                given = f"{entries[0].code} of shape {entries[0].shape}"
                raise ValueError(f"{key!r} is {CODES[dtype]} of shape {shape}, but {self._name} has {given}")
            if len(fitting) > 1:
                raise ValueError(f"{self._name} does not fit: {key!r} {self._ambiguity()}")
            stored, offset = HALVES.get(fitting[0].code, dtype), self._start + fitting[0].start
            arrays[key] = widened(np.frombuffer(self._content, stored, math.prod(shape), offset)).reshape(shape)
        return arrays

    def _names(self, name: str, identity: WeightIdentity) -> list[str]:
        """The names that a variable can have in a file with no records."""
        if (version := self.notes.get(FORMAT_KEY)) != BY_POSITION:
            return [name] if version else [name, identity.by_position]
        return [identity.by_position, identity.by_position_alone][: 1 + (CHECKPOINT_KEY in self.notes)]

    def _ambiguity(self) -> str:
        return OLD_CHECKPOINT if FORMAT_KEY in self.notes else NO_FORMAT


OLD_CHECKPOINT = "could be either of two of its tensors. Load this checkpoint into the function that wrote it, alone"
NO_FORMAT = (
    f"could be either of two of its tensors. Set {FORMAT_KEY} in its metadata: to 2 if its variables are numbered as "
    "they were created, or to 1 if as the data reaches them"
)


def _parse_header(content: bytes, end: int) -> tuple[dict[str, str], dict[str, TensorRecord]]:
    if end > min(len(content), 8 + LONGEST_HEADER):
        raise ValueError("the header is too long")
    table = json.loads(content[8:end].decode(), parse_constant=int)  # which refuses NaN and Infinity
    notes = table.pop(METADATA, None)
    notes = {} if notes is None else notes
    entries = {}
    for key, each in table.items():
        entries[key] = entry = TensorRecord(each["dtype"], _sizes(each["shape"]), *_sizes(each["data_offsets"]))
        if entry.code not in BITS:
            raise ValueError("an unknown dtype")
    if not all(isinstance(each, str) for each in notes.values()):
        raise TypeError("metadata is text")
    return notes, entries


def _sizes(values: Any) -> tuple[int, ...]:
    if not isinstance(values, list) or not all(type(each) is int and 0 <= each < 2**64 for each in values):
        raise TypeError("expected a list of sizes")
    return tuple(values)
