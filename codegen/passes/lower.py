"""Lowers terms to loop nests.

A term is treated as a function from an index to a value, so views become index arithmetic, and inlining is function
composition.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import product as combinations

from ...dsl import primitives as ops
from ...dsl.branches import Branches, operand_branches
from ..graph.simplify import joint_shape
from ..graph.sorting import RadixSort
from ..graph.transform import Transform
from ..ir.index import Atom, Loop, Shape, Size, bounds, interned, leaves, product
from ..ir.loops import (
    Access,
    Apply,
    Buffer,
    Check,
    Conditional,
    Expression,
    IndirectIndex,
    Load,
    LoopProgram,
    Nest,
    Number,
    Reduction,
    SequentialLoop,
    Store,
    axes_of,
    cast,
    load,
    loads,
    open_loops,
    predicates,
)
from ..ir.terms import CarriedState, InRange, Iterate, Known, Source, Term, TermGraph
from ..kernels.names import COMBINERS
from .branches import find_branches, with_branches_gathered
from .in_place import in_place
from .inline import stored_terms
from .overwrites import Overwrite, overwritten, with_overwrites
from .padding import padding_chain, storing_nest, zeroing
from .radix_sort import radix_sort
from .transforms import transform_nest
from .views import broadcast_index, index_in_source, shuffled_index, strided_index

PIECEWISE = ops.Concatenate | ops.Unslice | ops.Scatter
MOST_LOOPS = 16  # Python allows 20 nested blocks, and a schedule adds a few loops
LARGEST_UNROLLED_WINDOW = 9  # elements; it covers 2 x 2 and 3 x 3 pooling windows


def lower(graph: TermGraph, can_undo: bool = True) -> LoopProgram:
    """`can_undo` says whether the back end runs the nests that undo overwrites, however a call ends early."""
    checks = graph.checks
    graph, rewritten = with_overwrites(graph, can_undo)
    lowering = _Lowering(graph, {rewritten[term]: number for number, term in enumerate(checks, 1)})
    variables = tuple(lowering.buffers[term] for term in graph.variables)
    replaced = tuple(number for number, term in graph.updates.items() if term.shape != variables[number].shape)
    returned = [*graph.outputs, *(graph.updates[number] for number in replaced)]
    results = tuple(Buffer(term.name or "result", term.dtype, term.shape, "result") for term in returned)
    # A term that takes several nests cannot fuse with a copy into the result, so it is built there directly.
    direct = {
        x: buffer
        for x, buffer in zip(returned, results, strict=True)
        if graph.readers[x] == 1 and (isinstance(x.op, PIECEWISE) or x in lowering.branching.choices)
    }
    for term in lowering.stored[None]:
        lowering.realise(term, direct.get(term))
    for term, buffer in zip(returned, results, strict=True):
        if term not in direct:
            lowering.write(buffer, term)
    for number, term in graph.updates.items():
        if number not in replaced and overwritten(term) is not graph.variables[number]:
            lowering.write(variables[number], term)
    arguments = tuple(lowering.buffers[term] for term in graph.arguments)
    constants = tuple(lowering.buffers[term] for term in graph.constants)
    nests = (*with_branches_gathered(in_place(lowering.nests, lowering.previous)), *reversed(lowering.undoing))
    return LoopProgram(arguments, variables, constants, results, replaced, tuple(x for x in nests if x.trip_count != 0))


def _mutable_variables(graph: TermGraph) -> set[Term]:
    """The variables that are overwritten before the call ends, because it reads what has been written."""
    return {
        variable
        for number, term in graph.updates.items()
        if overwritten(term) is (variable := graph.variables[number])
        and (term.inputs[0] is not variable or graph.readers[term] > 1)
    }


def _buffer_name(term: Term) -> str:
    if term.name or isinstance(term.op, Source):
        return term.name or term.op.kind  # type: ignore[attr-defined]
    return str(getattr(term.op, "name", None) or getattr(term.op, "kind", None) or type(term.op).__name__.lower())


class _Lowering:
    def __init__(self, graph: TermGraph, check_numbers: dict[Term, int]) -> None:
        self.branching = find_branches(graph)
        stored = stored_terms(graph, self.branching.choices | self.branching.predicates)
        self._chains = {term: padding_chain(term, graph) for term in stored if isinstance(term.op, ops.Unslice)}
        absorbed = {term for chain in self._chains.values() for term in chain[1:]}
        self.stored: defaultdict[Atom | None, list[Term]] = defaultdict(list)  # by their innermost loop's counter
        for term in graph.terms:
            if term in stored and term not in absorbed:
                self.stored[max(graph.counters[term], key=lambda each: each.serial, default=None)].append(term)
        self.nests: list[Nest] = []
        self.undoing: list[Nest] = []
        self.previous: dict[Buffer, Buffer] = {}  # for each version of a mutable buffer, the one that it overwrites
        mutable = _mutable_variables(graph)
        self.buffers = {
            term: Buffer(_buffer_name(term), term.dtype, term.shape, term.op.kind, mutable=term in mutable)
            for term in (*graph.arguments, *graph.variables, *graph.constants)
            if isinstance(term.op, Source)
        }
        self._predicates: dict[Term, Buffer] = {}
        self._check_numbers = check_numbers
        self._values: dict[tuple[Term, Shape], Expression] = {}
        self._within: tuple[SequentialLoop, ...] = ()
        # Where a sequential loop's states and results are stored. An element's own index is appended to the access.
        self._loop_storage: dict[object, Access] = {}

    def write(self, buffer: Buffer, term: Term, *before: Size) -> None:
        loops, index = open_loops(term.shape)
        self._add(term, Nest(loops, (Store(Access(buffer, (*before, *index)), self.value(term, index)),)))

    def realise(self, term: Term, result: Buffer | None = None) -> None:
        with self._inside(self.branching.branches[term]):
            self._realise(term, result or Buffer(_buffer_name(term), term.dtype, term.shape))

    @contextmanager
    def _inside(self, branches: Branches) -> Iterator[None]:
        """Nests that are added meanwhile run only if all `branches` are taken."""
        before = self._within
        for branch in branches:
            if (predicate := self._predicates[branch.predicate]) not in predicates(self._within):
                self._within += (Conditional.on(predicate, branch.holds),)
        yield
        self._within = before

    def _realise(self, term: Term, buffer: Buffer) -> None:
        match term.op:
            case ops.Elementwise() if term in self.branching.choices:
                for position, branch in operand_branches(term).items():
                    (loops, index), operand = open_loops(term.shape), term.inputs[position]
                    store = Store(Access(buffer, index), self.value(operand, broadcast_index(operand, index)))
                    with self._inside((branch,)):
                        self._add(term, Nest(loops, (store,)))
            case ops.Predicate():
                self._predicates[term] = truth = Buffer("condition", "bool", (), "predicate")
                value = self.value(term.inputs[0], ())
                stores = Store(Access(truth, ()), cast(value, "bool")), Store(Access(buffer, ()), value)
                self._add(term, Nest((), stores))
            case Iterate():
                return self._iterate(term, term.op)
            case Overwrite():
                return self._overwrite(buffer, term, term.op)
            case ops.Reduce() | ops.Contract():
                self._reduce(buffer, term)
            case Transform():
                self._add(term, transform_nest(term.op, buffer, partial(self.value, term.inputs[0])))
            case RadixSort(sort=sort):
                for nest in radix_sort(buffer, sort, term.inputs[0].dtype, partial(self.value, term.inputs[0])):
                    self._add(term, nest)
            case ops.Concatenate(axis=axis):
                start: Size = 0
                for part in term.inputs:
                    loops, index = open_loops(part.shape)
                    target = Access(buffer, strided_index(index, axis, 1, (start, 1)))
                    self._add(term, Nest(loops, (Store(target, self.value(part, index)),)))
                    start = start + part.shape[axis]
            case ops.Unslice():
                buffer = self._unslice(buffer, term)
            case ops.Scatter():
                self.write(buffer, term.inputs[0])
                loops, entry, value, ordered = self._scattered(term, term.shape)
                self._add(term, storing_nest(loops, Access(buffer, entry), value, ordered, term.op.mode == "add"))
            case _:
                self.write(buffer, term)
        self.buffers[term] = buffer

    def value(self, term: Term, index: Shape) -> Expression:
        if term in self.buffers:
            return load(Access(self.buffers[term], index))
        if isinstance(term.op, CarriedState | ops.Pick):
            storage = self._loop_storage[term.op if isinstance(term.op, CarriedState) else (term.inputs[0], term.op)]
            return load(Access(storage.buffer, (*storage.index, *index)))
        if (term, index) not in self._values:
            self._values[term, index] = self._compute(term, index)
        return self._values[term, index]

    def _compute(self, term: Term, index: Shape) -> Expression:
        match term.op:
            case Known(value=value):
                return Number(term.dtype, (), value)
            case ops.Iota():
                return Number(term.dtype, (), index[0])
            case ops.Elementwise() | ops.Cast():
                operands = tuple(self.value(each, broadcast_index(each, index)) for each in term.inputs)
                return Apply(term.dtype, operands, getattr(term.op, "name", "cast"))
            case InRange():
                return Check(term.dtype, (self.value(term.inputs[0], index),), term.sizes[0], self._check_numbers[term])
            case ops.Gather():
                return self.value(term.inputs[0], self._indirect_index(term.inputs[0].shape, term.inputs[1:], index))
        return self.value(term.inputs[0], index_in_source(term, index))

    def _indirect_index(self, shape: Shape, indices: Sequence[Term], index: Shape) -> Shape:
        rank = len(joint_shape(indices))
        positions: list[Size] = []
        for term, extent in zip(indices, shape, strict=False):
            position = self.value(term, broadcast_index(term, index[:rank]))
            if isinstance(position, Load):
                positions.append(interned(IndirectIndex, position.access, extent))
            else:
                assert isinstance(position, Number), "an index is either checked and stored, or an arange"
                positions.append(position.value)
        return (*positions, *index[rank:])

    def _reduce(self, buffer: Buffer, term: Term) -> None:
        loops, index = open_loops(term.shape)
        labels: tuple[tuple[int, ...], ...]
        if isinstance(term.op, ops.Contract):
            kind, kept, labels = "dot", term.op.out, (term.op.left, term.op.right)
        else:
            assert isinstance(term.op, ops.Reduce)
            axes = tuple(range(len(term.inputs[0].shape)))
            kind, kept, labels = term.op.kind, tuple(axis for axis in axes if axis not in term.op.axes), (axes,)
        summed = {label: size for label, size in zip(labels[0], term.inputs[0].shape, strict=True) if label not in kept}

        def operands(inner_index: Sequence[Size]) -> tuple[Expression, ...]:
            positions = dict(zip([*kept, *summed], [*index, *inner_index], strict=True))
            return tuple(
                self.value(each, broadcast_index(each, [positions[label] for label in own]))
                for each, own in zip(term.inputs, labels, strict=True)
            )

        trip_count = product(summed.values())
        if kind != "dot" and len(loops) > 2 and trip_count in range(1, LARGEST_UNROLLED_WINDOW + 1):
            # Without a loop of its own, a small window fuses with all that reads it.
            elements = (
                operands(position)[0] for position in combinations(*(range(bounds(n)[1]) for n in summed.values()))
            )
            value = reduce(lambda *pair: Apply(term.dtype, pair, COMBINERS[kind]), elements)
            self._add(term, Nest(loops, (Store(Access(buffer, index), value),)))
            return
        inner_loops, inner_index = open_loops(tuple(summed.values()))
        reduction = Reduction(term.dtype, operands(inner_index), kind)
        match reduction.operands:
            # A Contract would store its gathered operand, so a matmul over gathered windows arrives as a sum.
            case [Apply(name="mul", operands=(Load(), Load()) as pair)] if kind == "sum" and _has_indirect_index(pair):
                reduction = Reduction(term.dtype, pair, "dot")
        self._add(term, Nest(loops, (Store(Access(buffer, index), reduction),), inner_loops))

    def _unslice(self, buffer: Buffer, term: Term) -> Buffer:
        """Zero the buffer, and write the values to a strided region of it, adding where windows may overlap."""
        chain = list(self._chains[term])
        is_spread = isinstance(chain[-1].op, ops.Scatter) and chain[-1].op.is_spread
        if isinstance(chain[-1].op, ops.Scatter):
            scatter = chain.pop()
            loops, target, value, ordered = self._scattered(scatter, scatter.shape)
            overlaps = True
        else:
            loops, target = open_loops(chain[-1].inputs[0].shape)
            value, ordered, overlaps = None, set(), False
        index = target
        for each in reversed(chain):
            if isinstance(each.op, ops.Shuffle):
                target = shuffled_index(target, each.op.order)
                continue
            assert isinstance(each.op, ops.Unslice)
            axis, count = each.op.axis, each.op.count
            if count > 1 or (count == 1 and not (isinstance(each.sizes[1], int) and each.sizes[1])):
                ordered |= {
                    loop for loop in loops for position in target[axis : axis + count] if loop in leaves(position)
                }
                overlaps = True
            target = strided_index(target, axis, count, each.sizes)
        ranges = (bounds(position) if leaves(position) <= set(loops) else (0, 2**63) for position in target)
        if buffer.is_scratch:
            buffer = replace(buffer, support=tuple((low, high + 1) for low, high in ranges))
        for nest in zeroing(buffer, () if overlaps else target):
            self._add(term, nest)
        value = value or self.value(chain[-1].inputs[0], index)
        self._add(
            term, replace(storing_nest(loops, Access(buffer, target), value, ordered, overlaps), is_spread=is_spread)
        )
        return buffer

    def _fill(self, buffer: Buffer, term: Term, value: Size = 0) -> None:
        loops, index = open_loops(buffer.shape)
        self._add(term, Nest(loops, (Store(Access(buffer, index), Number(buffer.dtype, (), value)),)))

    def _overwrite(self, version: Buffer, term: Term, op: Overwrite) -> None:
        """Write the part that changes. The values are stored first, as they may come from the same memory."""
        base, values, memory = self.buffers[term.inputs[0]], term.inputs[1], self.buffers[overwritten(term)]
        staged = Buffer("increment" if op.mode == "add" else "new part", values.dtype, values.shape)
        self.write(staged, values)
        if not memory.is_committed:
            self.buffers[term], self.previous[version] = version, base
        if memory.kind == "variable" and memory.mutable:
            loops, part, _, _ = self._scattered(term, op.part_shape, staged)
            saved = Access(Buffer(f"old {memory.name}", memory.dtype, axes_of(loops)[0]), axes_of(loops)[1])
            self._add(term, Nest(loops, (Store(saved, load(Access(base, op.locate(part)))),)))
            restore = Store(Access(memory, op.locate(part)), load(saved))
            self.undoing.append(Nest(loops, (restore,), updates_in_place=True, undoes=True, origins=(term.origin,)))
        loops, target, value, ordered = self._scattered(term, op.part_shape, staged)
        changed = Access(memory if memory.is_committed else version, op.locate(target))
        self._add(term, replace(storing_nest(loops, changed, value, ordered, op.mode == "add"), updates_in_place=True))

    def _scattered(
        self, term: Term, shape: Shape, staged: Buffer | None = None
    ) -> tuple[tuple[Loop, ...], Shape, Expression, set[Loop]]:
        """The loops of a scatter into `shape`, its target index, its value, and the loops that may hit one element.

        With `staged`, the value is loaded from that buffer.
        """
        _, values, *indices = term.inputs
        entries = joint_shape(indices)
        loops, index = open_loops((*entries, *shape[len(indices) :]))
        source = broadcast_index(values, index)
        value = load(Access(staged, source)) if staged else self.value(values, source)
        ordered = {loop for loop in loops if loop.index in index[: len(entries)]}
        return loops, self._indirect_index(shape, indices, index), value, ordered

    def _iterate(self, term: Term, op: Iterate) -> None:
        [steps], step = term.sizes, op.counter.index
        first, states, following = (term.inputs[n * op.states : (n + 1) * op.states] for n in range(3))
        outputs = term.inputs[3 * op.states :][: len(op.stacks)]
        pairs = {}  # of the states that are not overwritten in place
        stacks = [Buffer(each.name or "stack", each.dtype, (steps, *each.shape)) for each in outputs]
        count, stop = Buffer("count", "int64", ()), Buffer("stop", "bool", (), "stop") if op.stops else None
        taken = interned(IndirectIndex, Access(count, ()), steps + 1) if stop else steps
        self._fill(count, term, 0 if stop else steps)
        self._loop_storage[term, ops.Pick("count")] = Access(count, ())
        for state, value, new in zip(states, first, following, strict=True):
            assert isinstance(state.op, CarriedState)
            name, final = state.name or "state", (term, ops.Pick("final", state.op.number))
            if new is not state and overwritten(new) is state:
                self.buffers[state] = Buffer(name, state.dtype, state.shape, mutable=True)
                self.write(self.buffers[state], value)
                self._loop_storage[final] = Access(self.buffers[state], ())
            else:
                pairs[pair := Buffer(name, state.dtype, (2, *state.shape), "state")] = new
                self.write(pair, value, 0)
                self._loop_storage[state.op] = Access(pair, (step % 2,))
                self._loop_storage[final] = Access(pair, (taken % 2,))
        for number, stack in zip(op.stacks, stacks, strict=True):
            self._loop_storage[term, ops.Pick("stack", number)] = Access(stack, ())
            if stop:
                self._fill(stack, term)

        self._within += (SequentialLoop(op.counter, steps, stop),)
        for each in self.stored[op.counter]:
            self.realise(each)
        for stack, value in zip(stacks, outputs, strict=True):
            self.write(stack, value, step)
        for pair, value in pairs.items():
            self.write(pair, value, 1 - step % 2)
        if stop:
            self.write(stop, term.inputs[-1])
            self._fill(count, term, step + 1)
        self._within = self._within[:-1]

    def _add(self, term: Term, nest: Nest) -> None:
        if (count := len(nest.loops) + len(nest.inner_loops)) > MOST_LOOPS:
            raise ValueError(f"{term.origin}: an op may run over {MOST_LOOPS} axes longer than 1, but this has {count}")
        self.nests.append(replace(nest, within=self._within, origins=(term.origin,)))
        self._values.clear()


def _has_indirect_index(expressions: Sequence[Expression]) -> bool:
    return any(isinstance(atom, IndirectIndex) for access in loads(expressions) for atom in access.leaves)
