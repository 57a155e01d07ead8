"""From a DSL graph and the shapes of one call to a term graph that is valid for a whole family of shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from ...dsl import primitives as ops
from ...dsl.computation import Computation
from ...dsl.denormals import keep_denormal_constants
from ...dsl.graph import postorder, toposort
from ...dsl.shared import SharedVariable
from ...dsl.stability import stabilise
from ...dsl.variable import TensorVariable
from ...runtime.values.dtypes import kind_of
from ..build import DataDependentSize
from ..ir.guards import Read, ShapeGuards
from ..ir.index import Index, Size
from ..ir.terms import Known, Source, Term, TermGraph, data_inputs, in_order
from .expand import Algorithm, Expansion, expand, refuse_uncompilable
from .scan.optimise import optimise_loops
from .scan.stepped_axes import stepped_axes
from .scan_bodies import loop_term
from .shapes import FEW_ROWS_HINT, PLAIN_CLASSES, SizeClass, SymbolicSizes
from .simplify import TermBuilder


@dataclass(frozen=True)
class OperandState:
    """An argument or variable in the current call, and the axes whose sizes must stay symbolic."""

    shape: tuple[int, ...]
    varying: frozenset[int]
    value: int | None = None


class _Form:
    """The computation before or after expansion, with its nodes in topological order."""

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.nodes = toposort([*computation.inputs, *computation.roots, *(x for x, _ in computation.updates)])


class Specialiser:
    """Rewrites a computation once, and then specialises it for the shapes of each call that needs a program."""

    def __init__(self, computation: Computation, expansions: Sequence[Expansion] = ()) -> None:
        self.inputs, self.stepped_axes = computation.inputs, stepped_axes(computation)
        stable = _with_roots(computation, optimise_loops(keep_denormal_constants(stabilise(computation.roots))))
        self._stable = _Form(stable)
        refuse_uncompilable(self._stable.nodes)
        shared = [node for node in self._stable.nodes if isinstance(node, SharedVariable)]
        self.variables = tuple({node.storage: node for node in shared}.values())
        numbers = {node.storage: number for number, node in enumerate(self.variables)}
        self.updated = tuple(numbers[target.storage] for target, _ in computation.updates)
        self.guards = ShapeGuards()  # of the newest call, up to any shape error
        self._candidates = [(node, each) for node in self._stable.nodes for each in expansions if each.matches(node)]
        self._expanded: dict[tuple[Algorithm | None, ...], _Form] = {}  # by what each candidate has chosen
        self.free_axes = [_declared_free(node) for node in self.inputs]
        self._operands: dict[TensorVariable, int] = {node: number for number, node in enumerate(self.inputs)}
        self._operands |= {node: len(self.inputs) + numbers[node.storage] for node in shared}

    def specialise(self, operands: Sequence[OperandState], size_classes: Sequence[SizeClass]) -> TermGraph:
        """The graph for arguments and then variables like `operands`. Raises the user's error if they do not fit."""
        choices: tuple[Algorithm | None, ...] = ()
        if self._candidates:
            # An index in a branch is checked only once expanded. Any other is refused again below.
            with suppress(IndexError):
                sizes = self._infer(self._stable, SymbolicSizes(size_classes), operands)
                choices = tuple(expansion.choose(node, sizes) for node, expansion in self._candidates)
        form = self._expand(choices)
        return self._terms(form, self._infer(form, SymbolicSizes(size_classes), operands))

    def _expand(self, choices: tuple[Algorithm | None, ...]) -> _Form:
        if choices not in self._expanded:
            pairs = list(zip(self._candidates, choices, strict=False))
            chosen = {node: each for (node, _), each in reversed(pairs) if each}  # a node's first candidate wins
            stable = self._stable.computation
            self._expanded[choices] = _Form(_with_roots(stable, expand(stable.roots, chosen)))
        return self._expanded[choices]

    def _terms(self, form: _Form, sizes: SymbolicSizes) -> TermGraph:
        builder = TermBuilder()
        roots = [*self.inputs, *self.variables, *form.computation.roots]
        given = {}
        for node, number in self._operands.items():
            is_argument = number < len(self.inputs)
            source = Source("argument", number) if is_argument else Source("variable", number - len(self.inputs))
            given[node] = builder.add(Term(source, (), node.dtype, sizes.shape(node), (), node.name, node.origin))
        terms = dict(zip(roots, _translate(builder, roots, given, sizes), strict=True))
        outputs = tuple(terms[node] for node in form.computation.outputs)
        variables = tuple(terms[node] for node in self.variables)
        new_values = zip(self.updated, (terms[node] for _, node in form.computation.updates), strict=True)
        updates = {number: term for number, term in new_values if term is not variables[number]}
        used = in_order([*outputs, *updates.values()])
        constants = {term: builder.constants[term] for term in used if term in builder.constants}
        return TermGraph(
            tuple(terms[node] for node in self.inputs), variables, constants, outputs, updates, sizes.guards
        )

    def infer_arguments(self, variables: Sequence[OperandState]) -> list[tuple[int, ...]]:
        """Shapes that the arguments could have, from their layers' hints and the weights that they meet."""
        arguments = []
        for node in self.inputs:
            hint = getattr(node.tag, "expected_shape", None)
            hint = hint if hint is not None and len(hint) == node.ndim else node.type.extents
            shape = tuple(
                1 if broadcasts else extent or FEW_ROWS_HINT
                for extent, broadcasts in zip(hint, node.broadcastable, strict=True)
            )
            varying = frozenset(axis for axis, extent in enumerate(hint) if not extent)
            arguments.append(OperandState(shape, varying, 1 if node.ndim == 0 else None))
        sizes = self._infer(self._expand(()), _GuessedSizes(PLAIN_CLASSES), [*arguments, *variables])
        return [tuple(max(sizes.shown(extent), 0) for extent in sizes.shape(node)) for node in self.inputs]

    def _has_one_class(self, operand: int, axis: int) -> bool:
        """Whether one program is to take all the sizes of an axis, given the symbols that have been read before it.

        Size classes choose how threads share the outermost free axis. Giving them to a sequence's length or an image's
        width as well would multiply the number of programs, and gain little. If the batch is 1, a sequence's length
        is that axis, but an image's height is not.
        """
        if operand >= len(self.inputs):
            return False
        inner = self.free_axes[operand] - {0}
        is_inner = axis in inner and (len(inner) > 1 or bool(self.guards.symbols))
        return is_inner or axis in self.stepped_axes[operand]

    def _infer(self, form: _Form, sizes: SymbolicSizes, operands: Sequence[OperandState]) -> SymbolicSizes:
        self.guards = sizes.guards
        shapes = [
            tuple(
                sizes.read_extent(Read(number, axis), size, axis in operand.varying, self._has_one_class(number, axis))
                for axis, size in enumerate(operand.shape)
            )
            for number, operand in enumerate(operands)
        ]
        for node, number in self._operands.items():
            sizes.shapes[node] = shapes[number]
            if (value := operands[number].value) is not None and kind_of(node.dtype) in "biu":
                sizes.scalars[node] = Read(number, None), value
        try:
            sizes.infer_all(form.nodes)
        except DataDependentSize as error:
            error.computation = form.computation
            raise
        # An update that keeps its variable's shape in this call is compiled to do so, and can then run in place.
        for number, (_, node) in zip(self.updated, form.computation.updates, strict=True):
            pairs = list(zip(sizes.shape(self.variables[number]), sizes.shape(node), strict=True))
            if all(sizes.shown(old) == sizes.shown(new) for old, new in pairs):
                for old, new in pairs:
                    sizes.unify(old, new)
        return sizes


class _GuessedSizes(SymbolicSizes):
    """Solves each equality for the sizes that were only guessed, where the base class would check it."""

    def equal(self, first: Size, second: Size) -> bool:
        self.unify(first, second)
        return isinstance(gap := self.resolve(first - second), Index) or gap == 0


def _declared_free(node: TensorVariable) -> set[int]:
    """The axes that an `InputLayer` or an imported model leaves open."""
    shape = getattr(node.tag, "expected_shape", ())
    is_declared = len(shape) == node.ndim
    return {axis for axis, size in enumerate(shape) if is_declared and size is None and not node.type.extents[axis]}


def _with_roots(computation: Computation, roots: Sequence[TensorVariable]) -> Computation:
    count, targets = len(computation.outputs), [target for target, _ in computation.updates]
    return Computation(computation.inputs, tuple(roots[:count]), tuple(zip(targets, roots[count:], strict=True)))


def _translate(
    builder: TermBuilder, roots: Sequence[TensorVariable], given: dict[TensorVariable, Term], sizes: SymbolicSizes
) -> list[Term]:
    """The terms of `roots`, in a graph or a loop's body whose leaves are `given`."""
    terms, nodes = dict(given), [node for node in postorder(roots, data_inputs) if node not in given]
    picks = defaultdict(list)
    for node in nodes:
        if isinstance(node.op, ops.Pick):
            picks[node.inputs[0]].append(node.op)
    for node in nodes:
        inputs = tuple(terms[each] for each in data_inputs(node))
        values = tuple(sizes.value(each) for each in node.op.size_inputs(node.inputs))
        term = Term(node.op, inputs, node.dtype, sizes.shape(node), values, node.name, node.origin)
        if isinstance(node, ops.TensorConstant):
            terms[node] = builder.constant(term, node.data)
        elif isinstance(node.op, ops.Scan):
            terms[node] = loop_term(node, term, picks[node], sizes, builder, partial(_translate, builder))
        else:
            terms[node] = builder.add(
                replace(term, op=Known(sizes.value(node))) if isinstance(node.op, ops.Extent) else term
            )
    return [terms[root] for root in roots]
