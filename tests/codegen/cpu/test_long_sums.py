"""A long float32 sum inside a matmul or a convolution is about as accurate as NumPy's matmul."""

import numpy as np
import pytest

import forno
import forno.tensor as T

pytestmark = pytest.mark.cpu

# NumPy's own error on these sums is 1e-6 to 4e-6. One float32 accumulator gives 2e-5 to 1e-2.
TOLERANCE = 6e-6


def positive(*shape):
    return np.random.default_rng(shape).random(shape, "float32")


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [None, (100, 8)], ids=["first call", "after another width"])
@pytest.mark.parametrize("shape", [(2_000_000, 2), (300_001, 37), (100_000, 200)])
@pytest.mark.parametrize("along", ["rows", "columns"])
def test_a_long_matmul(along, shape, earlier):
    a, b = T.fmatrices("a", "b")
    f = forno.function([a, b], a.T @ b if along == "rows" else a @ b.T)
    for each in filter(None, (earlier, shape)):
        values = positive(*each)
        result = f(*[values if along == "rows" else values.T.copy()] * 2)
    np.testing.assert_allclose(result, values.T.astype("float64") @ values, rtol=TOLERANCE)


def test_a_long_sum_for_each_of_several_rows():
    a, b = T.fmatrices("a", "b")
    values = positive(1_000_000, 16)
    result = forno.function([a, b], T.einsum("ij,ij->j", a, b))(values, values)
    np.testing.assert_allclose(result, (values.astype("float64") ** 2).sum(0), rtol=TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize("shapes", [[(3, 40_000, 7)], [(5, 6, 7), (3, 5, 4), (70, 900, 3), (2, 3, 70_001), (0, 3, 3)]])
def test_a_sum_over_several_axes(shapes):
    a, b = T.ftensor4("a"), T.ftensor4("b")
    f = forno.function([a, b], T.tensordot(a, b, [[0, 1, 2], [0, 1, 2]]))
    for shape in shapes:
        left, right = positive(*shape, 5), positive(*shape, 19)
        expected = left.reshape(-1, 5).T.astype("float64") @ right.reshape(-1, 19)
        np.testing.assert_allclose(f(left, right), expected, rtol=TOLERANCE)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_filters_gradient_over_a_large_image(groups):
    x, g = T.ftensor4("x"), T.ftensor4("g")
    filters = forno.shared(positive(16, 16 // groups, 1, 1))
    cost = (T.nnet.convolve(x, filters, groups=groups) * g).sum()
    images = positive(2, 16, 700, 700)
    result = forno.function([x, g], forno.grad(cost, filters))(images, images)[:, :, 0, 0]
    flat = images.swapaxes(0, 1).reshape(16, -1).astype("float64")
    expected = flat @ flat.T
    np.testing.assert_allclose(result, expected if groups == 1 else expected.diagonal()[:, None], rtol=TOLERANCE)


def test_a_padded_convolution_of_many_channels():
    x, images, filters = T.ftensor4("x"), positive(2, 20_000, 4, 4), positive(16, 20_000, 3, 3)
    result = forno.function([x], T.nnet.convolve(x, forno.shared(filters), padding=1, flip=False))(images)
    padded = np.pad(images.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    np.testing.assert_allclose(result, np.einsum("ncyxij,fcij->nfyx", windows, filters, optimize=True), rtol=TOLERANCE)
