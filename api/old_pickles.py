"""Lets pickles from earlier releases load. Unpickling anything of forno's imports `forno` first, and so this."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# Classes and functions that pickles name and that have moved: {old module: {old name: "new module:new name"}}.
# An old module is either gone, or one that `import forno` loads. Nothing is imported until a pickle asks for it.
MOVED = {
    "forno.dsl.origin": {"Origin": "forno.runtime.values.origin:Origin"},
    "forno.dsl.shared": {"Storage": "forno.runtime.values.storage:VariableStorage"},
    "forno.dsl.primitives.elementwise": {"Cast": "forno.dsl.primitives.coercion:Cast"},
}


def _find_moved(module: str, name: str) -> Any:
    if name not in MOVED[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, new_name = MOVED[module][name].split(":")
    return getattr(import_module(new_module), new_name)


def install() -> None:
    """Make the old names resolve. `import forno` calls this last."""
    for module in MOVED:
        vars(sys.modules.setdefault(module, ModuleType(module)))["__getattr__"] = partial(_find_moved, module)
