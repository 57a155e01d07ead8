"""The Python files of a compiled package, and its wheel."""

from __future__ import annotations

import base64
import csv
import hashlib
import importlib.util
import io
import marshal
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from .. import runtime
from ..runtime.package.manifest import FunctionEntry, Manifest
from ..runtime.values.sparse import input_positions
from .folder import is_bytecode
from .names import identifiers, python_identifier

METHODS = ("get_weights", "load_weights", "save_weights", "seed", "set_weights")
ESTIMATOR_MEMBERS = ("classes_", "feature_names_in_")
RESERVED = (*METHODS, "Model", "ShapeError", "functions", "package", "target")
# A package carries the folder `runtime/`. One for CPUs leaves out these parts of it.
GPU_ONLY = ("runtime/package/cuda.py", "runtime/cuda/")
STATIC_LIBRARY = (".a", "Config.cmake")  # the endings of its files, which a wheel leaves out
CHECKED_BY_HASH = 0b11  # bytecode that stays valid when the folder is copied

INIT = '''\
"""A model compiled by forno {version}. It needs NumPy alone."""

from ._forno.runtime.package.{module} import {kind} as _Package
from ._forno.runtime.package.model import ModelState as _ModelState
from ._forno.runtime.values.errors import ShapeError

__all__ = {public}


class Model(_ModelState):
    """Another state of the model, with functions of its own: `Model(weights=None, seed=None)`."""

    package = _Package(__path__[0])


_state = Model()
target = Model.package.target
functions = _state.functions
'''

STUB = """\
import builtins as _b
import os as _os
import typing as _t

import numpy as _np
import numpy.typing as _npt

_Array: _t.TypeAlias = _npt.NDArray[_t.Any]
_Filename: _t.TypeAlias = _b.str | _os.PathLike[_b.str]

class ShapeError(_b.ValueError): ...
"""
SIGNATURES = {
    "get_weights": "() -> _b.dict[_b.str, _Array]",
    "load_weights": "(path: _Filename) -> None",
    "save_weights": "(path: _Filename) -> None",
    "seed": "(value: _b.int) -> None",
    "set_weights": "(values: _t.Mapping[_b.str, _npt.ArrayLike]) -> None",
}
FIT_OPTIONS = (
    "batch_size: _b.int | None = None, epochs: _b.int | None = 10, shuffle: _b.bool = True, "
    "seed: _b.int | None = None, progress: _b.bool = True, **options: _t.Any"
)


def python_files(manifest: Manifest, for_gpu: bool) -> dict[str, bytes]:
    """The package's sources, with bytecode, so that the first import is quick even from a read-only folder."""
    files = {"__init__.py": _init(manifest, "cuda" if for_gpu else "cpu").encode()} | _carried(for_gpu)
    bytecode = {importlib.util.cache_from_source(name): _bytecode(name, source) for name, source in files.items()}
    bytecode = {name: content for name, content in bytecode.items() if is_bytecode(name)}
    return files | bytecode | {"__init__.pyi": _stub(manifest).encode(), "py.typed": b""}


def _init(manifest: Manifest, module: str) -> str:
    attributes = [*METHODS, *(each["identifier"] for each in manifest["functions"])]
    attributes += ESTIMATOR_MEMBERS if manifest["estimator"] else ()
    public = sorted({*attributes, *RESERVED} - {"package"})
    head = INIT.format(version=manifest["forno"], public=public, module=module, kind=f"{module.title()}Package")
    return head + "".join(f"{x} = _state.{x}\n" for x in attributes)


def _carried(for_gpu: bool) -> dict[str, bytes]:
    folder = Path(runtime.__file__).parent
    sources = {f"runtime/{path.relative_to(folder).as_posix()}": path for path in sorted(folder.rglob("*.py"))}
    sources = {name: path for name, path in sources.items() if for_gpu or not name.startswith(GPU_ONLY)}
    return {"_forno/__init__.py": b""} | {f"_forno/{name}": path.read_bytes() for name, path in sources.items()}


def _bytecode(name: str, source: bytes) -> bytes:
    header = importlib.util.MAGIC_NUMBER + CHECKED_BY_HASH.to_bytes(4, "little") + importlib.util.source_hash(source)
    return header + marshal.dumps(compile(source, name, "exec", dont_inherit=True))


def _stub(manifest: Manifest) -> str:
    """A function may have any name, even `list`, so the stub uses no bare name itself."""
    classes = [_function_stub(f"_Function{number}", each) for number, each in enumerate(manifest["functions"])]
    members = ["functions: _b.dict[_b.str, _t.Any]"]
    members += [f"{each['identifier']}: _Function{number}" for number, each in enumerate(manifest["functions"])]
    if manifest["estimator"]:
        members[1:] = [f"{each['identifier']}: _t.Callable[..., _Array]" for each in manifest["functions"]]
        members += [f"{name}: _Array | None" for name in ESTIMATOR_MEMBERS]
    methods = {"__init__": "(weights: _Filename | None = None, seed: _b.int | None = None) -> None"} | SIGNATURES
    lines = [STUB, *classes, "class Model:", *(f"    {member}" for member in members)]
    lines += [f"    def {name}(self, {rest[1:]}: ...".replace(", )", ")") for name, rest in methods.items()]
    lines += ["", "target: _b.str", *members, "", *(f"def {name}{rest}: ..." for name, rest in SIGNATURES.items())]
    return "\n".join(lines) + "\n"


def _function_stub(name: str, function: FunctionEntry) -> str:
    inputs = [
        function["inputs"][position] for position in input_positions([each["sparse"] for each in function["inputs"]])
    ]
    given = [each["name"] or f"input{position}" for position, each in enumerate(inputs, 1)]
    names = identifiers(given, python_identifier, ["self", *re.findall(r"(\w+):", FIT_OPTIONS)])
    parameters = ["self"]
    for position, each in enumerate(names):
        kind = "_t.Any" if inputs[position]["sparse"] else "_npt.ArrayLike"
        optional = all(later["default"] is not None for later in inputs[position:])
        parameters.append(f"{each}: {kind}" + (" = ..." if optional else ""))
    if by_position := [position for position, each in enumerate(inputs) if each["name"] != names[position]]:
        parameters.insert(by_position[-1] + 2, "/")
    container = "{}" if function["single"] else "_b.list[{}]" if function["keys"] is None else "_b.dict[_t.Any, {}]"
    result = f"_npt.NDArray[_np.{function['outputs'][0]['dtype']}]" if function["single"] else "_Array"
    listed = ", ".join(parameters)
    return (
        f"class {name}:\n"
        f"    def __call__({listed}) -> {container.format(result)}:\n"
        f"        {function['takes']!r}\n"
        f"    def fit({listed}, *, {FIT_OPTIONS}) -> _b.list[{container.format('_b.float')}]: ...\n"
    )


def wheel_name(package: str, version: str, tag: str) -> str:
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", package):
        raise ValueError(f"a wheel's name takes ASCII letters, digits and inner underscores, so not {package!r}")
    if not re.fullmatch(r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", version, re.ASCII):
        raise ValueError(f"a wheel's version looks like 1.0 or 2.1rc1, so not {version!r}")
    return f"{package}-{version}-py3-none-{tag}.whl"


def wheel(name: str, files: Mapping[str, bytes]) -> bytes:
    """The wheel of a package's files, given the name that `wheel_name` made."""
    package, version, tag = name.removesuffix(".whl").split("-", 2)
    info = f"{package}-{version}.dist-info"
    kept = (path for path in files if not is_bytecode(path) and not path.endswith(STATIC_LIBRARY))
    contents = {f"{package}/{path}": files[path] for path in kept}
    contents[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\nSummary: A model compiled by forno\n"
        "Requires-Python: >=3.14\nRequires-Dist: numpy>=2.3\n"
    ).encode()
    contents[f"{info}/WHEEL"] = f"Wheel-Version: 1.0\nGenerator: forno\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    record = io.StringIO()
    for path, content in contents.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        csv.writer(record).writerow([path, f"sha256={checksum}", len(content)])
    contents[f"{info}/RECORD"] = f"{record.getvalue()}{info}/RECORD,,\r\n".encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for path, content in contents.items():
            entry = zipfile.ZipInfo(path)  # with no date, so that equal builds give equal wheels
            entry.external_attr = 0o100644 << 16
            file.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return archive.getvalue()
