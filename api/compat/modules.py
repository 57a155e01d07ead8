"""Packages made from tables of names."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

from ..runtime.values.origin import current_origin
from . import UnsupportedError

Names = dict[str, Any]


def public(*modules: ModuleType) -> Names:
    """What `import *` takes from the modules, apart from other modules."""
    return {
        name: value
        for module in modules
        for name, value in vars(module).items()
        if name in getattr(module, "__all__", [name]) and not name.startswith("_") and not isinstance(value, ModuleType)
    }


def provide(*tables: Mapping[str, Names]) -> None:
    """Give each dotted path its names. Its top package exists; what lies below is made and bound to its parent."""
    for table in tables:
        for path, names in table.items():
            module = _package(path)
            vars(module).update(names)
            vars(module).setdefault("__all__", []).extend(name for name in names if not name.startswith("_"))


def _package(path: str) -> ModuleType:
    parent, _, name = path.rpartition(".")
    if path not in sys.modules:
        sys.modules[path] = module_from_spec(ModuleSpec(path, None, is_package=True))
        if name not in (siblings := vars(_package(parent))):  # a function, such as T.var, hides its namesake
            siblings[name] = sys.modules[path]
            siblings.setdefault("__all__", []).append(name)
    vars(sys.modules[path]).setdefault("__path__", [])
    return sys.modules[path]


def renaming(function: Callable[..., Any], old_names: Mapping[str, str]) -> Callable[..., Any]:
    """`function`, which also takes the old name of any of its arguments."""
    own = inspect.signature(function).parameters
    renamed = {old: new for old, new in old_names.items() if new in own and old not in own}

    @wraps(function)
    def accepting(*arguments: Any, **options: Any) -> Any:
        return function(*arguments, **{renamed.get(name, name): value for name, value in options.items()})

    return accepting if renamed else function


def refused(path: str, names: str, advice: str) -> Names:
    """Stand-ins that can be imported, since programs import much that they never use, but not called or subclassed."""
    return {name: _Refused(name, (), {"_message": f"forno has no {path}.{name}. {advice}"}) for name in names.split()}


class _Refused(type):
    _message: str

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: Names) -> None:
        if bases:
            cls()

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{current_origin()}: {cls._message}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        cls()
