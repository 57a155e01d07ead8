"""Names from before Lasagne's first release, which early tutorials use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from ..dsl import tensor as T
from ..dsl.layers import Layer, get_all_params, get_output, get_output_shape
from ..dsl.layers.helper import Inputs, Layers
from ..dsl.objectives import aggregate, squared_error
from ..dsl.pickling import Versioned
from ..dsl.variable import TensorVariable
from .modules import renaming

Loss = Callable[[TensorVariable, Any], TensorVariable]

_KEYWORDS = {
    "border_mode": "pad",
    "ds": "pool_size",
    "filter_length": "filter_size",
    "input_layer": "incoming",
    "st": "stride",
    "strides": "stride",
}


def add_layer_methods() -> None:
    """Give every layer `get_output(input=None, **kwargs)` and `get_output_shape()`."""

    def output(self: Layer, input: Inputs = None, **kwargs: Any) -> TensorVariable:
        return get_output(self, input, **kwargs)

    for name, method in {"get_output": output, "get_output_shape": get_output_shape}.items():
        setattr(Layer, name, method)


def accept_old_keywords(names: Iterable[object]) -> None:
    """Let the layer classes among `names` take the keywords that they once had."""
    for kind in {kind for kind in names if isinstance(kind, type) and issubclass(kind, Layer)}:
        setattr(kind, "__init__", renaming(kind.__init__, _KEYWORDS))  # noqa: B010


def get_all_non_bias_params(layer: Layers) -> list[Any]:
    """The network's regularizable parameters."""
    return get_all_params(layer, regularizable=True)


class Objective(Versioned):
    """The aggregated loss of the network that ends in `input_layer`, against `target_var`."""

    def __init__(self, input_layer: Layer, loss_function: Loss = squared_error, aggregation: str = "mean") -> None:
        self.input_layer = input_layer
        self.loss_function = loss_function
        self.aggregation = aggregation
        self.target_var = T.matrix("target")

    def get_loss(
        self, input: Inputs = None, target: Any = None, aggregation: str | None = None, **kwargs: Any
    ) -> TensorVariable:
        """The loss, for another input, target or aggregation if given. `kwargs` go to `get_output`."""
        return self._loss(input, target, None, aggregation, kwargs)

    def _loss(
        self, input: Inputs, target: Any, mask: Any, aggregation: str | None, options: dict[str, Any]
    ) -> TensorVariable:
        output = get_output(self.input_layer, input, **options)
        losses = self.loss_function(output, self.target_var if target is None else target)
        return aggregate(losses, mask, aggregation or self.aggregation or "mean")


class MaskedObjective(Objective):
    """An `Objective` whose elements are weighted by `mask_var`."""

    def __init__(self, input_layer: Layer, loss_function: Loss = squared_error, aggregation: str = "mean") -> None:
        super().__init__(input_layer, loss_function, aggregation)
        self.mask_var = T.matrix("mask")

    def get_loss(  # type: ignore[override]
        self, input: Inputs = None, target: Any = None, mask: Any = None, aggregation: str | None = None, **kwargs: Any
    ) -> TensorVariable:
        """The loss, for another input, target, mask or aggregation if given."""
        return self._loss(input, target, self.mask_var if mask is None else mask, aggregation, kwargs)
