"""Values, shapes and dtypes of theano.tensor operations."""

import numpy as np
import theano
import theano.tensor as T
from _support import differentiate, each, evaluate, f32, f64, fx, outcome, pattern, randn, text, under, uniform
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor import nnet
from theano.tensor.shared_randomstreams import RandomStreams


@f64
def case_unary_functions():
    wanted = (
        "exp expm1 exp2 log log2 log10 log1p sqrt sqr inv sin cos tan arcsin arccos "
        "arctan sinh cosh tanh arcsinh arctanh erf erfc gammaln"
    )
    return differentiate(lambda x: {n: getattr(T, n)(x) for n in wanted.split()}, uniform(0.1, 0.9, 5))


@f64
def case_rounding():
    return evaluate(
        lambda x: {
            "default": T.round(x),
            "even": T.round(x, "half_to_even"),
            "iround": T.iround(x),
            "away": T.round(x, "half_away_from_zero"),
            "floor": T.floor(x),
            "ceil": T.ceil(x),
            "trunc": T.trunc(x),
            "sgn": T.sgn(x),
            "cast": T.cast(x, "int32"),
        },
        fx([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 2.7, -2.7]),
    )


@f64
def case_integer_arithmetic():
    return evaluate(
        lambda a, b: {
            "true": a / b,
            "floor": a // b,
            "mod": a % b,
            "square": a**2,
            "abs": abs(a),
            "float_mod": (a + 0.5) % b,
            "and": a & b,
            "or": a | b,
            "xor": a ^ b,
            "not": ~a,
        },
        np.int32([7, -7, 7, -7, 0]),
        np.int32([2, 2, -2, -2, 3]),
    )


@f64
def case_comparisons():
    x = T.vector()
    return dict(
        evaluate(
            lambda a, b: {
                "lt": a < b,
                "ge": a >= b,
                "eq": T.eq(a, b),
                "neq": T.neq(a, b),
                "nan": T.isnan(a),
                "inf": T.isinf(a),
                "not": ~(a < b),
                "both": (a > 0) & (b > 0),
                "count": (a >= b).sum(),
                "mean": (a >= b).mean(),
                "scaled": (a > 1) * b,
                "one_minus": 1 - (a > 1),
            },
            fx([1, 2, 3, np.nan, np.inf]),
            fx([2, 2, -1, 0, 1]),
        ),
        double_equals=(x == x + 0) is False,
    )


@f32
def case_reductions():
    return differentiate(
        lambda x: {
            "sum": x.sum(),
            "sum02": x.sum(axis=(0, 2)),
            "mean": x.mean(-1, keepdims=True),
            "var": x.var(0),
            "std": x.std(axis=[1, 2]),
            "max": x.max(1),
            "min": x.min(),
            "prod": x.prod(2),
            "argmax": x.argmax(),
            "argmin": x.argmin(1),
        },
        randn(2, 3, 4),
    )


@f32
def case_reduction_dtypes():
    def build(x):
        return {
            "sum": x.sum(),
            "mean": x.mean(),
            "prod": x.prod(),
            "max": x.max(),
            "any": x.any(),
            "float_mean": x.mean(dtype="float32"),
        }

    return each(**{t: evaluate(build, np.array([1, 3, 0, 2], t)) for t in ["int8", "uint8", "int32", "float32"]})


@f64
def case_dot_family():
    return differentiate(
        lambda v, m, t: {
            "vv": T.dot(v, v),
            "mv": T.dot(m, v),
            "vm": v.dot(m.T),
            "tm": T.dot(t, m.T),
            "outer": T.outer(v, m[0]),
            "tensordot": T.tensordot(t, m, 2),
            "batched": T.batched_dot(t, t.dimshuffle(0, 2, 1)),
            "scalar": T.dot(v[0], m),
        },
        randn(4),
        randn(3, 4),
        randn(2, 3, 4),
    )


@f64
def case_reshaping():
    return differentiate(
        lambda x: {
            "flat": x.flatten(),
            "flat2": x.flatten(2),
            "reshape": x.reshape((-1, x.shape[0])),
            "shuffle": x.dimshuffle(2, "x", 0, 1),
            "T": x.T,
            "swap": x.swapaxes(0, 1),
            "left": T.shape_padleft(x),
            "right": T.shape_padright(x, 2),
            "shape": x.shape,
            "size": x.size,
            "squeeze": x.sum(1, keepdims=True).squeeze(),
        },
        randn(2, 3, 4),
    )


@f64
def case_indexing():
    return differentiate(
        lambda x, i, k: {
            "steps": x[::-2, 1:],
            "last": x[-1],
            "new": x[:, None, 0],
            "dots": x[..., 1],
            "beyond": x[2:99],
            "empty": x[3:1],
            "scalar": x[k : k + 2, -k],
            "rows": x[i],
            "pairs": x[T.arange(3), i],
            "columns": x[:, i],
            "take": x.take(i, axis=1),
            "nonzero": x[(x > 0).nonzero()],
            "mask": x[x > 0],
        },
        randn(5, 4),
        np.int32([3, -1, 0]),
        np.int64(1),
    )


@f64
def case_set_and_inc_subtensor():
    return differentiate(
        lambda x, y, i: {
            "set": T.set_subtensor(x[1:4], y),
            "inc": T.inc_subtensor(x[::2], y),
            "fill": T.set_subtensor(x[:, 0], 9),
            "repeats": T.inc_subtensor(x[i], y),
            "pairs": T.inc_subtensor(x[i, i - 1], y[:, 0]),
            "untouched": x + 0,
        },
        randn(5, 2),
        randn(3, 2),
        np.int32([1, 2, 1]),
    )


@f64
def case_joining():
    return differentiate(
        lambda a, b: {
            "rows": T.concatenate([a, b]),
            "last": T.concatenate([a, b, a], axis=-1),
            "stack": T.stack([a, b], axis=1),
            "scalars": T.stack([a.sum(), b[0, 0]]),
            "tile": T.tile(a, (2, 2)),
            "repeat": T.repeat(a, 2, axis=1),
            "roll": T.roll(a, 1, axis=1),
            "split": T.split(a, [1, 2], 2, axis=1)[1],
        },
        randn(2, 3),
        randn(2, 3),
    )


@f32
def case_constructors():
    return evaluate(
        lambda x, n: {
            "zeros": T.zeros((2, n)),
            "ones": T.ones(x.shape, "int8"),
            "like": T.ones_like(x),
            "eye": T.eye(n, 4, 1),
            "range": T.arange(n),
            "small": T.arange(3),
            "steps": T.arange(0, 1, 0.25),
            "alloc": T.alloc(0, n, 2),
            "alloc_f": T.alloc(0.0, n),
            "fill": T.fill(x, 2),
            "tril": T.tril(x),
            "diag": T.diag(x[0]),
            "one_hot": T.extra_ops.to_one_hot(T.arange(n), 4),
        },
        randn(3, 3),
        np.int32(3),
    )


@f64
def case_sorting_and_running_totals():
    return differentiate(
        lambda x, ties: {
            "sort": T.sort(x),
            "argsort": T.argsort(x, axis=0),
            "cumsum": T.cumsum(x, axis=1),
            "flat_cumsum": x.cumsum(),
            "cumprod": T.cumprod(x, axis=0),
            "norm": x.norm(2, axis=1),
            "first_tie": ties.argmax(1),
        },
        randn(3, 4),
        np.int32([[1, 5, 5], [2, 2, 2]]),
    )


@f64
def case_broadcasting_is_declared():
    m, n, row = T.matrix(), T.matrix(), T.row()
    full, one = randn(3, 2), randn(1, 2)
    return {
        "undeclared": outcome(lambda: theano.function([m, n], m + n)(full, one)),
        "row": theano.function([m, row], m + row)(full, one),
        "added": theano.function([m, n], m + T.addbroadcast(n, 0))(full, one),
        "constant": theano.function([m], m + one)(full),
        "shared": pattern(theano.shared(one)),
        "as_tensor": pattern(T.as_tensor_variable(one)),
        "keepdims": pattern(m.sum(1, keepdims=True)),
        "reshape": pattern(m.reshape((1, -1))),
        "zeros": pattern(T.zeros((1, 3))),
        "unbroadcast": pattern(T.unbroadcast(row, 0)),
    }


@f64
def case_nnet_functions():
    return differentiate(
        lambda x: {
            "sigmoid": nnet.sigmoid(x),
            "hard": nnet.hard_sigmoid(x),
            "softplus": nnet.softplus(x),
            "relu": nnet.relu(x),
            "leaky": nnet.relu(x, 0.2),
            "elu": nnet.elu(x),
            "softmax": nnet.softmax(x),
            "logsoftmax": nnet.logsoftmax(x),
            "softmax_of_vector": nnet.softmax(x[0]),
        },
        uniform(-4, 4, 3, 4),
    )


@f64
def case_random_streams_behaviour():
    result = {}
    for key, streams in [("numpy", RandomStreams(5)), ("mrg", MRG_RandomStreams(5))]:
        u = streams.uniform((40, 50), low=2, high=3)
        draw = theano.function([], [u, u - u, streams.binomial((2000,), p=0.25)])
        frozen = theano.function([], u, no_default_updates=True)
        a, zero, coins = draw()
        result.update(
            under(
                key,
                {
                    "shape": a.shape,
                    "dtypes": text(f"{a.dtype} {coins.dtype}"),
                    "range": a.min() >= 2 and a.max() <= 3,
                    "one_draw_per_call": not zero.any(),
                    "fresh": (draw()[0] != a).any(),
                    "frozen": (frozen() == frozen()).all(),
                    "coins": abs(coins.mean() - 0.25) < 0.06,
                },
            )
        )
    return result
