"""The CPUs' dot-product instructions, which the one matmul microkernel uses for narrow operands.

All have the same form. Each 32-bit lane of two vectors holds a group of two or four elements, and the sum of the
groups' products is added to that lane of an accumulator. None saturates, so every CPU gets the same integers.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...runtime.values.dtypes import holds, itemsize_of
from ..target import AARCH64, X86_64, Architecture, Isa

LANE_BYTES = 4


@dataclass(frozen=True)
class DotProduct:
    name: str
    architecture: Architecture
    vector_bytes: int
    feature: str  # as LLVM names it, or "" if all CPUs with such vectors have the instruction
    operands: tuple[str, str]
    intrinsic: str
    accumulates: bool = True  # if not, an addition follows it
    takes_lanes: bool = False  # whether LLVM types the operands as 32-bit lanes, and not as their elements

    @property
    def group(self) -> int:
        return LANE_BYTES // itemsize_of(self.operands[0])

    @property
    def sum_dtype(self) -> str:
        return "float32" if self.operands[0] == "bfloat16" else "int32"


_BFLOAT16, _MIXED, _INT8, _INT16 = ("bfloat16",) * 2, ("uint8", "int8"), ("int8",) * 2, ("int16",) * 2
# The best come first. AVX2's multiplication of bytes saturates, so there they are widened to 16 bits.
DOT_PRODUCTS = (
    DotProduct("vdpbf16ps", X86_64, 64, "avx512bf16", _BFLOAT16, "x86.avx512bf16.dpbf16ps.512"),
    DotProduct("vpdpbusd", X86_64, 64, "avx512vnni", _MIXED, "x86.avx512.vpdpbusd.512", takes_lanes=True),
    DotProduct("vpdpbusd", X86_64, 32, "avxvnni", _MIXED, "x86.avx512.vpdpbusd.256", takes_lanes=True),
    DotProduct("vpmaddwd", X86_64, 64, "", _INT16, "x86.avx512.pmaddw.d.512", accumulates=False),
    DotProduct("vpmaddwd", X86_64, 32, "", _INT16, "x86.avx2.pmadd.wd", accumulates=False),
    DotProduct("pmaddwd", X86_64, 16, "", _INT16, "x86.sse2.pmadd.wd", accumulates=False),
    DotProduct("bfdot", AARCH64, 16, "bf16", _BFLOAT16, "aarch64.neon.bfdot.v4f32.v8bf16"),
    DotProduct("usdot", AARCH64, 16, "i8mm", _MIXED, "aarch64.neon.usdot.v4i32.v16i8"),
    DotProduct("sdot", AARCH64, 16, "dotprod", _INT8, "aarch64.neon.sdot.v4i32.v16i8"),
)


@dataclass(frozen=True)
class Microkernel:
    """How an instruction multiplies an operand that is broadcast by one that is loaded in vectors.

    If it `flips`, the broadcast bytes have the wrong signedness. Flipping their top bits adds the same number to all of
    them, so one more row of accumulators multiplies flipped zeros, and is subtracted from the others at the end.
    """

    instruction: DotProduct
    broadcast_position: int  # among the instruction's operands
    flips: bool


def microkernel(isa: Isa, broadcast: str, vector: str, sum_dtype: str) -> Microkernel | None:
    """The best way to multiply operands of these dtypes with a dot-product instruction, if there is one."""
    features = {"", *(each[1:] for each in isa.features.split(",") if each.startswith("+"))}
    found = []
    for each in DOT_PRODUCTS:
        is_available = (each.architecture, each.vector_bytes) == (isa.architecture, isa.vector_bytes)
        for position in range(2) if is_available and each.feature in features and each.sum_dtype == sum_dtype else ():
            own, other = each.operands[position], each.operands[1 - position]
            flips = {broadcast, own} == {"int8", "uint8"}
            if _widens_to(vector, other) and (flips or _widens_to(broadcast, own)):
                found.append(Microkernel(each, position, flips))
    return min(found, key=lambda each: (-each.instruction.group, each.flips), default=None)


def _widens_to(dtype: str, wanted: str) -> bool:
    return dtype == wanted or (wanted == "int16" and holds(wanted, dtype))
