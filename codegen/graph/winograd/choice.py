"""Chooses between the direct sum and Winograd's algorithm, and the size of its tiles, by their estimated costs.

The unit of cost is the time of one vector multiply-add.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from ....dsl.primitives import Cast, Convolution, Declare, Elementwise, Reshape, Shuffle
from ....dsl.variable import TensorVariable
from ....runtime.values.dtypes import is_float
from ...ir.guards import Derived, Read, ShapeGuards
from ...ir.index import Atom, Size, Symbol, evaluate, size_hint
from ...target import Target
from ..shapes import SymbolicSizes
from .algorithm import Winograd
from .matrices import POINTS

IMAGE_COST, OUTPUT_COST = 12, 10  # to transform one vector at one point; the caches limit it, and not the arithmetic
WEIGHT_COST = 0.6  # for each byte of the filters that comes from main memory, as at 10 GB/s
MOST_POINTS = 7 * 7  # rounding errors multiply across the dimensions
ROWS_PER_SAMPLE = 32  # with fewer tiles in an image, a matmul would mostly wait for its filters
TYPICAL_IMAGE = 224  # pixels along each side
LEAST_GAIN = 1.25  # the estimates are rough, and the direct sum compiles sooner and rounds less


@dataclass(frozen=True)
class _Layer:
    """A convolution's sizes, as schedules assume them. It is the same for the layer's gradients."""

    samples: int
    channels: int
    filters: int
    kernel: tuple[int, ...]
    output: tuple[int, ...]


@dataclass(frozen=True)
class WinogradExpansion:
    """The `Expansion` of float32 convolutions over two or more spatial dimensions."""

    target: Target

    def matches(self, node: TensorVariable) -> bool:
        if not isinstance(op := node.op, Convolution) or node.dtype != "float32":
            return False
        is_plain = len(op.strides) > 1 and {*op.strides, *op.dilations, op.groups} == {1}
        return is_plain and not (op.result == "output" and _is_quantised(node.inputs[1]))

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Winograd | None:
        assert isinstance(node.op, Convolution)
        kernel, output = ([sizes.value(each) for each in node.inputs[first::4]] for first in (4, 5))
        if not all(isinstance(size, int) for size in kernel):
            return None
        first, second = (sizes.shape(each) for each in node.inputs[:2])
        leading = {
            "output": (first[0], first[1], second[0]),
            "image": (second[0], first[1], first[0]),
            "filters": (first[0], first[1], second[1]),
        }[node.op.result]
        samples, channels, filters = map(size_hint, leading)
        lengths = tuple(_typical(length, sizes.guards) for length in output)
        return _cheapest(_Layer(samples, channels, filters, tuple(map(size_hint, kernel)), lengths), self.target)


def _is_quantised(filters: TensorVariable) -> bool:
    """Whether the filters are stored as integers, to save the memory that transformed ones would take."""
    if isinstance(filters.op, Cast) and not is_float(filters.inputs[0].dtype):
        return True
    follows = isinstance(filters.op, Cast | Elementwise | Reshape | Shuffle | Declare)
    return follows and bool(filters.inputs) and _is_quantised(filters.inputs[0])


def _typical(length: Size, guards: ShapeGuards) -> int:
    """A feature map's length, if each free size that it follows from is that of a typical image.

    A size hint is the same for a network's first map and its last, which need different tiles.
    """

    def value(atom: Atom) -> int:
        match guards.symbols.get(atom) if isinstance(atom, Symbol) else None:
            case Derived(name, operands):
                values = [np.array(_typical(each, guards)) for each in operands]
                return int(values[0] if name == "copy" else Elementwise(name).reference(*values))
            case Read(axis=int()):
                return TYPICAL_IMAGE
        return size_hint(atom.index)

    return int(evaluate(length, value))


@lru_cache(256)
def _cheapest(layer: _Layer, target: Target) -> Winograd | None:
    lanes = target.lanes(4)
    channel_vectors, filter_vectors = math.ceil(layer.channels / lanes), math.ceil(layer.filters / lanes)

    def matmuls(count: int, rows: int) -> float:
        """They run as fast as their multiplications, or as their filters arrive."""
        return count * layer.channels * filter_vectors * max(rows, WEIGHT_COST * target.isa.vector_bytes)

    def tiles(tile: tuple[int, ...]) -> int:
        return math.prod(math.ceil(length / size) for length, size in zip(layer.output, tile, strict=True))

    def points(tile: tuple[int, ...]) -> int:
        return math.prod(size + kernel - 1 for size, kernel in zip(tile, layer.kernel, strict=True))

    def cost(tile: tuple[int, ...]) -> float:
        rows = layer.samples * tiles(tile)
        transforms = IMAGE_COST * channel_vectors + OUTPUT_COST * filter_vectors
        return matmuls(points(tile), rows) + points(tile) * rows * transforms

    along_axes = (
        [count - size + 1 for count in POINTS if count > size > 1 or count == size == 1] for size in layer.kernel
    )
    best = min((tile for tile in product(*along_axes) if points(tile) <= MOST_POINTS), key=cost, default=None)
    direct = matmuls(math.prod(layer.kernel), layer.samples * math.prod(layer.output))
    if best is None or min(layer.samples, *layer.output) < 1 or cost(best) * LEAST_GAIN >= direct:
        return None
    return Winograd(best, layer.kernel, merges_samples=tiles(best) < ROWS_PER_SAMPLE)
