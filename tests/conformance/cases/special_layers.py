"""Bias, scale, expression, inverse, rectifier, embedding and transformer layers."""

import numpy as np
import theano.tensor as T
from _support import each, f32, f64, fx, probe, randn, through
from lasagne import layers as L
from lasagne import nonlinearities as N


def warped(kind, shape, coefficients, **options):
    layer = kind(L.InputLayer((None, *shape[1:])), L.InputLayer((None, coefficients.shape[1])), **options)
    return probe(layer, randn(*shape), coefficients)


@f64
def case_bias_scale_and_nonlinearity():
    return through(lambda below: L.NonlinearityLayer(L.BiasLayer(L.ScaleLayer(below))), 2, 3, 4)


@f32
def case_standardize():
    return through(lambda below: L.standardize(below, fx([1, -2]), fx([2, 0.5])), 3, 2, 2, keep=True)


@f64
def case_expression():
    return each(
        auto=through(lambda below: L.ExpressionLayer(below, lambda x: x.mean(-1), "auto"), 2, 3, 4),
        same=through(lambda below: L.ExpressionLayer(below, T.sqr), 2, 3),
    )


@f64
def case_inverse_of_dense():
    def make(below):
        dense = L.DenseLayer(below, 3, nonlinearity=N.tanh)
        return L.InverseLayer(dense, dense)

    return through(make, 2, 4)


@f64
def case_inverse_of_max_pool():
    def make(below):
        smaller = L.MaxPool2DLayer(below, 2)
        return L.InverseLayer(L.ScaleLayer(smaller), smaller)

    return through(make, 2, 2, 4, 5)


@f32
def case_parametric_rectifier():
    return each(
        wrapped=through(lambda below: L.prelu(L.DenseLayer(below, 4)), 3, 2),
        fresh=through(L.ParametricRectifierLayer, 2, 3, 2, keep=True),
    )


@f64
def case_randomized_rectifier():
    source = L.InputLayer((None, 50))
    slopes = -L.get_output(L.RandomizedRectifierLayer(source)).eval({source.input_var: -np.ones((3, 50))})
    return dict(
        through(L.RandomizedRectifierLayer, 3, 4, deterministic=True),
        in_range=0.3 <= slopes.min() < slopes.max() <= 0.8,
    )


@f32
def case_embedding_with_repeats():
    layer = L.EmbeddingLayer(L.InputLayer((None, 4), T.imatrix()), 6, 3)
    return probe(layer, np.int32([[0, 2, 2, 5], [2, -1, 0, 1]]))


@f64
def case_affine_transformer():
    return warped(L.TransformerLayer, (2, 2, 4, 5), fx([1, 0, 0, 0, 1, 0]) + 0.3 * randn(2, 6))
