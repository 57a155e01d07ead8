"""Intrinsics for blocks of vectors: the register tile of a matmul, and the transposition of a square.

Both read strips: runs of memory that start at a pointer plus one lane each of a vector of offsets.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ....runtime.values.dtypes import itemsize_of
from ...llvm.builder import Value
from ..maths import cast
from ..types import Site, Tile, TypedValue, intrinsic, memory_type, nothing, with_lanes
from .arithmetic import fused
from .memory import read, to_memory


def _tile_type(dtype: TypedValue, rows: TypedValue, vectors: TypedValue, lanes: TypedValue) -> Tile:
    return Tile(dtype.dtype, rows.number, vectors.number, lanes.number)


@intrinsic(_tile_type)
def zero_tile(site: Site, *arguments: TypedValue) -> TypedValue:
    kind = _tile_type(*arguments)
    # Left to itself, LLVM keeps the epilogue's constants in registers and moves accumulators to the stack.
    if prefix := site.target.isa.architecture.register_prefix:
        clobbers = ",".join(f"~{{{prefix}{number}}}" for number in range(site.target.isa.registers))
        site.builder.asm(ir.FunctionType(ir.VoidType(), []), "", clobbers, [], side_effect=True)
    register = with_lanes(memory_type(kind.dtype), kind.lanes)
    tile = TypedValue(kind, site.stack(ir.ArrayType(register, kind.rows * kind.vectors)))
    for number in range(kind.rows * kind.vectors):
        _write(site, site.moved(tile, number * kind.lanes), register(None))
    return tile


@intrinsic(nothing)
def spill(site: Site, tile: TypedValue, pointer: TypedValue) -> None:
    """Copy a tile to memory, row after row."""
    for offset in _offsets(tile.kind):
        _write(site, site.moved(pointer, offset), read(site, site.moved(tile, offset), tile.lanes).raw)


@intrinsic(nothing)
def add_spilled(site: Site, tile: TypedValue, pointer: TypedValue) -> None:
    """Add a tile that `spill` wrote."""
    for offset in _offsets(tile.kind):
        new, old = (read(site, site.moved(each, offset), tile.lanes) for each in (tile, pointer))
        _write(site, site.moved(tile, offset), (new + old).raw)


@intrinsic(nothing)
def add_outer(
    site: Site,
    tile: TypedValue,
    narrow: TypedValue,
    row_offsets: TypedValue,
    rows: TypedValue,
    wide: TypedValue,
    vector_offsets: TypedValue,
    vectors: TypedValue,
) -> None:
    """tile[r, v] += narrow[row_offsets[r]] * wide[vector_offsets[v]], for the first `rows` and `vectors`.

    Operands that are narrower than the tile are widened as they are loaded.
    """
    kind = tile.kind

    def widened(strip: TypedValue, lanes: int) -> Value:
        return cast(read(site, strip, lanes), strip.dtype, kind.dtype)

    columns = [widened(strip, kind.lanes) for strip in _strips(site, wide, vector_offsets, kind.vectors, vectors)]
    with _leading(site, rows, kind.rows) as numbers:
        for row in numbers:
            strip = site.moved(narrow, site.lane(site.value(row_offsets), row))
            factor = site.splat(widened(strip, 1), kind.lanes)
            for number, column in enumerate(columns):
                pointer = site.moved(tile, (row * kind.vectors + number) * kind.lanes)
                _write(site, pointer, fused(site, factor, column, read(site, pointer, kind.lanes)).raw)


@intrinsic(nothing)
def transpose(
    site: Site,
    target: TypedValue,
    target_offsets: TypedValue,
    target_strips: TypedValue,
    source: TypedValue,
    source_offsets: TypedValue,
    source_strips: TypedValue,
    count: TypedValue | None = None,
) -> None:
    """Lane i of source strip j becomes lane j of target strip i. Target strips are written whole."""
    lanes = target_offsets.lanes
    square = [read(site, strip, lanes, count) for strip in _strips(site, source, source_offsets, lanes, source_strips)]
    half = lanes // 2
    zips = [[start + step // 2 + step % 2 * lanes for step in range(lanes)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [site.shuffle(square[row], square[row + half], indices) for row in range(half) for indices in zips]
    with _leading(site, target_strips, lanes) as numbers:
        for row in numbers:
            _write(
                site,
                site.moved(target, site.lane(site.value(target_offsets), row)),
                to_memory(square[row], target.dtype),
            )


def _strips(site: Site, pointer: TypedValue, offsets: TypedValue, number: int, valid: TypedValue) -> list[TypedValue]:
    """Where each strip starts. Those beyond the valid ones repeat the first, so as to stay inside the array."""
    starts: list[Value] = [site.lane(site.value(offsets), each) for each in range(number)]
    if valid.literal != number:
        starts = [(site.value(valid) > each).select(start, starts[0]) for each, start in enumerate(starts)]
    return [site.moved(pointer, start) for start in starts]


@contextmanager
def _leading(site: Site, count: TypedValue, most: int) -> Iterator[Iterator[int]]:
    """An unrolled loop over the first `count` of `most` numbers. It has at least one iteration."""
    if count.literal is not None:
        yield iter(range(count.literal))
        return
    builder = site.builder
    done = builder.append_basic_block()

    def numbers() -> Iterator[int]:
        yield 0
        for number in range(1, most):
            more = builder.append_basic_block()
            builder.cbranch((site.value(count) > number).raw, more, done)
            builder.position_at_end(more)
            yield number

    yield numbers()
    builder.branch(done)
    builder.position_at_end(done)


def _offsets(kind: Tile) -> range:
    """Where each of a tile's vectors starts."""
    return range(0, kind.rows * kind.vectors * kind.lanes, kind.lanes)


def _write(site: Site, pointer: TypedValue, raw: Any) -> None:
    site.put(pointer.raw, raw, itemsize_of(pointer.dtype))
