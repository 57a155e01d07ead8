"""Finds the chains of nests that are worth running in blocks, and puts loops over blocks in their place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import count

from ....dsl.graph import postorder
from ...ir.batch import sample_shape
from ...ir.index import product, size_hint
from ...ir.loops import Buffer, LoopProgram, Nest
from ...ir.units import Unit, flattened, prerequisites, units
from ..derived import invariant_nests
from ..fuse import without_unread_stores
from .cut import Cut, in_blocks
from .dimensions import Chain
from .products import can_be_blocked, chains_of, find_products
from .sizing import Machine, cut_for_cache, cut_product


def with_products_blocked(program: LoopProgram, machine: Machine) -> LoopProgram:
    """No product of all pairs takes memory for more than a block."""
    program_units, numbers = units(program.nests), count()
    for found in list(find_products(program_units, machine.cache_bytes)):
        if not set(program_units).issuperset(found.nests):
            continue
        chains = list(chains_of(found, program_units))
        cuts = [(cut, readers) for chain, readers in chains if (cut := cut_product(chain, machine))]
        if cuts and len(cuts) == len(chains):
            new = [(in_blocks(cut, f"p{next(numbers)}"), readers) for cut, readers in cuts]
            program_units = replaced(program_units, found.nests, new)
    if not next(numbers):
        return program
    nests, before = flattened(program_units), 0
    while len(nests) != before:  # masks and the like are now computed in the blocks, and may have no other reader
        nests, before = tuple(without_unread_stores(nests).values()), len(nests)
    return replace(program, nests=nests)


def with_chains_blocked(program: LoopProgram, machine: Machine) -> LoopProgram:
    """Where one sample of a temporary overflows the cache, its writers and readers run in blocks if that pays.

    Chains grow greedily, the largest temporary first, for as long as they save more than they did apart.
    """
    program_units = units(program.nests)
    users: defaultdict[Buffer, list[Unit]] = defaultdict(list)
    for unit in program_units:
        for buffer in unit.buffers:
            users[buffer].append(unit)
    sizes = {x: size_hint(product(sample_shape(x.shape))) * x.itemsize for x in users if x.kind == "temporary"}
    large = sorted((x for x in sizes if sizes[x] > machine.cache_bytes), key=lambda x: -sizes[x])
    if not large:
        return program
    needs, position = prerequisites(program_units), {unit: number for number, unit in enumerate(program_units)}
    invariant = set[Unit](invariant_nests(program))  # few calls run them
    chosen: dict[Unit, tuple[Cut, float]] = {}  # for each nest of a chain
    for buffer in large:
        members = {x for unit in users[buffer] for x in (chosen[unit][0].chain.nests if unit in chosen else [unit])}
        nests = [x for x in sorted(members, key=position.__getitem__) if isinstance(x, Nest) and can_be_blocked(x)]
        if (
            len(nests) < max(len(members), 2)
            or invariant & {x for x in nests if x.reads}
            or not _can_run_together(members, needs, chosen)
        ):
            continue
        written = {access.buffer for nest in nests for access in nest.writes}
        internal = frozenset(x for x in written if x in sizes and members.issuperset(users[x]))
        apart = sum({id(chosen[x][0]): chosen[x][1] for x in nests if x in chosen}.values())
        chain = Chain(tuple(nests), internal)
        is_closed = all(members.issuperset(_writers(x, users)) for x in chain.links) and internal <= chain.links.keys()
        if is_closed and (option := cut_for_cache(chain, machine)) and option[1] > apart:
            chosen |= dict.fromkeys(nests, option)
    # Without a matmul, nothing shows which axis the vectors will run along, and blocks might cut them short.
    cuts = {id(cut): cut for nest, (cut, _) in chosen.items() if isinstance(nest, Nest) and nest.is_matmul}
    for number, cut in enumerate(cuts.values()):
        program_units = replaced(program_units, cut.chain.nests, [(in_blocks(cut, f"c{number}"), cut.chain.nests)])
    return replace(program, nests=flattened(program_units))


def _writers(buffer: Buffer, users: Mapping[Buffer, list[Unit]]) -> list[Unit]:
    return [unit for unit in users[buffer] if any(access.buffer is buffer for access in unit.writes)]


def _can_run_together(
    members: set[Unit], needs: Mapping[Unit, list[Unit]], chosen: Mapping[Unit, tuple[Cut, float]]
) -> bool:
    """Whether nothing that the members wait for itself waits for one of them."""
    waiting = [need for unit in members for need in needs[unit] if need not in members]
    seen = set(waiting)
    for unit in waiting:
        new = {*needs[unit], *(chosen[unit][0].chain.nests if unit in chosen else ())} - seen
        if not new.isdisjoint(members):
            return False
        seen |= new
        waiting += new
    return True


def replaced(
    program_units: Sequence[Unit], old: Collection[Nest], new: Sequence[tuple[list[Nest], Sequence[Nest]]]
) -> list[Unit]:
    """The units without the `old` ones, in a valid order. Each list of new nests gives the results of some old ones."""
    needs = prerequisites(program_units)
    groups: dict[Unit, int] = {nest: number for number, (_, sources) in enumerate(new) for nest in sources}
    absorbed = {nest for nest in old if nest not in groups}  # the groups that read them now have copies

    def needed(node: Unit | int) -> list[Unit | int]:
        if not isinstance(node, int):  # it waits for an absorbed nest only to overwrite what that reads
            return [0 if need in absorbed else groups.get(need, need) for need in needs[node]]
        inside = postorder(new[node][1], lambda unit: [need for need in needs[unit] if need in absorbed])
        outside = (groups.get(need, need) for unit in inside for need in needs[unit] if need not in absorbed)
        return [other for other in outside if other != node]

    ordered = postorder([groups.get(unit, unit) for unit in program_units if unit not in absorbed], needed)
    return [unit for node in ordered for unit in (units(new[node][0]) if isinstance(node, int) else [node])]
