"""Translates each primitive to ONNX. A rule gives a name, an expression of other primitives, or None if it cannot."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import Any

import numpy as np

from ...dsl import primitives as ops
from ...dsl import tensor as T
from ...dsl.graph import Composite
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import is_float
from ...runtime.values.origin import attributed_to
from .elementwise import WIDE, cast, elementwise
from .floats import number
from .loops import loop, pick
from .writer import GraphWriter, Operand


def translate(writer: GraphWriter, node: TensorVariable) -> Operand:
    with attributed_to(node.origin):
        rule = _RULES.get(type(node.op))
        if rule and (result := rule(writer, node.op, node)) is not None:
            return result
        if isinstance(node.op, Composite):
            return node.op.expand(*node.inputs)
    raise NotImplementedError(f"{node.origin}: {node.op.label} cannot be exported to ONNX")


def _extent(writer: GraphWriter, op: ops.Extent, node: TensorVariable) -> Operand:
    (x,) = node.inputs
    if isinstance(x.op, ops.Iota):
        return x.inputs[0]
    return writer.add("Gather", writer.add("Shape", x), np.array(op.axis, "int64"))


def _transposed(writer: GraphWriter, x: Operand, labels: Sequence[int], wanted: Sequence[int]) -> Operand:
    order = [labels.index(label) for label in wanted]
    return x if order == sorted(order) else writer.add("Transpose", x, perm=order)


def _shuffle(writer: GraphWriter, op: ops.Shuffle, node: TensorVariable) -> Operand:
    result: Operand = node.inputs[0]
    kept = [axis for axis in op.order if axis is not None]
    if dropped := [axis for axis in range(node.inputs[0].ndim) if axis not in kept]:
        result = writer.add("Squeeze", result, writer.vector(dropped))
    result = _transposed(writer, result, sorted(kept), kept)
    added = [position for position, axis in enumerate(op.order) if axis is None]
    return writer.add("Unsqueeze", result, writer.vector(added)) if added else result


def _broadcast(writer: GraphWriter, op: ops.Broadcast, node: TensorVariable) -> Operand:
    x, *extents = node.inputs
    stretched = [extent if broadcasts else 1 for extent, broadcasts in zip(extents, x.broadcastable, strict=True)]
    return writer.add("Expand", x, writer.vector(stretched)) if any(x.broadcastable) else x


def _reduce(writer: GraphWriter, op: ops.Reduce, node: TensorVariable) -> Operand:
    (x,) = node.inputs
    if not op.axes:
        return x
    picks = op.kind in ("max", "min")
    if x.dtype not in WIDE or x.dtype == "uint64":
        # With the top bit flipped, unsigned integers keep their order as signed ones.
        flip = T.constant(np.iinfo("int64").min if picks and x.dtype == "uint64" else 0, dtype="int64")
        return T.cast(op(T.cast(x, "int64") ^ flip) ^ flip, node.dtype)
    counts = isinstance(x.op, ops.Cast) and x.inputs[0].dtype == "bool"
    if not (is_float(x.dtype) or picks or counts):
        return _exact_reduction(writer, op, node)

    def reduced(kind: str, values: TensorVariable) -> TensorVariable:
        return writer.variable(
            writer.add(f"Reduce{kind.capitalize()}", values, writer.vector(op.axes), keepdims=0), node
        )

    if not (is_float(x.dtype) and picks):
        return reduced(op.kind, x)
    has_nan = reduced("max", T.cast(T.isnan(x), x.dtype)) > 0  # runtimes skip NaN
    return T.switch(has_nan, number(np.nan, x), reduced(op.kind, x))


def _exact_reduction(writer: GraphWriter, op: ops.Reduce, node: TensorVariable) -> Operand:
    """Runtimes reduce integers in floating point, but they scatter them exactly."""
    (x,) = node.inputs
    kept, shape = [axis for axis in range(x.ndim) if axis not in op.axes], T.extents(x)
    start = (T.zeros if op.kind == "sum" else T.ones)([1, *(shape[axis] for axis in kept)], x.dtype)
    targets = T.zeros([*(shape[axis] for axis in op.axes), 1], "int64")
    reduction = "add" if op.kind == "sum" else "mul"
    result = writer.add("ScatterND", start, targets, x.dimshuffle(*op.axes, *kept), reduction=reduction)
    return writer.add("Squeeze", result, writer.vector([0]))


def _contract(writer: GraphWriter, op: ops.Contract, node: TensorVariable) -> Operand:
    a, b = node.inputs
    if op.accumulator:  # ONNX's matmuls sum in the dtype of their operands
        return replace(op, accumulator=None)(T.cast(a, node.dtype), T.cast(b, node.dtype))
    if a.dtype not in WIDE:
        return T.cast(op(T.cast(a, "int64"), T.cast(b, "int64")), node.dtype)
    batch = [label for label in op.out if label in op.left and label in op.right]
    rows, columns = ([label for label in op.out if label not in other] for other in (op.right, op.left))
    summed = [label for label in op.left if label not in op.out]
    if len(summed) == len(columns) == 1 and (not batch or len(rows) == 1):
        left = _transposed(writer, a, op.left, batch + rows + summed)
        right = _transposed(writer, b, op.right, batch + summed + columns)
        return _transposed(writer, writer.add("MatMul", left, right), batch + rows + columns, op.out)
    letters = dict(zip(dict.fromkeys(op.left + op.right), ascii_lowercase, strict=False))
    subscripts = ("".join(letters[label] for label in labels) for labels in (op.left, op.right, op.out))
    return writer.add("Einsum", a, b, equation="{},{}->{}".format(*subscripts))


def _positions(start: TensorVariable, steps: Sequence[TensorVariable], lengths: Sequence[Any]) -> TensorVariable:
    for position, (step, length) in enumerate(zip(steps, lengths, strict=True)):
        start = start + step * T.shape_padright(ops.Iota()(length), len(steps) - 1 - position)
    return start


def _slice(writer: GraphWriter, op: ops.Slice, node: TensorVariable) -> Operand:
    x, start, *rest = node.inputs
    steps, lengths = rest[: len(op.pattern)], rest[len(op.pattern) :]
    if len(steps) == 1 and (steps[0].known_value or 0) > 0:
        bounds: tuple[Any, ...] = start, start + steps[0] * lengths[0], op.axis, steps[0]
        return writer.add("Slice", x, *(writer.vector([bound]) for bound in bounds))
    return writer.add("Gather", x, _positions(start, steps, lengths), axis=op.axis)


def _unslice(writer: GraphWriter, op: ops.Unslice, node: TensorVariable) -> Operand:
    y, start, *steps, extent = node.inputs
    shape, axes = T.extents(y), range(op.axis, op.axis + op.count)
    if op.count == 1 and steps[0].known_value == 1 and y.dtype in WIDE:
        zeros: list[Any] = [0] * (y.ndim - 1)
        pads = [*zeros[: op.axis], start, *zeros, extent - start - shape[op.axis], *zeros[op.axis :]]
        return writer.add("Pad", y, writer.vector(pads))
    others = [axis for axis in range(y.ndim) if axis not in axes]
    base = T.zeros([extent, *(shape[axis] for axis in others)], y.dtype)
    targets = _positions(start, steps, [shape[axis] for axis in axes])
    return T.moveaxis(ops.Scatter("add")(base, y.dimshuffle(*axes, *others), targets), 0, op.axis)


def _signed(index: TensorVariable) -> TensorVariable:
    """An index as int64. One that is too large for that stays out of range, and does not count from the end."""
    signed = T.cast(index, "int64")
    return T.switch(signed < 0, np.iinfo("int64").max, signed) if index.dtype == "uint64" else signed


def _coordinates(indices: Sequence[TensorVariable]) -> TensorVariable:
    """The indices at their common shape, side by side on a last axis."""
    wide = [_signed(index) for index in indices]
    zeros = T.zeros_like(sum(wide[1:], wide[0]))
    return T.stack([index + zeros for index in wide], axis=-1)


def _gather(writer: GraphWriter, op: ops.Gather, node: TensorVariable) -> Operand:
    x, *indices = node.inputs
    if len(indices) == 1:
        return writer.add("Gather", x, _signed(indices[0]), axis=0)
    return writer.add("GatherND", x, _coordinates(indices))


def _scatter(writer: GraphWriter, op: ops.Scatter, node: TensorVariable) -> Operand:
    base, values, *indices = node.inputs
    targets = _coordinates(indices)
    shape = T.extents(targets)[:-1]
    values = T.broadcast_to(values, [*shape, *T.extents(base)[len(indices) :]])
    if op.mode == "add":
        return writer.add("ScatterND", base, targets, values, reduction="add")
    if not shape:
        return writer.add("ScatterND", base, targets, values)
    # ONNX does not say which of several writes to one element wins, so each of them brings the last one's value.
    order = T.arange(count := math.prod(shape[1:], start=shape[0])).reshape(shape)
    last = writer.add("ScatterND", T.zeros(T.extents(base)[: len(indices)], "int64"), targets, order, reduction="max")
    listed = values.reshape([count, *T.extents(base)[len(indices) :]])
    return writer.add("ScatterND", base, targets, writer.add("Gather", listed, writer.add("GatherND", last, targets)))


def _convolution(writer: GraphWriter, op: ops.Convolution, node: TensorVariable) -> Operand | None:
    """Runtimes have these operators for float32 alone. Other cases expand into windows and a matmul."""
    a, b, *sizes = node.inputs
    before, image, kernel, output = (sizes[start::4] for start in range(4))
    if op.result == "filters" or node.dtype != "float32":
        return None
    filters, data = (b, a) if op.result == "output" else (a, b)
    filters = T.flip(filters, tuple(range(2, filters.ndim))) if op.flip else filters
    options = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
    # How far the last window reaches past the end of the image.
    beyond = [
        (output[i] - 1) * op.strides[i] + (kernel[i] - 1) * op.dilations[i] + 1 - before[i] - image[i]
        for i in range(len(kernel))
    ]
    after = [T.maximum(length, 0) for length in beyond]
    pads = [size.known_value for size in (*before, *after)]
    if op.result == "image":
        unread = [T.maximum(-length, 0).known_value for length in beyond]
        return (
            None
            if None in pads
            else writer.add("ConvTranspose", data, filters, pads=pads, output_padding=unread, **options)
        )
    if None not in pads:
        return writer.add("Conv", data, filters, pads=pads, **options)
    padded = writer.add("Pad", data, writer.vector([0, 0, *before, 0, 0, *after])) if op.pads else data
    return writer.add("Conv", padded, filters, **options)


def _pool(writer: GraphWriter, op: ops.Pool, node: TensorVariable) -> Operand | None:
    x = node.inputs[0]
    if x.dtype != "float32" or x.ndim != len(op.window) + 2 or x.ndim > 5:
        return None
    options: dict[str, Any] = {"kernel_shape": op.window, "strides": op.strides}
    if op.kind != "max":
        return writer.add("Mul", writer.add("AveragePool", x, **options), np.array(math.prod(op.window), x.dtype))
    # Runtimes skip NaN, and start from the least finite number. A second pooling tells where either mattered.
    marks = T.switch(T.isnan(x), number(2, x), T.cast(x > number(-np.inf, x), x.dtype))
    pooled, mark = (writer.variable(writer.add("MaxPool", each, **options), node) for each in (x, marks))
    return T.switch(mark > 1, number(np.nan, x), T.switch(mark < 1, number(-np.inf, x), pooled))


def _log_softmax(writer: GraphWriter, op: ops.LogSoftmax, node: TensorVariable) -> Operand | None:
    """In float64, ONNX Runtime turns NaN into a number."""
    return writer.add("LogSoftmax", *node.inputs, axis=op.axis) if node.dtype == "float32" else None


_RULES: dict[type, Callable[[GraphWriter, Any, TensorVariable], Operand | None]] = {
    ops.Broadcast: _broadcast,
    ops.Cast: cast,
    ops.Concatenate: lambda writer, op, node: writer.add("Concat", *node.inputs, axis=op.axis),
    ops.Contract: _contract,
    ops.Convolution: _convolution,
    ops.Declare: lambda writer, op, node: node.inputs[0],
    ops.Elementwise: elementwise,
    ops.Extent: _extent,
    ops.Gather: _gather,
    ops.Iota: lambda writer, op, node: writer.add("Range", np.array(0, "int64"), *node.inputs, np.array(1, "int64")),
    ops.LogSoftmax: _log_softmax,
    ops.Scan: loop,
    ops.Pick: pick,
    ops.Pool: _pool,
    ops.Reduce: _reduce,
    ops.Reshape: lambda writer, op, node: writer.add(
        "Reshape", node.inputs[0], writer.vector(node.inputs[1:]), allowzero=1
    ),
    ops.Scatter: _scatter,
    ops.Shuffle: _shuffle,
    ops.Slice: _slice,
    ops.Softmax: lambda writer, op, node: writer.add("Softmax", *node.inputs, axis=op.axis),
    ops.Unslice: _unslice,
}
