"""The ways in which a nest can run. `cost` is in slots, the time of one simple vector instruction, at nominal sizes."""

from __future__ import annotations

from dataclasses import dataclass

from ...ir.index import Loop
from .clipping import Clip
from .lanes import Lanes

NANOSECONDS_PER_COST = 0.15
COST_WORTH_THREADS = 15_000  # below some 2 us, handing work to other threads costs more than it saves


@dataclass(frozen=True)
class VectorLoop:
    """Plain loops, of which one, outer or inner, may be spread over lanes."""

    cost: float
    lanes: Lanes | None

    def __str__(self) -> str:
        return f"{self.lanes.width} lanes along {self.lanes.loop.extent}" if self.lanes else "scalar"


@dataclass(frozen=True)
class Tiling:
    """A product, summed in a register tile of `rows` along `row_loop` by `vectors` along the lanes.

    Operand number `wide` is loaded in vectors, and the other is broadcast one number at a time.
    """

    cost: float
    lanes: Lanes
    wide: int
    row_loop: Loop | None
    rows: int
    vectors: int
    clips: tuple[Clip, ...]
    depth_block: int  # if not 0, the most turns of the inner loops that a tile takes at once
    ends_anywhere: bool  # whether a thread's share may end within a tile's vectors

    def __str__(self) -> str:
        return f"tiles of {self.rows} x {self.vectors * self.lanes.width}"


@dataclass(frozen=True)
class Transposition:
    """A copy whose target is consecutive along `lanes`, and whose source along `source_lanes`."""

    cost: float
    lanes: Lanes
    source_lanes: Lanes

    def __str__(self) -> str:
        return f"transposed in squares of {self.lanes.width}"


Schedule = VectorLoop | Tiling | Transposition
