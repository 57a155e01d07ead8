"""Winograd's convolution: its algebra, where it is chosen, and its accuracy once compiled."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.graph.winograd.algorithm import Winograd
from forno.codegen.graph.winograd.matrices import POINTS
from forno.codegen.graph.winograd.phases import ByPhases
from forno.codegen.passes.derived import STALE
from forno.dsl.evaluate import evaluate
from forno.dsl.graph import toposort
from forno.dsl.primitives import Convolution
from tests.support.marks import slow_except
from tests.support.plans import cpu, extents, nests_of, plan_of

pytestmark = pytest.mark.cpu


def with_gradients(x, w, g, **options):
    y = T.nnet.convolve(x, w, **options)
    return [y, *forno.grad(None, [x, w], known_grads={y: g})]


def relative_error(found, right):
    return np.linalg.norm(found - right) / np.linalg.norm(right)


@pytest.mark.parametrize("seed", range(24))
def test_each_tile_gives_the_convolution_and_its_gradients(seed):
    rng = np.random.default_rng(seed)
    rank = 2 + (seed % 6 == 5)
    kernel = rng.choice([1, 2, 3, 3, 5], rank).tolist()
    tile = [int(rng.choice([count - size + 1 for count in POINTS if count >= size])) for size in kernel]
    padding = rng.integers(0, 5, (rank, 2))
    image = np.maximum(rng.integers(1, 10, rank), kernel - padding.sum(1))
    shapes = (2, 3, *image), (4, 3, *kernel), (2, 4, *image + padding.sum(1) - kernel + 1)
    values = {T.TensorType("float64", [False] * (2 + rank))(): rng.normal(size=shape) for shape in shapes}
    results = with_gradients(*values, padding=list(map(tuple, padding.tolist())), flip=seed % 2 == 1)
    nodes = [node for node in toposort(results) if isinstance(node.op, Convolution)]
    assert len(nodes) == 3
    algorithm = Winograd(tuple(tile), tuple(kernel), merges_samples=seed % 4 > 1)
    for found, right in zip(evaluate([*map(algorithm, nodes)], values), evaluate(nodes, values), strict=True):
        np.testing.assert_allclose(found, right, atol=1e-10, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_strided_layers_by_phases_and_by_a_scatter(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, padding = rng.integers(1, 8, 2), rng.integers(1, 4, 2), rng.integers(0, 5, (2, 2))
    image = np.maximum(rng.integers(1, 12, 2), kernel - padding.sum(1))
    shapes = (2, 3, *image), (4, 3, *kernel), (2, 4, *(image + padding.sum(1) - kernel) // stride + 1)
    values = {T.dtensor4(): rng.normal(size=shape) for shape in shapes}
    options = {"stride": stride.tolist(), "padding": list(map(tuple, padding.tolist())), "flip": seed % 2 == 1}
    nodes = [x for x in toposort(with_gradients(*values, **options)) if isinstance(x.op, Convolution)]
    shorter = (-(-kernel // stride)).tolist()
    algorithm = ByPhases(Winograd(tuple(8 - size for size in shorter), tuple(shorter), seed % 4 > 1))
    others = [x.op.scattered_image_gradient(*x.inputs) if x.op.result == "image" else algorithm(x) for x in nodes]
    for found, right in zip(evaluate(others, values), evaluate(nodes, values), strict=True):
        np.testing.assert_allclose(found, right, atol=1e-10, strict=True)


def points_of(batch, channels, side, dtype="float32", kernel=3, **options):
    """The multiplications in a prediction's plan, for each pair of channels and each pixel."""
    x = T.TensorType(dtype, [False] * 4)()
    w = forno.shared(np.zeros((channels, channels, kernel, kernel), dtype))
    function = forno.function([x], T.nnet.convolve(x, w, padding="half", **options))
    plan = plan_of(function, np.zeros((batch, channels, side, side), dtype), backend=cpu(2))
    [matmul] = (nest for nest in nests_of(plan) if nest.is_matmul)
    is_direct = len(matmul.inner_loops) > 1
    assert is_direct or any(STALE in nest.within for nest in nests_of(plan)), "the filters are transformed once"
    return None if is_direct else extents(matmul.loops)[-3:-1]


def test_the_tile_suits_the_shape():
    assert points_of(1, 64, 56) == [6, 6]
    assert points_of(8, 256, 15) == [7, 7]
    assert points_of(8, 64, 28, kernel=5) == [7, 7]
    assert points_of(1, 256, 4) is None, "larger filters would take longer to arrive than they save"
    assert points_of(8, 3, 56) is None
    assert points_of(8, 64, 56, "float64") is None
    assert points_of(8, 64, 56, dilation=2) is None


def test_a_large_image_runs_in_blocks_from_the_first_transform_to_the_next_layer():
    x, w = T.ftensor4(), forno.shared(np.zeros((32, 32, 3, 3), "float32"))
    function = forno.function([x], T.tanh(T.nnet.convolve(T.nnet.convolve(x, w, padding=1), w, padding=1)))
    plan = plan_of(function, np.zeros((2, 32, 128, 128), "float32"), backend=cpu(2))
    first = next(stage for stage in plan.stages if stage.block_loop and any(x.is_matmul for x in stage.nests))
    assert [nest.is_matmul for nest in first.nests[-5:]] == [False, False, True, False, False]


def layer(batch, channels, side, kernel, rectified=False):
    rng = np.random.default_rng(0)
    image, slope = rng.normal(size=(2, batch, channels, side, side)).astype("float32")
    filters = rng.normal(size=(channels, channels, kernel, kernel)).astype("float32")
    return np.maximum(image, 0) if rectified else image, filters, slope


def compiled_and_exact(image, filters, slope):
    x, g, w = T.ftensor4(), T.ftensor4(), forno.shared(filters)
    function = forno.function([x, g], with_gradients(x, w, g, padding="half"))
    assert function.explain(image, slope).count("<- transform") > 6
    values = {T.dtensor4(): each.astype("float64") for each in (image, filters, slope)}
    with np.errstate(invalid="ignore"):
        return function(image, slope), evaluate(with_gradients(*values, padding="half"), values)


SHAPES = [(3, 32, 64, 3), (2, 512, 5, 3), (1, 40, 43, 5)]


@pytest.mark.parametrize("shape", slow_except([], SHAPES), ids=str)
def test_the_error_stays_under_a_hundred_thousandth(shape):
    for rectified in (False, True):
        assert max(map(relative_error, *compiled_and_exact(*layer(*shape, rectified)), strict=True)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_never_vanish(operand, bad):
    operands = layer(*SHAPES[0])
    operands[operand][1, 5, 2, 1] = bad
    for found, right in zip(*compiled_and_exact(*operands), strict=True):
        is_bad = ~np.isfinite(right)
        assert (np.isnan(found) | (found == right))[is_bad].all()
        assert np.isfinite(found[[0, 2]]).all() or is_bad[[0, 2]].any(), "it stays within its sample or filter"
