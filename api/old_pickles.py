"""Lets pickles from earlier releases load. Unpickling anything of forno's imports `forno` first, and so this.

| a change to what pickles hold | needs |
| --- | --- |
| A class or function moves or is renamed. | An entry in `MOVED` |
| An attribute is added, with a class-level default that is right for old objects too. | Nothing |
| An attribute is otherwise added, renamed or removed, or changes its meaning. | An entry in `MIGRATIONS` |

The first such change after a release also raises `dsl.pickling.FORMAT`. `tests/released/` holds each release's pickles.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from .dsl import pickling
from .dsl.primitives import TensorConstant

# Classes and functions that pickles name and that have moved: {old module: {old name: "new module:new name"}}.
# An old module is either gone, or one that `import forno` loads. Nothing is imported until a pickle asks for it.
MOVED = {
    "forno.dsl.config": {"Config": "forno.runtime.values.config:Config"},
    "forno.dsl.errors": {
        name: f"forno:{name}"
        for name in ("DisconnectedInputError", "MissingInputError", "ShapeError", "UnusedInputError")
    },
    "forno.dsl.origin": {"Origin": "forno.runtime.values.origin:Origin"},
    "forno.dsl.shared": {"Storage": "forno.runtime.values.storage:VariableStorage"},
    "forno.dsl.primitives.elementwise": {"Cast": "forno.dsl.primitives.coercion:Cast"},
    "forno.dsl.primitives.loop": {"Loop": "forno.dsl.primitives.scan:Scan", "Pick": "forno.dsl.primitives.scan:Pick"},
    "forno.dsl.primitives.sources": {"Constant": "forno.dsl.primitives.sources:Const"},
}


def _mark_python_floats_weak(constant: TensorConstant) -> None:
    """Format 1 had no `weak`. A constant that was written as a Python float was known by its `exact`."""
    if constant.exact is not None:
        constant.weak = True


# {format: {class: a function that changes an instance from that format to the next, once it has its attributes}}
MIGRATIONS: dict[int, dict[type, Callable[[Any], None]]] = {
    1: {TensorConstant: _mark_python_floats_weak},
}


def _find_moved(module: str, name: str) -> Any:
    if name not in MOVED[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, new_name = MOVED[module][name].split(":")
    return getattr(import_module(new_module), new_name)


def install() -> None:
    """Make the old names resolve, and the migrations run. `import forno` calls this last."""
    pickling.MIGRATIONS.update(MIGRATIONS)
    for module in MOVED:
        vars(sys.modules.setdefault(module, ModuleType(module)))["__getattr__"] = partial(_find_moved, module)
