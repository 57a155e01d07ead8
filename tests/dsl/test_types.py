"""Dtypes, shapes that are known early, and the conversion of values."""

from functools import reduce

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.dsl.graph import toposort
from forno.printing import Print
from forno.tensor import nnet


def test_float32_stays_float32():
    x, y = T.matrix(), T.ivector()
    hidden = nnet.elu(x * 0.1 + 1e-3) / 3 + 2**x - (x > 0) * 0.7 + x.std(0) + T.clip(x, 0.1, 300) + T.erfinv(x)
    cost = nnet.categorical_crossentropy(nnet.softmax(hidden), y).mean()
    assert "float64" not in {node.dtype for node in toposort([cost, T.grad(cost, x)])}


def test_a_literal_keeps_its_digits_beside_float64():
    x = T.dscalar()
    assert (x * 0.1).eval({x: 1}) == 0.1
    assert T.switch(x > 0, 1e-60, x).eval({x: 1}) == 1e-60
    assert T.maximum(x, 1e60).eval({x: 1}) == 1e60


def test_known_lengths_pass_through():
    x = T.specify_shape(T.tensor4(), (None, 3, 12, 10))
    pooled = nnet.pool_2d(nnet.conv2d(x, np.ones((5, 3, 3, 3), "float32")), 2, ignore_border=True)
    assert pooled.type.extents == (None, 5, 5, 4)
    assert pooled.flatten(2)[:, 1::7].type.extents == (None, 15)
    assert [part.ndim for part in x.shape] == [0] * 4
    assert len(T.unstack(x, 1)) == 3


def test_empty_batches_keep_their_width():
    x = T.tensor3()
    for result in (x.flatten(2), x.reshape((x.shape[0], -1)), nnet.softmax(x.flatten(2)), x.flatten(2).cumsum(0)):
        assert result.eval({x: np.zeros((0, 2, 3))}).shape == (0, 6)


def test_slices_are_numpy_s():
    x, (start, stop, step), values = T.vector(), T.lscalars(3), np.arange(4, dtype="float32")
    symbolic = x[start:stop:step]
    for a in (-9, -4, -1, 0, 2, 4, 9, None):
        for b in (-9, -5, -1, 0, 3, 9, None):
            for c in (-3, -1, 1, 2):
                assert x[a:b:c].eval({x: values}).tolist() == values[a:b:c].tolist()
                if None not in (a, b):
                    assert symbolic.eval({x: values, start: a, stop: b, step: c}).tolist() == values[a:b:c].tolist()


def test_variance_far_from_zero():
    x, values = T.vector(), np.float32(1e4 + np.random.default_rng(0).normal(size=1000))
    np.testing.assert_allclose(x.var().eval({x: values}), values.astype(float).var(), rtol=1e-5)


def test_whole_numbers_convert_and_others_do_not():
    y = T.ivector("y")
    assert y.eval({y: [1.0, 2.0]}).dtype == "int32"
    for labels in ([1.5], [np.nan], [2**40]):
        with pytest.raises(TypeError, match="'y' takes int32, which cannot hold"):
            y.eval({y: labels})


def test_shared_values_are_copied_unless_borrowed():
    array = np.zeros(2)
    copied, borrowed = forno.shared(array), forno.shared(array, borrow=True)
    array += 1
    copied.get_value()[:] = 5
    assert (copied.dtype, copied.get_value().tolist(), borrowed.get_value().tolist()) == ("float64", [0, 0], [1, 1])
    copied.set_value([1, 2, 3])
    with pytest.raises(TypeError, match="takes 1 dimensions"):
        copied.set_value([[1]])
    assert copied.eval().tolist() == [1, 2, 3]


def test_constants_and_keys_do_not_follow_their_arrays():
    array, key = np.ones(3), np.array([0])
    part = T.as_tensor_variable(array)[key]
    array[:], key[:] = 7, 2
    assert T.set_subtensor(part, 0).eval().tolist() == [0, 1, 1]


def test_printing(capsys):
    x, w = T.matrices("x", "w")
    assert forno.pp(T.tanh(x @ w.T + 1)) == "tanh(((x @ w.T) + 1))"
    printed = Print("seen", attrs=["shape"])(x)
    assert printed.sum().eval({x: [[1, 2]]}) == 3
    assert capsys.readouterr().out == "seen shape = (1, 2)\n"
    with pytest.raises(NotImplementedError, match=r"test_types.py:\d+: .*make the value an output"):
        forno.function([x], printed)


def test_a_literal_is_not_rounded_before_it_is_used():
    x = T.dscalar()
    assert (x**2.00000001).eval({x: 3}) == 3**2.00000001
    assert T.arange(x, 3, 1.00000001).eval({x: 0})[1] == 1.00000001
    assert [T.cast(value, "int64").eval() for value in (0.99999999, 2.0**24 + 1)] == [0, 2**24 + 1]


def test_a_python_bool_keeps_a_condition_one():
    x = T.vector()
    assert (~T.switch(x > 0, True, False) & True).eval({x: [1, -1]}).tolist() == [False, True]


def test_integers_do_not_wrap_on_the_way_to_a_float():
    x = T.lvector()
    assert x.sum(dtype="float64").eval({x: [2**62] * 4}) == 2.0**64
    assert x.astype("int8").prod(dtype="float64").eval({x: [64] * 11}) == 2.0**66


def test_a_graph_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("forno.dsl.computation.MOST_NODES", 100)

    def unrolled(y):
        return reduce(lambda h, _: T.tanh(h), range(100), y)

    x, y = T.vectors("x", "y")
    for output, givens in (unrolled(x), None), (forno.map(unrolled, x)[0], None), (-y, {y: unrolled(x)}):
        with pytest.raises(ValueError, match=r"test_types.py:\d+: .*more than 100 nodes.*forno.scan"):
            forno.function([x], output, givens=givens)
    cut = unrolled(x)
    assert (-cut).eval({cut: [1]}) == -1


def test_a_given_may_be_a_wider_float_but_no_float_stands_for_an_integer():
    x, i, wide = T.fvector("x"), T.ivector("i"), T.dvector("wide")
    result = forno.function([wide], 2 * x, givens={x: wide})([1.5])
    assert (result.dtype, result.tolist()) == ("float32", [3])
    with pytest.raises(TypeError, match="is int32"):
        forno.function([wide], 2 * i, givens={i: wide})
