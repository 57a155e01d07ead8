"""Intrinsics that read and write memory. With a `count`, only that many leading lanes touch it; the rest read as 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ....runtime.program import FrameField as Frame
from ....runtime.values.arrays import ALIGNMENT
from ....runtime.values.dtypes import itemsize_of, kind_of
from ...llvm.builder import BYTE, INT32, VOID, WORD, Value, call_named, type_suffix, with_element
from .. import maths
from ..types import POINTER, Pointer, Site, TypedValue, intrinsic, memory_type, nothing, vector, with_lanes


@intrinsic(lambda pointer, lanes=None, count=None: vector(pointer.dtype, lanes.number if lanes else 1))
def load(site: Site, pointer: TypedValue, lanes: TypedValue | None = None, count: TypedValue | None = None) -> Value:
    return read(site, pointer, lanes.number if lanes else 1, count)


def read(site: Site, pointer: TypedValue, lanes: int, count: TypedValue | None = None) -> Value:
    kind, size = with_lanes(memory_type(pointer.dtype), lanes), itemsize_of(pointer.dtype)

    def whole() -> ir.Value:
        return site.builder.load(pointer.raw, typ=kind, align=size)

    def masked() -> ir.Value:
        return _masked_load(site, pointer, site.mask(count, lanes))

    return _from_memory(site, pointer, _either(site, lanes, count, whole, masked))


@intrinsic(lambda pointer, step, lanes, count=None: vector(pointer.dtype, lanes.number))
def load_every(
    site: Site, pointer: TypedValue, step: TypedValue, lanes: TypedValue, count: TypedValue | None = None
) -> Value:
    """A strided load, forwards or backwards, as one load of the span that holds the elements and a shuffle."""
    distance = abs(step.number)
    span = lanes.number << (distance - 1).bit_length()  # LLVM splits only a power of two well
    indices = list(range(0, lanes.number * distance, distance))
    if step.number < 0:
        pointer, indices = site.moved(pointer, 1 - span), [span - 1 - index for index in indices]

    def leading(number: TypedValue) -> ir.Value:
        last = site.splat(((site.value(number) - 1) * distance).convert("trunc", INT32), span)
        ramp = site.ramp(span, INT32)
        loaded = Value(
            site.builder, _masked_load(site, pointer, (ramp if step.number > 0 else span - 1 - ramp) <= last)
        )
        return site.shuffle(loaded, loaded, indices).raw

    picked = _either(site, lanes.number, count, lambda: leading(lanes), lambda: leading(count or lanes))
    return _from_memory(site, pointer, picked)


def _masked_load(site: Site, pointer: TypedValue, mask: Value) -> ir.Value:
    kind = with_element(mask.type, memory_type(pointer.dtype))
    arguments = [pointer.raw, INT32(itemsize_of(pointer.dtype)), mask.raw, kind(None)]
    return call_named(site.builder, f"llvm.masked.load.{type_suffix(kind)}.p0", kind, arguments)


@intrinsic(nothing)
def store(site: Site, pointer: TypedValue, x: TypedValue, count: TypedValue | None = None) -> None:
    raw, size = to_memory(site.value(x), x.dtype), itemsize_of(pointer.dtype)

    def masked() -> ir.Value:
        arguments = [raw, pointer.raw, INT32(size), site.mask(count, x.lanes).raw]
        return call_named(site.builder, f"llvm.masked.store.{type_suffix(raw.type)}.p0", VOID, arguments)

    _either(site, x.lanes, count, lambda: site.put(pointer.raw, raw, size), masked)


@intrinsic(lambda pointer, offsets, count=None: vector(pointer.dtype, offsets.lanes))
def gather(site: Site, pointer: TypedValue, offsets: TypedValue, count: TypedValue | None = None) -> Value:
    lanes = offsets.lanes
    kind = with_lanes(memory_type(pointer.dtype), lanes)
    arguments = [_pointers(site, pointer, offsets), INT32(1), site.mask(count, lanes).raw, kind(None)]
    name = f"llvm.masked.gather.{type_suffix(kind)}.v{lanes}p0"
    return _from_memory(site, pointer, call_named(site.builder, name, kind, arguments))


@intrinsic(nothing)
def scatter(
    site: Site, pointer: TypedValue, offsets: TypedValue, x: TypedValue, count: TypedValue | None = None
) -> None:
    raw = to_memory(site.value(x), x.dtype)
    arguments = [raw, _pointers(site, pointer, offsets), INT32(1), site.mask(count, x.lanes).raw]
    call_named(site.builder, f"llvm.masked.scatter.{type_suffix(raw.type)}.v{x.lanes}p0", VOID, arguments)


@intrinsic(nothing)
def prefetch(site: Site, pointer: TypedValue, elements: TypedValue) -> None:
    for start in range(0, elements.number, ALIGNMENT // itemsize_of(pointer.dtype)):
        for_reading, into_every_cache, data = INT32(0), INT32(3), INT32(1)
        call_named(
            site.builder,
            "llvm.prefetch.p0",
            VOID,
            [site.moved(pointer, start).raw, for_reading, into_every_cache, data],
        )


@intrinsic(lambda dtype, size: Pointer(dtype.dtype))
def scratch(site: Site, dtype: TypedValue, size: TypedValue) -> TypedValue:
    """An array on the stack."""
    return TypedValue(Pointer(dtype.dtype), site.stack(ir.ArrayType(memory_type(dtype.dtype), size.number)))


@intrinsic(lambda index, *_: vector("int64", index.lanes))
def check(
    site: Site,
    index: TypedValue,
    extent: TypedValue,
    number: TypedValue,
    frame: TypedValue,
    count: TypedValue | None = None,
) -> Value:
    """A bounds check, which wraps a negative index. One out of range gives 0, and the frame records the first."""
    builder, lanes = site.builder, index.lanes
    given, length = maths.cast(site.value(index), index.dtype, "int64"), site.value(extent, lanes)
    wrapped = (given < 0).select(given + length, given) if kind_of(index.dtype) == "i" else given
    outside = Value(builder, builder.icmp_unsigned(">=", wrapped.raw, length.raw))
    bits = Value(builder, builder.bitcast((outside & site.mask(count, lanes)).raw, ir.IntType(lanes)))
    with builder.if_then((bits != 0).raw, likely=False):
        fault = builder.bitcast(site.moved(frame, Frame.FAULT.value).raw, WORD.as_pointer())
        with builder.if_then(_note_first(site, fault, WORD(number.number))):
            culprit = site.lane(given, builder.cttz(bits.raw, ir.IntType(1)(1)))
            site.put(site.moved(frame, Frame.FAULT_INDEX.value).raw, culprit.raw)
            site.put(site.moved(frame, Frame.FAULT_EXTENT.value).raw, site.value(extent).raw)
    return outside.select(0, wrapped)


def _note_first(site: Site, word: ir.Value, number: ir.Value) -> ir.Value:
    """Store `number` if the word is still 0, and return whether it was. A microcontroller has no 64-bit atomics."""
    builder = site.builder
    if not site.target.platform.is_freestanding:
        return builder.extract_value(builder.cmpxchg(word, WORD(0), number, "monotonic"), 1)
    old = builder.load(word)
    is_first = builder.icmp_unsigned("==", old, WORD(0))
    builder.store(builder.select(is_first, number, old), word)
    return is_first


def _either(
    site: Site, lanes: int, count: TypedValue | None, whole: Callable[[], ir.Value], masked: Callable[[], ir.Value]
) -> Any:
    """A plain or a masked access. A full vector branches past the mask, since masks slow a long stream on any CPU."""
    if count is None or lanes == 1:
        return whole()
    if count.literal is not None:
        return masked()
    builder, ends = site.builder, []
    with builder.if_else((site.value(count) == lanes).raw, likely=True) as branches:
        for branch, access in zip(branches, (whole, masked), strict=True):
            with branch:
                ends.append((access(), builder.block))
    if ends[0][0].type == VOID:
        return None
    merged = builder.phi(ends[0][0].type)
    for value, block in ends:
        merged.add_incoming(value, block)
    return merged


def _pointers(site: Site, pointer: TypedValue, offsets: TypedValue) -> ir.Value:
    pointers = site.moved(pointer, site.value(offsets)).raw
    pointers.type = ir.VectorType(POINTER, offsets.lanes)  # llvmlite does not know that an offset can be a vector
    return pointers


def _from_memory(site: Site, pointer: TypedValue, raw: ir.Value) -> Value:
    value = Value(site.builder, raw)
    return value != 0 if pointer.dtype == "bool" else value


def to_memory(value: Value, dtype: str) -> ir.Value:
    return (value.convert("zext", BYTE) if dtype == "bool" else value).raw
