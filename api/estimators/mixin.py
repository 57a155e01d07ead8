"""The attributes of `Network` that a mixin may use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..dsl.layers import Layer
from ..dsl.variable import TensorVariable
from .model import Model


class Mixin:
    """Declares, and does not define, what `Network` provides: so the two may come in either order among the bases."""

    input_layer_: Any
    output_layer_: Layer
    _model: Model
    _setting: Callable[[str], TensorVariable]
