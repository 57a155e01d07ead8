"""The shapes that a function takes, found with no call: which sizes are free, and how the others follow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..codegen.build import DataDependentSize
from ..codegen.graph.shapes import FEW_ROWS_HINT, PLAIN_CLASSES
from ..codegen.graph.specialise import OperandState, Specialiser
from ..codegen.ir.index import Atom, Index, Shape, Size, evaluate, leaves, print_size, terms
from ..dsl.computation import Computation
from ..dsl.graph import Array, substitute, toposort
from ..dsl.primitives import Reshape
from ..dsl.variable import TensorVariable
from ..runtime.signature import Extents
from ..runtime.values.dtypes import kind_of
from ..runtime.values.errors import ShapeError

if TYPE_CHECKING:
    from ..functions import Function

Shapes = Mapping[str, Sequence[int | None]]  # by an input's name, or by "FUNCTION.POSITION", counting from 1
Point = tuple[int, ...]  # a value for each of a family's free sizes, and then for each of its integers
ADVICE = "Give the shapes of its inputs, as in --shape x=_,784 or shapes={'x': (None, 784)}"


@dataclass(frozen=True)
class Family:
    """A function's stages, and its shapes as polynomials of its free sizes.

    Each stage but the last computes one size that depends on data, which those after it take as a further input.
    """

    stages: tuple[Computation, ...]
    free: dict[Atom, str]  # with the names that users see
    arguments: tuple[Shape, ...]  # of the last stage
    outputs: tuple[Shape, ...]
    integers: tuple[TensorVariable, ...]  # the integer scalars among its inputs and variables: sizes may follow them
    usual: Point
    precision: str = "float32"

    @property
    def varying(self) -> list[frozenset[int]]:
        """The axes of dynamic size. They include every first axis, as just in time, so both get the same programs."""
        free = ([axis for axis, size in enumerate(each) if isinstance(size, Index)] for each in self.arguments)
        return [frozenset([0, *axes]) for axes in free]

    def counts_rows(self, number: int) -> bool:
        """Whether a free size is some input's first. Only those get tuned programs for a length of 0."""
        return any(list(self.free)[number] in leaves(shape[0]) for shape in self.arguments if shape)

    def integers_at(self, point: Point) -> dict[TensorVariable, int]:
        pairs = zip(self.integers, point[len(self.free) :], strict=True)
        return {node: min(max(value, limits_of(node)[0]), limits_of(node)[1]) for node, value in pairs}

    def at(self, point: Point) -> list[Array]:
        """Arguments with the shapes and integers that a point stands for. They take no memory."""
        extents, values = dict(zip(self.free, point, strict=False)), self.integers_at(point)
        arrays = []
        for node, shape in zip(self.stages[-1].inputs, self.arguments, strict=True):
            element = np.array(values.get(node, 0), node.dtype)
            arrays.append(np.broadcast_to(element, [evaluate(size, extents.__getitem__) for size in shape]))
        return arrays

    def print_size(self, size: Size) -> str:
        """An expression that both C and Python can read, or "?" if the size is known only during a call."""
        return print_size(size, self.free.__getitem__) if leaves(size) <= self.free.keys() else "?"

    def shown(self, shape: Shape) -> str:
        return f"({', '.join(map(self.print_size, shape))}{',' if len(shape) == 1 else ''})"


def families(functions: Mapping[str, Function], shapes: Shapes) -> dict[str, Family]:
    """The family of each function, narrowed by `shapes`."""
    found, keys = {}, set()
    for name, function in functions.items():
        given: list[Extents | None] = []
        for position, each in enumerate(function.definition.inputs, 1):
            keys |= {each.name, f"{name}.{position}"}
            key = f"{name}.{position}" if f"{name}.{position}" in shapes else each.name
            given.append(_checked(key, shapes[key], each.variable) if key in shapes and key else None)
        found[name] = replace(family_of(name, function, given), precision=function.precision)
    if unknown := [key for key in shapes if key not in keys]:
        raise ValueError(f"no input is named {unknown[0]!r}; the names are {sorted(filter(None, keys))}")
    return found


def _checked(key: str, shape: Sequence[int | None], node: TensorVariable) -> Extents:
    if len(shape) != node.ndim or not all(each is None or (int(each) == each and each > 0) for each in shape):
        raise ValueError(f"the shape of {key!r} needs {node.ndim} sizes, each free or positive, not {tuple(shape)}")
    return tuple(each and int(each) for each in shape)


def family_of(name: str, function: Function, given: Sequence[Extents | None]) -> Family:
    """The widest family that can be found: from the graph alone, or else from the shapes of an earlier call."""
    inputs = function.computation.inputs
    sources: list[Sequence[Extents]] = [[_hinted(node) for node in inputs]]
    if (called := function.newest_shapes) is not None:
        sources += [[(None, *shape[1:])[: len(shape)] for shape in called], called]
    sources.append([_unflattened(function.computation, node) for node in inputs])
    errors = []
    for source in sources:
        pinned = [extents if mine is None else mine for mine, extents in zip(given, source, strict=True)]
        for integer in (FEW_ROWS_HINT, 1):
            try:
                return _solve(_stages(_with_hints(function.computation, pinned), integer), integer)
            except ShapeError as error:
                errors.append(error)
    raise ShapeError(f"cannot tell which shapes {name!r} takes. {ADVICE}. The shapes tried gave: {errors[0]}")


def _hinted(node: TensorVariable) -> Extents:
    hint = getattr(node.tag, "expected_shape", None)
    hint = (None, *hint[1:]) if hint and len(hint) == node.ndim else (None,) * node.ndim
    return tuple(known or hinted for known, hinted in zip(node.type.extents, hint, strict=True))


def _unflattened(computation: Computation, node: TensorVariable) -> Extents:
    """A matrix that is reshaped into images of a known size most likely holds one in each row."""
    for each in toposort(computation.outputs):
        sample = each.type.extents[1:]
        if isinstance(each.op, Reshape) and each.inputs[0] is node and node.ndim == 2 and sample and all(sample):
            return None, math.prod(filter(None, sample))
    return _hinted(node)


def _with_hints(computation: Computation, pinned: Sequence[Extents]) -> Computation:
    fresh = {node: node.type(node.name) for node in computation.inputs}
    for (old, node), extents in zip(fresh.items(), pinned, strict=True):
        node.origin, node.tag.expected_shape = old.origin, extents
    return computation.with_roots(substitute(computation.roots, fresh), fresh.values())


def _stages(whole: Computation, integer: int) -> list[Computation]:
    specialiser = Specialiser(whole)
    try:
        specialiser.specialise(_operands(specialiser, integer), PLAIN_CLASSES)
    except DataDependentSize as error:
        sizer, rest = error.split()
        first = _stages(sizer, integer)
        return first + _stages(replace(rest, inputs=(*first[-1].inputs, rest.inputs[-1])), integer)
    return [whole]


def _solve(stages: Sequence[Computation], integer: int) -> Family:
    last = stages[-1]
    sizes = [stage.outputs[0] for stage in stages[:-1]]
    specialiser = Specialiser(replace(last, outputs=(*last.outputs, *sizes)))
    operands = _operands(specialiser, integer)
    graph = specialiser.specialise(operands, PLAIN_CLASSES)
    usual: dict[Atom, int] = {}
    for term, operand in zip(graph.arguments, operands, strict=False):
        for size, extent in zip(term.shape, operand.shape, strict=True):
            if found := affine(size):
                usual[found.symbol] = (extent - found.offset) // found.factor
    free = {symbol: f"n{number}" if number > 1 else "n" for number, symbol in enumerate(usual, 1)}
    arguments = tuple(term.shape for term in graph.arguments)
    if not all(leaves(size) <= free.keys() for shape in arguments for size in shape):
        raise ShapeError("the sizes of its inputs depend on its integer scalars")
    integers = {node: min(integer, limits_of(node)[1]) for node in last.inputs if is_integer(node)}
    integers |= {node: node.storage.integer or 0 for node in specialiser.variables if is_integer(node)}
    outputs = tuple(term.shape for term in graph.outputs[: len(last.outputs)])
    return Family(tuple(stages), free, arguments, outputs, tuple(integers), (*usual.values(), *integers.values()))


class Affine(NamedTuple):
    """The size `factor * symbol + offset`. A U-Net, which halves its image twice, takes sizes such as `4 * n`."""

    symbol: Atom
    factor: int
    offset: int


def affine(size: Size) -> Affine | None:
    match terms(size):
        case [[[symbol], factor], *_] if factor > 0 and isinstance(offset := size - factor * symbol.index, int):
            return Affine(symbol, factor, offset)
    return None


def _operands(specialiser: Specialiser, integer: int) -> list[OperandState]:
    """Plausible arguments, with every size dynamic unless a hint fixes it, and then the variables as they are."""
    storages = (variable.storage for variable in specialiser.variables)
    variables = [OperandState(storage.shape, frozenset(), storage.integer) for storage in storages]
    arguments = []
    for node, guess in zip(specialiser.inputs, specialiser.infer_arguments(variables), strict=True):
        pinned = getattr(node.tag, "expected_shape", ())
        # The guess takes integer scalars to be 1, and so does any batch that must be as long as one.
        guess = (integer, *guess[1:]) if guess[:1] == (1,) else guess
        shape = tuple(pin or extent for pin, extent in zip(pinned, guess, strict=True))
        varying = frozenset(axis for axis, pin in enumerate(pinned) if not pin)
        arguments.append(OperandState(shape, varying, min(integer, limits_of(node)[1]) if is_integer(node) else None))
    return arguments + variables


def is_integer(node: TensorVariable) -> bool:
    return not node.ndim and kind_of(node.dtype) in "biu"


def limits_of(node: TensorVariable) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean scalar."""
    return (0, 1) if node.dtype == "bool" else (np.iinfo(node.dtype).min, np.iinfo(node.dtype).max)
