"""The passes of `cpu/parallel/`, on their plans alone: split reductions, stages, blocks, scatters and recomputing."""

import pytest

import forno
import forno.tensor as T
from forno.codegen.cpu.parallel.routing import MOST_BLOCKS, Route
from forno.codegen.cpu.parallel.scatters import CountedScatter
from forno.codegen.scatter import LONGEST_FLOAT32_RUN, MOST_DIRECT_UPDATES
from tests.random_graphs import argument, variable
from tests.support.plans import cpu, descent, extents, nests_of, ops_of, plan_for, written

LARGE, THREADS = 2000, cpu(2)

x = argument("float32", ("n", 64))
first, second = variable("float32", (64, 64), 1), variable("float32", (64, 64), 2)
loss = T.sqr(T.tanh(x @ first) @ second).sum()


def split_reductions(plan):
    return [nest for nest in nests_of(plan) if nest.split]


def test_a_sum_across_a_large_batch_is_split_and_then_combined():
    nest, combine = nests_of(plan_for([x.sum(0)], n=LARGE, backend=THREADS))
    [partial] = written(nest)
    assert nest.split.over_batch
    assert partial.shape == (nest.split.count.index, 64)
    assert [access.buffer for access in combine.reads] == [partial]
    assert extents(combine.inner_loops) == [nest.split.count.index]


def test_a_small_batch_and_a_sum_within_samples_are_not_split():
    assert not split_reductions(plan_for([x.sum(0)], backend=THREADS))
    assert not split_reductions(plan_for([x.sum(1)], n=LARGE, backend=THREADS))


def test_a_long_sum_of_fixed_length_is_split_into_float64_parts():
    [split] = split_reductions(plan_for([variable("float32", (100_000,)).sum()], backend=THREADS))
    assert [buffer.dtype for buffer in written(split)] == ["float64"]


def test_a_gradient_too_large_to_keep_for_each_task_is_not_split():
    w = variable("float32", (64, 1000))
    assert not split_reductions(plan_for([], descent(T.tanh(x @ w).sum(), [w]), LARGE, THREADS))


def test_a_large_batch_goes_forwards_and_backwards_in_one_stage():
    plan = plan_for([loss], descent(loss, [first, second]), LARGE, THREADS)
    [stage] = (stage for stage in plan.stages if any(nest.is_matmul for nest in stage.nests))
    assert stage.extent == plan.scheduled.loop_program.arguments[0].shape[0]
    assert not any(nest.commits for nest in stage.nests)


def test_threads_meet_before_a_sample_reads_another_s_result():
    e = T.exp(x)
    assert len(plan_for([e + e[:, ::-1]], n=LARGE, backend=THREADS).stages) == 1
    assert len(plan_for([e + e[::-1]], n=LARGE, backend=THREADS).stages) == 2


def test_threads_meet_between_a_check_and_an_update():
    rows, w = variable("int32", (50_000,)), variable("float32", (50_000,), 1)
    stages = plan_for([], {w: w + first[0][rows]}, backend=THREADS).stages
    found = [(stage.extent, stage.checks, any(nest.commits for nest in stage.nests)) for stage in stages]
    assert found == [(50_000, True, False), (50_000, False, True)]


def test_tiny_nests_share_one_kernel_on_the_calling_thread():
    v = variable("float32", (4,))
    plan = plan_for([v - v.max() * v.sum()], backend=THREADS)
    [stage], [kernel] = plan.stages, plan.kernels
    assert stage.extent is None
    assert len(kernel.nests) > 1
    assert kernel.on_stack
    assert not plan.shared.slots


@pytest.mark.parametrize(("mix", "runs_in_tasks"), [(lambda h: h, True), (lambda h: h[::-1], False)])
def test_a_scan_runs_inside_the_tasks_unless_its_samples_meet(mix, runs_in_tasks):
    states, _ = forno.scan(lambda h: T.tanh(mix(h) @ first), outputs_info=x, n_steps=9)
    stages = plan_for([states[-1]], n=LARGE, backend=THREADS).stages
    assert any(stage.has_inner_loops for stage in stages) == runs_in_tasks
    assert any(stage.within for stage in stages) != runs_in_tasks


def test_temporaries_of_one_stage_need_room_for_a_block_and_not_for_the_batch():
    plan = plan_for([T.tanh(x @ first) @ second], n=LARGE, backend=THREADS)
    [stage] = plan.stages
    assert stage.block % stage.granule == 0
    assert (plan.shared.slot_bytes, plan.private.slot_bytes) == ((), (stage.block * 64 * 4,))


def test_a_temporary_that_a_later_stage_reads_has_room_for_the_batch():
    e = T.exp(x)
    plan = plan_for([e + e[::-1]], n=LARGE, backend=THREADS)
    assert (len(plan.shared.slots), plan.private.slots) == (1, {})


def test_wider_samples_come_in_smaller_blocks():
    plans = (plan_for([T.exp(argument("float32", ("n", n)))], n=100, backend=THREADS) for n in (8, 512, 8192))
    narrow, middling, wide = (plan.stages[0].block for plan in plans)
    assert narrow > middling > wide


def test_a_small_batch_of_rows_has_no_blocks():
    assert not any(stage.block for stage in plan_for([loss], descent(loss, [first, second]), 20, THREADS).stages)


def embedding_step(height, entries=200, dtype="float32"):
    table, rows = variable(dtype, (height, 64)), variable("int32", (entries,), 1)
    return plan_for([], {table: table / 2 + forno.grad(T.sqr(table[rows]).sum(), table)}, backend=THREADS)


def test_a_scatter_into_a_large_table_is_routed_to_blocks_of_its_rows():
    stage = embedding_step(50_000).stages[-1]
    [kernel] = (kernel for kernel in stage.kernels if isinstance(kernel.split, Route))
    assert written(kernel.nests[0])[0] in stage.local
    assert stage.extent // MOST_BLOCKS <= stage.block < stage.extent


def test_a_table_that_fits_the_cache_is_not_routed():
    assert not any(isinstance(kernel.split, Route) for kernel in embedding_step(1000).kernels)


@pytest.mark.parametrize(
    ("entries", "dtype", "is_counted"),
    [(LONGEST_FLOAT32_RUN, "float32", False), (LONGEST_FLOAT32_RUN + 1, "float32", True), (5000, "float64", False)],
)
def test_only_a_float32_scatter_that_may_crowd_a_row_is_counted(entries, dtype, is_counted):
    assert (
        any(isinstance(nest, CountedScatter) for nest in nests_of(embedding_step(3000, entries, dtype))) == is_counted
    )


def test_the_scatter_of_a_pooled_gradient_is_not_counted():
    images, filters = argument("float32", ("n", 16, 22, 22)), variable("float32", (40, 16, 3, 3))
    pooled = T.nnet.pool_2d(T.nnet.conv2d(images, filters), (2, 2), ignore_border=True)
    nests = nests_of(plan_for([forno.grad(pooled.sum(), images)], n=2))
    assert any(nest.ordered and nest.lookups for nest in nests)
    assert not any(isinstance(nest, CountedScatter) for nest in nests)


@pytest.mark.parametrize(("entries", "sums_first"), [(MOST_DIRECT_UPDATES, False), (MOST_DIRECT_UPDATES + 1, True)])
def test_many_steps_of_an_update_in_place_are_summed_in_float64_first(entries, sums_first):
    table, rows = variable("float32", (3000, 8)), variable("int32", (entries,), 1)
    nests = nests_of(plan_for([], {table: T.inc_subtensor(table[rows], 1)}))
    assert any(buffer.dtype == "float64" for nest in nests for buffer in nest.buffers) == sums_first


@pytest.mark.parametrize(
    ("side", "activation", "name", "times"),
    [(18, T.nnet.relu, "relu", 2), (6, T.nnet.relu, "relu", 1), (18, T.tanh, "tanh", 1)],
    ids=["large and cheap", "small", "costly"],
)
def test_only_a_large_cheap_tensor_is_computed_again(side, activation, name, times, monkeypatch):
    monkeypatch.setattr("forno.codegen.graph.winograd.choice.cheapest", lambda *_: None)  # direct sums read it twice
    filters = [variable("float32", (16, channels, 3, 3), channels) for channels in (2, 16)]
    hidden = T.nnet.conv2d(argument("float32", ("n", 2, side, side)), filters[0], border_mode="half")
    hidden = T.nnet.conv2d(activation(hidden - hidden.mean((0, 2, 3), keepdims=True)), filters[1])
    cost = T.sqr(hidden - hidden.mean((0, 2, 3), keepdims=True)).sum()
    plan = plan_for([], descent(cost, filters), 3, THREADS)
    assert sum(name in ops_of(nest) for nest in nests_of(plan)) == times
