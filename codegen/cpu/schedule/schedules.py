"""The kinds of schedule. A `cost` counts the time of one simple vector instruction as 1, at the size hints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ...ir.index import Loop
from ...kernels.dot_products import Microkernel
from .clipping import Clip
from .lanes import Lanes

NANOSECONDS_PER_COST = 0.15  # as with two vector instructions a cycle at 3.3 GHz
COST_WORTH_THREADS = 15_000  # below some 2 us, handing work to other threads costs more than it saves


@dataclass(frozen=True)
class VectorLoop:
    """Plain loops, of which one, outer or inner, may be vectorised."""

    cost: float
    lanes: Lanes | None

    def __str__(self) -> str:
        return f"vectorised by {self.lanes.width} along {self.lanes.loop.extent}" if self.lanes else "scalar"


class Grouping(NamedTuple):
    """A dot-product instruction takes `depth.width` iterations of a reduction's loop at once."""

    microkernel: Microkernel
    depth: Lanes


@dataclass(frozen=True)
class Tiling:
    """A matmul, accumulated in a register tile of `rows` along `row_loop` by `vectors` along the lanes.

    Operand number `vector_operand` is loaded in vectors, and the other is broadcast one element at a time.
    """

    cost: float
    lanes: Lanes
    vector_operand: int
    row_loop: Loop | None
    rows: int
    vectors: int
    clips: tuple[Clip, ...]
    depth_block: int  # if not 0, the block size along the reduction (K)
    has_partial_tiles: bool  # whether a thread's shard may end within a tile's vectors
    grouping: Grouping | None = None
    row_block: int = 0  # if not 0, the block size along the rows (M)

    def __str__(self) -> str:
        instruction = f" by {self.grouping.microkernel.instruction.name}" if self.grouping else ""
        return f"register tiles of {self.rows} x {self.vectors * self.lanes.width}{instruction}"


@dataclass(frozen=True)
class Transposition:
    """A copy whose target is consecutive along `lanes`, and whose source along `source_lanes`.

    If `source_lanes` is the wider, it moves groups of elements that stay adjacent.
    """

    cost: float
    lanes: Lanes
    source_lanes: Lanes

    def __str__(self) -> str:
        return f"transposed in blocks of {self.lanes.width} x {self.source_lanes.width}"


@dataclass(frozen=True)
class Interleaving(Transposition):
    """A copy whose source is consecutive along `lanes`, and whose target has a group of `source_lanes` in each lane."""

    def __str__(self) -> str:
        return f"interleaved in groups of {self.source_lanes.width}"


Schedule = VectorLoop | Tiling | Transposition
