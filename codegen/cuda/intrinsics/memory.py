"""Intrinsics that read and write memory. A thread whose `mask` is false touches none, and reads 0."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from llvmlite import ir

from ....runtime.cuda.program import ALIGNMENT, Report
from ....runtime.values.dtypes import itemsize_of, kind_of
from ...kernels import maths
from ...kernels.intrinsics import memory as plain
from ...kernels.types import POINTER, Pointer, Site, TypedValue, intrinsic, nothing, vector
from ...llvm.builder import BYTE, INT32, VOID, WORD, Value, call_named

GLOBAL, SHARED = 1, 3  # LLVM's address spaces
SHARED_NAME = "shared_memory"


def _masked(site: Site, mask: TypedValue | None) -> AbstractContextManager[object]:
    return site.builder.if_then(mask.raw) if mask else nullcontext()


@intrinsic(lambda pointer, mask=None: vector(pointer.dtype))
def read(site: Site, pointer: TypedValue, mask: TypedValue | None = None) -> Value:
    builder, before = site.builder, site.builder.block
    with _masked(site, mask):
        value, inside = plain.load(site, pointer), builder.block
    if mask is None:
        return value
    merged = builder.phi(value.type)
    merged.add_incoming(value.raw, inside)
    merged.add_incoming(value.like(0).raw, before)
    return Value(builder, merged)


@intrinsic(nothing)
def write(site: Site, pointer: TypedValue, x: TypedValue, mask: TypedValue | None = None) -> None:
    with _masked(site, mask):
        plain.store(site, pointer, x)


@intrinsic(lambda dtype, count, start: Pointer(dtype.dtype))
def shared(site: Site, dtype: TypedValue, count: TypedValue, start: TypedValue) -> TypedValue:
    """`count` elements of the block's shared memory, from byte `start` on."""
    builder = site.builder
    memory = builder.module.globals.get(SHARED_NAME)
    if memory is None:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(BYTE, 0), SHARED_NAME, SHARED)
        memory.align = ALIGNMENT
    first = builder.addrspacecast(memory, POINTER)
    return TypedValue(Pointer(dtype.dtype), builder.gep(first, [WORD(start.number)], source_etype=BYTE))


@intrinsic(nothing)
def copy_ahead(
    site: Site, target: TypedValue, source: TypedValue, count: TypedValue, mask: TypedValue | None = None
) -> None:
    """Start to copy `count` elements to shared memory, or zeros if masked. Both addresses are aligned to their size."""
    builder, size = site.builder, count.number * itemsize_of(source.dtype)
    addresses = [
        builder.addrspacecast(x.raw, BYTE.as_pointer(space)) for x, space in ((target, SHARED), (source, GLOBAL))
    ]
    real = builder.select(mask.raw, INT32(size), INT32(0)) if mask else INT32(size)
    call_named(builder, f"llvm.nvvm.cp.async.ca.shared.global.{size}.s", VOID, [*addresses, real])


@intrinsic(nothing)
def close_copies(site: Site) -> None:
    """The copies that this thread has started since the last time become one group."""
    call_named(site.builder, "llvm.nvvm.cp.async.commit.group", VOID, [])


@intrinsic(nothing)
def await_copies(site: Site, left: TypedValue) -> None:
    """Wait until all this thread's groups of copies but the last `left` are complete."""
    call_named(site.builder, "llvm.nvvm.cp.async.wait.group", VOID, [INT32(left.number)])


@intrinsic(lambda *_: vector("int64"))
def check_index(
    site: Site,
    index: TypedValue,
    extent: TypedValue,
    number: TypedValue,
    fault: TypedValue,
    report: TypedValue,
    mask: TypedValue | None = None,
) -> Value:
    """A bounds check, which wraps a negative index. One out of range gives 0; the first sets `fault` and `report`."""
    builder = site.builder
    given, length = maths.cast(site.value(index), index.dtype, "int64"), site.value(extent)
    wrapped = (given < 0).select(given + length, given) if kind_of(index.dtype) == "i" else given
    outside = (wrapped < 0) | (wrapped >= length)
    with builder.if_then((outside & site.value(mask) if mask else outside).raw, likely=False):
        exchange = builder.cmpxchg(builder.bitcast(fault.raw, WORD.as_pointer()), WORD(0), WORD(1), "monotonic")
        with builder.if_then(builder.extract_value(exchange, 1)):
            for field, value in {Report.CHECK: site.value(number), Report.INDEX: given, Report.EXTENT: length}.items():
                site.put(site.moved(report, field.value).raw, value.raw)
    return outside.select(0, wrapped)
