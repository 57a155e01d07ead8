"""What schedules assume of a GPU, beyond the sizes that its driver reports. Times are in cycles."""

from __future__ import annotations

from typing import NamedTuple

from ...runtime.cuda.card import WARP as WARP
from ...runtime.cuda.card import Card

MOST_BLOCKS = 2**31 - 1
MOST_PARAMETERS = 512  # of 8 bytes
REGISTERS = 1 << 16  # of a multiprocessor, on every card since sm_80
RESERVED_SHARED_BYTES = 1024  # that the driver takes for each block
SECTOR_BYTES = 32  # the least that a load moves
WIDEST_COPY = 16  # bytes

LAUNCH_CYCLES = 2500  # from the end of a kernel to the start of one that waits for it
LOAD_CYCLES = 300  # from the L2 cache

TF32_BITS = -1 << 13  # those of a float32 that a tensor core reads
# Growing a number by this share of itself adds 0.34 to 0.69 units of TF32's last place, so that dropping the other bits
# then rounds it to about the nearest. That takes one multiply-add, which cannot overflow if it rounds towards zero.
TF32_ROUNDING = 11 * 2.0**-15


class Rates(NamedTuple):
    """The multiply-adds that one multiprocessor does in a cycle."""

    float32: int
    float64: int
    tf32: int


# From NVIDIA's tables of throughput, which the driver does not report. Hopper's and Blackwell's tensor cores reach
# their published rates only through instructions that forno does not use, and about 60% of Hopper's through `mma`.
_DATA_CENTRE_RATES = {(8, 0): Rates(64, 32, 512), (9, 0): Rates(128, 64, 640), (10, 0): Rates(128, 64, 512)}
_GEFORCE_RATES = Rates(128, 2, 128)


def rates(card: Card) -> Rates:
    return _DATA_CENTRE_RATES.get(card.capability, _GEFORCE_RATES)


def shared_bytes_per_block(card: Card) -> int:
    return card.shared_bytes - RESERVED_SHARED_BYTES


def occupancy(card: Card, threads: int, registers: int, shared_bytes: int = 0) -> int:
    """How many blocks one multiprocessor holds at once, if each thread has `registers`."""
    by_memory = card.shared_bytes // (shared_bytes + RESERVED_SHARED_BYTES)
    return min(card.threads // threads, REGISTERS // (registers * threads), by_memory)
