"""A known-answer test of what only real hardware can confirm. It runs once for each card and driver.

One warp runs one kernel, which uses each feature by itself, on small integers for which every result is exact.
"""

from __future__ import annotations

import hashlib
import os
import platform
from contextlib import suppress

import numpy as np

from ..cache_folder import folder, require_private
from ..system import others_can_write
from ..values.arrays import Array
from .card import WARP
from .device import Device, DeviceError, Memory
from .program import CudaKernel, Launch, Role

ROWS, COLUMNS, DEPTH = 16, 8, 8  # of one `mma` instruction
LEFT, RIGHT = ROWS * DEPTH, DEPTH * COLUMNS  # the number of elements of each operand
DISTANCES = (1, 2, 4, 8, 16)  # between the threads that exchange values
WIDTHS = (1, 2, 4)  # the float32 elements of one `cp.async`
COPIED = WARP * sum(WIDTHS)

# The matmul is made twice, so that the second also reads the accumulator's fragment. One in bfloat16 follows, which is
# twice as deep, so its left rows overlap. Every third copy is masked, and must overwrite ones with zeros.
SOURCE = f"""def kernel(given, matmul, copies, shuffles, pinned_in, pinned_out, marks, row):
    thread = thread_number()
    tile = shared(float32, {COPIED}, 0)
    result = shared(float32, {ROWS * COLUMNS}, {4 * COPIED})
    for part in range({(LEFT + RIGHT) // WARP}):
        write(tile + part * {WARP} + thread, read(given + part * {WARP} + thread))
    barrier()
    sums = zero_sums(float32, {ROWS}, {COLUMNS})
    add_matmul_tf32(sums, tile, {DEPTH}, 1, tile + {LEFT}, 1, {COLUMNS}, {DEPTH})
    add_matmul_tf32(sums, tile, {DEPTH}, 1, tile + {LEFT}, 1, {COLUMNS}, {DEPTH})
    add_matmul_bf16(sums, tile, {DEPTH}, 1, tile + {RIGHT}, 1, {COLUMNS}, {2 * DEPTH})
    spill_sums(sums, result, {COLUMNS}, 1)
    barrier()
    for part in range({ROWS * COLUMNS // WARP}):
        write(matmul + part * {WARP} + thread, read(result + part * {WARP} + thread))

    for part in range({COPIED // WARP}):
        write(tile + part * {WARP} + thread, float32(1))
    barrier()
    wanted = quotient(thread, 3) * 3 != thread
    copy_ahead(tile + thread, given + thread, 1, wanted)
    copy_ahead(tile + {WARP} + thread * 2, given + {WARP} + thread * 2, 2, wanted)
    close_copies()
    copy_ahead(tile + {3 * WARP} + thread * 4, given + {3 * WARP} + thread * 4, 4, wanted)
    close_copies()
    await_copies(0)
    barrier()
    for part in range({COPIED // WARP}):
        write(copies + part * {WARP} + thread, read(tile + part * {WARP} + thread))

    own = read(given + thread)
    write(pinned_out + thread, read(pinned_in + thread) + own)
    write(marks + row * {WARP} + thread, own)
""" + "".join(f"    write(shuffles + {n * WARP} + thread, exchange(own, {d}))\n" for n, d in enumerate(DISTANCES))
ROLES = (Role.READ, Role.UPDATE, Role.UPDATE, Role.UPDATE, Role.READ, Role.UPDATE, Role.UPDATE, Role.NUMBER)
SELF_TEST = CudaKernel(SOURCE, ("float32",) * 7 + (None,), ROLES, WARP, 4 * (COPIED + ROWS * COLUMNS))
MARKS = 6  # the number of that parameter


def verify(device: Device, description: str, code: bytes) -> None:
    """Raise DeviceError unless the test passes, or has passed with this description of the GPU and this `code`.

    A pass is kept as an empty file in the cache folder. Without such a folder, every process runs the test.
    """
    name = f"gpu-{hashlib.sha256(description.encode() + code).hexdigest()[:32]}.passed"
    with suppress(OSError):
        require_private(folder())
        if not others_can_write(folder() / name):
            return
    if failures := mismatches(device):
        system = f"{platform.platform()}, Python {platform.python_version()}, NumPy {np.__version__}"
        raise DeviceError(
            f"GPU {device.ordinal} gave wrong results in forno's self-test, so forno will not use it. "
            'Use device="cpu", and please send this report to forno\'s maintainers:\n'
            + "\n".join(f"  {line}" for line in (description, system, *failures))
        )
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        require_private(folder())
        os.close(os.open(folder() / name, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))


def mismatches(device: Device) -> list[str]:
    """Run the test on a device that has been entered. Returns a line for each feature that gave a wrong result."""
    given = (np.arange(COPIED) * 37 % COPIED + 2).astype(np.float32)  # all different, and none is 0 or 1
    source = device.holding(given)
    sizes = ROWS * COLUMNS, COPIED, len(DISTANCES) * WARP, 2 * WARP, 2 * WARP
    matmul, copies, shuffles, marks, other_marks = (device.holding(np.zeros(size, np.float32)) for size in sizes)
    pinned = [device.allocate(4 * WARP, pinned=True) for _ in range(2)]
    pinned_in, pinned_out = (np.asarray(each.host).view(np.float32) for each in pinned)
    spans = [each.span() for each in (source, matmul, copies, shuffles, *pinned, marks)]
    graph = device.graph([Launch(SELF_TEST, 1, (*spans, 0))], [[]])
    echoes = []
    for value in (1000, 2000):  # the second run must not see a cached copy of the first value
        pinned_in[:], pinned_out[:] = value, 0
        graph.run()
        echoes.append(pinned_out.copy())
    # An update must count for the next start, and not for one that is already queued.
    graph.change(0, Launch(SELF_TEST, 1, (*spans, 1)))
    graph.start()
    graph.redirect([(0, MARKS)], other_marks.span())
    graph.start()

    def fetched(memory: Memory) -> Array:
        return device.fetched(memory.address, (memory.size // 4,), np.float32)

    threads, own = np.arange(WARP), given[:WARP]
    left, right = given[:LEFT].reshape(ROWS, DEPTH), given[LEFT : LEFT + RIGHT].reshape(DEPTH, COLUMNS)
    deep_left = given[DEPTH * np.arange(ROWS)[:, None] + np.arange(2 * DEPTH)]
    deep_right = given[RIGHT : LEFT + RIGHT].reshape(2 * DEPTH, COLUMNS)
    copied = np.concatenate([np.repeat(threads % 3 != 0, width) for width in WIDTHS])
    outcomes: dict[str, tuple[object, object]] = {
        "mma fragments": (fetched(matmul), 2 * left.astype(np.int64) @ right + deep_left.astype(np.int64) @ deep_right),
        "cp.async": (fetched(copies), given * copied),
        "shuffles": (fetched(shuffles), [own[threads ^ distance] for distance in DISTANCES]),
        "pinned memory": (echoes, [own + 1000, own + 2000]),
        "graph updates": ([fetched(marks), fetched(other_marks)], [own, own, 0 * own, own]),
    }
    lines = []
    for feature, pair in outcomes.items():
        got, wanted = (np.asarray(each).ravel() for each in pair)
        if len(wrong := np.flatnonzero(got != wanted)):
            examples = "; ".join(f"[{index}] is {got[index]}, not {wanted[index]}" for index in wrong[:4])
            lines.append(f"{feature}: {len(wrong)} of {len(got)} values are wrong: {examples}")
    return lines
