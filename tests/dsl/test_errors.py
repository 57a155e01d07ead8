"""A mistake is named, at the user's line."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import ShapeError
from forno.tensor import extra_ops, linalg, nnet

x, v, y = T.matrix("x"), T.vector("v"), T.ivector("y")
VALUES = {x: np.ones((2, 3)), v: np.ones(4), y: [0, 3]}

WHEN_BUILT = [
    (lambda: x.sum(2), ValueError, "axis 2 is out of range"),
    (lambda: x.sum((0, -2)), ValueError, "name one axis twice"),
    (lambda: T.median(x, (0, 1)), TypeError, "an axis must be one integer"),
    (lambda: T.diff(x, -1), ValueError, "-1 times"),
    (lambda: T.pad(x, 1, constant_values=[1, 2, 3]), ValueError, "constant_values is a scalar, a pair"),
    (lambda: forno.random.RandomStreams().random_integers([2], 3, 1), ValueError, "no integer from 3 to 1"),
    (lambda: x.dimshuffle(0), ValueError, "cannot drop axis 1 of x"),
    (lambda: x.reshape((-1, -1)), ValueError, "only one size"),
    (lambda: x[0, 0, 0], IndexError, "too many indices for x"),
    (lambda: x[v], TypeError, "must hold integers, but v"),
    (lambda: x[::0], ValueError, "step cannot be zero"),
    (lambda: x & x, TypeError, "and cannot take float32"),
    (lambda: x + "one", TypeError, "takes real numbers"),
    (lambda: x.astype("complex64"), TypeError, "complex64 is not supported"),
    (lambda: bool(v > 0), TypeError, "use switch or ifelse"),
    (lambda: sum(v), TypeError, "did you mean tensor.sum"),
    (lambda: T.concatenate([x, v]), TypeError, "1 and 2 dimensions"),
    (lambda: T.ones((2, 3)) @ T.ones((4, 5)), ShapeError, "different sizes, 3 and 4"),
    (lambda: T.einsum("ij,j->k", x, v), ValueError, "must occur once, and in an operand"),
    (lambda: T.set_subtensor(x, 0), TypeError, "must be the result of indexing"),
    (lambda: T.grad(v, v), TypeError, "take its sum or mean"),
    (lambda: T.grad(v.sum(), x), forno.DisconnectedInputError, "does not depend on x"),
    (lambda: linalg.det(x), NotImplementedError, "use specify_shape"),
    (lambda: linalg.det(np.ones((2, 3))), ShapeError, "square matrices"),
    (lambda: nnet.binary_crossentropy(T.col(), v), TypeError, "a column and a vector"),
    (lambda: nnet.categorical_crossentropy(x, v), TypeError, "or integer labels"),
    (lambda: (x + v).eval({x: [[1]]}), forno.MissingInputError, "depends on v"),
]
WHEN_COMPUTED = [
    (lambda: x + v, ShapeError, "sizes 3 and 4 on axis 1.*'x' of shape \\(2, 3\\) and shape \\(1, 4\\) from 'v'"),
    (lambda: x.reshape((4, -1)), ShapeError, "cannot reshape 6 elements"),
    (lambda: x[:0].max(), ShapeError, "axis 0 is empty"),
    (lambda: x[2], IndexError, "index 2 is out of range"),
    (lambda: x[y], IndexError, "index 3 is out of range"),
    (lambda: x[v > 0], ShapeError, "a mask must have the shape"),
    (lambda: T.set_subtensor(x[0], v), ShapeError, "size 4, but must have size 3"),
    (lambda: T.repeat(x, y - 1, 0), ShapeError, "no negative count"),
    (lambda: T.bincount(-y), IndexError, "no negative numbers"),
    (lambda: T.unravel_index(y, (1, 3))[0], IndexError, "index 3 is out of range"),
    (lambda: T.topk(v, 5), ShapeError, "must not exceed the size of the axis"),
    (lambda: extra_ops.to_one_hot(y - 1, 5), IndexError, "out of range"),
    (lambda: nnet.categorical_crossentropy(x, y), IndexError, "from 0 to the last class.*index 3"),
    (lambda: nnet.categorical_crossentropy(x, y - 1), IndexError, "from 0 to the last class"),
    (lambda: nnet.categorical_crossentropy(x, y[:1]), ShapeError, "each row takes one label"),
    (lambda: nnet.categorical_crossentropy(x, y[:, None]), ShapeError, "a column for each class"),
]


def message(build, words):
    return f"test_errors.py:{build.__code__.co_firstlineno}: .*{words}"


@pytest.mark.parametrize(("build", "error", "words"), WHEN_BUILT)
def test_when_built(build, error, words):
    with pytest.raises(error, match=message(build, words)):
        build()


@pytest.mark.parametrize(("build", "error", "words"), WHEN_COMPUTED)
def test_when_computed(build, error, words):
    result = build()
    with pytest.raises(error, match=message(build, words)):
        result.eval(VALUES)
    with pytest.raises(error, match=message(build, words)):
        forno.function(list(VALUES), result, on_unused_input="ignore")(*VALUES.values())


def test_a_misspelt_setting():
    with pytest.raises(AttributeError, match="floatx"):
        forno.config.floatx = "float64"


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_an_embedding_refuses_a_negative_index(dtype):
    codes = T.vector(dtype=dtype)
    layer = forno.layers.EmbeddingLayer(forno.layers.InputLayer((None,), codes), 3, 2)
    rows, before = forno.layers.get_output(layer), layer.W.get_value()
    train = forno.function([codes], rows, updates=forno.updates.sgd(rows.sum(), [layer.W], 0.1))
    for call in train, lambda value: rows.eval({codes: value}):
        with pytest.raises(IndexError, match="index -1 is out of range for an axis of size 3"):
            call([0, -1])
    np.testing.assert_array_equal(layer.W.get_value(), before)
    np.testing.assert_array_equal(train([2, 0]), before[[2, 0]])
