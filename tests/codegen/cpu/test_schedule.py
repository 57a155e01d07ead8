"""The passes of `cpu/schedule/`, on their plans alone: sharding, layouts, packing, tiles and clipping."""

import pytest

import forno
import forno.tensor as T
from forno.codegen.cpu.schedule.costs import CostModel
from forno.codegen.cpu.schedule.schedules import Tiling, Transposition, VectorLoop
from forno.codegen.cpu.schedule.sharding import shard_axes
from forno.codegen.passes.fuse import fuse
from forno.codegen.passes.lower import lower
from forno.runtime.values.layout import Layout
from forno.updates import momentum
from tests.random_graphs import argument, variable
from tests.support.plans import cpu, descent, graph_for, nests_of, plan_for, schedules_of, written


def layer(rows, columns, rule=descent):
    w = variable("float32", (rows, columns))
    return [], rule(T.tanh(argument("float32", ("n", rows)) @ w).sum(), [w])


def with_momentum(loss, params):
    return momentum(loss, params, 0.1)


def shards(step, n=5, threads=2):
    program, backend = fuse(lower(graph_for(*step, n))), cpu(threads)
    found = shard_axes(program, CostModel(backend.target, threads, cpu().size_classes[0].most))
    return [found.get(buffer) for buffer in program.variables]


def variable_layouts(plan):
    return [plan.scheduled.layouts[buffer] for buffer in plan.scheduled.loop_program.variables]


def test_threads_own_the_columns_of_a_wide_matrix_and_the_rows_of_a_narrow_one():
    assert shards(layer(300, 200)) == [1]
    assert shards(layer(600, 10)) == [0]


def test_a_velocity_has_the_owners_and_the_layout_of_its_weights():
    step = layer(300, 200, with_momentum)
    assert shards(step) == [1, 1]
    assert variable_layouts(plan_for(*step)) == [Layout.panels((0, 1), 16)] * 2


def test_nothing_is_sharded_for_one_thread_a_large_batch_a_small_matrix_or_fixed_weights():
    assert shards(layer(300, 200), threads=1) == [None]
    assert shards(layer(300, 200), n=2000) == [None]
    assert shards(layer(30, 100)) == [None]
    assert shards(([argument("float32", ("n", 300)) @ variable("float32", (300, 200))], ())) == [None]


@pytest.mark.parametrize(("family", "width"), [("avx512", 16), ("avx2", 8), ("neon", 4)])
def test_weights_lie_in_panels_one_vector_wide_whatever_the_batch_and_the_threads(family, width):
    for n, threads in (1, 1), (5, 4), (2000, 2):
        plan = plan_for(*layer(300, 200), n, cpu(threads, family))
        assert variable_layouts(plan) == [Layout.panels((0, 1), width)]


def test_arguments_and_results_stay_in_c_order():
    plan = plan_for([T.tanh(argument("float32", ("n", 40)) @ variable("float32", (40, 50))).T])
    program = plan.scheduled.loop_program
    assert [plan.scheduled.layouts[x] for x in (*program.arguments, *program.results)] == [Layout.plain(2)] * 2


def test_an_image_between_convolutions_has_its_channels_last():
    hidden = T.tanh(T.nnet.conv2d(argument("float32", ("n", 3, 12, 12)), variable("float32", (32, 3, 3, 3))))
    plan = plan_for([T.nnet.conv2d(hidden, variable("float32", (32, 32, 3, 3), 1))])
    [image] = (x for nest in nests_of(plan) for x in written(nest) if x.shape[1:] == (32, 10, 10))
    assert plan.scheduled.layouts[image].order == (0, 2, 3, 1)


def test_an_operand_is_packed_only_if_its_lanes_are_not_consecutive():
    x, y = argument("float32", ("n", 64)), argument("float32", ("m", 64), 1)
    assert not plan_for([x.T @ y], n=30, m=30).scheduled.packing
    plan = plan_for([x @ y.T], n=30, m=30)
    copy, matmul = nests_of(plan)
    assert plan.scheduled.packing == {copy}
    assert isinstance(plan.scheduled.schedules[copy], Transposition)
    assert written(copy)[0] in matmul.buffers
    assert plan.scheduled.layouts[written(copy)[0]].is_panelled


def test_one_packed_copy_serves_every_matmul_that_wants_it():
    x, w = argument("float32", ("n", 64)), variable("float32", (64, 64))
    plan = plan_for([T.tanh(T.tanh(x @ w) @ w.T) @ w.T], n=2000)
    [copy] = plan.scheduled.packing
    assert sum(written(copy)[0] in nest.buffers for nest in nests_of(plan) if nest.is_matmul) == 2


def test_weights_are_packed_once_before_a_scan():
    x, w = argument("float32", ("n", 64)), variable("float32", (64, 64))
    states, _ = forno.scan(lambda h: T.tanh(T.tanh(h @ w) @ w.T), outputs_info=x, n_steps=9)
    [copy] = plan_for([states[-1]]).scheduled.packing
    assert not copy.within


@pytest.mark.parametrize("family", ["avx512", "avx2", "baseline", "neon"])
def test_a_tile_fills_most_of_the_registers_and_leaves_room_for_its_operands(family):
    backend = cpu(1, family)
    [tile] = schedules_of(
        plan_for([argument("float32", ("n", 256)) @ variable("float32", (256, 192))], (), 2000, backend), Tiling
    )
    registers = backend.target.isa.registers
    assert registers / 2 < tile.rows * tile.vectors < registers - tile.vectors


@pytest.mark.parametrize(("dtype", "width"), [("float32", 16), ("float64", 8)])
def test_elementwise_work_runs_in_whole_vectors_along_the_last_axis(dtype, width):
    [loop] = schedules_of(plan_for([T.exp(argument(dtype, ("n", 64)))]), VectorLoop)
    assert (loop.lanes.loop.extent, loop.lanes.width) == (64, width)


@pytest.mark.parametrize(("border", "is_clipped"), [("full", True), ("valid", False)])
def test_only_windows_that_lie_on_padding_are_clipped(border, is_clipped):
    image = T.nnet.conv2d(argument("float32", ("n", 8, 6, 6)), variable("float32", (32, 8, 5, 5)), border_mode=border)
    [tile] = schedules_of(plan_for([image]), Tiling)
    assert bool(tile.clips) == is_clipped
