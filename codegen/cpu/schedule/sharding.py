"""Shares out the weights of a small batch's step, so that each thread multiplies by the part that it updates.

Weights that one core writes and another reads would cross between their caches twice in every step.
"""

from __future__ import annotations

from collections import defaultdict

from ....dsl.graph import postorder
from ...ir.index import as_loop
from ...ir.loops import Buffer, LoopProgram, Nest
from .costs import CostModel
from .layouts import covers, product_weights, siblings

FEWEST_WEIGHTS = 4096
SHORT_SIDE_PER_THREAD = 64  # a smaller matrix is less to pass between cores than a batch's partial results are
COLUMNS_PER_THREAD, ROWS_PER_THREAD = 24, 16  # the fewest; columns come in whole vectors


def shard_axes(loop_program: LoopProgram, costs: CostModel) -> dict[Buffer, int]:
    """The axis by which threads own each updated matrix, and all that goes with it element by element."""
    written = {access.buffer for nest in loop_program.nests for access in nest.writes}
    users: defaultdict[Buffer, list[Nest]] = defaultdict(list)
    for nest in loop_program.nests:
        for buffer in nest.buffers:
            users[buffer].append(nest)
    shards: dict[Buffer, int] = {}
    companions = siblings(loop_program)
    products = [nest for nest in loop_program.nests if nest.is_matmul and costs.threads > 1]
    # A matrix's first product says which axis its columns lie along, as it does for the layout.
    matrices = dict(filter(None, (product_weights(nest, written) for nest in reversed(products))))
    for matrix, columns in matrices.items():
        if matrix in written and matrix not in shards:
            group = postorder([matrix], companions.__getitem__)
            axis = _axis(matrix, columns, users[matrix], costs.threads)
            if axis is not None and all(_is_plain(nest, each, costs) for each in group for nest in users[each]):
                shards |= dict.fromkeys(group, axis)
    return shards


def _is_plain(nest: Nest, matrix: Buffer, costs: CostModel) -> bool:
    """Whether a nest goes over the whole matrix once a call, for a small batch."""
    if nest.within or nest.ordered or costs.sample_loop(nest):
        return False
    accesses = (access for access in (*nest.reads, *nest.writes) if access.buffer is matrix)
    return all(covers(access) and all(map(as_loop, access.index)) for access in accesses)


def _axis(matrix: Buffer, axis_of_columns: int, users: list[Nest], threads: int) -> int | None:
    """A product that sums along the owned axis leaves a partial result for each thread, so that one should be small."""
    if len(matrix.shape) != 2:
        return None
    columns, rows = matrix.shape[axis_of_columns], matrix.shape[1 - axis_of_columns]
    if not isinstance(columns, int) or not isinstance(rows, int) or columns * rows < FEWEST_WEIGHTS:
        return None
    reads = ((nest, access) for nest in users if nest.is_matmul for access in nest.reads if access.buffer is matrix)
    goes_backwards = any(as_loop(access.index[axis_of_columns]) in nest.inner_loops for nest, access in reads)
    if goes_backwards and max(rows, columns) <= SHORT_SIDE_PER_THREAD * threads:
        return None
    by_rows = rows >= ROWS_PER_THREAD * threads
    if columns >= COLUMNS_PER_THREAD * threads and not (by_rows and goes_backwards and rows > columns):
        return axis_of_columns
    return 1 - axis_of_columns if by_rows else None
