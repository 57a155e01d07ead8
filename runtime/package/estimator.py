"""The methods of a compiled estimator. They are copied into its package, and need NumPy alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..values.convert import numbers
from ..values.sparse import is_sparse

if TYPE_CHECKING:
    from .manifest import EstimatorEntry


def members(entry: EstimatorEntry, functions: dict[str, Any]) -> dict[str, Any]:
    """The estimator's methods, which wrap the package's functions, and its attributes."""
    classes = None if entry["classes"] is None else np.array(entry["classes"])
    names = entry["feature_names"]

    def method(function: Callable[..., Any], labels: Any) -> Callable[..., Any]:
        def call(*data: Any, **named: Any) -> Any:
            for part in (*data, *named.values()):
                if names is not None and hasattr(part, "columns") and list(part.columns) != names:
                    raise ValueError(f"the estimator was fitted to the columns {names}, but got {list(part.columns)}")
            result = function(*data, **named)
            for part in (*data, *named.values()):
                if not np.isfinite(part.tocsr().data if is_sparse(part) else numbers(part, "X")).all():
                    raise ValueError("Input X contains NaN or infinity")
            return result if labels is None else labels[result]

        return call

    labelled = {"predict": classes} if entry["labelled"] else {}
    methods = {name: method(function, labelled.get(name)) for name, function in functions.items()}
    return methods | {"classes_": classes, "feature_names_in_": None if names is None else np.array(names, object)}
