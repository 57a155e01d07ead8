"""Losses, accuracies, aggregation and penalties."""

import numpy as np
import theano.tensor as T
from _support import compute, differentiate, evaluate, f32, f64, fx, ints, randn, rng, scramble, uniform
from lasagne import layers as L
from lasagne import nonlinearities as N
from lasagne import objectives as O
from lasagne import regularization as R


def distributions(rows, classes):
    p = rng.uniform(0.1, 1, (rows, classes))
    return fx(p / p.sum(1, keepdims=True))


def penalised_network():
    hidden = L.batch_norm(L.DenseLayer(L.InputLayer((None, 3)), 4))
    top = L.DenseLayer(hidden, 2)
    scramble(top)
    return hidden, top


@f32
def case_binary_crossentropy():
    return differentiate(
        lambda p, t: {"out": O.binary_crossentropy(p, t)}, uniform(0.05, 0.95, 3, 2), fx([[0, 1], [1, 1], [0.3, 0]])
    )


@f64
def case_categorical_crossentropy():
    return differentiate(
        lambda p, t, y: {
            "soft": O.categorical_crossentropy(p, t),
            "labels": O.categorical_crossentropy(p, y),
            "unnormalised": O.categorical_crossentropy(3 * p + 1, y),
        },
        distributions(4, 3),
        distributions(4, 3),
        ints(3, 4),
    )


@f64
def case_column_predictions_meet_vector_targets():
    source, t = L.InputLayer((None, 3)), T.vector()
    net = L.DenseLayer(source, 1, nonlinearity=N.sigmoid)
    scramble(net)
    p = L.get_output(net)
    return compute(
        [source.input_var, t],
        {
            "squared": O.squared_error(p, t),
            "binary": O.binary_crossentropy(p, t),
            "accuracy": O.binary_accuracy(p, t),
            "by_hand": p - t,
        },
        [randn(4, 3), fx([0, 1, 1, 0])],
    )


@f64
def case_aggregate():
    return differentiate(
        lambda loss, w: {
            "mean": O.aggregate(loss),
            "sum": O.aggregate(loss, w, "sum"),
            "weighted": O.aggregate(loss, w),
            "normalised": O.aggregate(loss, w, "normalized_sum"),
        },
        randn(3, 2),
        uniform(0, 2, 3, 2),
    )


@f64
def case_binary_hinge():
    return differentiate(
        lambda z, t: {
            "log_odds": O.binary_hinge_loss(z, t, log_odds=True),
            "probability": O.binary_hinge_loss(N.sigmoid(z), t, delta=1.5, log_odds=False),
            "signs": O.binary_hinge_loss(z, 2 * t - 1, log_odds=True, binary=False),
        },
        fx([1, -1, 0.2, 3, -0.5]),
        np.int32([1, 0, 0, 1, 1]),
    )


@f64
def case_multiclass_hinge():
    return differentiate(lambda z, y: {"out": O.multiclass_hinge_loss(z, y)}, randn(5, 4), ints(4, 5))


@f32
def case_huber_and_squared_error():
    return differentiate(
        lambda a, b: {"huber": O.huber_loss(a, b), "squared": O.squared_error(a, b)},
        fx([0, 1, -3, 0.5, 2]),
        fx([0, 0, 0, 0.25, -2]),
    )


@f32
def case_accuracies():
    return evaluate(
        lambda p, y, q, t: {
            "top1": O.categorical_accuracy(p, y),
            "top2": O.categorical_accuracy(p, y, top_k=2),
            "binary": O.binary_accuracy(q, t),
            "mean": O.categorical_accuracy(p, y).mean(),
        },
        distributions(6, 4),
        ints(4, 6),
        fx([0.5, 0.49, 0.9]),
        np.int32([1, 1, 0]),
    )


@f32
def case_penalties():
    _hidden, top = penalised_network()
    return compute(
        [],
        {
            "l1": R.regularize_layer_params(top, R.l1),
            "l2": R.regularize_network_params(top, R.l2),
            "weighted": R.regularize_layer_params_weighted({top: 0.5}, R.l2),
            "list": R.apply_penalty([top.W, top.b], R.l2),
        },
        [],
    )
