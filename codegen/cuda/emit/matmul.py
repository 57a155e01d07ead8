"""Spells a tiled product: a pipeline of copies into shared memory, the warps' products, and the epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.index import Size, bounds, ceiling, product
from ...ir.loops import Nest, loads
from ...kernels.names import word_for
from ...kernels.printer import LONGEST_FLOAT32_SUM, Spelled
from ..hardware import WARP
from ..schedule.grouping import Phase
from ..schedule.tiling import Side, Tiling
from .printer import Writer

TILES_PER_RUN = LONGEST_FLOAT32_SUM  # a tile is summed from zero, and so is one term of its run
LOADS_AHEAD = 8  # elements whose epilogue's loads a thread starts before it stores any


def emit_product(writer: Writer, phase: Phase) -> Size:
    """Returns the number of blocks."""
    tiling, dtype = phase.schedule, phase.nest.totals[0].dtype
    assert isinstance(tiling, Tiling)
    left, right, depth, stages = tiling.left, tiling.right, tiling.depth, tiling.stages
    outer = [*filter(None, [phase.part]), *tiling.batch]
    down, across = (ceiling(product(loop.extent for loop in side.loops), side.length) for side in (left, right))
    blocks = product(loop.extent for loop in outer) * down * across
    block = writer.counter("block", "block_number()", max(bounds(blocks)[1], 1))
    rest, column = writer.divided(block, across, "column")
    rest, row = writer.divided(rest, down, "row") if outer else (0, rest)
    writer.unravel(rest, outer)
    firsts = row * left.length, column * right.length
    rest, warp_column = writer.divided(writer.thread // WARP, right.warps, "warp_column")
    layer, warp_row = writer.divided(rest, left.warps, "warp_row")
    corners = warp_row * left.warp_length, warp_column * right.warp_length

    starts, stage = (0, left.room(depth)), left.room(depth) + right.room(depth)
    sum_strides = (1, left.length + 4) if tiling.writes_along_rows else (right.length + 8, 1)
    layer_room = max(left.length * sum_strides[0], right.length * sum_strides[1])
    room = writer.shared(dtype, max(stages * stage, tiling.layers * layer_room))
    all_steps = ceiling(product(loop.extent for loop in tiling.inner_loops), depth * tiling.parts)
    with _runs(writer, tiling, dtype, all_steps, room, (layer_room, *sum_strides)) as (done, steps):
        sums = writer.assign("sums", f"zero_sums({word_for(dtype)}, {left.warp_length}, {right.warp_length})")
        with writer.repeated(steps + stages - 1, "tile") as step:
            writer.line(f"await_copies({stages - 2})")
            writer.line("barrier()")
            with writer.block(f"if {writer.size(step)} < {writer.size(steps)}"):
                deepest = ((phase.part.index * all_steps if phase.part else 0) + done + step) * depth
                for side, first, start in zip((left, right), firsts, starts, strict=True):
                    _fetch(writer, tiling, side, first, deepest, writer.at(room, step % stages * stage + start))
            writer.line("close_copies()")
            with writer.block(f"if {stages - 2} < {writer.size(step)}"):
                share, operands = depth // tiling.layers, []
                for side, corner, start in zip((left, right), corners, starts, strict=True):
                    along, deep = side.strides(depth)
                    place = (step + 1) % stages * stage + start + corner * along + layer * share * deep
                    operands.append(f"{writer.at(room, place)}, {along}, {deep}")
                word = "add_tf32_product" if tiling.precision == "tf32" else "add_product"
                writer.line(f"{word}({sums}, {', '.join(operands)}, {share})")
        writer.line("barrier()")
        place = layer * layer_room + corners[0] * sum_strides[0] + corners[1] * sum_strides[1]
        writer.line(f"spill_sums({sums}, {writer.at(room, place)}, {sum_strides[0]}, {sum_strides[1]})")
        writer.line("barrier()")
    _epilogue(writer, phase.nest, tiling, firsts, room, (layer_room, *sum_strides))
    return blocks


@contextmanager
def _runs(
    writer: Writer, tiling: Tiling, dtype: str, steps: Size, room: str, strides: tuple[int, int, int]
) -> Iterator[tuple[Size, Size]]:
    """Cuts a long float32 sum into runs of tiles. Gives how many steps come before a run, and how many it has.

    Each run starts from zero and leaves its sums in `room`. They are added up in float64, and the total is left there.
    """
    if dtype != "float32" or bounds(steps)[1] <= TILES_PER_RUN:
        yield 0, steps
        return
    rows, columns = tiling.left.length, tiling.right.length
    runs, cells = steps // TILES_PER_RUN + 1, tiling.layers * rows * columns // tiling.threads
    totals = writer.assign("totals", f"scratch({word_for('float64')}, {cells})")
    # A single run needs no totals. Since this count is open, they also stay out of the registers that the tiles need.
    turns = writer.counter("cells", f"minimum({writer.size((runs - 1) * cells)}, {cells})", cells + 1)
    with writer.repeated(runs, "run") as run:
        done = run * TILES_PER_RUN
        yield done, writer.counter("steps", f"minimum({writer.size(steps - done)}, {TILES_PER_RUN})", TILES_PER_RUN + 1)
        with writer.repeated(turns, "cell") as cell:
            line, column = writer.divided(cell * tiling.threads + writer.thread, columns, "place")
            layer, row = writer.divided(line, rows, "line")
            place, own = (
                writer.at(room, layer * strides[0] + row * strides[1] + column * strides[2]),
                writer.at(totals, cell),
            )
            total = writer.assign("total", f"read({own}, 0 < {writer.size(run)}) + float64(read({place}))")
            writer.line(f"write({own}, {total})")
            writer.line(f"write({place}, float32({total}))")
        writer.line("barrier()")


def _fetch(writer: Writer, tiling: Tiling, side: Side, first: Size, deepest: Size, target: str) -> None:
    """Start to copy one tile. What lies beyond the operand becomes 0."""
    slow, fast = (side.length, tiling.depth) if side.along_depth else (tiling.depth, side.length)
    along, deep = side.strides(tiling.depth)
    with writer.repeated(slow * fast // (side.width * tiling.threads), "piece", unrolled=True) as piece:
        line, place = _spread(writer, piece, tiling.threads, fast // side.width)
        position, level = (line, place * side.width) if side.along_depth else (place * side.width, line)
        writer.unravel(first + position, side.loops)
        writer.unravel(deepest + level, tiling.inner_loops, "k")
        places = f"{writer.at(target, position * along + level * deep)}, {writer.address(side.access)}"
        writer.line(f"copy_ahead({places}, {side.width}{writer.masking})")


def _spread(writer: Writer, turn: Size, threads: int, length: int) -> tuple[Size, Size]:
    """A thread's line and its place in that, when the block covers lines of `length`, turn after turn."""
    if length > threads:
        line, stretch = writer.divided(turn, length // threads, "stretch")
        return line, stretch * threads + writer.thread
    line, place = writer.divided(writer.thread, length, "place")
    return turn * (threads // length) + line, place


def _epilogue(
    writer: Writer, nest: Nest, tiling: Tiling, firsts: tuple[Size, Size], room: str, strides: tuple[int, int, int]
) -> None:
    left, right, [total] = tiling.left, tiling.right, nest.totals
    turns = -(-left.length * right.length // tiling.threads)
    ahead = min(turns, LOADS_AHEAD)
    early = [access for access in dict.fromkeys(loads(nest.epilogue)) if access not in writer.known]
    held = {access: writer.assign("held", f"scratch({word_for(access.buffer.dtype)}, {ahead})") for access in early}
    writer.below(writer.thread, left.length * right.length)

    def locate(turn: Size) -> Size:
        line, place = _spread(writer, turn, tiling.threads, (left if tiling.writes_along_rows else right).length)
        row, column = (place, line) if tiling.writes_along_rows else (line, place)
        writer.unravel(firsts[0] + row, left.loops)
        writer.unravel(firsts[1] + column, right.loops)
        return row * strides[1] + column * strides[2]

    with writer.repeated(turns // ahead, "round") as current:
        if held:
            with writer.repeated(ahead, "item", unrolled=True) as item:
                locate(current * ahead + item)
                for access, name in held.items():
                    writer.line(f"write({writer.at(name, item)}, {writer.load(access).text})")
        with writer.repeated(ahead, "item", unrolled=True) as item:
            place = locate(current * ahead + item)
            for access, name in held.items():
                writer.known[access] = Spelled(writer.assign("x", f"read({writer.at(name, item)})"))
            layers = (writer.at(room, place + layer * strides[0]) for layer in range(tiling.layers))
            text = " + ".join(f"read({layer}{writer.masking})" for layer in layers)
            writer.known[total] = Spelled(writer.assign("total", text))
            writer.statements(nest.epilogue, nest.stores)
