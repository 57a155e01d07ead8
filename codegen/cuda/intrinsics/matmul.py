"""Intrinsics by which a warp multiplies tiles that lie in shared memory.

Sums are kept in fragments of 16 x 8. In each, the thread numbered 4 * group + member holds the rows `group` and
`group + 8` of the columns `2 * member` and `2 * member + 1`, as the instruction `mma.m16n8k8` has it.

Tensor cores read 11 bits of a float32. So each operand is split into a high part and the rest, and three matmuls make
up for that. Tensor cores also round sums towards zero, so the main matmul's result is accumulated outside them after
each tile. Plain TF32 does neither. Plain multiply-adds also sum each tile from zero, which keeps a long sum accurate.

For bfloat16, the tiles hold float32 all the same, and each thread rounds and packs what it loads. No pass over memory
narrows an operand.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from llvmlite import ir

from ...kernels.intrinsics import memory as plain
from ...kernels.maths.floats import magnitude
from ...kernels.types import POINTER, KernelType, Pointer, Site, TypedValue, intrinsic, memory_type, nothing
from ...llvm.builder import FLOAT, INT32, WORD, Value, call_named
from ..hardware import TF32_BITS, TF32_ROUNDING, WARP
from .threads import special

Element = tuple[int, int]  # a row and a column, counted from the thread's first
Registers = dict[int, list[Value]]  # an operand's fragments, by their first row or column
HIGH, REST = 0, 1  # the parts of an operand


class Sums(KernelType):
    """A thread's share of a warp's accumulators, and a small correction term for each."""

    def __init__(self, dtype: str, rows: int, columns: int) -> None:
        super().__init__(f"{rows} x {columns} sums of {dtype}", POINTER, dtype)
        self.rows, self.columns = rows, columns

    def fragments(self) -> Iterator[list[Element]]:
        for row, column in itertools.product(range(0, self.rows, 16), range(0, self.columns, 8)):
            yield [(row + down, column + across) for down in (0, 8) for across in (0, 1)]

    @property
    def elements(self) -> list[Element]:
        return [element for fragment in self.fragments() for element in fragment]


def _sums_type(dtype: TypedValue, rows: TypedValue, columns: TypedValue) -> Sums:
    return Sums(dtype.dtype, rows.number, columns.number)


@intrinsic(_sums_type)
def zero_sums(site: Site, *arguments: TypedValue) -> TypedValue:
    kind = _sums_type(*arguments)
    storage = ir.ArrayType(memory_type(kind.dtype), 2 * len(kind.elements))
    sums = TypedValue(kind, site.stack(storage))
    site.put(sums.raw, storage(None))
    return sums


@intrinsic(nothing)
def add_matmul_fma(site: Site, sums: TypedValue, *arguments: TypedValue) -> None:
    """`add_matmul_fma(sums, left, row_stride, depth_stride, right, column_stride, depth_stride, depth)`."""
    totals, _ = _load_sums(site, sums)
    (left, right, depth), (group, member) = _operands(site, arguments), _position_in_warp(site)
    tile = {element: total.like(0) for element, total in totals.items()}
    for level in range(depth):
        rows = {row: left.at(group, row, 0, level) for row in sorted({row for row, _ in totals})}
        columns = {column: right.at(member * 2, column, 0, level) for column in sorted({x for _, x in totals})}
        tile = {(r, c): rows[r].intrinsic("fma", columns[c], partial) for (r, c), partial in tile.items()}
    _store_sums(site, sums, (total + tile[element] for element, total in totals.items()))


@intrinsic(nothing)
def add_matmul_tf32x3(site: Site, sums: TypedValue, *arguments: TypedValue) -> None:
    """As `add_matmul_fma`, on tensor cores."""
    totals, corrections = _load_sums(site, sums)
    tile = {element: total.like(0) for element, total in totals.items()}
    matmuls = (corrections, REST, HIGH), (tile, HIGH, HIGH), (corrections, HIGH, REST)
    _on_tensor_cores(site, sums.kind, *_operands(site, arguments), matmuls)
    _store_sums(site, sums, [*(total + tile[element] for element, total in totals.items()), *corrections.values()])


@intrinsic(nothing)
def add_matmul_tf32(site: Site, sums: TypedValue, *arguments: TypedValue) -> None:
    """As `add_matmul_tf32x3`, with the high parts alone."""
    totals, _ = _load_sums(site, sums)
    _on_tensor_cores(site, sums.kind, *_operands(site, arguments), [(totals, HIGH, HIGH)])
    _store_sums(site, sums, totals.values())


@intrinsic(nothing)
def add_matmul_bf16(site: Site, sums: TypedValue, *arguments: TypedValue) -> None:
    """As `add_matmul_tf32`, with operands rounded to bfloat16, 16 terms at a time."""
    totals, _ = _load_sums(site, sums)
    (left, right, depth), (group, member) = _operands(site, arguments), _position_in_warp(site)

    def pair(tile: _Tile, line: int, level: int) -> Value:
        # Any two terms can share a register if both operands agree. These are the loads of TF32, which miss no bank.
        low, high = (tile.at(group, line, member, level + deeper).raw for deeper in (0, 4))
        kind = ir.FunctionType(INT32, [FLOAT, FLOAT])
        return Value(
            site.builder, site.builder.asm(kind, "cvt.rn.bf16x2.f32 $0, $1, $2;", "=r,f,f", [high, low], False)
        )

    for level in range(0, depth, 16):
        rows = {
            row: [pair(left, row + down, level + deeper) for deeper in (0, 8) for down in (0, 8)]
            for row in range(0, sums.kind.rows, 16)
        }
        columns = {
            column: [pair(right, column, level + deeper) for deeper in (0, 8)]
            for column in range(0, sums.kind.columns, 8)
        }
        _multiply_fragments(site, "m16n8k16.row.col.bf16", sums.kind, rows, columns, totals)
    _store_sums(site, sums, totals.values())


@intrinsic(nothing)
def spill_sums(site: Site, sums: TypedValue, *target: TypedValue) -> None:
    """`spill_sums(sums, target, row_stride, column_stride)`."""
    tile, (group, member), (totals, corrections) = _Tile(site, *target), _position_in_warp(site), _load_sums(site, sums)
    for element, total in totals.items():
        # The rest of an infinite operand is NaN, and the main matmul alone is then right.
        value = (magnitude(total) < math.inf).select(total + corrections[element], total)
        site.put(tile.address(group, element[0], member * 2, element[1]).raw, value.raw)


class _Tile:
    """A matrix in shared memory. Positions come as the thread's own part and a constant, which folds into a load."""

    def __init__(self, site: Site, start: TypedValue, along: TypedValue, deep: TypedValue) -> None:
        self._site, self._start, self._along, self._deep = site, start, along.number, deep.number

    def address(self, own_line: Value, line: int, own_level: Value | int, level: int) -> TypedValue:
        own = self._site.moved(self._start, own_line * self._along + own_level * self._deep)
        return self._site.moved(own, line * self._along + level * self._deep)

    def at(self, own_line: Value, line: int, own_level: Value | int, level: int) -> Value:
        return plain.load(self._site, self.address(own_line, line, own_level, level))


def _operands(site: Site, arguments: Sequence[TypedValue]) -> tuple[_Tile, _Tile, int]:
    return _Tile(site, *arguments[:3]), _Tile(site, *arguments[3:6]), arguments[6].number


def _position_in_warp(site: Site) -> tuple[Value, Value]:
    lane = special(site, "tid.x").convert("zext", WORD) & (WARP - 1)
    return lane >> 2, lane & 3


def _load_sums(site: Site, sums: TypedValue) -> tuple[dict[Element, Value], dict[Element, Value]]:
    elements, start = sums.kind.elements, TypedValue(Pointer(sums.dtype), sums.raw)
    values = [plain.load(site, site.moved(start, number)) for number in range(2 * len(elements))]
    return dict(zip(elements, values, strict=False)), dict(zip(elements, values[len(elements) :], strict=True))


def _store_sums(site: Site, sums: TypedValue, values: Iterable[Value]) -> None:
    for number, value in enumerate(values):
        site.put(site.moved(sums, number).raw, value.raw)


def _on_tensor_cores(
    site: Site,
    kind: Sums,
    left: _Tile,
    right: _Tile,
    depth: int,
    matmuls: Sequence[tuple[dict[Element, Value], int, int]],
) -> None:
    """Each of `matmuls` holds the accumulators, and says which part of each operand is multiplied into them."""
    group, member = _position_in_warp(site)
    for level in range(0, depth, 8):
        rows = {
            row: _split([left.at(group, row + down, member, level + deeper) for deeper in (0, 4) for down in (0, 8)])
            for row in range(0, kind.rows, 16)
        }
        columns = {
            column: _split([right.at(group, column, member, level + deeper) for deeper in (0, 4)])
            for column in range(0, kind.columns, 8)
        }
        for sums, first, second in matmuls:
            parts = {row: x[first] for row, x in rows.items()}, {column: x[second] for column, x in columns.items()}
            _multiply_fragments(site, "m16n8k8.row.col.tf32", kind, *parts, sums)


def _split(values: list[Value]) -> tuple[list[Value], list[Value]]:
    """The bits of each value rounded to TF32, and those of the rest."""
    grown = (
        Value(x.builder, call_named(x.builder, "llvm.nvvm.fma.rz.f", FLOAT, [x.raw, FLOAT(TF32_ROUNDING), x.raw]))
        for x in values
    )
    highs = [value.convert("bitcast", INT32) & TF32_BITS for value in grown]
    rests = (value - high.convert("bitcast", FLOAT) for value, high in zip(values, highs, strict=True))
    return highs, [rest.convert("bitcast", INT32) for rest in rests]


def _multiply_fragments(
    site: Site, form: str, kind: Sums, rows: Registers, columns: Registers, sums: dict[Element, Value]
) -> None:
    """One `mma` instruction for each fragment of the sums."""
    for elements in kind.fragments():
        operands = [*rows[elements[0][0]], *columns[elements[0][1]], *(sums[element] for element in elements)]
        result_type = ir.LiteralStructType([FLOAT] * 4)
        new = call_named(site.builder, f"llvm.nvvm.mma.{form}", result_type, [each.raw for each in operands])
        for number, element in enumerate(elements):
            sums[element] = Value(site.builder, site.builder.extract_value(new, number))
