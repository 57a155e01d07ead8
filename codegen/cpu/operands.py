"""The dtypes in which a CPU keeps the narrow operands of a contraction."""

from __future__ import annotations

from ..graph.narrowing import Operand
from ..kernels.dot_products import microkernel
from ..target import Isa


def operand_storage(isa: Isa, left: Operand, right: Operand, sum_dtype: str) -> tuple[str, str]:
    """Fixed weights stay narrow, since they come from main memory and one widened vector serves a whole tile.

    Any other operand is stored as the CPU multiplies it, since widening each broadcast element slows the tile down.
    """

    def stored(own: Operand, other: Operand) -> str:
        found = microkernel(isa, own.dtype, other.dtype, sum_dtype)
        if own.is_fixed or (found and found.flips):
            return own.dtype
        if found:
            return found.instruction.operands[found.broadcast_position]
        return "wide_bfloat16" if own.dtype == "bfloat16" else own.dtype

    return stored(left, right), stored(right, left)
