"""Tells an index out of range that a call must refuse from one in dead code, which the compiler may leave out.

An index is dead if no result depends on the elements that it picks, or on the tensor that it writes into. To find out,
the reference evaluator goes on past it, with junk in those elements.
"""

from unittest import mock

import numpy as np

from forno.dsl import evaluate as evaluator
from forno.dsl import primitives as ops

JUNK = (0, 1, -1e6, 1e6, np.nan)  # no one value gets past every maximum, comparison and mask


def junk_for_bad_indices(junk):
    """A context in which the reference evaluator raises no IndexError."""
    exactly = evaluator._compute

    def compute(node, sizes):
        try:
            return exactly(node, sizes)
        except IndexError:
            if not isinstance(node.op, ops.Gather | ops.Scatter | ops.Slice | ops.Unslice):
                raise
        with mock.patch.object(sizes, "at_most"):  # the shape rule checks an integer index
            shape = sizes.infer(node.op, node.inputs, node.origin)
        result = np.full(shape, np.array(junk).astype(node.dtype))
        if isinstance(node.op, ops.Gather):
            x, *indices = (sizes.arrays[each] for each in node.inputs)
            indices = np.broadcast_arrays(*indices)
            good = np.all([(-size <= index) & (index < size) for index, size in zip(indices, x.shape, strict=False)], 0)
            if good.any():
                result[good] = x[tuple(index[good].astype("int64") for index in indices)]
        return result

    return mock.patch.object(evaluator, "_compute", compute)


def bad_indices_are_dead(roots, values):
    outcomes = []
    for junk in JUNK:
        with junk_for_bad_indices(junk):
            outcomes.append(evaluator.evaluate(roots, values))
    return all(
        np.array_equal(first, other, equal_nan=True) for first, *rest in zip(*outcomes, strict=True) for other in rest
    )
