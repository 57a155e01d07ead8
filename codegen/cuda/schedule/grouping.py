"""Gives each nest a schedule and a kernel. A launch takes longer than a small nest, so small nests share kernels."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ...ir.batch import batch_loop
from ...ir.blocks import is_in_blocks
from ...ir.loops import Nest, predicates
from ..hardware import LAUNCH_CYCLES
from .context import ScheduleContext
from .groups import Group, Phase, Schedule, Uses, joint_mappings
from .recurrences import persistent_kernels, with_merged_gates
from .sorting import Merge, Merging
from .splitting import detached, packed, split_k
from .threads import ThreadMapping, best_mapping
from .tiling import BlockTiling, best_tiling


def group(
    before: Iterable[Nest], nests: Sequence[Nest], after: Iterable[Nest], context: ScheduleContext
) -> list[Group]:
    """The transfers are placed last. They then change no other schedule, and `fit` gives the same bits as calls."""
    groups: list[Group] = []
    sizes = Counter(loop for nest in nests for loop in nest.within)
    for within, each_run in itertools.groupby(nests, lambda nest: nest.within):
        run = list(each_run)
        may_persist = (
            bool(within) and not predicates(within[-1:]) and within[-1].stop is None and sizes[within[-1]] == len(run)
        )
        choices = _choices(run, may_persist and not is_in_blocks(run[0]), context)
        groups += min(choices, key=lambda kernels: sum(each.cycles for each in kernels))
    for nest in before:
        together = list(itertools.takewhile(lambda each: not each.within, groups))
        mappings, alone = joint_mappings(nest, context), best_mapping(nest, context, False)
        if not _joins(nest, mappings, alone, together[::-1], in_front=True):
            groups.insert(0, Group().add(Phase(nest, _better(mappings, alone))))
    for nest in after:
        together = list(itertools.takewhile(lambda each: not each.within, groups[::-1]))[::-1]
        start = len(groups) - len(together)
        _place(nest, together, context)
        groups[start:] = together
    return groups


def _choices(run: list[Nest], may_persist: bool, context: ScheduleContext) -> Iterator[list[Group]]:
    """The ways to run neighbouring nests that lie within the same sequential loops."""
    merged = with_merged_gates(run) if run[0].within else run
    for nests in (run, merged)[: 1 + (len(merged) < len(run))]:
        groups: list[Group] = []
        for nest in nests:
            _place(nest, groups, context)
        yield groups
        if may_persist:
            yield from ([kernel] for kernel in persistent_kernels(nests, context))


def _better(mappings: Sequence[ThreadMapping], alone: Schedule) -> Schedule:
    """The schedule for a new kernel. One that other nests could join may be a little slower."""
    return mappings[0] if mappings and mappings[0].cycles <= alone.cycles + LAUNCH_CYCLES / 2 else alone


def _place(nest: Nest, groups: list[Group], context: ScheduleContext, may_split: bool = True) -> None:
    if isinstance(nest, Merge):
        return groups.append(Group().add(Phase(nest, Merging())))
    alone: Schedule = best_mapping(nest, context, may_split)
    if (tiling := best_tiling(nest, context)) and tiling.cycles < alone.cycles:
        alone = tiling
    mappings = joint_mappings(nest, context)
    if nest.inner_stores and nest.stores and not batch_loop(nest):
        # Stores that stay within samples can follow the rest of such work, though the sum across samples cannot.
        first, second = detached(nest)
        if _joins(first, [each for each in joint_mappings(first, context) if each.row], alone, groups):
            return _place(second, groups, context)
    if _joins(nest, mappings, alone, groups):
        return None
    alone = _better(mappings, alone)
    if isinstance(alone, BlockTiling) and (both := packed(nest, alone, context.layouts)):
        for each in both:
            _place(each, groups, context)
    elif alone.parts > 1:
        first, second = split_k(nest, alone.parts, alone.loops)
        groups.append(Group().add(Phase(first, alone, first.loops[0])))
        _place(second, groups, context, may_split=False)
    else:
        groups.append(Group().add(Phase(nest, alone)))
    return None


def _joins(
    nest: Nest, mappings: Sequence[ThreadMapping], alone: Schedule, groups: Sequence[Group], in_front: bool = False
) -> bool:
    """Add the nest to a kernel, if it is then likely to be done sooner."""
    uses = Uses.of(nest)
    last = next((number for number in reversed(range(len(groups))) if groups[number].uses.conflict(uses)), -1)
    for number, mapping in itertools.product(range(max(last, 0), len(groups)), mappings):
        # A nest that need not wait for a kernel could run beside it.
        allowed = alone.cycles + LAUNCH_CYCLES if number == last else LAUNCH_CYCLES / 2
        if mapping.cycles <= allowed and groups[number].admits(nest, mapping):
            groups[number].add(Phase(nest, mapping), in_front)
            return True
    return False
