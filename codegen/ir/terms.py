"""The graph IR. Its nodes are terms: every shape is a polynomial, and common subexpressions are merged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from ...dsl import primitives as ops
from ...dsl.graph import Array, postorder
from ...dsl.variable import TensorVariable
from ...runtime.values.origin import Origin
from .guards import ShapeGuards
from .index import Atom, Shape, Size, Symbol, leaves


@dataclass(frozen=True)
class Source:
    """An argument, variable or constant array, numbered within its kind."""

    kind: str
    number: int


@dataclass(frozen=True)
class Known:
    """A tensor of one element whose value, an integer or a size, is built into kernels."""

    value: Size


@dataclass(frozen=True)
class InRange:
    """An index as an int64 from 0 up to the term's one size: wrapped if negative, and a fault if outside."""


class StepCounter(Symbol):
    """The step number of a sequential loop. An inner loop's counter is created after an outer one's."""


@dataclass(frozen=True)
class CarriedState:
    """What a loop's state holds before a step."""

    counter: StepCounter
    number: int


@dataclass(frozen=True)
class Iterate:
    """A sequential loop. The term's one size is the number of steps, and only `Pick` reads the term.

    Its inputs are the states' initial values, the states, their next values, the outputs numbered in `stacks` and, if
    it `stops`, the stop condition.
    """

    counter: StepCounter
    states: int
    stacks: tuple[int, ...]
    stops: bool


@dataclass(frozen=True, eq=False)
class Term:
    """An op on tensors. `sizes` are the values of the op's size inputs."""

    op: Hashable
    inputs: tuple[Term, ...]
    dtype: str
    shape: Shape
    sizes: Shape
    name: str | None
    origin: Origin


@dataclass(frozen=True)
class TermGraph:
    """A computation for one family of shapes."""

    arguments: tuple[Term, ...]
    variables: tuple[Term, ...]
    constants: dict[Term, Array]
    outputs: tuple[Term, ...]
    updates: dict[int, Term]  # by the variable's number
    guards: ShapeGuards

    @property
    def roots(self) -> list[Term]:
        return [*self.outputs, *self.updates.values()]

    @cached_property
    def terms(self) -> list[Term]:
        """All the terms that the results depend on, in topological order."""
        return in_order(self.roots)

    @cached_property
    def readers(self) -> Counter[Term]:
        return Counter(each for term in self.terms for each in set(term.inputs)) + Counter(self.roots)

    @cached_property
    def counters(self) -> dict[Term, frozenset[Atom]]:
        """For each term, the counters of the loops whose step changes its value."""
        found: dict[Term, frozenset[Atom]] = {}
        for term in self.terms:
            own = (atom for size in term.sizes for atom in leaves(size) if isinstance(atom, StepCounter))
            found[term] = frozenset(own).union(*(found[each] for each in term.inputs))
            if isinstance(term.op, CarriedState):
                found[term] |= {term.op.counter}
            elif isinstance(term.op, Iterate):
                found[term] -= {term.op.counter}
        return found

    @cached_property
    def checks(self) -> list[Term]:
        return [term for term in self.terms if isinstance(term.op, InRange)]

    def __str__(self) -> str:
        """Everything that the generated code depends on, without names or float constants. It keys the cache."""
        terms = dict.fromkeys([*self.arguments, *self.variables, *self.constants, *self.terms])
        number = {term: position for position, term in enumerate(terms)}
        lines = [
            f"{number[term]}: {term.dtype}{list(term.shape)} = {term.op}{[number[each] for each in term.inputs]}"
            f"{list(term.sizes) or ''}"
            for term in terms
        ]
        lines.append(f"outputs {[number[term] for term in self.outputs]}")
        lines.append(f"updates { {variable: number[term] for variable, term in self.updates.items()} }")
        lines.append(f"roles { {symbol: symbol.role.value for symbol in self.guards.symbols if symbol.role} }")
        return "\n".join([repr(self.guards), *lines])


def in_order(roots: Iterable[Term]) -> list[Term]:
    return postorder(roots, lambda term: term.inputs)


def data_inputs(node: TensorVariable) -> Sequence[TensorVariable]:
    """The inputs whose elements kernels read."""
    if isinstance(node.op, ops.Extent):
        return ()
    return node.inputs[: len(node.inputs) - len(node.op.size_inputs(node.inputs))]
