"""Kernel source to a module of LLVM IR that a GPU can launch."""

from __future__ import annotations

from llvmlite import ir

from ....runtime.cuda.program import ALIGNMENT, ENTRY, CudaKernel, Role
from ...kernels.numba_frontend import lowered
from ...llvm.builder import INT32, VOID
from ...target import Target
from .threads import UNROLLED


def llvm_text(kernel: CudaKernel, target: Target) -> str:
    body = lowered(kernel.source, kernel.dtypes, target)
    module = body.module
    body.attributes.add("alwaysinline")
    for block in body.blocks:
        if any(instruction.metadata.pop(UNROLLED, None) is not None for instruction in block.instructions):
            _unroll_next_loop(block)
    entry = ir.Function(module, ir.FunctionType(VOID, [each.type for each in body.args[1:]]), ENTRY)
    entry.calling_convention = "ptx_kernel"
    for function in (body, entry):
        function.attributes.add("convergent")
    # Other threads reach what a kernel writes, which `noalias` would let LLVM move across a barrier.
    for parameter, role in zip(entry.args, kernel.roles, strict=True):
        if role is not Role.NUMBER:
            parameter.attributes.align = ALIGNMENT
        if role is Role.READ:
            parameter.attributes.add("noalias")
    builder = ir.IRBuilder(entry.append_basic_block())
    builder.call(body, [builder.alloca(body.args[0].type.pointee), *entry.args])
    builder.ret_void()
    module.add_named_metadata("nvvm.annotations", [entry, "maxntidx", INT32(kernel.threads)])
    return str(module)


def _unroll_next_loop(before: ir.Block) -> None:
    """Mark the next loop's back edges for full unrolling. Its header is the next block with a conditional branch."""
    while len((test := before.terminator.operands[0]).terminator.operands) == 1:
        before = test
    module = before.module
    loop = _Unique(module, [module.add_metadata(["llvm.loop.unroll.full"])], str(len(module.metadata)))
    loop.operands = (loop, *loop.operands)
    for block in before.parent.blocks:
        if block is not before and any(each is test for each in block.terminator.operands):
            block.terminator.set_metadata("llvm.loop", loop)


class _Unique(ir.MDValue):  # type: ignore[misc]
    """A metadata node that refers to itself, which llvmlite could not hash."""

    __hash__, __eq__ = object.__hash__, object.__eq__
