"""Runs a model file and finds what it defines, or imports an ONNX file."""

from __future__ import annotations

import os
import runpy
import sys
import sysconfig
import traceback
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from ..compat import install
from ..dsl.layers import Layer, get_all_layers
from ..functions import Function, function
from ..runtime.values.origin import Origin, attributed_to


class ModelFileError(Exception):
    """A model file that cannot be used. Its message is all that the user needs."""


class ModelFile(NamedTuple):
    functions: dict[str, Function]
    layers: list[Layer]


def read_model_file(path: str, shapes: Mapping[str, Sequence[int | None]]) -> ModelFile:
    if not os.path.isfile(path):
        raise ModelFileError(f"{path} is a folder, not a file" if os.path.isdir(path) else f"cannot find {path}")
    return _import_onnx_file(path, shapes) if path.lower().endswith(".onnx") else _run_python_file(path)


def _import_onnx_file(path: str, shapes: Mapping[str, Sequence[int | None]]) -> ModelFile:
    """Its one function is `predict`. A size that `shapes` leaves free keeps the name that it has in the file."""
    if find_spec("onnx") is None:
        raise ModelFileError(f"{path} needs the onnx package: pip install onnx")
    from ..onnx.importer.loading import load
    from ..onnx.importer.model import ImportedModel

    with attributed_to(Origin(path, 0)):
        graph, types = load(path)
        named = {name: types[name].with_names(shape) for name, shape in shapes.items() if name in types}
        model = ImportedModel(graph, types, named, {})
        predict = function(model.inputs, model.outputs if len(model.outputs) > 1 else model.outputs[0])
    return ModelFile({"predict": predict}, [])


def _run_python_file(path: str) -> ModelFile:
    """As an import would, so its `if __name__ == "__main__"` block is skipped. It may import `theano` and `lasagne`."""
    install()
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    sys.argv[:] = [path]
    try:
        names = runpy.run_path(path, run_name="__forno_model__")
    except SyntaxError as error:
        raise ModelFileError(f"{error.filename or path}:{error.lineno or 1}: SyntaxError: {error.msg}") from error
    except (Exception, SystemExit) as error:
        raise ModelFileError(_failure(path, error)) from error
    functions = {name: value for name, value in names.items() if isinstance(value, Function)}
    if not functions:
        raise ModelFileError(
            f"{path} defines no function at its top level. Assign one, as in predict = forno.function([x], output), "
            "outside any def and any `if __name__ == '__main__'`"
        )
    return ModelFile(functions, get_all_layers([layer for value in names.values() for layer in _layers_in(value)]))


def _layers_in(value: Any) -> list[Layer]:
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, Layer)]


def _failure(path: str, error: BaseException) -> str:
    """The cause, after the innermost line that is the user's own."""
    libraries = tuple(sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib"))
    location = path
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        if file == path or not (package in ("forno", "theano", "lasagne") or file.startswith(("<", *libraries))):
            location = f"{file}:{line}"
    cause = str(error).removeprefix(f"{os.path.basename(location)}: ")
    return f"{location}: {type(error).__name__}" + (f": {cause}" if cause else "")
