"""The GPU that schedules are made for. Times are in cycles, and are estimates for an A100 or H100.

Schedules do not look at the card at hand, so a program's sums run in the same order on every GPU.
"""

WARP = 32
PROCESSORS = 128
THREADS_PER_PROCESSOR = 2048
MOST_BLOCKS = 2**31 - 1
SHARED_BYTES = 96 * 1024  # that one block may have on every card since sm_80
MOST_PARAMETERS = 512  # of 8 bytes
SECTOR_BYTES = 32  # the least that a load moves
WIDEST_COPY = 16  # bytes

LAUNCH_CYCLES = 2500  # from the end of a kernel to the start of one that waits for it
LOAD_CYCLES = 300  # from the second cache level

# Adding the first to the bits of a float32 and keeping those of the second rounds it to what a tensor core reads.
TF32_HALF, TF32_KEPT = 1 << 12, -1 << 13
# From here on nothing is added: the carry would make a number infinite, and the GPU's own NaN zero.
TF32_TOP = (2 - 2**-11) * 2**127
