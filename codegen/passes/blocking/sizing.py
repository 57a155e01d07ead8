"""Chooses the dimensions along which to cut a chain, and the size of its blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import starmap

from ...ir.batch import counts_samples
from ...ir.index import Loop, bounds, product, size_hint, varies
from ...ir.loops import Buffer, Nest, hinted_trip_count, loads
from .cut import Cut
from .dimensions import Chain, Dimension, dimensions

ROW_MULTIPLE = 12  # register tiles of 2, 3, 4, 6 or 12 rows then leave none over
FEW_BATCHES = 4  # of the smallest sizes that a free batch may have; threads share those least evenly
MOST_IDLE = 0.04  # of the threads' time; many threads can share whole nests more evenly than that
LONGEST_TRIED = 256  # rows; in a longer block, a partial tile hardly matters
PRODUCT_ROWS = 48  # every block of a product reads one factor again, and so many rows amortise that
TASKS_PER_THREAD = 16  # a thread that has one more than the others then keeps them waiting for little of the time
BYTES_PER_MULTIPLICATION = 0.5  # what a core moves from beyond its own caches in the time of one (a rough figure)
SHARED_CACHE = 8  # a core can count on this many times its own cache in the shared one (a rough figure)
MEMORY_DISTANCE = 3  # main memory is this many times slower than the shared cache (a rough figure)
EPILOGUE_MULTIPLICATIONS = 8  # the time for each element that a nest finishes and stores


@dataclass(frozen=True)
class Machine:
    """What blocks are sized for: `threads` that each have a cache of `cache_bytes`.

    On a device whose every kernel is parallel, a product's block has `rows` rows of all batches and heads at once.
    """

    cache_bytes: int
    threads: int
    rows: int | None = None

    @property
    def tasks(self) -> int:
        return TASKS_PER_THREAD * self.threads if self.threads > 1 else 1


def hinted_bytes(buffer: Buffer) -> int:
    return size_hint(product(buffer.shape)) * buffer.itemsize


def cut_product(chain: Chain, machine: Machine) -> Cut | None:
    """Step along batches and heads, which both factors have, and cut the rows of one factor into blocks."""
    largest = _largest(chain)
    found = [each for each in dimensions(chain, largest) if not each.overlaps]
    stepped = tuple(each for each in found if _loses_no_reuse(each))
    blocked = max((x for x in found if not _loses_no_reuse(x)), key=lambda each: size_hint(each.extent), default=None)
    if machine.rows:
        # Its host launches kernels without waiting for them, so it cannot learn how many keys a block needs.
        return Cut(replace(chain, maxima=frozenset()), (), blocked, machine.rows, machine.tasks) if blocked else None
    if blocked is None:
        return Cut(chain, stepped, None, 1, machine.tasks) if stepped else None
    rest = [n for axis, n in enumerate(largest.shape) if all(x.axes[largest] != axis for x in (*stepped, blocked))]
    rows = PRODUCT_ROWS
    if not varies(row := product(rest)):
        rows = max(rows, machine.cache_bytes // (4 * size_hint(row) * largest.itemsize))
    if not varies(extent := blocked.extent):
        steps = math.prod(size_hint(each.extent) for each in stepped)
        count = max(math.ceil(size_hint(extent) / rows), math.ceil(2 * machine.threads / steps))
        if count == 1 and stepped:
            return Cut(chain, stepped, None, 1, machine.tasks)
        rows = math.ceil(size_hint(extent) / count)
    return Cut(chain, stepped, blocked, math.ceil(rows / ROW_MULTIPLE) * ROW_MULTIPLE, machine.tasks)


def cut_for_cache(chain: Chain, machine: Machine) -> tuple[Cut, float] | None:
    """The cut that saves the most traffic beyond the cache, and that saving in bytes."""
    largest = _largest(chain)
    found = [each for each in dimensions(chain, largest) if not each.reducing and _is_complete(each, chain)]
    stepped = tuple(x for x in found if not x.overlaps and not x.borders and counts_samples(x.extent))[:1]
    samples = math.prod(size_hint(each.extent) for each in stepped)
    saved = sum(2 * hinted_bytes(x) * _distance(hinted_bytes(x) / samples, machine) for x in chain.internal)
    options = []
    for blocked in (x for x in found if x not in stepped and not any(starmap(_runs_along_weights, x.loops.items()))):
        extent = size_hint(blocked.extent)
        even = {math.ceil(extent / count) for count in range(2, extent + 1)}
        for rows in sorted(even | set(range(ROW_MULTIPLE, min(extent, LONGEST_TRIED), ROW_MULTIPLE)), reverse=True):
            cut = Cut(chain, stepped, blocked, rows, machine.tasks)
            options.append((cut, saved - samples * _loss(cut, blocked, samples, machine)))
    return max(options, key=lambda option: option[1], default=None)


def _distance(size: float, machine: Machine) -> float:
    """What each byte costs of a tensor that is written or read as a whole, with 1 for the cache that cores share."""
    return (
        0 if 2 * size <= machine.cache_bytes else 1 if size <= SHARED_CACHE * machine.cache_bytes else MEMORY_DISTANCE
    )


def _loss(cut: Cut, blocked: Dimension, samples: int, machine: Machine) -> float:
    """What blocking costs each sample, in bytes: overflowing the cache, repeated loads and work, and idle threads."""
    extent, chain = size_hint(blocked.extent), cut.chain
    count = math.ceil(extent / cut.rows)

    def share(key: Nest | Buffer, length: int) -> float:
        return size_hint(blocked.windows[key].length(cut.rows)) / max(length, 1)

    blocks = {
        buffer: hinted_bytes(buffer) / samples * share(buffer, size_hint(buffer.shape[blocked.axes[buffer]]))
        for buffer in chain.internal
    }
    loss, whole = 0.0, 0.0
    weights = {x.buffer for nest, loop in blocked.loops.items() for x in nest.reads if loop not in x.leaves}
    weight_bytes = sum(map(hinted_bytes, weights))
    for nest, loop in blocked.loops.items():
        used = sum(blocks.get(buffer, 0) for buffer in nest.buffers)
        loss += count * used * min(max(2 * used / machine.cache_bytes - 1, 0) / 2, 1)
        work = hinted_trip_count(nest.loops) * (hinted_trip_count(nest.inner_loops) + EPILOGUE_MULTIPLICATIONS)
        work_bytes, whole = work / samples * BYTES_PER_MULTIPLICATION, whole + work / samples * BYTES_PER_MULTIPLICATION
        loss += work_bytes * max(extent / cut.rows * share(nest, size_hint(loop.extent)) - 1, 0)
        if nest.is_matmul and _gives_all_rows(nest, loop):
            loss += work_bytes * (-cut.rows % (ROW_MULTIPLE // 2)) / cut.rows
    loss += count * weight_bytes * max(_distance(weight_bytes, machine), 1 / 2) / 2  # they are prefetched
    fewest = math.prod(max(bounds(each.extent)[0], 1) for each in cut.stepped)  # samples that a call may have
    batches = range(fewest, fewest + (FEW_BATCHES if any(varies(each.extent) for each in cut.stepped) else 1))
    busiest = max(math.ceil(size * count / machine.threads) / size for size in batches)  # in blocks for each sample
    idle = busiest * machine.threads * cut.rows / extent - 1
    return math.inf if idle > MOST_IDLE and machine.threads > 2 else loss + whole * idle


def _gives_all_rows(matmul: Nest, loop: Loop) -> bool:
    """Whether no other loop could fill the rows of a register tile."""
    weights = [access for access in loads(matmul.reductions[0].operands) if loop not in access.leaves]
    return any(all(other in access.leaves for other in matmul.loops if other is not loop) for access in weights)


def _runs_along_weights(nest: Nest, loop: Loop) -> bool:
    """Whether the loop runs over channels or units. Vectors take those in panels, which no block may cut."""
    operands = list(loads(nest.reductions[0].operands)) if nest.is_matmul else []
    weights = [x for x in nest.reads if x.buffer.kind == "variable" and len(x.buffer.shape) == 1]
    weights += sorted(operands, key=lambda access: hinted_bytes(access.buffer))[:1]
    return any(loop in access.leaves for access in weights)


def _largest(chain: Chain) -> Buffer:
    ordered: Iterable[Buffer] = (buffer for buffer in chain.links if buffer in chain.internal)
    return max(ordered, key=lambda buffer: (hinted_bytes(buffer), len(buffer.shape)))


def _is_complete(dimension: Dimension, chain: Chain) -> bool:
    return len(dimension.loops) + len(dimension.borders) == len(chain.nests)


def _loses_no_reuse(dimension: Dimension) -> bool:
    """Whether no matmul uses an element of a matrix at two positions along the dimension."""
    matmuls = [(nest, loop) for nest, loop in dimension.loops.items() if nest.is_matmul]
    operands = ((x, loop) for nest, loop in matmuls for x in loads(nest.reductions[0].operands))
    is_shared = all(loop in x.leaves for x, loop in operands if len(x.loops) > 1)
    return bool(matmuls) and is_shared and not dimension.reducing and not dimension.borders
