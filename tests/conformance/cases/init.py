"""Initial values under a seeded generator: the draws, their order and their scale."""

import lasagne
import numpy as np
from _support import each, f32, f64, names, outcome, state
from lasagne import init as I
from lasagne import layers as L


def initial(net):
    params = L.get_all_params(net)
    return dict(state(params), params=names(params), next_draw=lasagne.random.get_rng().rand())


@f32
def case_constant_normal_uniform():
    return {
        "constant": I.Constant(3)((2, 2)),
        "normal": I.Normal()((2, 3)),
        "shifted": I.Normal(2, 5).sample((4,)),
        "uniform": I.Uniform()((3,)),
        "range": I.Uniform((1, 4))((3,)),
        "std": I.Uniform(std=2, mean=1)((3,)),
    }


@f32
def case_glorot():
    return {
        "dense": I.GlorotUniform()((4, 3)),
        "conv": I.GlorotUniform()((3, 2, 2, 3)),
        "normal": I.GlorotNormal("relu")((3, 5)),
        "vector": outcome(lambda: I.GlorotUniform()((3,))),
    }


@f64
def case_he():
    return {
        "dense": I.HeNormal()((6, 2)),
        "conv": I.HeNormal("relu")((2, 3, 2, 2)),
        "uniform": I.HeUniform(0.5)((2, 3, 4)),
    }


@f64
def case_orthogonal():
    return {
        "square": I.Orthogonal()((3, 3)),
        "wide": I.Orthogonal("relu")((2, 5)),
        "tall": I.Orthogonal()((5, 2)),
        "conv": I.Orthogonal(2)((3, 2, 2, 2)),
    }


@f32
def case_sparse():
    return {"default": I.Sparse()((20, 3)), "half": I.Sparse(0.5, 1)((5, 4))}


@f32
def case_dropout_layers_consume_a_draw():
    net = L.DenseLayer(L.DropoutLayer(L.InputLayer((None, 3))), 4)
    return initial(L.DenseLayer(L.GaussianNoiseLayer(net), 2))


@f32
def case_global_numpy_generator_is_the_default():
    lasagne.random.set_rng(np.random)
    np.random.seed(11)
    return initial(L.DenseLayer(L.Conv2DLayer(L.InputLayer((None, 2, 4, 4)), 2, 3), 2))


@f64
def case_recurrent_defaults():
    source = L.InputLayer((None, 4, 2))
    return each(
        rnn=initial(L.RecurrentLayer(source, 3)),
        lstm=initial(L.LSTMLayer(source, 3)),
        gru=initial(L.GRULayer(source, 3)),
    )
