"""What stays in a loop, and what it stores."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers
from forno.codegen.graph.scan.optimise import optimise_loops
from forno.dsl import graph
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.primitives import Contract, Reduce, Scan, Scatter


@pytest.fixture(autouse=True)
def doubles(monkeypatch):
    monkeypatch.setattr(forno.config, "floatX", "float64")


def loops(*roots):
    return [node.op for node in toposort(optimise_loops(roots)) if isinstance(node.op, Scan)]


def count(kind, loop):
    return sum(isinstance(node.op, kind) for node in toposort(loop.roots))


def lstm(units, **options):
    return layers.LSTMLayer(layers.InputLayer((None, None, 3)), units, **options)


def training(net):
    cost = T.sqr(layers.get_output(net)).mean()
    return cost, *forno.grad(cost, layers.get_all_params(net, trainable=True))


def test_training_leaves_only_the_recurrent_products_in_two_loops():
    forward, backward = loops(*training(lstm(64, only_return_final=True)))
    assert count(Contract, forward) == count(Contract, backward) == 4
    assert count(Reduce, backward) == 0
    assert len(backward.states) == 2
    assert len(forward.outputs) == 7  # the two states, the four gates and the tanh of the cell
    assert len(backward.outputs) == 4


def test_narrow_products_that_share_an_operand_merge():
    (loop,) = loops(layers.get_output(lstm(8)))
    assert count(Contract, loop) == 1


def test_equal_loops_run_once():
    net = lstm(8)
    assert len(loops(layers.get_output(net), layers.get_output(net, deterministic=True)[:, 0])) == 1


@pytest.mark.parametrize(
    "build",
    [lambda: lstm(8, only_return_final=True, backwards=True), lambda: layers.SliceLayer(lstm(8), -1, 1)],
    ids=["final", "slice"],
)
def test_a_final_state_needs_nothing_stored_and_no_sequence_but_the_input(build):
    output = layers.get_output(build())
    (loop,) = loops(output + output.shape[0])
    assert (len(loop.outputs), len(loop.sequences)) == (0, 1)


def test_a_product_that_no_later_step_reads_leaves_the_loop():
    x, W = T.tensor3(), T.matrix()
    (_, scores), _ = forno.scan(lambda x, h: [h + x, T.nnet.softmax(h @ W)], x, [x[0], None])
    (loop,) = loops(scores)
    assert count(Contract, loop) == 0


def test_a_map_of_products_is_no_loop():
    x, W = T.tensor3(), T.matrix()
    assert loops(forno.map(lambda x: T.tanh(x @ W), x)[0]) == []


def test_the_gradient_of_a_table_that_each_step_looks_up_is_one_scatter():
    words, table = T.imatrix(), T.matrix()
    states, _ = forno.scan(lambda word, h: T.tanh(h + table[word]), words, table[words[0]])
    assert [count(Scatter, loop) for loop in loops(forno.grad(states.sum(), table))] == [0, 0]


def test_sgd_touches_only_the_rows_of_an_embedding_that_were_used():
    words = T.imatrix()
    table = np.full((5, 2), -0.0)  # with a negative rate, a pass over all rows would make these +0.0
    net = layers.EmbeddingLayer(layers.InputLayer((None, 2), words), 5, 2, W=table)
    updates = forno.updates.sgd(layers.get_output(net).sum(), [net.W], -0.5)
    forno.function([words], [], updates=updates)([[1, 3], [1, 1]])
    np.testing.assert_array_equal(net.W.get_value()[:, 0], [0, 1.5, 0, 0.5, 0])
    np.testing.assert_array_equal(np.signbit(net.W.get_value()[:, 0]), [True, False, True, False, True])


def test_a_result_that_only_sets_a_length_is_still_computed():
    x = T.lvector()
    total, _ = forno.reduce(lambda row, total: total + row, x, np.int64(0))
    lengths = [T.zeros([total]).shape[0], T.unique(x).shape[0]]
    assert evaluate(optimise_loops(lengths), {x: np.array([2, 3, 2])}) == [7, 2]


def test_rewriting_a_stack_of_loops_takes_work_in_proportion(monkeypatch):
    def visits(depth):
        net, seen, postorder = layers.InputLayer((None, None, 2)), [], graph.postorder
        for _ in range(depth):
            net = layers.RecurrentLayer(net, 2)
        with monkeypatch.context() as patch:
            patch.setattr(graph, "postorder", lambda *given: seen.extend(order := postorder(*given)) or order)
            loops(*training(net))
        return len(seen)

    assert visits(16) < 4.5 * visits(4)
