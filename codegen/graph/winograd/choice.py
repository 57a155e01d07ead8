"""Chooses between the direct sum and Winograd's algorithm, and the size of its tiles, by their estimated costs.

The unit of cost is the time of one vector multiply-add.
"""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import product

from ...target import Target
from ..convolution_sizes import ConvolutionSizes
from ..expand import Algorithm
from .algorithm import Winograd
from .matrices import POINTS
from .phases import ByPhases

IMAGE_COST, OUTPUT_COST = 12, 10  # to transform one vector at one point; the caches limit it, and not the arithmetic
STORED_COST, MANY_TILES = 30, 400  # a large result goes through main memory, unless tiles cover it exactly
WEIGHT_COST = 0.6  # for each byte of the filters that comes from main memory, as at 10 GB/s
MOST_POINTS = 7 * 7  # rounding errors multiply across the dimensions
ROWS_PER_SAMPLE = 32  # with fewer tiles in an image, a matmul would mostly wait for filters from beyond the cache
LEAST_GAIN = 1.25  # the estimates are rough, and the direct sum compiles sooner and rounds less
LEAST_GAIN_BY_PHASES = 1.6  # a strided layer's image is copied once more, and its filters grow much larger


@lru_cache(256)
def cheapest(layer: ConvolutionSizes, strides: tuple[int, ...], result: str, target: Target) -> Algorithm | None:
    """The algorithm for the role `result` of a layer, or None for the direct sum."""
    if min(layer.samples, *layer.output, *layer.kernel) < 1:
        return None
    kernel = tuple(math.ceil(size / stride) for size, stride in zip(layer.kernel, strides, strict=True))
    channels = layer.channels * math.prod(strides)
    channel_vectors, filter_vectors = (math.ceil(count / target.lanes(4)) for count in (channels, layer.filters))

    def matmul(depth: int, rows: int) -> float:
        """It runs as fast as its multiplications, or as its filters arrive."""
        return depth * filter_vectors * max(rows, WEIGHT_COST * target.isa.vector_bytes)

    def tiles(tile: tuple[int, ...]) -> int:
        return math.prod(math.ceil(length / size) for length, size in zip(layer.output, tile, strict=True))

    def points(tile: tuple[int, ...]) -> int:
        return math.prod(size + reach - 1 for size, reach in zip(tile, kernel, strict=True))

    def cost(tile: tuple[int, ...]) -> float:
        rows = layer.samples * tiles(tile)
        transforms = IMAGE_COST * channel_vectors + OUTPUT_COST * filter_vectors
        is_ragged = any(length % size for length, size in zip(layer.output, tile, strict=True))
        stored = STORED_COST * filter_vectors * (is_ragged and tiles(tile) > MANY_TILES)
        return points(tile) * (matmul(channels, rows) + rows * (transforms + stored))

    along_axes = ([count - size + 1 for count in POINTS if count > size > 1 or count == size == 1] for size in kernel)
    best = min((tile for tile in product(*along_axes) if points(tile) <= MOST_POINTS), key=cost, default=None)
    direct = matmul(layer.channels * math.prod(layer.kernel), layer.samples * math.prod(layer.output))
    if best is None or cost(best) * (LEAST_GAIN if math.prod(strides) == 1 else LEAST_GAIN_BY_PHASES) >= direct:
        return None
    stays_cached = 2 * points(best) * channels * layer.filters * 4 <= target.level2_bytes
    has_few_rows = tiles(best) < (ROWS_PER_SAMPLE // 4 if stays_cached else ROWS_PER_SAMPLE)
    # The filters' gradient sums over all tiles. It shares the transformed image if the output has the same axes.
    algorithm = Winograd(best, kernel, merges_samples=result == "filters" or has_few_rows)
    return algorithm if math.prod(strides) == 1 else ByPhases(algorithm)
