"""Intrinsics for blocks of vectors: the register tile of a matmul, and the transposition of a square.

Both read strips: runs of memory that start at a pointer plus one lane each of a vector of offsets.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from ....runtime.values.dtypes import itemsize_of
from ...llvm.builder import INT32, Value, call_named
from ..dot_products import DotProduct, microkernel
from ..maths import cast
from ..types import Site, Tile, TypedValue, intrinsic, memory_type, nothing, with_lanes
from .arithmetic import fused
from .memory import read, to_memory

TOP_BITS = 0x80808080 - 2**32  # of the four bytes in a lane


class _BFloatType(ir.Type):  # type: ignore[misc]
    """llvmlite lacks LLVM's `bfloat`."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloatType()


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
    for strip, accumulators in _rows(site, tile, narrow, row_offsets, rows):
        factor = site.splat(widened(strip, 1), kind.lanes)
        for pointer, column in zip(accumulators, columns, strict=True):
            _write(site, pointer, fused(site, factor, column, read(site, pointer, kind.lanes)).raw)


@intrinsic(nothing)
def add_dot_products(
    site: Site,
    tile: TypedValue,
    narrow: TypedValue,
    row_offsets: TypedValue,
    rows: TypedValue,
    wide: TypedValue,
    vector_offsets: TypedValue,
    vectors: TypedValue,
    count: TypedValue | None = None,
) -> None:
    """`add_outer` for a group of iterations, whose elements are adjacent in both operands, or for its first `count`."""
    kind, builder = tile.kind, site.builder
    found = microkernel(site.target.isa, narrow.dtype, wide.dtype, kind.dtype)
    assert found is not None
    instruction, position, group = found.instruction, found.broadcast_position, found.instruction.group

    def vector(strip: TypedValue) -> Value:
        elements = cast(read(site, strip, kind.lanes * group), strip.dtype, instruction.operands[1 - position])
        if count:  # padding may hold NaN
            mask = site.mask(count, group)
            elements = site.shuffle(mask, mask, list(range(group)) * kind.lanes).select(elements, 0)
        return Value(builder, builder.bitcast(elements.raw, with_lanes(INT32, kind.lanes)))

    columns = [vector(strip) for strip in _strips(site, wide, vector_offsets, kind.vectors, vectors)]
    for strip, accumulators in _rows(site, tile, narrow, row_offsets, rows):
        elements = cast(read(site, strip, group, count), strip.dtype, instruction.operands[position])
        factor = site.splat(Value(builder, builder.bitcast(elements.raw, INT32)), kind.lanes)
        factor = factor ^ TOP_BITS if found.flips else factor
        for pointer, column in zip(accumulators, columns, strict=True):
            pair = (column, factor) if position else (factor, column)
            _write(site, pointer, dot_product(instruction, read(site, pointer, kind.lanes), *pair).raw)


def dot_product(instruction: DotProduct, total: Value, *operands: Value) -> Value:
    """The instruction itself, on operands that come as 32-bit lanes."""
    builder, dtype = total.builder, instruction.operands[0]
    element = _BFLOAT if dtype == "bfloat16" else memory_type(dtype)
    kind = operands[0].type if instruction.takes_lanes else with_lanes(element, total.type.count * instruction.group)
    arguments = [total.raw] * instruction.accumulates + [builder.bitcast(each.raw, kind) for each in operands]
    result = Value(builder, call_named(builder, f"llvm.{instruction.intrinsic}", total.type, arguments))
    return result if instruction.accumulates else total + result


@intrinsic(nothing)
def subtract_row(site: Site, tile: TypedValue, row: TypedValue) -> None:
    """Subtract a tile of one row from each row of `tile`."""
    for offset in _offsets(tile.kind):
        pointer, other = site.moved(tile, offset), site.moved(row, offset % (row.kind.vectors * row.lanes))
        _write(site, pointer, (read(site, pointer, tile.lanes) - read(site, other, tile.lanes)).raw)


def _rows(
    site: Site, tile: TypedValue, operand: TypedValue, offsets: TypedValue, count: TypedValue
) -> Iterator[tuple[TypedValue, list[TypedValue]]]:
    """For each of a tile's first `count` rows, where its element of the broadcast operand and its accumulators are."""
    kind = tile.kind
    with _leading(site, count, kind.rows) as numbers:
        for row in numbers:
            accumulators = [site.moved(tile, (row * kind.vectors + each) * kind.lanes) for each in range(kind.vectors)]
            yield site.moved(operand, site.lane(site.value(offsets), row)), accumulators


@intrinsic(nothing)
def interleave(
    site: Site,
    target: TypedValue,
    source: TypedValue,
    offsets: TypedValue,
    strips: TypedValue,
    lanes: TypedValue,
    count: TypedValue | None = None,
) -> None:
    """Write lane 0 of each strip, then lane 1 of each, and so on."""
    parts = [read(site, strip, lanes.number, count) for strip in _strips(site, source, offsets, offsets.lanes, strips)]
    while len(parts) > 1:
        half, length = len(parts) // 2, parts[0].type.count
        parts = [site.shuffle(parts[each], parts[each + half], _zipped(0, length, 2 * length)) for each in range(half)]
    _write(site, target, parts[0].raw)


def _zipped(start: int, lanes: int, length: int) -> list[int]:
    """The shuffle that takes lanes from two vectors in turn."""
    return [start + step // 2 + step % 2 * lanes for step in range(length)]


@intrinsic(nothing)
def transpose(
    site: Site,
    target: TypedValue,
    target_offsets: TypedValue,
    target_strips: TypedValue,
    source: TypedValue,
    source_offsets: TypedValue,
    source_strips: TypedValue,
    group: TypedValue,
    count: TypedValue | None = None,
) -> None:
    """Lane i of source strip j becomes lane j of target strip i. Target strips are written whole.

    A lane is a `group` of elements, whereas `count` counts elements.
    """
    lanes = target_offsets.lanes
    strips = _strips(site, source, source_offsets, lanes, source_strips)
    square = [read(site, strip, lanes * group.number, count) for strip in strips]
    if group.number > 1:
        kind = with_lanes(ir.IntType(8 * group.number * itemsize_of(source.dtype)), lanes)
        square = [Value(site.builder, site.builder.bitcast(each.raw, kind)) for each in square]
    half = lanes // 2
    zips = [_zipped(start, lanes, lanes) for start in (0, half)]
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
