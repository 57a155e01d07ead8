"""Shards the weights in a training step on a small batch, so that each thread multiplies by the part that it updates.

Weights that one core writes and another reads would cross between their caches twice in every step.
"""

from __future__ import annotations

from collections import defaultdict

from ....dsl.graph import postorder
from ...ir.index import as_loop
from ...ir.loops import Buffer, LoopProgram, Nest
from .costs import CostModel
from .layouts import covers, matmul_weights, siblings

FEWEST_WEIGHTS = 4096  # a smaller matrix is too little work to divide among threads (not tuned)
SHORT_SIDE_PER_THREAD = 64  # moving a smaller matrix between cores costs less than moving the partial results
COLUMNS_PER_THREAD, ROWS_PER_THREAD = 24, 16  # the smallest shards; columns come in whole vectors, so need more


def shard_axes(loop_program: LoopProgram, costs: CostModel) -> dict[Buffer, int]:
    """The sharded axis of each updated matrix, and of the buffers that are combined with it elementwise."""
    written = {access.buffer for nest in loop_program.nests for access in nest.writes}
    users: defaultdict[Buffer, list[Nest]] = defaultdict(list)
    for nest in loop_program.nests:
        for buffer in nest.buffers:
            users[buffer].append(nest)
    shards: dict[Buffer, int] = {}
    companions = siblings(loop_program)
    matmuls = [nest for nest in loop_program.nests if nest.is_matmul and costs.threads > 1]
    # A matrix's first matmul says which axis its columns lie along, as it does for the layout.
    matrices = dict(filter(None, (matmul_weights(nest, written) for nest in reversed(matmuls))))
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
    """The axis to shard, if any. A matmul that reduces along it leaves each thread a partial result to combine."""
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
