"""Which nests merge, and which must not."""

import forno
import forno.tensor as T
from forno.codegen.passes.fuse import LARGEST_NEST, fuse
from forno.codegen.passes.lower import lower
from tests.random_graphs import argument, variable
from tests.support.plans import descent, graph_for, ops_of, written

x, w, b = argument("float32", ("n", 8)), variable("float32", (8, 8), 1), variable("float32", (8,), 2)


def fused(outputs, updates=()):
    return fuse(lower(graph_for(outputs, updates))).nests


def test_bias_and_activation_are_a_matmul_s_epilogue_and_its_own_result_is_never_stored():
    [nest] = fused([T.tanh(x @ w + b)])
    assert ops_of(nest) == {"dot": 1, "add": 1, "tanh": 1}
    assert [buffer.kind for buffer in written(nest)] == ["result"]


def test_an_update_joins_its_gradient_s_matmul():
    [update] = (nest for nest in fused([], descent(T.tanh(x @ w).sum(), [w])) if nest.commits)
    assert update.is_matmul
    assert [buffer.kind for buffer in written(update)] == ["variable"]


def test_two_matmuls_stay_apart():
    assert [ops_of(nest) for nest in fused([T.tanh(x @ w) @ w])] == [{"dot": 1, "tanh": 1}, {"dot": 1}]


def test_a_reduction_does_not_join_a_matmul():
    assert [ops_of(nest) for nest in fused([(x @ w).sum(1)])] == [{"dot": 1}, {"sum": 1}]


def test_a_stored_operand_is_made_in_its_reduction_s_inner_loop():
    e = T.sin(x)
    first, second = fused([e / e.sum(1, keepdims=True)])
    assert (ops_of(first), len(first.inner_stores), ops_of(second)) == ({"sin": 1, "sum": 1}, 1, {"div": 1})


def test_a_reader_of_other_elements_waits_for_all_of_them():
    e = T.exp(x)
    assert [ops_of(nest) for nest in fused([e + e[::-1]])] == [{"exp": 1}, {"add": 1}]


def test_a_transposed_reader_joins_with_its_loops_exchanged():
    [nest] = fused([(x @ w).T])
    assert nest.writes[0].index == tuple(loop.index for loop in nest.loops[::-1])


def test_a_scatter_joins_nothing():
    rows = argument("int32", ("n",), 1, below=8)
    [scatter] = (nest for nest in fused([T.tanh(T.inc_subtensor(T.exp(w)[rows], x))]) if nest.ordered)
    assert ops_of(scatter) == {"add": 1}


def test_nothing_joins_across_the_boundary_of_a_scan():
    states, _ = forno.scan(lambda h: T.tanh(h @ w), outputs_info=T.exp(x), n_steps=3)
    nests = [(len(nest.within), ops_of(nest)) for nest in fused([T.sin(states[-1])])]
    assert nests == [(0, {"exp": 1}), (1, {"dot": 1, "tanh": 1}), (0, {"sin": 1})]


def test_a_check_whose_value_nothing_reads_is_kept():
    assert any(nest.checks for nest in fused([variable("float32", (1, 8))[argument("int32", ("n",))]]))


def test_a_nest_stops_growing():
    chain = x
    for _ in range(2 * LARGEST_NEST):
        chain = T.sin(chain)
    nests = fused([chain])
    assert len(nests) < len(lower(graph_for([chain])).nests)
    assert max(len(nest.expressions) for nest in nests) <= LARGEST_NEST
