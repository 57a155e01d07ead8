"""Matches the arguments of a call to an imported model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime.values.origin import located


def inputs_by_name(inputs: Sequence[Any], names: Sequence[str], taker: str) -> dict[str, Any]:
    """The arguments of a call that gives a value for each of `names`, in order or in one dict."""
    by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
    given = dict(inputs[0]) if by_name else dict(zip(names, inputs, strict=False))
    if given.keys() != set(names) or (not by_name and len(inputs) != len(names)):
        raise TypeError(located(f"{taker} takes the inputs {names}, but got {list(given) if by_name else len(inputs)}"))
    return given
