"""Gradients of a convolution that feeds a max pool, computed from each window's one non-zero entry alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...dsl import tensor as T
from ...dsl.primitives import Declare, Elementwise, Gather, Identity, Scatter
from ...dsl.primitives.convolution import Convolution
from ...dsl.primitives.pooling import OnePerWindow, Pool, offsets_in_window
from ...dsl.primitives.windows import counter
from ...dsl.variable import TensorVariable
from ..ir.index import product, size_hint
from .expand import Algorithm
from .shapes import SymbolicSizes

# The sparse form computes an address for each entry and vectorises along the channels. Skipping zeros only repays that
# with a pooling window, a channel count and a filter (channels x kernel positions) of at least these sizes.
SMALLEST_WINDOW, FEWEST_CHANNELS, FEWEST_WEIGHTS = 4, 16, 128


class SparsePooledGradient:
    """An expansion of a convolution's gradient to its filters or to its image."""

    def matches(self, node: TensorVariable) -> bool:
        if not isinstance(node.op, Convolution) or node.op.result == "output" or node.op.groups > 1:
            return False
        marked = _marked(node.inputs[1])
        return marked is not None and math.prod(_window(marked)) >= SMALLEST_WINDOW

    def choose(self, node: TensorVariable, sizes: SymbolicSizes) -> Algorithm | None:
        other, _, *dimensions = node.inputs
        channels = size_hint(sizes.shape(other)[1])
        kernel_size = size_hint(product(map(sizes.value, dimensions[2::4])))
        return self.expand if channels >= FEWEST_CHANNELS and channels * kernel_size >= FEWEST_WEIGHTS else None

    def expand(self, node: TensorVariable) -> TensorVariable:
        op, (other, g, *sizes) = node.op, node.inputs
        marked = _marked(g)
        assert isinstance(op, Convolution) and marked is not None
        code, window = marked.inputs[1], _window(marked)
        entries = Pool("sum", window, window)(g, *T.extents(code)[2:])
        positions = [
            T.cast(counter(code.shape[2 + i], 2 + i, code.ndim) * window[i] + inside, "int64")
            for i, inside in enumerate(offsets_in_window(code, window))
        ]
        indices = [counter(code.shape[0], 0, code.ndim, "int64"), *positions]
        make = _to_filters if op.result == "filters" else _to_image
        sparse = make(op, other, T.shape_padright(entries, 1 + len(window)), indices, sizes)
        return T.patternbroadcast(sparse, node.broadcastable)


def _window(marked: TensorVariable) -> tuple[int, ...]:
    assert isinstance(marked.op, OnePerWindow)
    return marked.op.window


def _marked(g: TensorVariable, depth: int = 8) -> TensorVariable | None:
    """The max pool's gradient that `g` comes from through an activation, so that `g` is zero wherever that is."""
    if isinstance(g.op, OnePerWindow):
        return g
    name = g.op.name if isinstance(g.op, Elementwise) else "neg" if type(g.op) in (Declare, Identity) else None
    if not depth or name not in ("mul", "div", "neg", "add", "sub", "where"):
        return None
    if name in ("mul", "div", "neg"):
        return next(filter(None, (_marked(x, depth - 1) for x in g.inputs[: 1 + (name == "mul")])), None)
    found = {_marked(x, depth - 1) for x in g.inputs[-2:] if T.operands.literal(x) != 0}
    return found.pop() if len(found) == 1 else None


def _gathering_order(rank: int) -> list[int]:
    """The transposition from (batch, channel, output, kernel, output, kernel, ...) to the order for gathering.

    That is (batch, *output positions, channel, *kernel positions).
    """
    return [0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 2 + 2 * rank, 2)]


def _to_filters(
    op: Convolution,
    image: TensorVariable,
    entries: TensorVariable,
    indices: Sequence[TensorVariable],
    sizes: Sequence[TensorVariable],
) -> TensorVariable:
    rank = len(op.strides)
    view, _ = op.image_windows(image, op.axes(sizes))
    return T.sum(entries * Gather()(view.dimshuffle(_gathering_order(rank)), *indices), [0, *range(2, 2 + rank)])


def _to_image(
    op: Convolution,
    filters: TensorVariable,
    entries: TensorVariable,
    indices: Sequence[TensorVariable],
    sizes: Sequence[TensorVariable],
) -> TensorVariable:
    axes, order = op.axes(sizes), _gathering_order(len(op.strides))
    shape = [entries.shape[0], *(axis.output for axis in axes), filters.shape[1], *(axis.filters for axis in axes)]
    spread = filters.dimshuffle("x", 0, *"x" * len(axes), *range(1, filters.ndim))
    # An element of the image gets at most one entry from each filter.
    result = Scatter("add", is_spread=True)(T.zeros(shape, filters.dtype), entries * spread, *indices)
    return op.summed_windows(result.dimshuffle([order.index(axis) for axis in range(len(order))]), axes)
