"""ONNX's broadcasting, in which any size that turns out to be 1 stretches. forno's stretches only a declared 1."""

from __future__ import annotations

from collections.abc import Sequence

from ....codegen.ir.index import Shape
from ....dsl import tensor as T
from ....dsl.primitives import Slice
from ....dsl.primitives.views import padded
from ....dsl.variable import TensorVariable
from ..sizes import FreeSizes


def joint_shape(sizes: FreeSizes, shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    aligned = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return tuple(sizes.broadcast(axis) for axis in zip(*aligned, strict=True))


def stretched(sizes: FreeSizes, x: TensorVariable, shape: Shape) -> TensorVariable:
    """`x`, such that forno broadcasts it to `shape` wherever ONNX would.

    A free size that may be 1 is read with a stride that is then 0. In a program whose sizes rule that out, as
    those for a batch of several rows do, this costs nothing.
    """
    x = sizes.settled(x)
    for axis, (own, wanted) in enumerate(zip(sizes.shape(x), shape[len(shape) - x.ndim :], strict=True)):
        if own != 1 and (is_one := sizes.is_one(own)) not in (0, sizes.is_one(wanted)):
            before = sizes.shape(x)
            x = Slice(axis, (False,))(x, *sizes.scalars([0, 1 - is_one, sizes.apply("where", is_one, wanted, own)]))
            x = T.specify_shape(x, [sizes.scalar(wanted) if each == axis else None for each in range(x.ndim)])
            sizes.shape(x)
            sizes.declare(x, (*before[:axis], wanted, *before[axis + 1 :]))
    return x


def broadcast(sizes: FreeSizes, *operands: TensorVariable) -> list[TensorVariable]:
    """The operands of an elementwise op."""
    shape = joint_shape(sizes, [sizes.shape(x) for x in operands])
    return [stretched(sizes, x, shape) for x in operands]


def expanded(sizes: FreeSizes, x: TensorVariable, shape: Shape) -> TensorVariable:
    """`x` in its joint shape with `shape`."""
    joint = joint_shape(sizes, [sizes.shape(x), shape])
    x = padded(stretched(sizes, x, joint), len(joint))
    return x if sizes.shape(x) == joint else T.broadcast_to(x, sizes.scalars(joint))


def per_channel(x: TensorVariable, rank: int, axis: int = 1) -> TensorVariable:
    """A vector along `axis` of a tensor of this rank."""
    return T.shape_padright(x, rank - 1 - axis % rank)
