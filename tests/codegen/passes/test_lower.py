"""Which terms get buffers, and the nests that lowering makes of them."""

import pytest

import forno
import forno.tensor as T
from forno.codegen.ir.loops import Access
from forno.codegen.passes.inline import LARGEST_INLINED, stored_terms
from forno.codegen.passes.lower import lower
from tests.random_graphs import argument, variable
from tests.support.plans import extents, graph_for, ops_of, written

x, y, v = variable("float32", (6, 4)), variable("float32", (6, 4), 1), variable("float32", (4,), 2)
w, rows = variable("float32", (4, 3)), variable("int32", (9,), 3)


def stored(*outputs):
    return sorted(getattr(term.op, "name", type(term.op).__name__) for term in stored_terms(graph_for(list(outputs))))


def lowered(outputs, updates=()):
    return lower(graph_for(outputs, updates))


def test_what_is_read_once_is_computed_where_it_is_read():
    [nest] = lowered([T.tanh(T.exp(x) * y)]).nests
    assert ops_of(nest) == {"exp": 1, "mul": 1, "tanh": 1}


def test_two_uses_at_one_index_share_a_value():
    e = T.exp(x)
    [nest] = lowered([e / (e + y)]).nests
    assert ops_of(nest)["exp"] == 1


def test_what_would_be_computed_again_is_stored():
    e = T.exp(x)
    assert stored(e + e[::-1]) == ["exp"]
    assert stored(T.exp(v) + x) == ["exp"]
    assert stored(T.exp(y) + x) == []


def test_a_matmul_reads_its_operands_from_memory():
    assert stored(T.exp(x) @ w) == ["Contract", "exp"]
    assert stored(w.T @ x.T) == ["Contract"]


def test_a_long_chain_is_cut():
    chain = x
    for _ in range(3 * LARGEST_INLINED + 1):
        chain = T.sin(chain)
    counts = [ops_of(nest)["sin"] for nest in lowered([chain]).nests]
    assert sum(counts) == 3 * LARGEST_INLINED + 1
    assert max(counts) <= LARGEST_INLINED + 1


def test_views_become_indices():
    program = lowered([x.T[::-1, 1::2]])
    [nest] = program.nests
    i, j = (loop.index for loop in nest.loops)
    assert nest.reads == [Access(program.variables[0], (2 * j + 1, 3 - i))]


def test_a_reshape_and_its_inverse_leave_no_division():
    [nest] = lowered([T.exp(x.flatten()).reshape((6, 4))]).nests
    assert nest.reads[0].index == nest.writes[0].index


def test_a_matmul_reduces_over_an_inner_loop():
    nest = lowered([x @ w]).nests[0]
    assert (nest.is_matmul, extents(nest.loops), extents(nest.inner_loops)) == (True, [6, 3], [4])


def test_a_gather_reads_checked_indices():
    check, gather = lowered([w[rows]]).nests
    assert check.checks
    assert [access.buffer for access in gather.lookups] == written(check)


def test_a_concatenation_is_written_straight_into_the_result():
    program = lowered([T.concatenate([x, y])])
    assert [written(nest) for nest in program.nests] == [list(program.results)] * 2


def test_an_update_of_some_rows_is_a_scatter_in_place():
    [update] = (nest for nest in lowered([], {w: T.inc_subtensor(w[rows], 1)}).nests if nest.commits)
    assert (update.updates_in_place, extents(update.loops), extents(update.ordered)) == (True, [9, 3], [9])


def test_an_update_of_another_shape_is_returned_as_a_result():
    program = lowered([], {w: x})
    [old] = (each for each in program.variables if each.shape == (4, 3))
    assert (program.replaced, program.results[0].shape) == ((program.variables.index(old),), (6, 4))
    assert not any(nest.commits for nest in program.nests)


@pytest.mark.parametrize(("window", "is_unrolled"), [((2, 2), True), ((4, 4), False)])
def test_a_small_window_needs_no_loop(window, is_unrolled):
    nests = lowered([T.nnet.pool_2d(argument("float32", (2, 3, 8, 8)), window, ignore_border=True)]).nests
    assert (not any(nest.inner_loops for nest in nests)) == is_unrolled


def test_only_what_changes_with_the_step_is_inside_a_scan():
    states, _ = forno.scan(lambda row, h: T.tanh(row + h * T.exp(v)), [x], [v])
    depths = {op: len(nest.within) for nest in lowered([states]).nests for op in ops_of(nest)}
    assert (depths["exp"], depths["tanh"]) == (0, 1)


def test_an_empty_result_needs_no_nest():
    assert lowered([T.exp(x[:0])]).nests == ()
