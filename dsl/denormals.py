"""Numbers below a dtype's smallest normal one: under 1.2e-38 in float32, and 2.2e-308 in float64.

Many CPUs take a hundred times longer over them, so arithmetic counts them as zero, in compiled code and in the
reference evaluator alike. A denormal constant is kept, since it was written to keep a logarithm or a quotient finite.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from ..runtime.values.dtypes import is_float
from ..runtime.values.origin import attributed_to
from .graph import Array, Op, postorder
from .primitives import (
    Broadcast,
    Cast,
    Concatenate,
    Declare,
    Elementwise,
    Gather,
    Identity,
    Pick,
    Reshape,
    Scan,
    Shuffle,
    Slice,
    TensorConstant,
    Unslice,
)
from .variable import TensorVariable

_COPYING = (Broadcast, Concatenate, Declare, Gather, Identity, Reshape, Shuffle, Slice, Unslice)
_BITWISE = frozenset(map(Elementwise, ("where", "neg", "abs")))
# The ops by which a constant keeps a value away from zero, or a gradient asks whether it did.
_GUARDS = frozenset({"add", "sub", "maximum", "minimum", "where", "lt", "le"})
_KEEPING_SCALE = _GUARDS | {"mul", "neg", "abs", "relu"}


def is_arithmetic(op: Op) -> bool:
    """Whether the op computes with its operands. Any other copies their bits."""
    return not isinstance(op, (*_COPYING, Scan, Pick)) and op not in _BITWISE


def flushed(array: Array) -> Array:
    """`array` with zeros in place of its denormal numbers."""
    if array.dtype.kind != "f" or not (denormal := _are_denormal(array, array.dtype.name)).any():
        return array
    return np.where(denormal, np.copysign(0, array), array)


def keep_denormal_constants(
    roots: Sequence[TensorVariable], given: Collection[TensorVariable] = ()
) -> list[TensorVariable]:
    """Copies of `roots` in which no denormal scalar constant counts as zero. The nodes in `given` stay as they are.

    In float32, whatever such a constant may leave denormal is computed in float64, where it is a normal number. float64
    has no wider dtype, so there the smallest normal number takes the constant's place in sums and bounds.
    """
    new: dict[TensorVariable, TensorVariable] = {}
    stand_ins: dict[TensorVariable, TensorVariable] = {}  # in float64, for nodes that may be denormal
    for node in postorder(roots, lambda node: () if node in given else node.inputs):
        if node in given:
            new[node] = node
            continue
        new[node] = _with_inputs(node, [new[each] for each in node.inputs])
        if (value := _denormal_value(node)) is not None:
            with attributed_to(node.origin):
                stand_ins[node] = TensorConstant(value)
        elif any(each in stand_ins for each in node.inputs) and _takes_stand_ins(node):
            wide = node.with_inputs([stand_ins.get(each, _in_dtype(new[each], "float64")) for each in node.inputs])
            if isinstance(node.op, _COPYING) or _may_be_denormal(node, stand_ins):
                stand_ins[node] = wide
            if not isinstance(node.op, _COPYING):
                new[node] = _in_dtype(wide, node.dtype)
    return [new[root] for root in roots]


def _are_denormal(array: Array, dtype: str) -> Array:
    return np.asarray((np.abs(array) < np.finfo(dtype).tiny) & (array != 0))


def _denormal_value(node: TensorVariable) -> Array | None:
    """The float64 substitute for a denormal scalar constant, or for a constant that a cast makes denormal."""
    source = node
    while isinstance(source.op, Cast | Shuffle):
        source = source.inputs[0]
    if not isinstance(source, TensorConstant) or source.data.size != 1 or not is_float(node.dtype):
        return None
    value = source.data.astype("float64").reshape((1,) * node.ndim)
    if not _are_denormal(value, source.dtype if source.dtype == "float32" else node.dtype).any():
        return None
    return np.asarray(np.copysign(np.maximum(np.abs(value), np.finfo("float64").tiny), value))


def _takes_stand_ins(node: TensorVariable) -> bool:
    if isinstance(node.op, Elementwise):
        return node.inputs[-1].dtype == "float32" or node.op.name in _GUARDS
    return isinstance(node.op, (*_COPYING, Cast))


def _may_be_denormal(node: TensorVariable, stand_ins: Collection[TensorVariable]) -> bool:
    if node.dtype != "float32" or not isinstance(node.op, Elementwise):
        return False
    return node.op.name in _KEEPING_SCALE or (node.op.name == "div" and node.inputs[0] in stand_ins)


def _with_inputs(node: TensorVariable, inputs: Sequence[TensorVariable]) -> TensorVariable:
    op = node.op.with_roots(keep_denormal_constants(node.op.roots)) if isinstance(node.op, Scan) else node.op
    return node.with_inputs(inputs) if op is node.op else op.apply(tuple(inputs), node.origin)


def _in_dtype(node: TensorVariable, dtype: str) -> TensorVariable:
    """A float node in `dtype`, and any other as it is."""
    return Cast(dtype).apply((node,), node.origin) if is_float(node.dtype) and node.dtype != dtype else node
