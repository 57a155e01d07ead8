"""From terms to loop nests. A term is a function from index to value, so views vanish and inlining is composing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..dsl import primitives as ops
from .index import Loop, Shape, Size, interned, nominal, product
from .loops import (
    Access,
    Apply,
    Buffer,
    Check,
    Expression,
    Load,
    Lookup,
    Nest,
    Number,
    Routine,
    Store,
    Total,
    load,
    open_loops,
)
from .terms import Graph, InRange, Known, Source, Term

VIEWS = ops.Shuffle | ops.Reshape | ops.Broadcast | ops.Slice
POINTWISE = ops.Elementwise | ops.Cast | ops.Gather | ops.Iota | Known
ONE_INSTRUCTION = frozenset({"add", "sub", "mul", "neg", "eq", "neq", "lt", "le", "where"})
LARGEST_INLINED = 64  # ops in one expression tree; it also bounds the recursion of `value`
LARGEST_RECOMPUTED = 8


def lower(graph: Graph) -> Routine:
    lowering = _Lowering(graph)
    for term in graph.terms:
        if term in lowering.stored:
            lowering.realise(term)
    variables = tuple(lowering.buffers[term] for term in graph.variables)
    replaced = tuple(number for number, term in graph.updates.items() if term.shape != variables[number].shape)
    returned = [*graph.outputs, *(graph.updates[number] for number in replaced)]
    results = tuple(Buffer(term.name or "result", term.dtype, term.shape, "result") for term in returned)
    for term, buffer in zip(returned, results, strict=True):
        lowering.write(buffer, term)
    for number, term in graph.updates.items():
        if number not in replaced:
            lowering.write(variables[number], term)
    arguments = tuple(lowering.buffers[term] for term in graph.arguments)
    constants = tuple(lowering.buffers[term] for term in graph.constants)
    nests = tuple(nest for nest in lowering.nests if nest.turns != 0)
    return Routine(arguments, variables, constants, results, replaced, nests)


def stored_terms(graph: Graph) -> set[Term]:
    """The terms that get a buffer and nests of their own. The rest are computed where they are read."""
    roots = [*graph.outputs, *graph.updates.values()]
    readers = Counter(each for term in graph.terms for each in set(term.inputs)) + Counter(roots)
    trivial = _trivial_terms(graph)
    reads, repeated, addressed, stored = Counter(roots), set(), set(), set()
    for term in reversed(graph.terms):
        if isinstance(term.op, Source):
            continue
        if isinstance(term.op, VIEWS):
            inlined = True
        elif term in addressed or not isinstance(term.op, POINTWISE):
            inlined = False
        else:
            once = reads[term] == 1 or _rereads_stored(term, readers)
            inlined = term in trivial or (once and term not in repeated)
        if not inlined:
            stored.add(term)
        for each in dict.fromkeys(term.inputs):
            reads[each] += reads[term] if inlined else 1
            if _repeats(term, each) or (inlined and term in repeated):
                repeated.add(each)
            if isinstance(term.op, ops.Contract) or (isinstance(term.op, VIEWS) and term in addressed):
                addressed.add(each)
    weights: dict[Term, int] = {}
    for term in graph.terms:
        weights[term] = 1 + sum(weights[each] for each in set(term.inputs) if each not in stored)
        if weights[term] > LARGEST_INLINED:
            stored.add(term)
    return stored


def _trivial_terms(graph: Graph) -> set[Term]:
    """Terms of a few instructions on positions and scalar operands, which cost less to compute than to load."""
    costs: dict[Term, int] = {}
    for term in graph.terms:
        is_scalar = all(extent == 1 for extent in term.shape)
        match term.op:
            case Source(kind=kind):
                cheap = is_scalar and kind != "variable"
            case ops.Elementwise(name=name):
                cheap = name in ONE_INSTRUCTION or (is_scalar and name == "div")
            case _:
                cheap = isinstance(term.op, VIEWS | ops.Cast | ops.Iota | Known)
        if cheap and all(each in costs for each in term.inputs):
            cost = isinstance(term.op, ops.Elementwise | ops.Cast) + sum(costs[each] for each in term.inputs)
            if cost <= LARGEST_RECOMPUTED:
                costs[term] = cost
    return set(costs)


def _rereads_stored(term: Term, readers: Counter[Term]) -> bool:
    """Whether `term` is one instruction on at most one tensor of its own size, which others read anyway."""
    if not isinstance(term.op, ops.Elementwise) or term.op.name not in ONE_INSTRUCTION:
        return False
    large = [each for each in term.inputs if each.shape == term.shape]
    return len(large) <= 1 and all(readers[each] > 1 and not isinstance(each.op, Source) for each in large)


def _repeats(term: Term, operand: Term) -> bool:
    """Whether `term` reads elements of `operand` more than once."""
    if isinstance(term.op, ops.Elementwise | ops.Broadcast | ops.Slice | ops.Gather):
        return nominal(product(term.shape)) > nominal(product(operand.shape))
    return False


def _broadcast_index(term: Term, index: Sequence[Size]) -> Shape:
    return tuple(0 if extent == 1 else position for extent, position in zip(term.shape, index, strict=True))


def _reshaped_index(index: Shape, shape: Shape, source: Shape) -> Shape:
    """Where an element of `shape` lies in `source`. Axes that match at either end pass through untouched."""
    head = tail = 0
    while head < min(len(shape), len(source)) and shape[head] == source[head]:
        head += 1
    while head + tail < min(len(shape), len(source)) and shape[-1 - tail] == source[-1 - tail]:
        tail += 1
    flat: Size = 0
    for axis in range(head, len(shape) - tail):
        flat = flat * shape[axis] + index[axis]
    middle = source[head : len(source) - tail]
    starts = [flat // product(middle[axis + 1 :]) for axis in range(len(middle))]
    places = [start - before * extent for before, start, extent in zip([0, *starts], starts, middle, strict=False)]
    return _without_units((*index[:head], *places, *index[len(index) - tail :]), source)


def _without_units(index: Shape, shape: Shape) -> Shape:
    return tuple(0 if extent == 1 else position for position, extent in zip(index, shape, strict=True))


def _strided_index(index: Shape, axis: int, count: int, sizes: Shape) -> Shape:
    """The index with `count` axes from `axis` on replaced by start + sum(step * position)."""
    place = sizes[0]
    for step, position in zip(sizes[1 : 1 + count], index[axis : axis + count], strict=True):
        place = place + step * position
    return (*index[:axis], place, *index[axis + count :])


def _buffer_name(term: Term) -> str:
    if term.name or isinstance(term.op, Source):
        return term.name or term.op.kind  # type: ignore[attr-defined]
    return str(getattr(term.op, "name", None) or getattr(term.op, "kind", None) or type(term.op).__name__.lower())


class _Lowering:
    def __init__(self, graph: Graph) -> None:
        self.stored = stored_terms(graph)
        self.nests: list[Nest] = []
        self.buffers = {
            term: Buffer(_buffer_name(term), term.dtype, term.shape, term.op.kind)
            for term in (*graph.arguments, *graph.variables, *graph.constants)
            if isinstance(term.op, Source)
        }
        self._check_numbers = {term: number for number, term in enumerate(graph.checks, 1)}
        self._values: dict[tuple[Term, Shape], Expression] = {}

    def write(self, buffer: Buffer, term: Term) -> None:
        loops, index = open_loops(term.shape)
        self._add(term, Nest(loops, (Store(Access(buffer, index), self.value(term, index)),)))

    def realise(self, term: Term) -> None:
        buffer = Buffer(_buffer_name(term), term.dtype, term.shape)
        match term.op:
            case ops.Reduce() | ops.Contract():
                self._total(buffer, term)
            case ops.Concatenate(axis=axis):
                start: Size = 0
                for part in term.inputs:
                    self._place(buffer, term, part, axis, 1, (start, 1))
                    start = start + part.shape[axis]
            case ops.Unslice(axis=axis, count=count):
                loops, index = open_loops(term.shape)
                self._add(term, Nest(loops, (Store(Access(buffer, index), Number(term.dtype, (), 0)),), partial=True))
                self._place(buffer, term, term.inputs[0], axis, count, term.sizes)
            case ops.Scatter(mode=mode):
                self._scatter(buffer, term, mode)
            case _:
                self.write(buffer, term)
        self.buffers[term] = buffer

    def value(self, term: Term, index: Shape) -> Expression:
        if term in self.buffers:
            return load(Access(self.buffers[term], index))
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
                operands = tuple(self.value(each, _broadcast_index(each, index)) for each in term.inputs)
                return Apply(term.dtype, operands, getattr(term.op, "name", "cast"))
            case InRange():
                return Check(term.dtype, (self.value(term.inputs[0], index),), term.sizes[0], self._check_numbers[term])
        return self.value(term.inputs[0], self._source_index(term, index))

    def _source_index(self, term: Term, index: Shape) -> Shape:
        """Where the element at `index` of a view or gather lies in its first input."""
        source = term.inputs[0]
        match term.op:
            case ops.Shuffle(order=order):
                return tuple(index[order.index(axis)] if axis in order else 0 for axis in range(len(source.shape)))
            case ops.Broadcast():
                return _broadcast_index(source, index)
            case ops.Reshape():
                return _reshaped_index(index, term.shape, source.shape)
            case ops.Slice(axis=axis, pattern=pattern):
                return _strided_index(index, axis, len(pattern), term.sizes)
            case ops.Gather():
                return self._looked_up(source.shape, term.inputs[1:], index)
        raise NotImplementedError(f"{term.origin}: the compiler has no rule for {term.op}")

    def _looked_up(self, shape: Shape, indices: Sequence[Term], index: Shape) -> Shape:
        rank = len(indices[0].shape)
        places = []
        for term, extent in zip(indices, shape, strict=False):
            position = self.value(term, _broadcast_index(term, index[:rank]))
            if isinstance(position, Load):
                places.append(interned(Lookup, position.access, extent))
            else:
                assert isinstance(position, Number), "an index is checked and stored, or counts"
                places.append(position.value)
        return (*places, *index[rank:])

    def _total(self, buffer: Buffer, term: Term) -> None:
        loops, index = open_loops(term.shape)
        if isinstance(term.op, ops.Contract):
            kind, kept, labels = "dot", term.op.out, (term.op.left, term.op.right)
        else:
            assert isinstance(term.op, ops.Reduce)
            axes = tuple(range(len(term.inputs[0].shape)))
            kind, kept, labels = term.op.kind, tuple(axis for axis in axes if axis not in term.op.axes), (axes,)
        summed = {label: size for label, size in zip(labels[0], term.inputs[0].shape, strict=True) if label not in kept}
        inner_loops, inner_index = open_loops(tuple(summed.values()))
        places = dict(zip([*kept, *summed], [*index, *inner_index], strict=True))
        operands = tuple(
            self.value(each, _broadcast_index(each, [places[label] for label in own]))
            for each, own in zip(term.inputs, labels, strict=True)
        )
        self._add(term, Nest(loops, (Store(Access(buffer, index), Total(term.dtype, operands, kind)),), inner_loops))

    def _place(self, buffer: Buffer, term: Term, part: Term, axis: int, count: int, sizes: Shape) -> None:
        """Write `part` into a strided region of `buffer`, adding up where windows may overlap."""
        loops, index = open_loops(part.shape)
        target = Access(buffer, _strided_index(index, axis, count, sizes))
        may_overlap = count > 1 or (count == 1 and not (isinstance(sizes[1], int) and sizes[1]))
        ordered = [loop for loop in loops if may_overlap and loop.index in index[axis : axis + count]]
        self._add_partial(term, loops, target, self.value(part, index), ordered, accumulate=may_overlap)

    def _scatter(self, buffer: Buffer, term: Term, mode: str) -> None:
        base, values, *indices = term.inputs
        loops, index = open_loops(term.shape)
        self._add_partial(term, loops, Access(buffer, index), self.value(base, index), (), accumulate=False)
        places = [
            next((size for size in sizes if size != 1), 1) for sizes in zip(*(x.shape for x in indices), strict=True)
        ]
        loops, index = open_loops((*places, *term.shape[len(indices) :]))
        target = Access(buffer, self._looked_up(term.shape, indices, index))
        ordered = [loop for loop in loops if loop.index in index[: len(places)]]
        self._add_partial(
            term, loops, target, self.value(values, _broadcast_index(values, index)), ordered, mode == "add"
        )

    def _add_partial(
        self,
        term: Term,
        loops: tuple[Loop, ...],
        target: Access,
        value: Expression,
        ordered: Sequence[Loop],
        accumulate: bool,
    ) -> None:
        if accumulate:
            value = Apply(term.dtype, (load(target), value), "or" if term.dtype == "bool" else "add")
        self._add(term, Nest(loops, (Store(target, value),), ordered=frozenset(ordered), partial=True))

    def _add(self, term: Term, nest: Nest) -> None:
        self.nests.append(replace(nest, origins=(term.origin,)))
        self._values.clear()
