"""Each way of running a graph is taken where it should be, and gives the reference's results."""

import tracemalloc

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers
from forno.codegen.cpu import code
from forno.codegen.cpu.schedule.schedules import Tiling, Transposition
from forno.codegen.target import host_families
from forno.runtime.cpu.pool import thread_count
from tests.random_graphs import argument, compare, variable
from tests.support.marks import slow_except
from tests.support.plans import cpu, descent, extents, nests_of, ops_of, plan_for, schedules_of, written

pytestmark = pytest.mark.cpu

FAMILIES = host_families()


def planned(outputs, updates=(), calls=({"n": 5},), threads=1, family="", **options):
    """`compare`, returning the plan of its last call."""
    compare(outputs, updates, calls, threads, family, **options)
    return plan_for(outputs, updates, backend=cpu(threads, family), **calls[-1])


def split_reductions(plan):
    return [nest for nest in nests_of(plan) if nest.split]


def test_a_layer_and_its_update_fuse_into_products():
    x, w, b = argument("float32", ("n", 90)), variable("float32", (90, 70), 1), variable("float32", (70,), 2)
    loss = T.tanh(x @ w + b).sum()
    plan = planned([loss], descent(loss, [w]))
    forward, update = (nest for nest in nests_of(plan) if nest.is_matmul)
    assert ops_of(forward).keys() >= {"dot", "add", "tanh"}
    assert (ops_of(update), extents(update.loops)) == ({"dot": 1, "mul": 1, "sub": 1}, [90, 70])


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_batch_is_summed_in_parts(threads):
    x, w, b = argument("float32", ("n", 13)), variable("float32", (13, 7), 1), variable("float32", (7,), 2)
    scores = T.tanh(x @ w + b)
    loss = T.sqr(scores).mean()
    plan = planned([loss, scores.max(0)], descent(loss, [w, b]), [{"n": 97}, {"n": 2003}], threads)
    assert {total.kind for nest in split_reductions(plan) for total in nest.reductions} == {"dot", "sum", "max"}


def test_a_long_float32_sum_keeps_its_digits():
    x = T.fvector()
    mean = forno.function([x], x.mean())(np.full(30_000_000, 0.1, "float32"))
    assert abs(mean - np.float32(0.1)) <= np.spacing(np.float32(0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "options", "window"),
    [
        (FAMILIES[0], {}, (2, 2)),
        (FAMILIES[0], {"border_mode": "half", "filter_flip": False, "subsample": (2, 1)}, (2, 3)),
        (FAMILIES[-1], {"border_mode": (1, 2), "filter_dilation": (1, 2)}, (3, 2)),
    ],
)
def test_a_convolution_skips_the_zeros_of_a_pool(family, options, window):
    x, w = argument("float32", ("n", 17, 10, 9)), variable("float32", (5, 17, 3, 3), 1)
    pooled = T.nnet.pool_2d(T.nnet.relu(T.nnet.conv2d(x, w, **options)), window, ignore_border=True)
    loss = T.sqr(pooled).sum()
    plan = planned([forno.grad(loss, x)], descent(loss, [w]), [{"n": 3}], 2, family)
    assert len(schedules_of(plan, Tiling)) == 1, "only the forward pass is a dense product"


@pytest.mark.parametrize("stride", [1, 2])
def test_windows_leave_out_their_padding(stride):
    x, w = argument("float64", ("n", 8, 4, 5)), variable("float64", (32, 8, 5, 3), 1)  # float32 would take Winograd's
    loss = T.sqr(T.nnet.conv2d(x, w, border_mode="full", subsample=(stride, 1))).sum()
    plan = planned([loss, forno.grad(loss, x)], descent(loss, [w]), [{"n": 3}], 2)
    assert any(tiling.clips for tiling in schedules_of(plan, Tiling))


@pytest.mark.slow
def test_a_normalised_image_is_computed_again_for_the_backward_pass():
    forno.seed(0)
    x = argument("float32", ("n", 2, 18, 18))
    net = layers.InputLayer((None, 2, 18, 18), x)
    for groups in (1, 16):
        net = layers.batch_norm(layers.Conv2DLayer(net, 16, 3, pad="same", num_groups=groups, nonlinearity=T.nnet.relu))
    loss = T.sqr(layers.get_output(net)).mean()
    plan = planned([loss], descent(loss, layers.get_all_params(net, trainable=True)), [{"n": 3}], 2)
    assert [ops_of(nest) for nest in nests_of(plan)].count({"sub": 1, "mul": 1, "add": 1, "relu": 1}) == 2


def test_an_update_of_some_rows_touches_no_others():
    table, rows = variable("float32", (1000, 5)), argument("uint8", ("n",))
    plan = planned([table.sum()], {table: T.inc_subtensor(table[rows], table[rows] * -0.5)}, [{"n": 30}])
    assert [nest.updates_in_place for nest in nests_of(plan) if nest.commits] == [True]
    assert not any(extents(nest.loops) == [1000, 5] for nest in nests_of(plan))


def test_threads_take_their_samples_through_all_steps():
    xs, w = argument("float32", ("n", 6, 40)), variable("float32", (40, 40), 1)
    steps = xs.dimshuffle(1, 0, 2)
    states, _ = forno.scan(lambda x, h: T.tanh(x + h @ w * 0.1), [steps], [T.zeros_like(steps[0])])
    plan = planned([states], descent(states.sum(), [w]), [{"n": 21}], 3)
    assert sum(stage.has_inner_loops for stage in plan.stages) == 2


def test_names_stay_text_in_the_source():
    x = T.matrix("class")
    w = forno.shared(np.ones((3, 4), "float32"), "a b\nimport os # é */")
    function = forno.function([x], T.tanh(x @ w))
    names = {}
    exec(function.source, names)
    assert all(name.startswith("kernel") for name in names.keys() - {"__builtins__"})
    assert "a_b_import_os" in function.source


@pytest.mark.parametrize("rows", [1, 2, 40, 100])
def test_zeros_surround_a_part_of_any_size(rows):
    x = argument("float32", ("n", 16, 14))
    compare([T.inc_subtensor(x[:-1], x[:-1] * 2), forno.grad(T.sqr(x[1:, 1:, :-1]).sum(), x)], calls=[{"n": rows}])


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
def test_a_transposed_operand_is_copied_in_squares(dtype):
    x, y = argument(dtype, (37, 50)), argument(dtype, (50, 37), 1)
    assert schedules_of(planned([T.maximum(x, y.T)]), Transposition)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_table_meets_its_gradient_block_by_block(threads):
    table, speed = variable("float32", (9000, 70)), variable("float32", (9000, 70), 1)
    rows = T.cast(argument("uint8", ("n",)), "int64") * 999
    speedier = 0.9 * speed + forno.grad(T.sqr(table[rows]).sum(), table)
    plan = planned([], {speed: speedier, table: table - speedier}, [{"n": 200}], threads)
    assert any(stage.extent == 9000 and stage.block for stage in plan.stages)


@pytest.mark.slow
def test_images_and_dense_layers_share_a_stage_with_blocks_of_their_own():
    x, filters = argument("float32", ("n", 1, 20, 20)), variable("float32", (16, 1, 5, 5), 1)
    weights = variable("float32", (256, 70), 2)
    features = T.nnet.pool_2d(T.nnet.conv2d(x, filters), (4, 4), ignore_border=True, mode="sum")
    loss = T.tanh(features.flatten(2) @ weights * 0.01).sum()
    plan = planned([loss], descent(loss, [filters, weights]), [{"n": 541}], 2)
    [stage] = (stage for stage in plan.stages if len(stage.groups) > 1)
    assert [group.wants_large_blocks for group in stage.groups] == [False, True, False]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_deep_product_goes_in_blocks(family):
    x, y = argument("float32", ("n", 150)), argument("float32", ("n", 130), 1)
    compare([x.T @ y], calls=[{"n": 65}, {"n": 2500}], threads=2, cpu=family)


def test_short_rows_run_as_one():
    x, y = argument("float32", ("n", 5, 3)), argument("float32", ("n", 5, 3), 1)
    [nest] = nests_of(planned([T.exp(x) * y], calls=[{"n": 301}], threads=2))
    assert extents(nest.loops) == [written(nest)[0].shape[0] * 15]


@pytest.mark.parametrize("family", FAMILIES)
def test_elements_a_few_apart_come_in_one_load(family):
    vectors = [argument(dtype, ("n",), seed) for seed, dtype in enumerate(["float32", "float32", "float64", "bool"])]
    compare([x[::step] for x in vectors for step in (2, -1, 3, -4)], calls=[{"n": 301}, {"n": 384}], cpu=family)


def test_one_program_serves_every_number_of_steps():
    xs, n = T.matrix(), T.iscalar()
    totals, _ = forno.scan(lambda x, total: total + x, [xs], [T.zeros(3)])
    powers, _ = forno.scan(lambda power: power * 2, outputs_info=[T.ones(())], n_steps=n)
    along, counted = forno.function([xs], totals), forno.function([n], powers)
    for length in (5, 1, 100, 2):
        np.testing.assert_array_equal(along(np.ones((length, 3)))[:, 0], np.arange(1, length + 1))
        np.testing.assert_array_equal(counted(length), 2.0 ** np.arange(1, length + 1))
    assert along.compile_count == counted.compile_count == 1


def test_too_many_axes_are_refused():
    x = T.TensorType("float32", [False] * 17)()
    with pytest.raises(ValueError, match=r"test_strategies.py:\d+: an op may run over 16 axes"):
        forno.function([x], x + x.T)(np.ones((2,) * 17, "float32"))


def test_one_copy_serves_both_operands_of_a_product():
    x = argument("float32", (3, 5, 3, 17), 5)
    compare([T.einsum("abcd,AbcD->aDAdb", x, x)])


def test_bins_keep_their_digits():
    values, bins = T.fvector(), T.bvector()
    total = forno.function([values, bins], T.inc_subtensor(T.zeros(2, "float32")[bins], values))
    count = 20_000_000
    assert total(np.full(count, 0.1, "float32"), np.zeros(count, "int8"))[0] == np.float32(count * 0.1)


def test_an_empty_tensor_flattens():
    x = T.tensor4()
    assert forno.function([x], x.flatten(2) + 1)(np.zeros((0, 1, 0, 0))).shape == (0, 0)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_square_is_one_product(dtype):
    [nest] = nests_of(planned([argument(dtype, ("n",)) ** 2]))
    assert ops_of(nest) == {"mul": 1}


def test_a_long_sequence_takes_memory_for_its_own_rows_only():
    xs, w = T.ftensor3(), variable("float32", (32, 32))
    states, _ = forno.scan(lambda x, h: T.tanh(x + h @ w), [xs.dimshuffle(1, 0, 2)], [T.zeros_like(xs[:, 0])])
    slopes, data = forno.function([xs], forno.grad(states[-1].sum(), w)), np.zeros((2, 20_000, 32), "float32")
    slopes(data[:, :3])
    tracemalloc.start()
    slopes(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert data.nbytes < peak < (6 + 2 * thread_count()) * data.nbytes


def test_the_host_code_of_a_very_large_program_is_right_without_optimisation(monkeypatch, tmp_path):
    monkeypatch.setattr(code, "LONGEST_OPTIMISED_HOST_CODE", 0)
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    x, w = argument("float32", ("n", 23)), variable("float32", (23, 19), 1)
    loss = T.tanh(x @ w).max(1).sum()
    assert any(stage.extent for stage in planned([loss], descent(loss, [w]), [{"n": 301}], 2).stages)


def test_updates_that_read_one_another_in_a_ring_see_the_old_values():
    ring = [variable("float32", (3 + number % 2, 5), number) for number in range(12)]
    compare([], {x: x + ring[number - 1].sum(0) for number, x in enumerate(ring)})


@pytest.mark.parametrize("shape", [(5000,), (300, 40), (7, 6, 5)])
def test_many_small_steps_into_one_row_of_a_variable_all_count(shape):
    table, words = forno.shared(np.ones(shape, "float32")), T.imatrix("words")
    step = forno.function([words], [], updates={table: T.inc_subtensor(table[words], np.float32(1e-8))})
    step(np.resize(np.array([3, 3, 3, 3, -1], "int32"), (500, 10)))
    expected = np.ones(shape, "float32")
    expected[3], expected[-1] = 1 + 4000e-8, 1 + 1000e-8
    np.testing.assert_array_equal(table.get_value(), expected)


@pytest.mark.parametrize("rows", slow_except([1], [1, 9]))
@pytest.mark.parametrize("threads", [2, 3])
def test_threads_keep_to_the_weights_that_they_update(rows, threads):
    x, sizes = argument("float32", ("n", 300)), [(300, 20), (20, 250), (250, 270), (270, 90)]
    weights, hidden = [variable("float32", shape, seed) for seed, shape in enumerate(sizes)], x
    for each in weights:
        hidden = T.tanh(hidden @ each * 0.1)
    loss = T.sqr(hidden).sum()
    plan = planned([loss], descent(loss, weights), [{"n": rows}], threads, fence=True)
    stages = (x for x in plan.stages if any(each.kind == "variable" for nest in x.nests for each in nest.buffers))
    assert {stage.extent for stage in stages} == {300, 250, 270}
    assert len(split_reductions(plan)) == 4  # forwards through the first and last, and backwards through the others


@pytest.mark.parametrize("family", FAMILIES)
def test_an_operand_that_is_the_same_in_all_of_a_vector_s_lanes(family):
    x, w, tall = argument("float32", ("n", 9)), argument("float32", (9, 3), 1), argument("float32", (4, 8), 2)
    outputs = [x @ T.repeat(w, 16, 1), T.repeat(tall, 16, 0) * 2, T.repeat(tall, 16, 0).T + 1, T.cumsum(x[:, :8], 0)]
    compare(outputs, calls=[{"n": 561}], cpu=family, fence=True)


def test_a_large_result_that_a_product_must_scatter():
    x, filters = argument("float32", ("n", 33, 127)), variable("float32", (32, 33, 2), 1)
    compare([T.nnet.convolve(x, filters, padding=[(1, 1)])], calls=[{"n": 71}])


def test_products_share_no_copy_of_an_operand_that_they_read_the_other_way_round():
    x, floor = argument("float32", ("n", 16, 17, 1)), variable("float32", (16, 17, None), 1)
    y = T.minimum(floor, x * x)
    scores = T.einsum("abcd,abCD->bcdCD", y, y).flatten(2) @ variable("float32", (289, 3), 2)
    loss = T.nnet.categorical_crossentropy(T.nnet.softmax(scores), scores).mean()
    compare([forno.grad(loss, y)], calls=[{"n": 67}], cpu=FAMILIES[-1])
