"""Checks the invariants of the loop IR. Each rule yields the nests that break it, with what is wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from ...dsl.primitives.elementwise import SCALAR_OPS
from ...runtime.values.dtypes import holds, kind_of
from .index import Atom, Loop, Symbol, leaves
from .loops import (
    Access,
    Apply,
    Buffer,
    Check,
    Expression,
    Load,
    LoopProgram,
    Nest,
    Number,
    Reduction,
    SequentialLoop,
    Store,
    loads,
    predicates,
)
from .printer import Printer
from .terms import StepCounter

Violations = Iterator[tuple[Nest | None, str]]
Rule = Callable[[LoopProgram], Violations]

UNARY_REDUCTIONS = ("sum", "prod", "max", "min")


class VerificationError(AssertionError):
    """A pass has made an invalid program. This is a bug in the compiler, whatever the user's graph was."""


def verify(program: LoopProgram, after: str, ordered: bool = False) -> None:
    """Raise an error that blames the pass named `after` if `program` is invalid.

    Until it is `ordered`, a program may read a variable anywhere and still mean its old value.
    """
    rules = (*RULES, *ORDERED_RULES) if ordered else RULES
    for nest, problem in chain.from_iterable(rule(program) for rule in rules):
        lines = [f"invalid loop IR after the pass {after!r}: {problem}"]
        if nest:
            printer, origins = Printer(), "; ".join(dict.fromkeys(map(str, nest.origins)))
            lines.append(f"in nest {program.nests.index(nest) + 1} of {len(program.nests)}, from {origins or '?'}")
            lines += [*map(printer.declaration, nest.buffers), *printer.nests([nest])]
        raise VerificationError("\n".join(lines))


def ranks(program: LoopProgram) -> Violations:
    """An access has one index for each axis of its buffer."""
    for nest in program.nests:
        for access in (*nest.reads, *nest.writes):
            if len(access.index) != (rank := len(access.buffer.shape)):
                yield nest, f"{access.buffer.name!r} has rank {rank}, but its index has rank {len(access.index)}"


def dtypes(program: LoopProgram) -> Violations:
    """Only "cast" converts, and a dot may widen. Every other op, load and store gets the dtypes it is defined for."""
    for nest in program.nests:
        yield from ((nest, problem) for problem in map(_dtype_problem, nest.expressions) if problem)
        for store in (*nest.inner_stores, *nest.stores):
            if store.value.dtype != (buffer := store.access.buffer).dtype:
                yield nest, f"{store.value.dtype} is stored to {buffer.name!r}, which holds {buffer.dtype}"
        for access in nest.lookups:
            if access.buffer.dtype != "int64":
                yield nest, f"an index is read from {access.buffer.name!r}, which holds {access.buffer.dtype}"


def _dtype_problem(expression: Expression) -> str | None:
    given, dtype = [operand.dtype for operand in expression.operands], expression.dtype
    match expression:
        case Load(access=Access(buffer=buffer)) if dtype != buffer.dtype:
            return f"{dtype} is loaded from {buffer.name!r}, which holds {buffer.dtype}"
        case Apply(name="cast"):
            name, is_valid = "cast", len(given) == 1
        case Apply(name="float_bits"):
            name, is_valid = "float_bits", given == [dtype.replace("int", "float")]
        case Apply(name=name):
            is_valid = _result_dtype(name, given) == dtype
        case Check():
            name, is_valid = "check", dtype == "int64" and len(given) == 1 and kind_of(given[0]) in "biu"
        case Reduction(kind="dot"):
            name, is_valid = "dot", len(given) == 2 and all(holds(dtype, each) for each in given)
        case Reduction(kind=name):
            is_valid = name in UNARY_REDUCTIONS and given == [dtype]
        case _:
            return None
    return None if is_valid else f"there is no {name}({', '.join(given)}) that gives {dtype}"


def _result_dtype(name: str, given: list[str]) -> str | None:
    if (op := SCALAR_OPS.get(name)) is None or len(given) != op.arity:
        return None
    dtype = given[-1]
    wanted = ["bool", dtype, dtype] if name == "where" else [dtype] * op.arity
    if given != wanted or kind_of(dtype) not in op.kinds:
        return None
    return "bool" if op.predicate else dtype


def loop_structure(program: LoopProgram) -> Violations:
    """A nest opens each loop once, marks only its own loops as ordered or split, and has one level of reductions."""
    for nest in program.nests:
        loops = (*nest.loops, *nest.inner_loops)
        if len(set(loops)) != len(loops):
            yield nest, "a loop is opened twice"
        if not nest.ordered <= set(nest.loops):
            yield nest, "an ordered loop is not one of the outer loops"
        if nest.split and nest.split.loop not in nest.inner_loops:
            yield nest, "the loop of a split reduction is not one of the inner loops"
        if any(isinstance(each, Reduction) for each in nest.body):
            yield nest, "a reduction is used inside the inner loops, before it is complete"


def scopes(program: LoopProgram) -> Violations:
    """An index depends only on the loops around it, sequential ones included."""
    counters = {loop.counter for nest in program.nests for loop in nest.within}
    for nest in program.nests:
        outer = {*nest.loops, *(loop.counter for loop in nest.within)}
        extents = {atom for loop in (*nest.loops, *nest.inner_loops) for atom in leaves(loop.extent)}
        escaped = (extents | _atoms(nest.epilogue, nest.stores)) - outer
        escaped |= _atoms(nest.body, nest.inner_stores) - outer - set(nest.inner_loops)
        for atom in sorted(escaped, key=lambda each: each.serial):
            if isinstance(atom, Loop):
                yield nest, f"the counter of a loop of {atom.extent} iterations is used outside that loop"
            elif isinstance(atom, StepCounter) or atom in counters:
                yield nest, f"{atom} is used outside its sequential loop"


def _atoms(expressions: list[Expression], stores: Iterable[Store]) -> set[Atom]:
    accesses = (*loads(expressions), *(store.access for store in stores))
    numbers = (leaves(each.value) for each in expressions if isinstance(each, Number))
    return set[Atom]().union(*(access.leaves for access in accesses), *numbers)


def roles(program: LoopProgram) -> Violations:
    """Only the size of an axis has a role. It is never negative, and it is not a step's number."""
    for nest in program.nests:
        counters = [loop.counter for loop in nest.within]
        sizes = (atom for loop in (*nest.loops, *nest.inner_loops) for atom in leaves(loop.extent))
        for atom in (*counters, *sizes):
            if isinstance(atom, Symbol) and atom.role and (atom.low < 0 or atom in counters):
                yield nest, f"{atom} has the role {atom.role.value!r}, but is not the size of an axis"


def sequential_loops(program: LoopProgram) -> Violations:
    """The nests of a sequential loop are adjacent, and inside the same outer loops."""
    seen: set[SequentialLoop] = set()
    previous: tuple[SequentialLoop, ...] = ()
    for nest in program.nests:
        for depth, loop in enumerate(nest.within, 1):
            if loop in seen and nest.within[:depth] != previous[:depth]:
                yield nest, f"the nests of the sequential loop over {loop.counter} do not stand together"
        seen.update(previous := nest.within)


def definitions(program: LoopProgram) -> Violations:
    """Arguments and constants are only read. Scratch memory is written before it is read, and results are written."""
    read_only = {*program.arguments, *program.constants}
    tested = (buffer for nest in program.nests for buffer in predicates(nest.within))
    defined = {*read_only, *program.variables, *(buffer for buffer in tested if not buffer.is_scratch)}
    users = Counter(buffer for nest in program.nests for buffer in nest.buffers)
    for nest in program.nests:
        for buffer in (*(access.buffer for access in nest.reads), *predicates(nest.within)):
            if buffer not in defined and not _is_empty(buffer) and not _initialises(nest, buffer, users[buffer]):
                yield nest, f"{buffer.name!r} is read before it is written"
        for buffer in (access.buffer for access in nest.writes):
            if buffer in read_only:
                yield nest, f"the {buffer.kind} {buffer.name!r} is written"
            defined.add(buffer)
    stops = (loop.stop for nest in program.nests for loop in nest.within if loop.stop)
    for buffer in (*program.results, *stops):
        if buffer not in defined and not _is_empty(buffer):
            yield None, f"the {buffer.kind} {buffer.name!r} is never written"


def _is_empty(buffer: Buffer) -> bool:
    return 0 in buffer.shape


def _initialises(nest: Nest, buffer: Buffer, users: int) -> bool:
    """Whether it is a split reduction's accumulator, or a workspace that a back end's nest keeps to itself."""
    if nest.split and any(store.access.buffer is buffer for store in nest.stores):
        return True
    return users == 1 and all(access.buffer is not buffer for access in (*loads(nest.expressions), *nest.lookups))


def updates_follow_readers(program: LoopProgram) -> Violations:
    """Every read of a variable sees its old value: it comes before the update, or in the iteration that makes it."""
    updated: dict[Buffer, list[Access]] = {variable: [] for variable in program.variables if not variable.mutable}
    for nest in program.nests:
        own = [access for access in nest.writes if access.buffer in updated]
        for read in (access for access in nest.reads if access.buffer in updated):
            if any(_may_overlap(read, write) for write in updated[read.buffer]):
                yield nest, f"the variable {read.buffer.name!r} is read after its update"
            if any(_may_overlap(read, write) and (read != write or read in loads(nest.body)) for write in own):
                yield nest, f"the variable {read.buffer.name!r} is read while other iterations update it"
        for write in own:
            updated[write.buffer].append(write)


def _may_overlap(first: Access, second: Access) -> bool:
    if first.buffer is not second.buffer:
        return False
    pairs = zip(first.index, second.index, strict=True)
    return not any(isinstance(one, int) and isinstance(other, int) and one != other for one, other in pairs)


def updates_follow_exits(program: LoopProgram) -> Violations:
    """A call that ends early changes nothing. An index check may end it, and so may Ctrl-C in a sequential loop."""
    updated = None
    for nest in program.nests:
        updated = updated or next((access.buffer for access in nest.writes if access.buffer.is_committed), None)
        if updated and (nest.checks or nest.within):
            what = "an index check" if nest.checks else "a sequential loop"
            yield nest, f"{what} does not come before the update of {updated.name!r}"


def overwrites_are_undone(program: LoopProgram) -> Violations:
    """Each write to a mutable variable has a nest that undoes it, after every point at which the call may end early."""
    open_writes: Counter[Buffer] = Counter()
    is_undoing = False
    for nest in program.nests:
        is_undoing |= nest.undoes
        if is_undoing and (nest.checks or nest.within):
            yield nest, "an index check or a sequential loop comes after a nest that undoes an overwrite"
        if nest.can_be_undone or nest.undoes:
            open_writes[nest.writes[0].buffer] += -1 if nest.undoes else 1
    for buffer in (each for each, count in open_writes.items() if count):
        yield None, f"the writes to the variable {buffer.name!r} are not undone one for one"


RULES: tuple[Rule, ...] = (ranks, dtypes, loop_structure, scopes, roles, sequential_loops, definitions)
ORDERED_RULES: tuple[Rule, ...] = (updates_follow_readers, updates_follow_exits, overwrites_are_undone)
