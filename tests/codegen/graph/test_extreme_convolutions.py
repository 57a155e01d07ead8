"""Convolutions whose plain expansion would multiply mostly zeros, or copy each pixel many times."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.codegen.ir.index import product, size_hint
from forno.codegen.ir.loops import hinted_trip_count
from tests.random_graphs import argument, compare, variable
from tests.support.plans import cpu, nests_of, plan_for

pytestmark = pytest.mark.cpu


def image_gradient(image, filters, **options):
    x = argument("float32", ("n", *image))
    return forno.grad(T.sqr(T.nnet.convolve(x, variable("float32", filters, 1), **options)).sum(), x)


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [((1, 20, 60), (30, 1, 3, 60), {}), ((16, 8, 8), (128, 8, 3, 2), {"stride": 2, "dilation": (1, 3), "groups": 2})],
    ids=["sentence", "strided"],
)
def test_the_image_s_gradient_multiplies_as_little_as_the_layer(image, filters, options):
    gradient = image_gradient(image, filters, **options)
    matmuls = [nest for nest in nests_of(plan_for([gradient], n=1, backend=cpu())) if nest.is_matmul]
    forward, backward = (hinted_trip_count((*nest.loops, *nest.inner_loops)) for nest in matmuls)
    assert forward == backward
    compare([gradient], calls=[{"n": 3}], threads=2)


def largest_temporary(plan):
    buffers = (buffer for nest in nests_of(plan) for buffer in nest.buffers if buffer.is_scratch)
    return max(size_hint(product(buffer.shape)) for buffer in buffers)


def test_windows_are_not_stored_for_a_small_gain():
    gradient = image_gradient((8, 128, 128), (64, 8, 31, 31))
    assert largest_temporary(plan_for([gradient], n=1)) < 2 * 64 * 128 * 128


def test_a_depthwise_layer_does_not_copy_each_window():
    x, w = argument("float32", ("n", 32, 20, 20)), variable("float32", (32, 1, 7, 7), 1)
    plan = plan_for([T.nnet.convolve(x, w, padding=3, groups=32)], n=1)
    assert largest_temporary(plan) < 2 * np.prod((32, 20, 20))
