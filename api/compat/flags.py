"""`theano.config`, and the flags that fill it. `floatX` and `on_unused_input` take effect; the rest do no harm."""

from __future__ import annotations

import configparser
import os
import re
from collections.abc import Callable
from contextlib import ContextDecorator, suppress
from typing import Any

from ..runtime.values.config import config as settings

# What programs read, with the values of a Theano that has no GPU.
_DEFAULTS: dict[str, Any] = {
    "allow_gc": True,
    "base_compiledir": "",
    "cast_policy": "custom",
    "compiledir": "",
    "compute_test_value": "off",
    "cxx": "",
    "exception_verbosity": "low",
    "force_device": False,
    "int_division": "int",
    "linker": "cvm",
    "mode": "Mode",
    "on_unused_input": "raise",
    "openmp": False,
    "optimizer": "o4",
    "optimizer_excluding": "",
    "optimizer_including": "",
    "profile": False,
    "profile_memory": False,
    "warn_float64": "ignore",
}
_SECTIONS = ("blas", "cmodule", "cuda", "dnn", "gcc", "gpuarray", "lib", "nvcc", "scan", "tensor", "traceback", "warn")


class Section:
    """A group of settings that forno has no use for. Any name can be assigned, and one that was not is empty."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Section())

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return ""


class TheanoConfig:
    """Theano's settings. Any name can be assigned."""

    on_unused_input: str

    def __init__(self) -> None:
        vars(self).update(_DEFAULTS, **{name: Section() for name in _SECTIONS})

    @property
    def floatX(self) -> str:
        return settings.floatX

    @floatX.setter
    def floatX(self, dtype: str) -> None:
        settings.floatX = dtype

    @property
    def device(self) -> str:
        """Always "cpu": any other answer sends programs to Theano's raw GPU ops."""
        return "cpu"

    @device.setter
    def device(self, name: str) -> None:
        """Chooses where functions run, unless FORNO_DEVICE has."""
        if not os.environ.get("FORNO_DEVICE"):
            gpu = re.fullmatch(r"(?:gpu|cuda)([0-9]*)", name)
            settings.device = f"cuda:{gpu[1] or 0}" if gpu else name


config = TheanoConfig()


def adopt_theano_defaults() -> None:
    """Switch to Theano's defaults, then apply its files (`THEANORC` or ~/.theanorc), then `THEANO_FLAGS`."""
    settings.floatX, settings.strict = "float64", True
    for name, value in (_from_files() | _from_environment()).items():
        if name in ("floatX", *_DEFAULTS) or name.partition(".")[0] in _SECTIONS:
            _assign(name, {"True": True, "False": False}.get(value, value))


class change_flags(ContextDecorator):
    """Other settings for a `with` block or a decorated function."""

    def __init__(self, flags: Any = (), **more: Any) -> None:
        self.flags = dict(flags, **more)
        self.undo: list[list[Callable[[], object]]] = []

    def __enter__(self) -> None:
        self.undo.append([_assign(name, value) for name, value in self.flags.items()])

    def __exit__(self, *error: object) -> None:
        for restore in self.undo.pop():
            restore()


def _assign(name: str, value: Any) -> Callable[[], object]:
    """Set a dotted name, and return what restores it."""
    *path, last = name.split(".")
    owner: Any = config
    for part in path:
        if not isinstance(vars(owner).get(part), Section):
            vars(owner)[part] = Section()
        owner = vars(owner)[part]
    before = getattr(owner, last, None)
    setattr(owner, last, value)
    return lambda: setattr(owner, last, before)


def _from_files() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    for path in map(os.path.expanduser, os.environ.get("THEANORC", "~/.theanorc").split(os.pathsep)):
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            parser.read_file(file)
    # The parser puts names in lower case, and Theano's files are read without regard to it.
    return {
        ("floatX" if name == "floatx" else name) if section == "global" else f"{section}.{name}": value
        for section in parser.sections()
        for name, value in parser.items(section)
    }


def _from_environment() -> dict[str, str]:
    pairs = re.findall(r"""([\w.]+)\s*=\s*("[^"]*"|'[^']*'|[^,]*)""", os.environ.get("THEANO_FLAGS", ""))
    return {name: value.strip().strip("\"'") for name, value in pairs}
