"""What a rule is, and what it may ask of the translation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...dsl.random import RandomStreams
from ...dsl.variable import TensorVariable
from .graphs import Graph, Node
from .sizes import FreeSizes


class Quantized(NamedTuple):
    """8-bit `values` that stand for `(values - zero_point) * scale`. The last two are scalars, or lie along `axis`."""

    values: TensorVariable
    scale: TensorVariable
    zero_point: TensorVariable | None
    axis: int | None


@dataclass(frozen=True)
class Context:
    node: Node
    sizes: FreeSizes
    deterministic: bool  # whether dropout and batch normalisation predict, whatever the file says
    streams: RandomStreams | None  # None in a loop's body
    run: Callable[[Graph, Sequence[TensorVariable], bool], list[TensorVariable]]  # a subgraph; True for a loop's body
    dequantized: dict[TensorVariable, Quantized]  # what the results of DequantizeLinear were made from

    def wants(self, output: int) -> bool:
        """Whether the node has this optional output."""
        return output < len(self.node.outputs) and bool(self.node.outputs[output])


# A rule takes a Context, the node's inputs by position (None for one that is left out) and its attributes by name. It
# gives one tensor or a tuple. An attribute that a later opset made an input is one parameter, which serves both.
# A parameter that is annotated with `Literal` takes only those values, and an attribute with no parameter is refused.
type Rule = Callable[..., Any]
