"""The reference evaluator: each primitive's NumPy definition, one node at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..runtime.values.errors import MissingInputError
from ..runtime.values.faults import index_fault
from .branches import branches_in
from .denormals import flushed, is_arithmetic, keep_denormal_constants
from .graph import Array, postorder
from .primitives import Scan, TensorConstant
from .primitives.indexing import OutOfRange
from .shared import SharedVariable
from .sizes import Shape, Size, Sizes
from .variable import TensorVariable


class _ArraySizes(Sizes):
    def __init__(self, arrays: Mapping[TensorVariable, Array]) -> None:
        self.arrays = arrays

    def shape(self, node: TensorVariable) -> Shape:
        return self.arrays[node].shape

    def value(self, node: TensorVariable) -> int:
        return int(self.arrays[node])


class _UncheckedSizes(_ArraySizes):
    def ordered(self, low: Size, high: Size) -> bool:
        return True


def evaluate(outputs: Sequence[TensorVariable], values: Mapping[TensorVariable, Array]) -> list[Array]:
    """New arrays with the values of `outputs`, exactly as written. `values` may give any node, not only inputs."""
    arrays, faults = _evaluate(outputs, values)
    if faults:
        raise faults[0]
    return arrays


def _evaluate(
    outputs: Sequence[TensorVariable], values: Mapping[TensorVariable, Array], goes_on: bool = False
) -> tuple[list[Array], list[IndexError]]:
    """The values, and the errors of the indices that are out of range in a branch of `ifelse` that is taken.

    Both branches are computed, for their shapes. There, or with `goes_on` anywhere, such an index gives zeros.
    """
    outputs = keep_denormal_constants(outputs, values)
    order = postorder(outputs, lambda node: () if node in values else node.inputs)
    last_reader = {source: node for node in order if node not in values for source in node.inputs}
    branches = branches_in(outputs, values)
    for kept in (*outputs, *(branch.predicate for each in branches.values() for branch in each)):
        last_reader.pop(kept, None)
    faults: dict[TensorVariable, IndexError] = {}
    arrays: dict[TensorVariable, Array] = {}
    sizes = _ArraySizes(arrays)
    with np.errstate(all="ignore"):
        for node in order:
            try:
                arrays[node] = np.asarray(values[node] if node in values else _compute(node, sizes))
            except IndexError as error:
                if not goes_on and node not in branches:
                    raise
                arrays[node], faults[node] = _past_bad_index(node, arrays), error
            for source in node.inputs:
                if last_reader.get(source) is node:
                    arrays.pop(source, None)
    taken = (node for node in faults if all(bool(arrays[x.predicate]) == x.holds for x in branches.get(node, ())))
    return [arrays[node].copy() for node in outputs], [faults[node] for node in taken]


def _past_bad_index(node: TensorVariable, arrays: Mapping[TensorVariable, Array]) -> Array:
    if isinstance(node.op, Scan):
        return node.op.run(
            lambda roots, given: _evaluate(roots, given, goes_on=True)[0], [arrays[each] for each in node.inputs]
        )
    return np.zeros(_UncheckedSizes(arrays).infer(node.op, node.inputs, node.origin), node.dtype)


def _compute(node: TensorVariable, sizes: _ArraySizes) -> Array:
    if isinstance(node, TensorConstant):
        return node.data
    if isinstance(node, SharedVariable):
        return node.get_value()
    if not node.inputs:
        raise MissingInputError(f"{node.origin}: the variable {node} was given no value")
    sizes.infer(node.op, node.inputs, node.origin)
    operands = [sizes.arrays[source] for source in node.inputs]
    try:
        if isinstance(node.op, Scan):
            return node.op.run(evaluate, operands)
        if is_arithmetic(node.op):
            return flushed(np.asarray(node.op.reference(*map(flushed, operands))))
        return node.op.reference(*operands)
    except OutOfRange as error:
        raise index_fault(str(node.origin), *error.args) from None
    except IndexError as error:
        raise IndexError(f"{node.origin}: {error}") from None
