"""Spells a tiled product: a pipeline of copies into shared memory, the warps' products, and the epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.index import Size, bounds, ceiling, product
from ...ir.loops import Nest, loads
from ...kernels.names import intrinsic_name
from ...kernels.printer import LONGEST_FLOAT32_SUM, Printed
from ..hardware import WARP
from ..schedule.grouping import Phase
from ..schedule.tiling import BlockTiling, Side
from .printer import CudaPrinter

TILES_PER_RUN = LONGEST_FLOAT32_SUM  # a tile is summed from zero, and so is one term of its run
LOADS_AHEAD = 8  # elements whose epilogue's loads a thread starts before it stores any


def emit_product(printer: CudaPrinter, phase: Phase) -> Size:
    """Returns the number of blocks."""
    tiling, dtype = phase.schedule, phase.nest.reductions[0].dtype
    assert isinstance(tiling, BlockTiling)
    left, right, depth, stages = tiling.left, tiling.right, tiling.depth, tiling.stages
    outer = [*filter(None, [phase.part]), *tiling.batch]
    down, across = (ceiling(product(loop.extent for loop in side.loops), side.length) for side in (left, right))
    blocks = product(loop.extent for loop in outer) * down * across
    block = printer.counter("block", "block_number()", max(bounds(blocks)[1], 1))
    rest, column = printer.divided(block, across, "column")
    rest, row = printer.divided(rest, down, "row") if outer else (0, rest)
    printer.unravel(rest, outer)
    firsts = row * left.length, column * right.length
    rest, warp_column = printer.divided(printer.thread // WARP, right.warps, "warp_column")
    layer, warp_row = printer.divided(rest, left.warps, "warp_row")
    corners = warp_row * left.warp_length, warp_column * right.warp_length

    starts, stage = (0, left.room(depth)), left.room(depth) + right.room(depth)
    sum_strides = (1, left.length + 4) if tiling.writes_along_rows else (right.length + 8, 1)
    layer_room = max(left.length * sum_strides[0], right.length * sum_strides[1])
    room = printer.shared(dtype, max(stages * stage, tiling.layers * layer_room))
    all_steps = ceiling(product(loop.extent for loop in tiling.inner_loops), depth * tiling.parts)
    with _runs(printer, tiling, dtype, all_steps, room, (layer_room, *sum_strides)) as (done, steps):
        sums = printer.assign("sums", f"zero_sums({intrinsic_name(dtype)}, {left.warp_length}, {right.warp_length})")
        with printer.repeated(steps + stages - 1, "tile") as step:
            printer.line(f"await_copies({stages - 2})")
            printer.line("barrier()")
            with printer.block(f"if {printer.size(step)} < {printer.size(steps)}"):
                deepest = ((phase.part.index * all_steps if phase.part else 0) + done + step) * depth
                for side, first, start in zip((left, right), firsts, starts, strict=True):
                    _fetch(printer, tiling, side, first, deepest, printer.at(room, step % stages * stage + start))
            printer.line("close_copies()")
            with printer.block(f"if {stages - 2} < {printer.size(step)}"):
                share, operands = depth // tiling.layers, []
                for side, corner, start in zip((left, right), corners, starts, strict=True):
                    along, deep = side.strides(depth)
                    place = (step + 1) % stages * stage + start + corner * along + layer * share * deep
                    operands.append(f"{printer.at(room, place)}, {along}, {deep}")
                word = "add_tf32_product" if tiling.precision == "tf32" else "add_product"
                printer.line(f"{word}({sums}, {', '.join(operands)}, {share})")
        printer.line("barrier()")
        place = layer * layer_room + corners[0] * sum_strides[0] + corners[1] * sum_strides[1]
        printer.line(f"spill_sums({sums}, {printer.at(room, place)}, {sum_strides[0]}, {sum_strides[1]})")
        printer.line("barrier()")
    _epilogue(printer, phase.nest, tiling, firsts, room, (layer_room, *sum_strides))
    return blocks


@contextmanager
def _runs(
    printer: CudaPrinter, tiling: BlockTiling, dtype: str, steps: Size, room: str, strides: tuple[int, int, int]
) -> Iterator[tuple[Size, Size]]:
    """Cuts a long float32 sum into runs of tiles. Gives how many steps come before a run, and how many it has.

    Each run starts from zero and leaves its sums in `room`. They are added up in float64, and the total is left there.
    """
    if dtype != "float32" or bounds(steps)[1] <= TILES_PER_RUN:
        yield 0, steps
        return
    rows, columns = tiling.left.length, tiling.right.length
    runs, cells = steps // TILES_PER_RUN + 1, tiling.layers * rows * columns // tiling.threads
    reductions = printer.assign("totals", f"scratch({intrinsic_name('float64')}, {cells})")
    # A single run needs no totals. Since this count is open, they also stay out of the registers that the tiles need.
    turns = printer.counter("cells", f"minimum({printer.size((runs - 1) * cells)}, {cells})", cells + 1)
    with printer.repeated(runs, "run") as run:
        done = run * TILES_PER_RUN
        yield (
            done,
            printer.counter("steps", f"minimum({printer.size(steps - done)}, {TILES_PER_RUN})", TILES_PER_RUN + 1),
        )
        with printer.repeated(turns, "cell") as cell:
            line, column = printer.divided(cell * tiling.threads + printer.thread, columns, "place")
            layer, row = printer.divided(line, rows, "line")
            place, own = (
                printer.at(room, layer * strides[0] + row * strides[1] + column * strides[2]),
                printer.at(reductions, cell),
            )
            total = printer.assign("total", f"read({own}, 0 < {printer.size(run)}) + float64(read({place}))")
            printer.line(f"write({own}, {total})")
            printer.line(f"write({place}, float32({total}))")
        printer.line("barrier()")


def _fetch(printer: CudaPrinter, tiling: BlockTiling, side: Side, first: Size, deepest: Size, target: str) -> None:
    """Start to copy one tile. What lies beyond the operand becomes 0."""
    slow, fast = (side.length, tiling.depth) if side.along_depth else (tiling.depth, side.length)
    along, deep = side.strides(tiling.depth)
    with printer.repeated(slow * fast // (side.width * tiling.threads), "piece", unrolled=True) as piece:
        line, place = _spread(printer, piece, tiling.threads, fast // side.width)
        position, level = (line, place * side.width) if side.along_depth else (place * side.width, line)
        printer.unravel(first + position, side.loops)
        printer.unravel(deepest + level, tiling.inner_loops, "k")
        places = f"{printer.at(target, position * along + level * deep)}, {printer.address(side.access)}"
        printer.line(f"copy_ahead({places}, {side.width}{printer.masking})")


def _spread(printer: CudaPrinter, turn: Size, threads: int, length: int) -> tuple[Size, Size]:
    """A thread's line and its place in that, when the block covers lines of `length`, turn after turn."""
    if length > threads:
        line, stretch = printer.divided(turn, length // threads, "stretch")
        return line, stretch * threads + printer.thread
    line, place = printer.divided(printer.thread, length, "place")
    return turn * (threads // length) + line, place


def _epilogue(
    printer: CudaPrinter,
    nest: Nest,
    tiling: BlockTiling,
    firsts: tuple[Size, Size],
    room: str,
    strides: tuple[int, int, int],
) -> None:
    left, right, [total] = tiling.left, tiling.right, nest.reductions
    turns = -(-left.length * right.length // tiling.threads)
    ahead = min(turns, LOADS_AHEAD)
    early = [access for access in dict.fromkeys(loads(nest.epilogue)) if access not in printer.known]
    held = {
        access: printer.assign("held", f"scratch({intrinsic_name(access.buffer.dtype)}, {ahead})") for access in early
    }
    printer.below(printer.thread, left.length * right.length)

    def locate(turn: Size) -> Size:
        line, place = _spread(printer, turn, tiling.threads, (left if tiling.writes_along_rows else right).length)
        row, column = (place, line) if tiling.writes_along_rows else (line, place)
        printer.unravel(firsts[0] + row, left.loops)
        printer.unravel(firsts[1] + column, right.loops)
        return row * strides[1] + column * strides[2]

    with printer.repeated(turns // ahead, "round") as current:
        if held:
            with printer.repeated(ahead, "item", unrolled=True) as item:
                locate(current * ahead + item)
                for access, name in held.items():
                    printer.line(f"write({printer.at(name, item)}, {printer.load(access).text})")
        with printer.repeated(ahead, "item", unrolled=True) as item:
            place = locate(current * ahead + item)
            for access, name in held.items():
                printer.known[access] = Printed(printer.assign("x", f"read({printer.at(name, item)})"))
            layers = (printer.at(room, place + layer * strides[0]) for layer in range(tiling.layers))
            text = " + ".join(f"read({layer}{printer.masking})" for layer in layers)
            printer.known[total] = Printed(printer.assign("total", text))
            printer.statements(nest.epilogue, nest.stores)
