"""The dtype of an operation on several operands, against NumPy 2's rules and, where floats would widen, PyTorch's."""

import itertools
import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.dsl.graph import toposort
from forno.runtime.values.dtypes import DTYPES, is_float

JOINS = {
    "maximum": T.maximum,
    "add": T.add,
    "where": lambda a, b: T.where(T.vector() > 0, a, b),
    "clip": lambda a, b: T.clip(a, b, b),
    "concatenate": lambda a, b: T.concatenate([a, b]),
    "stack": lambda a, b: T.stack([a, b]),
    "dot": T.dot,
    "outer": T.outer,
    "einsum": lambda a, b: T.einsum("i,j->ij", a, b),
    "ifelse": lambda a, b: forno.ifelse(T.iscalar(), a, b),
}


@pytest.mark.parametrize("name", JOINS)
def test_tensors(name):
    for first, second in itertools.product(DTYPES, repeat=2):
        floats = [dtype for dtype in (first, second) if is_float(dtype)]
        wanted = np.result_type(*floats or (first, second))
        assert JOINS[name](T.vector(dtype=first), T.vector(dtype=second)).dtype == wanted, (first, second)


@pytest.mark.parametrize("name", ["maximum", "where", "clip"])
def test_numbers_take_the_dtype_of_the_tensor(name):
    for dtype in DTYPES:
        x = T.vector(dtype=dtype)
        assert JOINS[name](x, 100).dtype == np.result_type(dtype, 100)
        assert JOINS[name](x, True).dtype == dtype
        for number in 0.1, np.sqrt(2), np.array(0.1):
            assert JOINS[name](x, number).dtype == (dtype if is_float(dtype) else "float32")


SCALES = {
    "np.sqrt(64)": lambda x, mask: np.sqrt(64),
    "np.int64": lambda x, mask: np.int64(3),
    "a large integer": lambda x, mask: 100_000,
    "a list": lambda x, mask: [0.1, 0.2, 0.3],
    "a size": lambda x, mask: x.shape[0],
    "sqrt of a size": lambda x, mask: T.sqrt(x.shape[-1]),
    "a power of a size": lambda x, mask: x.shape[-1] ** -0.5,
    "a ratio of sizes": lambda x, mask: x.shape[0] / x.shape[1],
    "a chain on a size": lambda x, mask: T.log(2.0 * x.size + 1).dimshuffle("x", "x") * np.pi,
    "gamma of a size": lambda x, mask: T.gamma(x.shape[1] / 2),
    "a function of a number": lambda x, mask: T.deg2rad(30) * T.erfinv(0.5) * T.sqrt(2),
    "a mask": lambda x, mask: mask,
    "an inverted mask": lambda x, mask: 1 - mask,
    "a count": lambda x, mask: mask.sum(),
    "a mean": lambda x, mask: mask.mean(),
    "means": lambda x, mask: mask.mean(1, keepdims=True),
    "a deviation": lambda x, mask: mask.std(),
    "a median": lambda x, mask: T.median(mask),
    "norms of sizes": lambda x, mask: T.hypot(x.shape[0], x.shape[1]) * T.norm(x.size, 3) * T.logsumexp(x.size),
    "an integer beyond 64 bits": lambda x, mask: 10**20,
    "a sum of means": lambda x, mask: mask.mean(0).sum(),
}
X, MASK = np.arange(1.0, 7).reshape(2, 3), np.array([[1, 0, 1], [1, 1, 0]], "int32")


@pytest.mark.parametrize("name", SCALES)
def test_a_scale_neither_widens_float32_nor_rounds_float64(name):
    single, double, mask = T.fmatrix(), T.dmatrix(), T.imatrix()
    narrow, wide = (x * SCALES[name](x, mask) for x in (single, double))
    assert (narrow.dtype, T.grad(narrow.sum(), single).dtype, wide.dtype) == ("float32", "float32", "float64")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forno.config, "floatX", "float64")
        wanted = (double * SCALES[name](double, mask)).eval({double: X, mask: MASK})
    np.testing.assert_allclose(narrow.eval({single: X, mask: MASK}), wanted, rtol=1e-6)
    np.testing.assert_allclose(wide.eval({double: X, mask: MASK}), wanted, rtol=1e-15)


def test_a_masked_model_has_no_float64_tensor():
    x, mask = T.matrix(), T.imatrix()
    scores = x / T.sqrt(x.shape[-1]) + (1 - mask) * -1e9 + T.sin(T.arange(x.shape[1]) / 10_000)
    cost = T.nnet.binary_crossentropy(T.nnet.softmax(scores), mask).sum() / mask.sum()
    assert "float64" not in {node.dtype for node in toposort([cost, T.grad(cost, x)]) if not all(node.broadcastable)}


def test_a_chosen_float64_widens():
    x = T.fvector()
    chosen = T.dscalar(), np.ones(2), T.sqrt(x.size).astype("float64"), T.constant(1, dtype="float64")
    assert {(x * each).dtype for each in (*chosen, T.cast(0.5, "float64"), x.size.astype("float64"))} == {"float64"}
    assert (T.ivector() * T.cast(3, "int64")).dtype == (T.ivector() * np.int64(3)).dtype == "int64"


@pytest.mark.parametrize(
    "text",
    [
        "where(a > 0, 100, 1) * 2",
        "where(a > 0, 20, 1) ** 2",
        "(a > 0) * 100 + (a > -2) * 50",
        "(a > 0) << 9",
        "full((2,), 100) * 100",
        "byte * 100 + byte",
        "byte ** 3",
        "pixel - 128",
        "pixel * 200",
        "maximum(pixel, -1)",
        "pixel < 1000",
        "cumsum(byte)",
        "cumprod(pixel)",
    ],
)
def test_literals_make_nothing_wrap(text):
    a, byte, pixel = T.vector(), T.bvector(), T.vector(dtype="uint8")
    values = np.array([1, -1]), np.array([100, 120]), np.array([5, 255])
    result = eval(text, vars(T) | {"a": a, "byte": byte, "pixel": pixel})
    wanted = eval(text, vars(np) | dict(zip(("a", "byte", "pixel"), values, strict=True)))
    assert result.eval(dict(zip((a, byte, pixel), values, strict=True))).tolist() == wanted.tolist()


def test_wide_integers_keep_their_dtype():
    for dtype in "int32", "uint32", "int64", "uint64":
        x = T.vector(dtype=dtype)
        assert {(x * 3 + 1).dtype, T.floor(x).dtype} == {dtype}
        assert x.cumsum().dtype == np.ones(1, dtype).cumsum().dtype
    assert (T.ivector() * 2**40).dtype == "int64"


def test_integers_are_compared_with_floats_exactly():
    n, x = T.lvector(), T.fvector()
    values = {n: [2**24 + 1], x: [2**24]}
    assert (n > x).eval(values) and (n > float(2**24)).eval(values) and T.searchsorted(x, n).eval(values) == 1


def test_a_weak_value_is_stored_in_the_dtype_of_its_variable():
    flag, count, rate = (forno.shared(np.array(0, dtype)) for dtype in ("int8", "int32", "float32"))
    x = T.vector()
    updates = {flag: 1 - flag, count: count + x.shape[0] + T.where(x[0] > 0, 10, 0), rate: 1 / T.sqrt(x.size)}
    forno.function([x], updates=updates)([1, 2, 3, 4])
    assert [each.get_value() for each in updates] == [1, 14, 0.5]
    with pytest.raises(TypeError, match="is int32, but its update is float64"):
        forno.function([], updates={count: count * 0.5})
    assert T.set_subtensor(x[0], np.sqrt(2)).dtype == T.inc_subtensor(x[:1], x.shape).dtype == "float32"


@pytest.mark.parametrize("initial", [0, 0.0, np.float64(0), T.sqrt(0)], ids=repr)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_weak_initial_state_takes_the_dtype_of_the_step(initial, dtype):
    xs = T.vector(dtype=dtype)
    totals, _ = forno.scan(lambda x, total: total + x, xs, initial)
    np.testing.assert_array_equal(totals.eval({xs: [0.1, 2]}), np.array([0.1, 2], dtype).cumsum(), strict=True)


def test_what_integers_cannot_hold_is_not_written_into_them():
    with pytest.raises(TypeError, match="cannot add float32 into a tensor of int32"):
        T.inc_subtensor(T.ivector()[0], 0.5)
    with pytest.raises(OverflowError, match="int8 cannot hold 300"):
        T.set_subtensor(T.bvector()[0], 300)


def test_a_counter_in_a_loop_does_not_wrap():
    assert forno.scan(lambda count: count + 1, outputs_info=0, n_steps=200)[0].eval()[-1] == 200


def test_a_constant_stays_in_the_graph():
    x, half, two = T.vector(), T.constant(0.5), T.constant(2)
    assert forno.clone(x * half * two, {half: 3.0, two: 5}).eval({x: [1]}) == 15


def test_theano_s_rules(monkeypatch):
    monkeypatch.setattr(forno.config, "strict", True)
    x, byte = T.fvector(), T.bvector()
    assert {each.dtype for each in (x * T.ivector(), x / np.sqrt(64), x / T.sqrt(x.size), x * 100_000)} == {"float64"}
    assert {each.dtype for each in (byte + 1, byte.cumsum(), T.where(x > 0, 100, 1), T.constant(1))} == {"int8"}


def test_a_pickle_keeps_weakness():
    assert (T.fvector() * pickle.loads(pickle.dumps(T.sqrt(T.vector().size)))).dtype == "float32"
