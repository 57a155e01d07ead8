"""Formulas that overflow as written, and that Theano's optimiser makes finite."""

import numpy as np
import theano.tensor as T
from _support import each, evaluate, f32, f64, fx, train
from lasagne import layers as L
from lasagne import nonlinearities as N
from lasagne import objectives as O
from lasagne import updates as U
from theano.tensor import nnet


def extreme_rows():
    return fx([[1000, 0, -1000], [-900, -901, -903], [0.5, 0.25, -1], [0, 800, 800]])


def extreme_values():
    return fx([-1000, -120, -2, 0, 3, 120, 1000])


def with_gradient(formula, *values):
    def build(z, *rest):
        out = formula(z, *rest)
        return {"out": out, "grad": T.grad(out.sum(), z)}

    result = evaluate(build, *values)
    assert all(np.isfinite(v).all() for v in result.values()), "not finite"
    return result


@f32
def case_softmax_of_large_logits():
    return with_gradient(lambda z: nnet.softmax(z) * fx([1, 2, 3]), extreme_rows())


@f32
def case_log_of_softmax():
    return each(
        written=with_gradient(lambda z: T.log(nnet.softmax(z)), extreme_rows()),
        fused=with_gradient(nnet.logsoftmax, extreme_rows()),
    )


@f32
def case_crossentropy_with_labels():
    return with_gradient(
        lambda z, y: O.categorical_crossentropy(nnet.softmax(z), y).mean(), extreme_rows(), np.int32([2, 0, 1, 0])
    )


@f64
def case_crossentropy_by_indexing():
    return with_gradient(
        lambda z, y: -T.log(nnet.softmax(z))[T.arange(y.shape[0]), y].mean(), extreme_rows(), np.int32([1, 2, 0, 0])
    )


@f32
def case_log_of_sigmoid():
    return each(
        p=with_gradient(lambda z: T.log(nnet.sigmoid(z)), extreme_values()),
        q=with_gradient(lambda z: T.log(1 - nnet.sigmoid(z)), extreme_values()),
    )


@f32
def case_binary_crossentropy():
    return with_gradient(
        lambda z, t: nnet.binary_crossentropy(nnet.sigmoid(z), t), extreme_values(), fx([1, 0, 1, 0, 0.25, 0, 1])
    )


@f64
def case_softplus_written_out():
    return each(
        written=with_gradient(lambda z: T.log(1 + T.exp(z)), extreme_values()),
        fused=with_gradient(nnet.softplus, extreme_values()),
    )


@f64
def case_log_one_plus_tiny():
    return evaluate(
        lambda x, scale: {"log": T.log(1 + x) * scale, "exp": (T.exp(x) - 1) * scale},
        fx([1e-20, -3e-19]),
        fx([1e20, 1e20]),
    )


@f64
def case_log_sum_exp():
    return with_gradient(lambda z: T.log(T.sum(T.exp(z), axis=1)), extreme_rows())


@f32
def case_branch_not_taken_does_not_spoil_the_gradient():
    return each(
        root=with_gradient(lambda x: T.switch(x > 0, T.sqrt(x), 0), fx([4, -1, 0])),
        elu=with_gradient(N.elu, extreme_values()),
    )


@f32
def case_saturated_classifier_keeps_training():
    source, y = L.InputLayer((None, 3)), T.ivector()
    net = L.DenseLayer(source, 3, W=fx(np.eye(3)), nonlinearity=N.softmax)
    loss = O.categorical_crossentropy(L.get_output(net), y).mean()
    batch = (fx([[300, 0, -300], [-200, 100, 0]]), np.int32([2, 0]))
    return train(net, [source.input_var, y], loss, U.sgd(loss, L.get_all_params(net), 1e-4), [batch] * 3)
