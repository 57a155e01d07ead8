"""Updates run in place wherever some order allows it, and through a copy where none does."""

import pytest

import forno
import forno.tensor as T
from forno.codegen.ir.index import AxisRole
from forno.codegen.ir.verify import VerificationError, verify
from forno.codegen.passes.fuse import fuse
from forno.codegen.passes.lower import lower
from forno.codegen.passes.order import delayed, order, samples_first
from tests.random_graphs import argument, variable
from tests.support.plans import descent, graph_for, ops_of

x, w = argument("float32", ("n", 8)), variable("float32", (8, 8), 1)


def fused(outputs, updates=()):
    return fuse(lower(graph_for(outputs, updates)))


def copies(program):
    """How many variables `order` updates through a temporary."""
    ordered = order(program)
    verify(ordered, "order", ordered=True)
    return len(ordered.nests) - len(program.nests)


@pytest.mark.parametrize(
    "output",
    [
        (x @ w).sum(),
        x.max(0)[argument("int32", ("n",), 1).max()],
        forno.scan(lambda h: T.tanh(h), outputs_info=x, n_steps=3)[0][-1],
    ],
    ids=["reader", "check", "scan"],
)
def test_an_update_waits_for_what_must_precede_it(output):
    program = fused([output], {w: w * 2})
    with pytest.raises(VerificationError):
        verify(program, "fuse", ordered=True)
    assert copies(program) == 0
    assert order(program).nests[-1].commits


def test_a_training_step_needs_no_copy():
    second = variable("float32", (8, 3), 2)
    assert copies(fused([], descent(T.tanh(T.tanh(x @ w) @ second).sum(), [w, second]))) == 0


@pytest.mark.parametrize("new", [w.T, w[::-1], w @ w], ids=["transposed", "reversed", "matmul"])
def test_an_update_that_reads_other_elements_of_its_variable_goes_through_a_copy(new):
    assert copies(fused([], {w: new})) == 1


def test_one_copy_breaks_a_cycle_of_updates():
    ring = [variable("float32", (3 + number, 5), number) for number in range(4)]
    assert copies(fused([], {each: each + ring[number - 1][0] for number, each in enumerate(ring)})) == 1


def test_ordering_again_makes_no_new_nest():
    """The CPU orders again after scheduling, when a new nest would have no schedule."""
    ordered = order(fused([(x @ w).sum()], {w: w.T}))
    assert set(order(ordered).nests) == set(ordered.nests)


def test_work_within_samples_stands_between_work_on_weights_and_sums_across_samples():
    nests = order(fused([x.max(0), T.sin(x[:, :3]), T.exp(w)])).nests
    assert [ops_of(nest) for nest in nests] == [{"exp": 1}, {"sin": 1}, {"max": 1}]


def test_a_delayed_nest_stops_before_its_reader():
    nests = lower(graph_for([T.exp(w).sum(0) + T.sin(w).max(0) + T.cos(w).min(0)])).nests
    first, *others, reader = nests
    assert list(delayed(nests, {first})) == [*others, first, reader]


def test_a_delayed_nest_does_not_pass_an_update_of_what_it_reads():
    reader, update = lower(graph_for([T.exp(w)], {w: w * 2})).nests
    assert list(delayed([reader, update], {reader})) == [reader, update]


def test_the_batch_comes_before_the_sequence():
    steps = argument("float32", ("n", 5, 8)).dimshuffle(1, 0, 2)
    states, _ = forno.scan(lambda row, h: T.tanh(row + h), [steps], [steps[0]])
    program = fused([T.sin(states)])
    roles = [[loop.role for loop in each.nests[-1].loops] for each in (program, samples_first(program))]
    assert roles == [[AxisRole.SEQUENCE, AxisRole.BATCH, None], [AxisRole.BATCH, AxisRole.SEQUENCE, None]]
