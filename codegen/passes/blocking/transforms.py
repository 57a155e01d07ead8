"""Runs Winograd's transforms and the matmul between them in blocks of tiles, which stay in the cache."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ...ir.index import Loop, Quotient, Size, as_loop, leaves, product, size_hint, varies
from ...ir.loops import Access, Buffer, LoopProgram, Nest, hinted_trip_count, loads, open_loops
from ...ir.units import Unit, flattened, units
from ..transforms import TransformNest
from .chains import replaced
from .cut import Cut, in_blocks
from .dimensions import Chain, dimensions
from .products import can_be_blocked
from .sizing import ROW_MULTIPLE, Machine, hinted_bytes

# A smaller sample is better taken whole through several layers, so that no result of the whole batch is stored.
CACHES_WORTH_BLOCKING = 2
FEWEST_TILES = 48  # each block fetches all the filters again, or adds to all of their gradient

type Users = Mapping[Buffer, list[Unit]]


def with_transforms_blocked(program: LoopProgram, machine: Machine) -> LoopProgram:
    program_units = units(program.nests)
    users: defaultdict[Buffer, list[Unit]] = defaultdict(list)
    for unit in program_units:
        for buffer in unit.buffers:
            users[buffer].append(unit)
    matmuls = [unit for unit in program_units if isinstance(unit, Nest) and unit.is_matmul and can_be_blocked(unit)]
    for number, matmul in enumerate(matmuls):
        if found := _cut(matmul, users, machine):
            old, cut = found
            program_units = replaced(program_units, old, [(in_blocks(cut, f"w{number}"), old)])
    return replace(program, nests=flattened(program_units))


def _cut(matmul: Nest, users: Users, machine: Machine) -> tuple[list[Nest], Cut] | None:
    """The nests around a matmul of transformed tiles, and their cut, if the tiles overflow the cache."""
    if len(operands := list(loads(matmul.reductions[0].operands))) != 2 or not _upstream(operands[0].buffer, users):
        return None
    image, other = operands
    # The image's leading axes are its samples and tiles. The sum for the filters' gradient runs along them.
    leading = [x for x in image.loops[:-1] if x in matmul.inner_loops or x not in other.leaves]
    if not leading or not _gains_from_blocks(image, leading, matmul, machine):
        return None
    *samples, tiles = leading
    old = [*(nest for each in operands if tiles in each.leaves for nest in _upstream(each.buffer, users)), matmul]
    while tiles in matmul.loops and isinstance(reader := _only_reader(old[-1], users), TransformNest):
        old.append(reader)
    nests, last = list(old), old[-1].writes[0]
    if (
        tiles in matmul.loops
        and (reader := _only_reader(old[-1], users))
        and (retiled := _by_tiles(reader, last.buffer))
    ):
        old, nests = [*old, reader], [*nests, retiled]

    written = {access.buffer for nest in nests[:-1] for access in nest.writes}
    chain = Chain(tuple(nests), frozenset(x for x in written if set(users[x]) <= set(old)))
    along = {x.loops.get(matmul): x for x in dimensions(chain, image.buffer) if len(x.loops) == len(nests)}
    if not along.keys() >= set(leading) or (samples and tiles in matmul.inner_loops):
        return None
    tile_bytes = sum(hinted_bytes(x.buffer) for x in (image, other if tiles in other.leaves else matmul.writes[0]))
    rows = machine.cache_bytes * hinted_trip_count(leading) // (2 * tile_bytes)
    filters = matmul.writes[0] if tiles in other.leaves else other
    rows = max(rows, FEWEST_TILES if 2 * hinted_bytes(filters.buffer) > machine.cache_bytes else 1)
    if not varies(tiles.extent):  # even blocks, and as many for each thread
        count = machine.threads * math.ceil(size_hint(tiles.extent) / (rows * machine.threads))
        rows = math.ceil(size_hint(tiles.extent) / count)
    if varies(tiles.extent) or (samples and machine.threads <= 2):  # more threads would share rounded blocks unevenly
        rows = math.ceil(rows / ROW_MULTIPLE) * ROW_MULTIPLE
    tasks = machine.threads if tiles in matmul.inner_loops else machine.tasks  # each has its own partial sums
    stepped = tuple(along[loop] for loop in samples)
    return old, Cut(chain, stepped, along[tiles], rows, tasks)


def _gains_from_blocks(image: Access, leading: list[Loop], matmul: Nest, machine: Machine) -> bool:
    *samples, tiles = leading
    count = hinted_trip_count([tiles])
    if tiles in matmul.inner_loops:  # the threads' partial gradients must together be smaller than the image
        is_long = count > max(machine.threads, 2) * hinted_trip_count(image.loops[-1:])
        return is_long and hinted_bytes(image.buffer) > machine.cache_bytes
    if not samples:  # with a batch of one, blocks keep each tile on one core; merged samples have no axis of their own
        return image.buffer.shape[0] == 1 and 2 * count >= FEWEST_TILES * machine.threads
    largest = max(map(hinted_bytes, (image.buffer, matmul.writes[0].buffer)))
    return largest > CACHES_WORTH_BLOCKING * machine.cache_bytes * hinted_trip_count(samples)


def _upstream(buffer: Buffer, users: Users) -> list[Nest]:
    """The transforms that lead to a buffer, as far back as each has only one reader."""
    if len(users[buffer]) != 2 or not isinstance(writer := users[buffer][0], TransformNest):
        return []
    if writer.writes[0].buffer is not buffer or any(x.buffer is not buffer for x in writer.writes):
        return []
    sources = {access.buffer for access in writer.reads}
    return [*(_upstream(sources.pop(), users) if len(sources) == 1 else []), writer]


def _only_reader(writer: Nest, users: Users) -> Nest | None:
    buffers = {access.buffer for access in writer.writes}
    found = users[writer.writes[0].buffer]
    is_private = len(buffers) == 1 and writer.writes[0].buffer.kind == "temporary" and len(found) == 2
    return found[1] if is_private and isinstance(found[1], Nest) else None


def _by_tiles(nest: Nest, tiles: Buffer) -> Nest | None:
    """A nest over the pixels that reads `tiles`, as one over the tiles and their pixels. They must cover it exactly."""
    if not can_be_blocked(nest) or nest.inner_loops:
        return None
    access = next(each for each in nest.reads if each.buffer is tiles)
    position = next((x for x in access.index if any(isinstance(atom, Quotient) for atom in leaves(x))), 0)
    widths = {as_loop(atom.parts[0]): atom.parts[1] for atom in leaves(position) if isinstance(atom, Quotient)}
    cut = [loop for loop in nest.loops if loop in widths]
    if not cut or any(varies(loop.extent) or loop.extent % widths[loop] != 0 for loop in cut):
        return None
    tile = Loop(product(loop.extent // widths[loop] for loop in cut))
    inside, offsets = open_loops(tuple(widths[loop] for loop in cut))
    values: dict[Loop, Size] = {}
    rest: Size = tile.index
    for loop, offset in reversed(list(zip(cut, offsets, strict=True))):
        count = loop.extent // widths[loop]
        values[loop], rest = rest % count * widths[loop] + offset, rest // count
    new = replace(nest.substituted(values), loops=(*(x for x in nest.loops if x not in cut), tile, *inside))
    return new if all(tile.index in each.index for each in new.reads if each.buffer is tiles) else None
