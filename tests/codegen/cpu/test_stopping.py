"""Where a plan lets Ctrl-C stop a call."""

import forno
import forno.tensor as T
from tests.random_graphs import argument, variable
from tests.support.plans import cpu, descent, plan_for

x, w = argument("float32", ("n", 64)), variable("float32", (64, 64))
loss = T.tanh(x @ w).sum()


def test_a_call_that_is_always_short_never_looks():
    assert not plan_for([loss], descent(loss, [w]), 20, cpu(2)).stoppable


def test_a_long_call_can_stop_until_its_first_update():
    plan = plan_for([loss], descent(loss, [w]), 2000, cpu(2))
    first = next(n for n, stage in enumerate(plan.stages) if any(nest.commits for nest in stage.nests))
    assert plan.stoppable == set(plan.stages[:first])
    assert plan.subdivided == {stage for stage in plan.stages if stage.block} != set()


def test_a_scan_stops_between_its_steps_and_needs_no_pieces():
    states, _ = forno.scan(lambda h: T.tanh(h @ w), outputs_info=x, n_steps=9)
    plan = plan_for([states[-1]], n=2000, backend=cpu(2))
    [stage] = (stage for stage in plan.stages if stage.has_inner_loops)
    assert stage in plan.stoppable - plan.subdivided
