"""Rematerialisation: recomputes a large, cheap tensor in a later stage, to save its trip through main memory."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ...ir.batch import counts_samples
from ...ir.index import product, size_hint
from ...ir.loops import Apply, Buffer, Nest
from ...passes.fuse import without_unread_stores
from ..schedule.costs import OP_COST, ROUTINE_COST
from ..schedule.schedules import Schedule
from ..schedule.search import Scheduled
from .kernels import Kernel, Stage

MOST_COST = 16  # for each vector; loading one from main memory costs about as much
FEWEST_ELEMENTS = 4096  # in one sample; a batch of smaller ones stays in the cache


def recomputed(scheduled: Scheduled, stages: list[Stage]) -> Scheduled | None:
    """The same nests, with cheap ones repeated in each stage that reads their results and their large operands."""
    writers: defaultdict[Buffer, list[Kernel]] = defaultdict(list)
    schedules: dict[Nest, Schedule] = {}
    layouts, committed = dict(scheduled.layouts), set[Buffer]()
    for stage in stages:
        nests = stage.nests
        committed |= {access.buffer for nest in nests for access in nest.writes if access.buffer.kind == "variable"}
        read = {access.buffer for nest in nests for access in nest.reads}
        copies: dict[Buffer, Buffer] = {}
        for nest in nests:
            for buffer in (access.buffer for access in nest.reads if stage.block and not nest.within):
                kernels = [] if buffer in copies else _producers(buffer, writers, stage, read)
                if kernels and all(committed.isdisjoint(kernel.buffers) for kernel in kernels):
                    made = {access.buffer for kernel in kernels for access in kernel.nests[0].writes}
                    copies |= {each: replace(each) for each in made}
                    layouts |= {copies[each]: layouts[each] for each in made}
                    schedules |= {x.nests[0].retargeted(copies): scheduled.schedules[x.nests[0]] for x in kernels}
            schedules[nest.retargeted(copies) if copies else nest] = scheduled.schedules[nest]
        for kernel in stage.kernels:
            for buffer in dict.fromkeys(access.buffer for nest in kernel.nests for access in nest.writes):
                writers[buffer].append(kernel)
    if len(schedules) == len(scheduled.schedules):
        return None
    pruned = {new: schedules[old] for old, new in without_unread_stores(list(schedules)).items()}
    return Scheduled(replace(scheduled.loop_program, nests=tuple(pruned)), pruned, layouts)


def _producers(buffer: Buffer, writers: dict[Buffer, list[Kernel]], stage: Stage, read: set[Buffer]) -> list[Kernel]:
    """The kernels to repeat in `stage` for `buffer`, or none if that would not pay."""
    if not writers[buffer] or not _is_large(buffer):
        return []
    made = dict.fromkeys(access.buffer for nest in writers[buffer][-1].nests for access in nest.writes)
    kernels = sorted(dict.fromkeys(x for each in made for x in writers[each]), key=lambda x: bool(x.nests[0].reads))
    for kernel in kernels:
        nest = kernel.nests[0]
        if not kernel.split or kernel.split.extent != stage.extent:
            return []
        if nest.inner_loops or nest.ordered or nest.within or nest.checks or nest.lookups:
            return []
        if any(x.buffer.kind != "temporary" or x.buffer in stage.written or x.buffer not in made for x in nest.writes):
            return []
        if any(_is_large(access.buffer) and access.buffer not in read for access in nest.reads):
            return []
        if sum(OP_COST.get(x.name, ROUTINE_COST) for x in nest.expressions if isinstance(x, Apply)) > MOST_COST:
            return []
    return kernels if sum(bool(kernel.nests[0].reads) for kernel in kernels) == 1 else []


def _is_large(buffer: Buffer) -> bool:
    return size_hint(product(extent for extent in buffer.shape if not counts_samples(extent))) >= FEWEST_ELEMENTS
