"""The loop IR: a program as a list of loop nests. All back ends share it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...dsl.graph import postorder
from ...runtime.values.dtypes import itemsize_of
from ...runtime.values.origin import Origin
from .index import Atom, Loop, Shape, Size, Symbol, bounds, interned, leaves, product, size_hint, substitute


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor in memory. `kind` is argument, variable, constant or result, or for scratch memory one of these:

    - temporary: written, and then read.
    - state: carried by a sequential loop, with a first axis of 2. A step reads one half and writes the other.
    - stop: a bool that ends a sequential loop early.
    - predicate: a bool that says whether a conditional runs.
    - size: an int64 that the host reads, as the extent of later nests' loops.

    If it is zero-padded, `support` has for each axis the range outside which it is all zero.

    A `mutable` variable or temporary is overwritten in part between reads, each of which sees the writes before it.
    """

    name: str
    dtype: str
    shape: Shape
    kind: str = "temporary"
    support: tuple[tuple[Size, Size], ...] = ()
    mutable: bool = False

    @property
    def is_committed(self) -> bool:
        """Whether it is a variable that keeps its old value until nothing can end the call early."""
        return self.kind == "variable" and not self.mutable

    @property
    def is_scratch(self) -> bool:
        return self.kind in ("temporary", "state", "stop", "predicate", "size")

    @property
    def itemsize(self) -> int:
        return itemsize_of(self.dtype)


@dataclass(frozen=True)
class Access:
    """An element of a buffer, at an index that depends on loops."""

    buffer: Buffer
    index: Shape

    @cached_property
    def leaves(self) -> frozenset[Atom]:
        return frozenset().union(*map(leaves, self.index))

    @cached_property
    def loops(self) -> list[Loop]:
        """The loops that the index depends on, axis by axis."""
        found = (atom for position in self.index for atom in sorted(leaves(position), key=lambda each: each.serial))
        return list(dict.fromkeys(atom for atom in found if isinstance(atom, Loop)))

    def substituted(self, values: Mapping[Any, Size]) -> Access:
        return Access(self.buffer, tuple(substitute(position, values) for position in self.index))


class IndirectIndex(Atom):
    """An index that is read from a buffer, and is known to be below `extent`."""

    def __init__(self, access: Access, extent: Size) -> None:
        super().__init__(0, max(bounds(extent)[1] - 1, 0), *access.index)
        self.access, self.extent = access, extent

    def rebuilt(self, parts: Shape) -> Size:
        return interned(IndirectIndex, Access(self.access.buffer, parts), self.extent)


@dataclass(frozen=True, eq=False)
class Expression:
    """A scalar expression in a nest."""

    dtype: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Number(Expression):
    """An integer, a size or a loop's counter, converted to any dtype."""

    value: Size


@dataclass(frozen=True, eq=False)
class Load(Expression):
    access: Access


@dataclass(frozen=True, eq=False)
class Apply(Expression):
    """A scalar op by name, or "cast"."""

    name: str


@dataclass(frozen=True, eq=False)
class Check(Expression):
    """A bounds check of an index against `extent`. An index that is out of range reports fault `number` and gives 0."""

    extent: Size
    number: int


@dataclass(frozen=True, eq=False)
class Reduction(Expression):
    """A reduction over the nest's inner loops: sum, prod, max, min, or dot, the sum of two operands' products.

    `dtype` is that of the accumulator. A dot's operands may be narrower, and are then widened in registers.
    """

    kind: str

    @property
    def combining_kind(self) -> str:
        """The reduction that combines partial results of this one."""
        return "sum" if self.kind == "dot" else self.kind

    @property
    def widens(self) -> bool:
        return any(operand.dtype != self.dtype for operand in self.operands)


def load(access: Access) -> Load:
    return Load(access.buffer.dtype, (), access)


def cast(value: Expression, dtype: str) -> Expression:
    return value if value.dtype == dtype else Apply(dtype, (value,), "cast")


@dataclass(frozen=True)
class Store:
    access: Access
    value: Expression


@dataclass(frozen=True, eq=False)
class SequentialLoop:
    """A loop around several nests, made from a `scan`. It ends early after a step that sets `stop`."""

    counter: Symbol
    steps: Size
    stop: Buffer | None


@dataclass(frozen=True, eq=False)
class Conditional(SequentialLoop):
    """A branch of an `ifelse`: a loop that takes its one step only if the bool in `predicate` equals `holds`."""

    predicate: Buffer
    holds: bool

    @staticmethod
    def on(predicate: Buffer, holds: bool) -> Conditional:
        return Conditional(Symbol("taken", 0, 0, 0), 1, None, predicate, holds)


def predicates(within: Iterable[SequentialLoop]) -> list[Buffer]:
    return [loop.predicate for loop in within if isinstance(loop, Conditional)]


@dataclass(frozen=True)
class SplitReduction:
    """Split-K: `count` tasks divide the inner loop `loop` among them, and each keeps its own partial results."""

    loop: Loop
    count: Symbol
    over_batch: bool = True  # if not, `loop` runs along the axis by which weights are sharded


@dataclass(frozen=True, eq=False)
class Nest:
    """A loop nest, with at most one level of reductions.

    Each iteration of `loops` first runs `inner_loops`, which compute the reductions and do `inner_stores`, and then
    does `stores`. Within an iteration, every load comes before any store. Iterations are independent, except along the
    loops in `ordered`.
    """

    loops: tuple[Loop, ...]
    stores: tuple[Store, ...]
    inner_loops: tuple[Loop, ...] = ()
    inner_stores: tuple[Store, ...] = ()
    ordered: frozenset[Loop] = frozenset()
    updates_in_place: bool = False  # whether it changes part of a variable or a loop's state, and leaves the rest
    undoes: bool = False  # whether it restores part of a mutable variable, and so runs only if the call ends early
    is_spread: bool = False  # whether it is a scatter that is known to send few entries to each element
    within: tuple[SequentialLoop, ...] = ()  # outermost first; the nests of one such loop are adjacent
    split: SplitReduction | None = None
    origins: tuple[Origin, ...] = ()

    @cached_property
    def expressions(self) -> list[Expression]:
        return walk(store.value for store in (*self.inner_stores, *self.stores))

    @cached_property
    def reductions(self) -> list[Reduction]:
        return [each for each in self.expressions if isinstance(each, Reduction)]

    @cached_property
    def body(self) -> list[Expression]:
        """What the inner loops compute."""
        summed = (operand for reduction in self.reductions for operand in reduction.operands)
        return walk([*(store.value for store in self.inner_stores), *summed])

    @cached_property
    def epilogue(self) -> list[Expression]:
        """What is computed after the inner loops, the reductions' results included."""
        return postorder(
            (store.value for store in self.stores), lambda e: () if isinstance(e, Reduction) else e.operands
        )

    @cached_property
    def writes(self) -> list[Access]:
        return [store.access for store in (*self.inner_stores, *self.stores)]

    @cached_property
    def lookups(self) -> list[Access]:
        """The accesses from which indirect indices are read."""
        sizes = [each.value for each in self.expressions if isinstance(each, Number)]
        sizes += [size for access in (*loads(self.expressions), *self.writes) for size in access.index]
        found = {atom for size in sizes for atom in leaves(size) if isinstance(atom, IndirectIndex)}
        return [atom.access for atom in sorted(found, key=lambda atom: atom.serial)]

    @cached_property
    def reads(self) -> list[Access]:
        return list(dict.fromkeys([*loads(self.expressions), *self.lookups]))

    @cached_property
    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(access.buffer for access in (*self.reads, *self.writes)))

    @cached_property
    def checks(self) -> bool:
        return any(isinstance(each, Check) for each in self.expressions)

    @property
    def is_matmul(self) -> bool:
        return any(reduction.kind == "dot" for reduction in self.reductions)

    @property
    def commits(self) -> bool:
        """Whether the nest writes a shared variable for good."""
        return any(access.buffer.is_committed for access in self.writes)

    @property
    def can_be_undone(self) -> bool:
        """Whether the nest writes a mutable variable, which another nest restores if the call ends early."""
        return not self.undoes and any(x.buffer.kind == "variable" and x.buffer.mutable for x in self.writes)

    @property
    def repeats(self) -> bool:
        """Whether it lies in a sequential loop that is more than a conditional."""
        return not all(isinstance(loop, Conditional) for loop in self.within)

    @property
    def trip_count(self) -> Size:
        """The number of iterations of the outer loops."""
        return product(loop.extent for loop in self.loops)

    @property
    def hinted_steps(self) -> int:
        """How often the nest runs in one call, going by the size hints."""
        return max(size_hint(product(sequential.steps for sequential in self.within)), 1)

    def mapped(self, change: Callable[[Expression], Expression], retarget: Callable[[Access], Access]) -> Nest:
        """A copy with `change` applied to each expression, operands first, and `retarget` to each store's access."""
        new: dict[Expression, Expression] = {}
        for each in self.expressions:
            operands = tuple(new[operand] for operand in each.operands)
            new[each] = change(each if operands == each.operands else replace(each, operands=operands))

        def moved(stores: Sequence[Store]) -> tuple[Store, ...]:
            return tuple(Store(retarget(store.access), new[store.value]) for store in stores)

        return replace(self, stores=moved(self.stores), inner_stores=moved(self.inner_stores))

    def replacing(self, given: Mapping[Any, Expression]) -> Nest:
        """A copy without the inner stores, and with some of its expressions replaced."""
        new: dict[Expression, Expression] = {}
        for each in self.expressions:
            new[each] = given.get(each) or replace(each, operands=tuple(new[operand] for operand in each.operands))
        return replace(self, stores=tuple(Store(x.access, new[x.value]) for x in self.stores), inner_stores=())

    def retargeted(self, buffers: Mapping[Buffer, Buffer]) -> Nest:
        """A copy that loads from and stores to other buffers in the place of some."""

        def retarget(access: Access) -> Access:
            return Access(buffers.get(access.buffer, access.buffer), access.index)

        return self.mapped(lambda each: load(retarget(each.access)) if isinstance(each, Load) else each, retarget)

    def substituted(self, values: Mapping[Any, Size]) -> Nest:
        """A copy whose indices have some loops replaced. Its lists of loops stay as they are."""

        def change(each: Expression) -> Expression:
            if isinstance(each, Load):
                return load(each.access.substituted(values))
            return replace(each, value=substitute(each.value, values)) if isinstance(each, Number) else each

        return self.mapped(change, lambda access: access.substituted(values))


def unrolled(nest: Nest, loop: Loop) -> Nest:
    """Unroll and jam an outer loop of constant extent, so that its iterations share loads."""
    iterations = [nest.substituted({loop: iteration}) for iteration in range(bounds(loop.extent)[1])]
    stores, inner_stores = (
        sum(each, ()) for each in zip(*((x.stores, x.inner_stores) for x in iterations), strict=True)
    )
    return replace(nest, loops=tuple(x for x in nest.loops if x is not loop), stores=stores, inner_stores=inner_stores)


@dataclass(frozen=True)
class LoopProgram:
    """The operands and nests of a program.

    Until the pass `order` has run, a read of a variable that is not mutable means its old value, wherever it stands.
    """

    arguments: tuple[Buffer, ...]
    variables: tuple[Buffer, ...]
    constants: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    replaced: tuple[int, ...]
    nests: tuple[Nest, ...] = field(repr=False)

    @property
    def operands(self) -> tuple[Buffer, ...]:
        return (*self.arguments, *self.variables, *self.constants, *self.results)


def walk(roots: Iterable[Expression]) -> list[Expression]:
    return postorder(roots, lambda expression: expression.operands)


def loads(expressions: Iterable[Expression]) -> Iterator[Access]:
    return (each.access for each in expressions if isinstance(each, Load))


def open_loops(shape: Shape) -> tuple[tuple[Loop, ...], Shape]:
    """New loops over a shape, and the index that they make. An axis of size 1 gets no loop."""
    loops = [None if extent == 1 else Loop(extent) for extent in shape]
    return tuple(filter(None, loops)), tuple(loop.index if loop else 0 for loop in loops)


def axes_of(loops: Sequence[Loop]) -> tuple[Shape, Shape]:
    """The shape and the index of a buffer that has an element for each iteration of `loops`."""
    return tuple(loop.extent for loop in loops), tuple(loop.index for loop in loops)


def hinted_trip_count(loops: Iterable[Loop]) -> int:
    return math.prod(max(size_hint(loop.extent), 1) for loop in loops)


def copy_nest(target: Buffer, source: Buffer, origins: tuple[Origin, ...]) -> Nest:
    loops, index = open_loops(target.shape)
    return Nest(loops, (Store(Access(target, index), load(Access(source, index))),), origins=origins)
