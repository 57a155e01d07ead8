"""Prints a tiled matmul: a pipeline of copies into shared memory, the warps' matmuls, and the epilogue."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.index import Size, bounds, ceiling, product
from ...ir.loops import Nest, loads
from ...kernels.names import intrinsic_name
from ...kernels.printer import LONGEST_FLOAT32_SUM, Printed
from ..hardware import WARP
from ..schedule.groups import Phase
from ..schedule.tiling import BlockTiling, Side
from .printer import CudaPrinter

TILES_PER_RUN = LONGEST_FLOAT32_SUM  # a tile is summed from zero, and so is one term of its run
LOADS_AHEAD = 8  # elements whose epilogue's loads a thread starts before it stores any


def emit_matmul(printer: CudaPrinter, phase: Phase) -> Size:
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

    starts, stage, strides = (0, left.shared_elements(depth)), tiling.stage_elements, tiling.sum_strides
    shared = printer.shared(dtype, tiling.shared_elements)
    all_steps = ceiling(product(loop.extent for loop in tiling.inner_loops), depth * tiling.parts)
    with _runs(printer, tiling, dtype, all_steps, shared) as (done, steps):
        sums = printer.assign("sums", f"zero_sums({intrinsic_name(dtype)}, {left.warp_length}, {right.warp_length})")
        with printer.repeated(steps + stages - 1, "tile") as step:
            printer.line(f"await_copies({stages - 2})")
            printer.line("barrier()")
            with printer.block(f"if {printer.size(step)} < {printer.size(steps)}"):
                deepest = ((phase.part.index * all_steps if phase.part else 0) + done + step) * depth
                for side, first, start in zip((left, right), firsts, starts, strict=True):
                    _fetch(printer, tiling, side, first, deepest, printer.at(shared, step % stages * stage + start))
            printer.line("close_copies()")
            with printer.block(f"if {stages - 2} < {printer.size(step)}"):
                share, operands = depth // tiling.layers, []
                for side, corner, start in zip((left, right), corners, starts, strict=True):
                    along, deep = side.strides(depth)
                    offset = (step + 1) % stages * stage + start + corner * along + layer * share * deep
                    operands.append(f"{printer.at(shared, offset)}, {along}, {deep}")
                printer.line(f"add_matmul_{tiling.method}({sums}, {', '.join(operands)}, {share})")
        printer.line("barrier()")
        offset = layer * strides[0] + corners[0] * strides[1] + corners[1] * strides[2]
        printer.line(f"spill_sums({sums}, {printer.at(shared, offset)}, {strides[1]}, {strides[2]})")
        printer.line("barrier()")
    _epilogue(printer, phase.nest, tiling, firsts, shared)
    return blocks


@contextmanager
def _runs(
    printer: CudaPrinter, tiling: BlockTiling, dtype: str, steps: Size, shared: str
) -> Iterator[tuple[Size, Size]]:
    """Cuts a long float32 sum into runs of tiles. Gives how many steps come before a run, and how many it has.

    Each run starts from zero and leaves its sums in `shared`. Their total, taken in float64, is left there too.
    """
    if dtype != "float32" or bounds(steps)[1] <= TILES_PER_RUN:
        yield 0, steps
        return
    rows, columns, strides = tiling.left.length, tiling.right.length, tiling.sum_strides
    runs, elements = steps // TILES_PER_RUN + 1, tiling.layers * rows * columns // tiling.threads
    reductions = printer.assign("totals", f"scratch({intrinsic_name('float64')}, {elements})")
    # A single run needs no totals. Since this count is open, they also stay out of the registers that the tiles need.
    trip_count = printer.counter(
        "elements", f"minimum({printer.size((runs - 1) * elements)}, {elements})", elements + 1
    )
    with printer.repeated(runs, "run") as run:
        done = run * TILES_PER_RUN
        yield (
            done,
            printer.counter("steps", f"minimum({printer.size(steps - done)}, {TILES_PER_RUN})", TILES_PER_RUN + 1),
        )
        with printer.repeated(trip_count, "element") as element:
            line, column = printer.divided(element * tiling.threads + printer.thread, columns, "offset")
            layer, row = printer.divided(line, rows, "line")
            offset, own = (
                printer.at(shared, layer * strides[0] + row * strides[1] + column * strides[2]),
                printer.at(reductions, element),
            )
            total = printer.assign("total", f"read({own}, 0 < {printer.size(run)}) + float64(read({offset}))")
            printer.line(f"write({own}, {total})")
            printer.line(f"write({offset}, float32({total}))")
        printer.line("barrier()")


def _fetch(printer: CudaPrinter, tiling: BlockTiling, side: Side, first: Size, deepest: Size, target: str) -> None:
    """Start to copy one tile. What lies beyond the operand becomes 0."""
    slow, fast = (side.length, tiling.depth) if side.along_depth else (tiling.depth, side.length)
    along, deep = side.strides(tiling.depth)
    with printer.repeated(slow * fast // (side.width * tiling.threads), "piece", unrolled=True) as piece:
        line, offset = _spread(printer, piece, tiling.threads, fast // side.width)
        position, level = (line, offset * side.width) if side.along_depth else (offset * side.width, line)
        printer.unravel(first + position, side.loops)
        printer.unravel(deepest + level, tiling.inner_loops, "k")
        pointers = f"{printer.at(target, position * along + level * deep)}, {printer.address(side.access)}"
        printer.line(f"copy_ahead({pointers}, {side.width}{printer.masking})")


def _spread(printer: CudaPrinter, iteration: Size, threads: int, length: int) -> tuple[Size, Size]:
    """A thread's line and its offset in that, in an iteration of a block's pass over lines of `length`."""
    if length > threads:
        line, stretch = printer.divided(iteration, length // threads, "stretch")
        return line, stretch * threads + printer.thread
    line, offset = printer.divided(printer.thread, length, "offset")
    return iteration * (threads // length) + line, offset


def _epilogue(printer: CudaPrinter, nest: Nest, tiling: BlockTiling, firsts: tuple[Size, Size], shared: str) -> None:
    left, right, strides, [total] = tiling.left, tiling.right, tiling.sum_strides, nest.reductions
    trip_count = -(-left.length * right.length // tiling.threads)
    ahead = min(trip_count, LOADS_AHEAD)
    early = [access for access in dict.fromkeys(loads(nest.epilogue)) if access not in printer.known]
    held = {
        access: printer.assign("held", f"scratch({intrinsic_name(access.buffer.dtype)}, {ahead})") for access in early
    }
    printer.below(printer.thread, left.length * right.length)

    def locate(iteration: Size) -> Size:
        line, offset = _spread(printer, iteration, tiling.threads, (left if tiling.writes_along_rows else right).length)
        row, column = (offset, line) if tiling.writes_along_rows else (line, offset)
        printer.unravel(firsts[0] + row, left.loops)
        printer.unravel(firsts[1] + column, right.loops)
        return row * strides[1] + column * strides[2]

    with printer.repeated(trip_count // ahead, "round") as current:
        if held:
            with printer.repeated(ahead, "item", unrolled=True) as item:
                locate(current * ahead + item)
                for access, name in held.items():
                    printer.line(f"write({printer.at(name, item)}, {printer.load(access).text})")
        with printer.repeated(ahead, "item", unrolled=True) as item:
            offset = locate(current * ahead + item)
            for access, name in held.items():
                printer.known[access] = Printed(printer.assign("x", f"read({printer.at(name, item)})"))
            layers = (printer.at(shared, offset + layer * strides[0]) for layer in range(tiling.layers))
            text = " + ".join(f"read({layer}{printer.masking})" for layer in layers)
            printer.known[total] = Printed(printer.assign("total", text))
            printer.statements(nest.epilogue, nest.stores)
