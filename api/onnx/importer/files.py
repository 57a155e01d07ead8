"""Reads a model's file so that each large tensor goes from the disk straight into its array, once."""

from __future__ import annotations

import math
import mmap
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from ...dsl.graph import Array
from ...runtime.values.memory import require
from ...runtime.values.origin import located
from .dtypes import dtype_of

LARGEST_PARSED = 2**16  # bytes; a larger tensor stays in the file while the rest of the model is parsed

# The protobuf fields that lead to the weights: ModelProto.graph, GraphProto.initializer and TensorProto.raw_data.
_PATH_TO_WEIGHTS = (7, 5, 9)
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


def read_model(path: Path) -> ModelProto:
    """The model, in which large initializers are external data that refer to their place in the model's own file."""
    model = ModelProto()
    with open(path, "rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                model.ParseFromString(_without_weights(data, 0, len(data), _PATH_TO_WEIGHTS, path.name))
        except (DecodeError, IndexError, ValueError) as error:
            raise ValueError(located(f"{path} is not an ONNX model, or is damaged or cut short")) from error
    return model


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    """A tensor's value, in the dtype that holds its element type."""
    dtype = dtype_of(tensor.data_type)
    try:
        if any(size < 0 for size in tensor.dims):
            raise ValueError(f"it has the shape {tuple(tensor.dims)}")
        array = _read_external(tensor, model_path) if uses_external_data(tensor) else numpy_helper.to_array(tensor)
    except ValueError as error:
        raise ValueError(located(f"cannot read the tensor {tensor.name!r}: {error}")) from error
    return array if array.dtype == dtype and array.flags.writeable else array.astype(dtype)


def _read_external(tensor: TensorProto, model_path: Path | None) -> Array:
    place = ExternalDataInfo(tensor)
    if model_path is None:
        raise ValueError(f"its data is in the file {place.location!r}; import the model by its path")
    path = (model_path.parent / place.location).resolve()
    # In a Hugging Face cache, the model and its data are both links into one other folder.
    if not path.is_relative_to(model_path.parent.resolve()) and not _are_links_to_one_folder(model_path, place):
        raise ValueError(f"its data is in {place.location!r}, which is outside the model's folder")
    if not path.is_file():
        raise FileNotFoundError(located(f"the tensor {tensor.name!r} needs the file {path}, which is missing"))
    dtype, count, offset = helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims), place.offset or 0
    if place.length not in (None, size := count * dtype.itemsize):
        raise ValueError(f"its shape {tuple(tensor.dims)} takes {size} bytes, but it has {place.length}")
    if offset + size > os.path.getsize(path):
        raise ValueError(f"{path} is cut short")
    require(size, f"the tensor {tensor.name!r}")
    return np.fromfile(path, np.uint8, size, offset=offset).view(dtype).reshape(tensor.dims)


def _are_links_to_one_folder(model_path: Path, place: ExternalDataInfo) -> bool:
    link = model_path.parent / place.location
    return link.parent == model_path.parent and link.resolve().parent == model_path.resolve().parent


class _Field(NamedTuple):
    number: int
    start: int  # of its tag
    content: int  # where its value starts, after any length
    end: int


def _without_weights(data: mmap.mmap, start: int, end: int, path: tuple[int, ...], file_name: str) -> bytes:
    """The message in `data[start:end]`, with a reference in place of each large value that `path` leads to."""
    parts = []
    for field in _fields(data, start, end):
        if field.number != path[0] or field.end - field.content <= LARGEST_PARSED:
            parts.append(data[field.start : field.end])
        elif path[1:]:
            inner = _without_weights(data, field.content, field.end, path[1:], file_name)
            parts += [_encoded(field.number << 3 | _DELIMITED), _encoded(len(inner)), inner]
        else:
            reference = TensorProto(data_location=TensorProto.EXTERNAL)
            for key, value in (
                ("location", file_name),
                ("offset", field.content),
                ("length", field.end - field.content),
            ):
                reference.external_data.add(key=key, value=str(value))
            # Of two values of a field the last counts, so the reference goes after any `data_location` of the file's.
            return b"".join([*parts, data[field.end : end], reference.SerializeToString()])
    return b"".join(parts)


def _fields(data: mmap.mmap, start: int, end: int) -> Iterator[_Field]:
    while start < end:
        tag, content = _varint(data, start)
        if (wire_type := tag & 7) == _VARINT:
            after = _varint(data, content)[1]
        elif wire_type == _DELIMITED:
            length, content = _varint(data, content)
            after = content + length
        elif wire_type in (_FIXED32, _FIXED64):
            after = content + (4 if wire_type == _FIXED32 else 8)
        else:
            raise DecodeError(f"unknown wire type at byte {start}")
        if after > end or tag < 8:
            raise DecodeError(f"invalid field at byte {start}")
        yield _Field(tag >> 3, start, content, after)
        start = after


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    """The number at `position`, and where it ends."""
    value = 0
    for count in range(10):
        value |= (data[position + count] & 127) << 7 * count
        if data[position + count] < 128:
            return value, position + count + 1
    raise DecodeError(f"invalid number at byte {position}")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
