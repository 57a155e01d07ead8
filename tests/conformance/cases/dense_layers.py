"""Dense layers, nonlinearities, dropout and the helpers that walk a network."""

import numpy as np
import theano
import theano.tensor as T
from _support import (
    differentiate,
    dims,
    each,
    evaluate,
    f32,
    f64,
    fx,
    names,
    outcome,
    pattern,
    probe,
    randn,
    scramble,
    state,
    symbol,
    through,
)
from lasagne import init as I
from lasagne import layers as L
from lasagne import nonlinearities as N


def branching_network():
    left, right = L.InputLayer((None, 3), name="left"), L.InputLayer((None, 2), name="right")
    a = L.DenseLayer(left, 4, name="a")
    b = L.DenseLayer(right, 4, name="b", b=None)
    c = L.DenseLayer(a, 4, name="c", nonlinearity=N.tanh)
    return L.DenseLayer(L.ElemwiseSumLayer([b, c, a], name="sum"), 2, name="top")


def dropped(layer, value, **options):
    x = symbol(value)
    return theano.function([x], L.get_output(layer, x, **options))(value)


@f32
def case_default_is_rectified_and_flattens():
    return through(lambda below: L.DenseLayer(below, 5), 3, 2, 3, 2)


@f64
def case_leading_axes():
    return each(
        two=through(lambda below: L.DenseLayer(below, 3, num_leading_axes=2), 2, 3, 2, 2),
        last=through(lambda below: L.DenseLayer(below, 3, num_leading_axes=-1), 2, 3, 2, 2),
    )


@f64
def case_no_bias_no_nonlinearity():
    return through(lambda below: L.DenseLayer(below, 1, b=None, nonlinearity=None), 4, 3)


@f64
def case_network_in_network():
    return each(
        tied=through(lambda below: L.NINLayer(below, 4), 2, 3, 2, 2),
        untied=through(lambda below: L.NINLayer(below, 2, untie_biases=True), 2, 3, 4),
    )


@f64
def case_nonlinearities():
    wanted = "sigmoid softmax tanh rectify leaky_rectify very_leaky_rectify elu selu softplus linear"
    return differentiate(
        lambda x: {n: getattr(N, n)(x) for n in wanted.split()}, fx([[-2, -0.3, 0, 0.7], [3, 0, 1e-3, -1]])
    )


@f64
def case_tied_weights():
    def make(below):
        encoder = L.DenseLayer(below, 2, nonlinearity=N.tanh, name="enc")
        return L.DenseLayer(encoder, 4, W=encoder.W.T, nonlinearity=None, name="dec")

    return through(make, 3, 4)


@f64
def case_order_of_layers_and_parameters():
    net = branching_network()
    layers = L.get_all_layers(net)
    return dict(
        probe(net, randn(3, 2), randn(3, 3)),
        layers=names(layers),
        count=int(L.count_params(net)),
        cut=names(L.get_all_layers(net, [layers[3]])),
        biases=names(L.get_all_params(net, regularizable=False)),
    )


@f64
def case_get_output_with_replacements():
    source = L.InputLayer((None, 3))
    hidden = L.DenseLayer(source, 4, nonlinearity=N.tanh)
    top = L.DenseLayer(hidden, 2, nonlinearity=None)
    scramble(top)
    result = evaluate(
        lambda x, h: dict(
            zip(["hidden", "top"], L.get_output([hidden, top], x)), replaced=L.get_output(top, {hidden: h})
        ),
        randn(2, 3),
        randn(5, 4),
    )
    return dict(result, array=L.get_output(top, randn(1, 3)).eval(), shape=dims(L.get_output_shape(top, (7, 3))))


@f32
def case_parameter_specifications():
    source = L.InputLayer((None, 2))
    mine = theano.shared(randn(2, 3), name="mine")
    given = L.DenseLayer(source, 1, W=np.ones((2, 1)), b=lambda shape: np.full(shape, 0.5))
    return {
        "array": given.W.get_value(),
        "callable": given.b.get_value(),
        "W": pattern(given.W),
        "b": pattern(given.b),
        "same": L.DenseLayer(source, 3, W=mine).W is mine,
        "input": pattern(L.InputLayer((1, None, 1, 4)).input_var),
        "wrong_shape": outcome(lambda: L.DenseLayer(source, 3, W=randn(3, 2))),
        "open_width": outcome(lambda: L.DenseLayer(L.InputLayer((2, None)), 3)),
    }


@f32
def case_saving_and_restoring_values():
    first, second = branching_network(), branching_network()
    values = L.get_all_param_values(first)
    L.set_all_param_values(second, values)
    return dict(
        state(L.get_all_params(second)),
        too_few=outcome(lambda: L.set_all_param_values(second, values[:-1])),
        shape=outcome(lambda: L.set_all_param_values(second, values[::-1])),
    )


@f32
def case_dropout():
    source, ones = L.InputLayer((None, 50)), fx(np.ones((60, 50)))
    scaled = dropped(L.DropoutLayer(source, 0.2), ones)
    columns = dropped(L.DropoutLayer(source, shared_axes=(0,)), ones)
    return {
        "levels": np.unique(scaled),
        "rate": abs((scaled == 0).mean() - 0.2) < 0.05,
        "plain": np.unique(dropped(L.DropoutLayer(source, 0.2, rescale=False), ones)),
        "off": np.unique(dropped(L.DropoutLayer(source, rescale=False), ones, deterministic=True)),
        "shared": (columns == columns[0]).all(),
    }


@f64
def case_dropout_gradient_uses_the_same_mask():
    source = L.InputLayer((None, 30))
    out = L.get_output(L.DropoutLayer(source))
    f = theano.function([source.input_var], [out, T.grad(out.sum(), source.input_var)])
    (a, grad), (b, _) = f(np.ones((4, 30))), f(np.ones((4, 30)))
    return {"same_mask": (a == grad).all(), "new_mask": (a != b).any()}


@f64
def case_user_defined_layer():
    class Gain(L.Layer):
        def __init__(self, incoming, **options):
            super().__init__(incoming, **options)
            width = (self.input_shape[1],)
            self.gain = self.add_param(I.Constant(1), width, name="gain", regularizable=False)
            self.offset = self.add_param(I.Normal(), width, name="offset", trainable=False)

        def get_output_for(self, input, power=1, **options):
            return (input * self.gain + self.offset) ** power

    return through(lambda below: Gain(L.DenseLayer(below, 3), name="g"), 2, 4, power=3)
