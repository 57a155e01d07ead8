"""A convolution and its two gradients by Winograd's algorithm, as expressions.

The output is cut into tiles. Each tile's window of the image, and each filter, is transformed along every spatial
dimension into a grid of points. At each point, a matmul sums over the channels, and a last transform gives the tile.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ....dsl import tensor as T
from ....dsl.primitives import Contract, Convolution, Slice
from ....dsl.primitives.coercion import as_size
from ....dsl.primitives.elementwise import apply
from ....dsl.primitives.views import Reshape, with_new_axes, with_pattern
from ....dsl.primitives.windows import Length, cropped, merged, placed, windows
from ....dsl.variable import TensorVariable
from ..transform import Matrix, Transform
from .matrices import Matrices, matrices, transposed

_SAMPLE, _TILE, _CHANNEL, _FILTER, _POINT = range(5)  # labels; spatial dimension i has _POINT + i


@dataclass(frozen=True)
class Winograd:
    """The algorithm for one size of tile and kernel. It takes convolutions without strides, dilations or groups.

    A transformed image has the axes (sample, tile, *points, channel). With `merges_samples`, the first two are one, so
    that a matmul has many rows even if an image has few tiles.
    """

    tile: tuple[int, ...]
    kernel: tuple[int, ...]
    merges_samples: bool

    def __call__(self, node: TensorVariable) -> TensorVariable:
        op, (a, b, *sizes) = node.op, node.inputs
        assert isinstance(op, Convolution)
        before, image, output = sizes[0::4], sizes[1::4], sizes[3::4]
        if op.result == "output":
            result = self._convolved(self._spread_image(a, before, image, output), b, op.flip, a, output)
        elif op.result == "image":
            padded, starts = self._padded_gradient(b, before, image, output)
            starts = [start + each - (size - 1) for start, each, size in zip(starts, before, self.kernel, strict=True)]
            result = self._convolved(self._spread(padded, starts, image), T.swapaxes(a, 0, 1), not op.flip, b, image)
        else:
            padded, starts = self._padded_gradient(b, before, image, output)
            tiles = self._tiles(padded, starts, output, self.tile)
            spread = _transformed(tiles, self._rows, (transposed(each.collect) for each in self._matrices))
            result = self._filter_gradient(self._spread_image(a, before, image, output), spread, op.flip)
        return with_pattern(result, node.broadcastable)

    @property
    def _matrices(self) -> list[Matrices]:
        return list(map(matrices, self.tile, self.kernel, strict=True))

    @property
    def _rows(self) -> int:
        """The number of axes in front of a transformed image's points."""
        return 1 if self.merges_samples else 2

    def _labels(self) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
        """Those of the transformed image, filters and output."""
        rows, points = (_SAMPLE, _TILE)[: self._rows], range(_POINT, _POINT + len(self.tile))
        return (*rows, *points, _CHANNEL), (*points, _CHANNEL, _FILTER), (*rows, *points, _FILTER)

    def _filter_matrices(self, flip: bool) -> list[Matrix]:
        return [tuple(row[:: -1 if flip else 1] for row in each.spread_filter) for each in self._matrices]

    def _counts(self, lengths: Sequence[Length]) -> list[Length]:
        """How many tiles cover these lengths."""
        return [(length + (tile - 1)) // tile for length, tile in zip(lengths, self.tile, strict=True)]

    def _covered(self, lengths: Sequence[Length]) -> list[Length]:
        return [count * tile for count, tile in zip(self._counts(lengths), self.tile, strict=True)]

    def _spread_image(
        self, x: TensorVariable, before: Sequence[Length], image: Sequence[Length], output: Sequence[Length]
    ) -> TensorVariable:
        for i, covered in enumerate(self._covered(output)):
            x = placed(x, 2 + i, before[i], apply("maximum", before[i] + image[i], covered + (self.kernel[i] - 1)))
        return self._spread(x, [0] * len(image), output)

    def _padded_gradient(
        self, g: TensorVariable, before: Sequence[Length], image: Sequence[Length], output: Sequence[Length]
    ) -> tuple[TensorVariable, list[Length]]:
        """The output's gradient with the zeros that either of the other gradients reads, and where it starts."""
        starts = [apply("maximum", size - 1 - each, 0) for size, each in zip(self.kernel, before, strict=True)]
        for i, (of_image, of_output) in enumerate(zip(self._covered(image), self._covered(output), strict=True)):
            g = placed(g, 2 + i, starts[i], starts[i] + apply("maximum", before[i] + of_image, of_output))
        return g, starts

    def _spread(self, padded: TensorVariable, starts: Sequence[Length], lengths: Sequence[Length]) -> TensorVariable:
        tiles = self._tiles(padded, starts, lengths, [len(each.spread_image) for each in self._matrices])
        return _transformed(tiles, self._rows, (each.spread_image for each in self._matrices))

    def _tiles(
        self, padded: TensorVariable, starts: Sequence[Length], lengths: Sequence[Length], window: Sequence[int]
    ) -> TensorVariable:
        """A view of each tile's window, with the axes of a transformed image."""
        rank = len(self.tile)
        for i, count in enumerate(self._counts(lengths)):
            padded = windows(padded, 2 + 2 * i, starts[i], (self.tile[i], 1), (count, window[i]))
        view = padded.dimshuffle(0, *range(2, 2 + 2 * rank, 2), *range(3, 2 + 2 * rank, 2), 1)
        for _ in range(rank - 1):
            view = merged(view, 1)
        return merged(view, 0) if self.merges_samples else view

    def _convolved(
        self,
        spread: TensorVariable,
        filters: TensorVariable,
        flip: bool,
        samples: TensorVariable,
        lengths: Sequence[Length],
    ) -> TensorVariable:
        rank = len(self.tile)
        spread = cropped(spread, spread.ndim - 1, 0, T.extents(filters)[1])  # the image may have channels of padding
        filters = _transformed(filters.dimshuffle(*range(2, 2 + rank), 1, 0), 0, self._filter_matrices(flip))
        *collect, last = (each.collect for each in self._matrices)
        tiles = _transformed(_unrounded(spread, filters, *self._labels()), self._rows, collect)
        shape = [T.extents(samples)[0], *self._counts(lengths), *T.extents(tiles)[self._rows :]]
        tiles = Reshape((False,) * len(shape))(tiles, *map(as_size, shape))
        tiles = _elementwise_transform(tiles, 2 * rank, last)
        result = tiles.dimshuffle(0, 1 + 2 * rank, *(1 + i + side for i in range(rank) for side in (0, rank)))
        for i, length in enumerate(lengths):
            result = cropped(merged(result, 2 + i), 2 + i, 0, length)
        return result

    def _filter_gradient(self, image: TensorVariable, g: TensorVariable, flip: bool) -> TensorVariable:
        of_image, of_filters, of_output = self._labels()
        products, rank = _unrounded(image, g, of_image, of_output, of_filters), len(self.tile)
        result = _transformed(products, 0, map(transposed, self._filter_matrices(flip)))
        return result.dimshuffle(rank + 1, rank, *range(rank))


def _unrounded(a: TensorVariable, b: TensorVariable, *labels: tuple[int, ...]) -> TensorVariable:
    """A contraction that names its accumulator, so that no lower `precision` rounds its operands."""
    left, right, out = labels
    return Contract(left, right, out, a.dtype)(a, b)


def _transformed(x: TensorVariable, first_axis: int, by_axis: Iterable[Matrix]) -> TensorVariable:
    for axis, matrix in enumerate(by_axis, first_axis):
        x = x if matrix == ((Fraction(1),),) else Transform(axis, matrix)(x)
    return x


def _elementwise_transform(x: TensorVariable, axis: int, matrix: Matrix) -> TensorVariable:
    """As `Transform`, but each element is computed by itself, so that it fuses with whatever reads the result."""
    others = [each for each in range(x.ndim) if each != axis]
    first, *rest = (
        with_new_axes(Slice(axis, ())(x, as_size(position)), [axis])
        * with_new_axes(T.constant(np.array(column, x.dtype)), others)
        for position, column in enumerate(transposed(matrix))
    )
    return sum(rest, first)
