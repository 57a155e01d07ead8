"""Names that Python and NumPy had in Theano's day, and that its programs use."""

from __future__ import annotations

import collections
import collections.abc
import time
from types import ModuleType
from typing import Any

import numpy as np

_CONTAINERS = ("Callable", "Hashable", "Iterable", "Mapping", "MutableMapping", "Sequence")


class _Casts:
    """`np.cast[dtype](value)`."""

    def __getitem__(self, dtype: Any) -> Any:
        return lambda value: np.array(value, dtype)


def restore_removed_names() -> None:
    """Add them back. Nothing that exists is changed."""
    removed: dict[ModuleType, dict[str, Any]] = {
        collections: {name: getattr(collections.abc, name) for name in _CONTAINERS},
        np: {
            **{kind.__name__: kind for kind in (float, int, object, str)},
            **dict.fromkeys(["Inf", "Infinity", "infty"], np.inf),
            "NaN": np.nan,
            "asscalar": lambda array: array.item(),
            "cast": _Casts(),
            "float_": np.float64,
            "product": np.prod,
        },
        time: {"clock": time.process_time},
    }
    for module, names in removed.items():
        for name, value in names.items():
            vars(module).setdefault(name, value)
