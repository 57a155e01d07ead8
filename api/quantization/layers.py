"""Finds the weights that can be quantised, and rewrites the ops that use them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..dsl import tensor as T
from ..dsl.graph import toposort
from ..dsl.matmul_uses import MatmulUse, matmul_use
from ..dsl.primitives import Contract, Convolution, Declare, Gather
from ..dsl.primitives.views import with_pattern
from ..dsl.shared import SharedVariable
from ..dsl.variable import TensorVariable
from ..runtime.values.origin import attributed_to
from ..runtime.values.storage import VariableStorage
from .activations import CalibratedRange, Codes, by_row
from .formats import Int8Weights, QuantizedWeights, along

FEWEST_INPUTS, FEWEST_CHANNELS = 32, 16  # a smaller layer saves little, and its errors do not average out
FEWEST_IMAGE_CHANNELS = 16  # with fewer, as in a first layer, dot-product instructions are no faster
LONGEST_INTEGER_SUM = (2**31 - 1) // (255 * 127)  # terms; a longer one could overflow int32


@dataclass(frozen=True, eq=False)
class Use:
    """A matmul or a convolution, of which input number `side` is a weight."""

    node: TensorVariable
    side: int
    matmul: MatmulUse | None = None

    @property
    def activation(self) -> TensorVariable:
        return self.node.inputs[1 - self.side]

    @property
    def labels(self) -> tuple[int, ...]:
        """Those of the activation, in a matmul."""
        assert isinstance(self.node.op, Contract)
        return self.node.op.left if self.side else self.node.op.right

    @property
    def channel_axis(self) -> int:
        """The weight's axis that the result keeps."""
        return 1 - self.matmul.summed_axis if self.matmul else 0


@dataclass(eq=False)
class Layer:
    """A weight, the ops that multiply by it, and what has been decided about it."""

    weight: SharedVariable
    uses: list[Use] = field(default_factory=list)
    is_table: bool = False  # whether rows are looked up in it
    quantized: QuantizedWeights | None = None
    quantizes_inputs: bool = False
    input_range: CalibratedRange | None = None  # of a convolution

    @property
    def channel_axis(self) -> int:
        return self.uses[0].channel_axis if self.uses else 0

    @property
    def inputs(self) -> int:
        """The number of weights in each output channel."""
        return math.prod(size for axis, size in enumerate(self.weight.storage.shape) if axis != self.channel_axis)

    @property
    def integer_uses(self) -> list[Use]:
        """The uses that can multiply integers. A gradient's matmul sums over the channels, so it cannot."""
        if self.inputs > LONGEST_INTEGER_SUM:
            return []
        wide = (use for use in self.uses if use.matmul or self.weight.storage.shape[1] >= FEWEST_IMAGE_CHANNELS)
        return [use for use in wide if use.channel_axis == self.channel_axis]

    def codes(self, use: Use, x: TensorVariable) -> Codes:
        if use.matmul:
            return by_row(x, use.labels.index(use.matmul.summed_label))
        assert self.input_range is not None
        return self.input_range.codes(x)


def find_layers(roots: Sequence[TensorVariable]) -> list[Layer]:
    """The float32 weights of the matmuls, convolutions and embeddings outside any scan, if they are large enough."""
    layers: dict[VariableStorage, Layer] = {}

    def layer_of(weight: SharedVariable) -> Layer:
        return layers.setdefault(weight.storage, Layer(weight))

    for node in toposort(roots):
        if isinstance(node.op, Contract):
            if found := next(((side, use) for side in (1, 0) if (use := matmul_use(node, side))), None):
                layer_of(found[1].weight).uses.append(Use(node, *found))
        elif isinstance(node.op, Convolution) and node.op.result == "output" and (weight := _shared(node.inputs[1])):
            layer_of(weight).uses.append(Use(node, 1))
        elif isinstance(node.op, Gather) and (weight := _shared(node.inputs[0])) and weight.ndim == 2:
            layer_of(weight).is_table = True
    floats = (layer for layer in layers.values() if layer.weight.dtype == "float32" and layer.inputs >= FEWEST_INPUTS)
    return [layer for layer in floats if layer.weight.storage.shape[layer.channel_axis] >= FEWEST_CHANNELS]


def _shared(node: TensorVariable) -> SharedVariable | None:
    while isinstance(node.op, Declare):
        node = node.inputs[0]
    return node if isinstance(node, SharedVariable) else None


def rewritten(
    roots: Sequence[TensorVariable],
    weights: Mapping[VariableStorage, TensorVariable],
    layers: Sequence[Layer],
    product: Callable[[Layer, Use, list[TensorVariable]], TensorVariable],
) -> list[TensorVariable]:
    """Copies of `roots` with other `weights`, in which `product` makes each use of a layer from its new inputs."""
    uses = {use.node: (layer, use) for layer in layers for use in layer.uses}
    new: dict[TensorVariable, TensorVariable] = {}
    for node in toposort(roots):
        inputs = [new[each] for each in node.inputs]
        with attributed_to(node.origin):
            if isinstance(node, SharedVariable) and node.storage in weights:
                new[node] = with_pattern(weights[node.storage], node.broadcastable)
            elif node in uses:
                new[node] = with_pattern(product(*uses[node], inputs), node.broadcastable)
            else:
                new[node] = node.with_inputs(inputs)
    return [new[root] for root in roots]


def quantized_graph(roots: Sequence[TensorVariable], layers: Sequence[Layer]) -> list[TensorVariable]:
    weights = {layer.weight.storage: layer.quantized.dequantized() for layer in layers if layer.quantized}
    return rewritten(roots, weights, [x for x in layers if isinstance(x.quantized, Int8Weights)], _int8_product)


def _int8_product(layer: Layer, use: Use, inputs: list[TensorVariable]) -> TensorVariable:
    """The scales stay outside the sum, so that its operands are plain casts, which the compiler does in registers."""
    weights, x, op = layer.quantized, inputs[1 - use.side], use.node.op
    assert isinstance(weights, Int8Weights)
    if use.matmul:
        assert isinstance(op, Contract)
        summed, kept = use.matmul.summed_label, use.matmul.kept_label
        op = Contract(use.labels, (summed, kept) if use.channel_axis else (kept, summed), op.out)
        if use.channel_axis != weights.axis:
            scaled = x * along(weights.scale, use.labels.index(summed), x.ndim)
            return op(scaled, T.cast(weights.values, "float32"))

    def for_channels(vector: TensorVariable) -> TensorVariable:
        return along(vector, op.out.index(kept) if isinstance(op, Contract) else 1, use.node.ndim)

    def for_rows(factor: TensorVariable) -> TensorVariable:
        if not isinstance(op, Contract):
            return factor
        return factor.dimshuffle([op.left.index(label) if label in op.left else "x" for label in op.out])

    if not (layer.quantizes_inputs and use in layer.integer_uses):
        return op(x, T.cast(weights.values, "float32"), *inputs[2:]) * for_channels(weights.scale)
    codes, scale, offset = layer.codes(use, x)
    sums = op(T.cast(codes, "int32"), T.cast(weights.values, "int32"), *inputs[2:])
    result = T.cast(sums, "float32") * for_rows(scale)
    if offset is not None:
        totals = T.sum(weights.values, 1 - weights.axis, dtype="int32", acc_dtype="int32")
        result += for_rows(offset) * for_channels(T.cast(totals, "float32"))
    return result * for_channels(weights.scale)
