"""Exported models keep forno's values for huge, tiny, infinite and NaN operands, with no absolute tolerance."""

import itertools

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives
from forno.dsl.primitives import SCALAR_OPS, Elementwise
from forno.runtime.values.dtypes import DTYPES, is_float, kind_of
from forno.tensor import nnet
from tests.support.onnx_runtime import inference_session

FLOATS = ("float32", "float64")


def grid(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if not is_float(dtype):
        limits = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 8, 31, 32, 33, 63, 64, 100, 2**24 + 1, 2**31, 2**32, 2**53 + 1]
        values = {*sizes, *(-size for size in sizes), limits.min, limits.min + 1, limits.max - 1, limits.max}
        return np.array(sorted(value for value in values if limits.min <= value <= limits.max), dtype)
    limits = np.finfo(dtype)
    small = [0, 4 * limits.tiny, 1e-30, 1e-20, 1e-9, 1e-4, 0.1, 0.5, 0.9, 1 - limits.eps, 1, 1 + limits.eps, np.pi / 2]
    tails = [2, 2.5, 3, np.pi, 4, 5, 9, 17, 20, 26, 40, 80, 88.5, 89.2, 128, 256, 700, 709.5, 710.2]
    sizes = np.array([*small, *tails, 1e4, 2**23 + 1, 2**31, 2**63, 2**64, 1e10, 1e30, limits.max, np.inf], dtype)
    return np.array([*sizes, *-sizes, np.nan], dtype)


def pairs(values):
    return np.array(list(itertools.product(values, repeat=2)), values.dtype)


def assert_same(build, *values, units=16):
    """To within `units` in the last place. A denormal number counts as zero, and a zero may have either sign."""
    inputs = [T.TensorType(each.dtype, [False] * each.ndim)() for each in values]
    output = build(*inputs)
    session = inference_session(forno.export_onnx(forno.function(inputs, output)).SerializeToString())
    (got,) = session.run(None, {x.name: value.copy() for x, value in zip(session.get_inputs(), values, strict=True)})
    expected = output.eval(dict(zip(inputs, values, strict=True)))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    is_right = got == expected
    if got.dtype.kind == "f":
        limits = np.finfo(got.dtype)
        with np.errstate(all="ignore"):
            is_right = np.isclose(got, expected, units * limits.eps, limits.tiny, equal_nan=True)
    wrong = [([x[at[0]].tolist() for x in values], got[*at], expected[*at]) for at in np.argwhere(~is_right)]
    assert not wrong, f"{len(wrong)} differ; the operands, ONNX's value and forno's: {wrong[:: len(wrong) // 3 + 1]}"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, op in SCALAR_OPS.items()
        for dtype in DTYPES
        if kind_of(dtype) in op.kinds and name not in ("gammaln", "psi", "tri_gamma")
    ],
)
def test_each_scalar_function(name, dtype):
    values = [grid(dtype)] if SCALAR_OPS[name].arity == 1 else pairs(grid(dtype)).T
    assert_same(lambda *xs: Elementwise(name)(*[xs[0] < xs[-1]] * (name == "where"), *xs), *values)


@pytest.mark.parametrize(("name", "constant"), list(itertools.product(["floordiv", "mod", "pow"], [-3, -1, 0, 1, 6])))
def test_integers_with_a_constant(name, constant):
    assert_same(lambda x: Elementwise(name)(x, T.constant([constant], dtype="int64")), grid("int64"))


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(DTYPES, 2)))
def test_each_cast(source, target):
    assert_same(lambda x: T.cast(x, target), grid(source))


COMPOSITES = {
    **{name: getattr(nonlinearities, name) for name in ("elu", "gelu", "leaky_rectify", "selu", "silu")},
    "clip": lambda x: T.clip(x, -1, 1),
    "crossentropy": lambda x: objectives.binary_crossentropy(T.sigmoid(x), T.ones_like(x)),
    "hard_sigmoid": nnet.hard_sigmoid,
    "huber": lambda x: objectives.huber_loss(x, T.zeros_like(x)),
    "log_erfc": lambda x: T.log(T.erfc(abs(x) + 1) + 1e-30),
    "log_sigmoid": lambda x: T.log(T.sigmoid(x)),
    "round": T.round,
    "square_root": lambda x: x**0.5,
    "cube": lambda x: x**3,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", COMPOSITES)
def test_composites(name, dtype):
    assert_same(COMPOSITES[name], grid(dtype))


ALONG_ROWS = {
    **{name: lambda x, name=name: getattr(T, name)(x, 1) for name in ("argmax", "argmin", "max", "min", "prod", "sum")},
    "cumsum": lambda x: T.cumsum(x, 1),
    "dot": lambda x: T.dot(x, np.ones((2, 1), x.dtype)),
    "max_of_columns": lambda x: x.T.max(0),
    "sum_of_all": lambda x: x[:7].sum(),
    "sum_of_none": lambda x: x[:, :0].sum(1),
    "sort": lambda x: T.sort(x, 1),
}
ALONG_FLOAT_ROWS = {
    "logsoftmax": nnet.logsoftmax,
    "logsumexp": lambda x: T.logsumexp(abs(x), 1),  # these two stay clear of 0, where the result cancels
    "logsumexp_of_negatives": lambda x: T.logsumexp(-2 - abs(x), 1),
    "max_pool": lambda x: nnet.pool(x[:, None, None], (1, 2)),
    "softmax": nnet.softmax,
    "sum_pool": lambda x: nnet.pool(x[:, None, None], (1, 2), mode="sum"),
}


@pytest.mark.parametrize(
    ("name", "dtype"), [*itertools.product(ALONG_ROWS, DTYPES), *itertools.product(ALONG_FLOAT_ROWS, FLOATS)]
)
def test_along_rows(name, dtype):
    assert_same((ALONG_ROWS | ALONG_FLOAT_ROWS)[name], pairs(grid(dtype)))


def test_max_pooling_of_images_of_a_fixed_size():
    """ONNX Runtime has another kernel for these."""
    images = np.tile(pairs(grid("float32"))[:, None, None], (1, 16, 2, 2))
    net = layers.MaxPool2DLayer(layers.InputLayer((None, *images.shape[1:])), 2)
    assert_same(lambda x: layers.get_output(net, T.specify_shape(x, images.shape)), images)
