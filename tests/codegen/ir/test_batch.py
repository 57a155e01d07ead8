"""Schedules find the batch by the roles of axes, and not by which sizes happen to vary."""

import forno
import forno.tensor as T
from forno.codegen.graph.shapes import ANY_SIZE
from forno.codegen.graph.specialise import OperandState, Specialiser
from forno.codegen.ir.batch import batch_loop
from forno.codegen.ir.index import AxisRole, Loop, Symbol
from forno.codegen.ir.loops import LoopProgram, Nest
from forno.codegen.passes.order import samples_first
from forno.dsl.computation import Computation

BATCH = Symbol("batch", 1, role=AxisRole.BATCH).index
STEPS = Symbol("steps", 1, role=AxisRole.SEQUENCE).index
WIDTH = Symbol("width", 1).index


def test_a_loop_takes_its_role_from_its_size():
    roles = [Loop(size).role for size in (7, WIDTH, BATCH, STEPS, BATCH * STEPS, BATCH // 2 * WIDTH)]
    assert roles == [None, None, AxisRole.BATCH, AxisRole.SEQUENCE, AxisRole.BATCH, AxisRole.BATCH]


def test_a_size_that_only_varies_is_not_the_batch():
    width, batch = Loop(WIDTH), Loop(BATCH)
    assert batch_loop(Nest((width, batch), ())) is batch
    assert batch_loop(Nest((width,), (), inner_loops=(batch,))) is None
    assert batch_loop(Nest((width, batch), (), ordered=frozenset([batch]))) is None


def test_a_sequence_serves_as_the_batch_only_if_there_is_no_other():
    steps, features, batch = Loop(STEPS), Loop(5), Loop(BATCH)
    nests = Nest((steps, features, batch), ()), Nest((steps, features), ())
    both, alone = samples_first(LoopProgram((), (), (), (), (), nests)).nests
    assert both.loops == (batch, features, steps)
    assert batch_loop(alone) is steps


def test_the_axis_that_a_scan_steps_along_is_a_sequence():
    xs = T.tensor3()
    states, _ = forno.scan(lambda x, state: T.tanh(x + state), [xs], T.zeros_like(xs[0]))
    specialiser = Specialiser(Computation((xs,), (states,), ()), ())
    graph = specialiser.specialise([OperandState((6, 4, 3), frozenset([0, 1]))], [ANY_SIZE])
    assert [Loop(size).role for size in graph.arguments[0].shape] == [AxisRole.SEQUENCE, AxisRole.BATCH, None]
    before = str(graph)
    next(iter(graph.guards.symbols)).role = AxisRole.BATCH
    assert str(graph) != before, "roles shape the code, so the cache's key must have them"
