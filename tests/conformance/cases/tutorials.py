"""The programs that introductory Theano and Lasagne tutorials walk through."""

import numpy as np
import theano
import theano.tensor as T
from _support import f32, f64, ints, randn, state, text, train, uniform
from lasagne import init as I
from lasagne import layers as L
from lasagne import nonlinearities as N
from lasagne import objectives as O
from lasagne import regularization as R
from lasagne import updates as U
from theano.tensor import nnet


def classifier_loss(net, labels, **options):
    return O.categorical_crossentropy(L.get_output(net, **options), labels).mean()


def two_layer_sigmoid_net(first, second):
    """One sample at a time; the bias is a constant 1 joined to each layer's input."""
    sample, target = T.dvector("sample"), T.dscalar("target")
    rate = theano.shared(0.1, name="rate")
    weights = [theano.shared(uniform(-1, 1, *first)), theano.shared(uniform(-1, 1, *second))]
    signal = sample
    for w in weights:
        signal = nnet.sigmoid(T.dot(w.T, T.concatenate([signal, np.ones(1)])))
    answer = T.sum(signal)
    error = (answer - target) ** 2
    learn = theano.function(
        inputs=[sample, target], outputs=error, updates=[(w, w - rate * T.grad(error, wrt=w)) for w in weights]
    )
    return learn, theano.function([sample], answer), weights, rate


def digit_convnet(side, filters, size, dropout):
    he = I.HeNormal(gain="relu")
    net = source = L.InputLayer((None, 1, side, side))
    for _ in range(2):
        net = L.MaxPool2DLayer(L.Conv2DLayer(net, filters, (size, size), W=he), pool_size=(2, 2))
    net = L.DropoutLayer(L.DenseLayer(net, 8, W=he), p=dropout)
    return source, L.DenseLayer(net, 10, nonlinearity=N.softmax)


@f64
def case_add_scalars_and_matrices():
    a, b = T.scalars("a", "b")
    m, n = T.dmatrix("m"), T.dmatrix("n")
    total = theano.function(inputs=[a, b], outputs=a + b)(3, 9)
    return {
        "scalar": total,
        "type": text(type(total).__name__),
        "symbol": text(type(a).__name__),
        "matrix": theano.function([m, n], m + n)([[1, 0], [7, 2]], [[5, 5], [30, 40]]),
    }


@f64
def case_pretty_printing():
    a, b = T.scalars("a", "b")
    return {
        "sum": text(theano.pp(a + b)),
        "nested": text(theano.pp(a * b - T.exp(a) / b)),
        "sigmoid": text(theano.pp(nnet.sigmoid(a))),
        "variable": text(a),
    }


@f64
def case_scalar_function_and_derivative():
    x = T.dscalar("x")
    y = T.exp(T.sin(x**2))
    value, slope = theano.function([x], y), theano.function([x], T.grad(y, wrt=x))
    squash = theano.function([x], nnet.sigmoid(x))
    points = [*list(np.arange(0, 3, 0.25)), 10]
    return {
        "value": [value(p) for p in points],
        "slope": [slope(p) for p in points],
        "sigmoid": [squash(n) for n in range(-10, 10)],
    }


@f64
def case_exclusive_or():
    learn, ask, weights, _ = two_layer_sigmoid_net((3, 2), (3, 1))
    table = [[0, 0], [0, 1], [1, 0], [1, 1]]
    errors = [learn(row, row[0] ^ row[1]) for row in table * 25]
    return dict(state(weights), errors=errors, answers=[ask(row) for row in table])


@f64
def case_resize_weights_without_recompiling():
    learn, ask, weights, rate = two_layer_sigmoid_net((3, 2), (3, 1))
    errors = [learn([1, 0], 1)]
    for inputs, hidden, speed in [(2, 5, 0.05), (12, 7, 0.3)]:
        weights[0].set_value(uniform(-1, 1, inputs + 1, hidden))
        weights[1].set_value(uniform(-1, 1, hidden + 1, 1))
        rate.set_value(speed)
        errors += [learn(randn(inputs).astype("float32"), k / 9.0) for k in range(4)]
    return dict(state(weights), errors=errors, answer=ask(randn(12)))


@f64
def case_full_batch_classifier():
    data, classes, labels = randn(20, 2), ints(4, 20), T.ivector("labels")
    source = L.InputLayer(shape=data.shape)
    net = L.DenseLayer(L.DenseLayer(source, 10, nonlinearity=N.tanh), 4, nonlinearity=N.softmax)
    loss = classifier_loss(net, labels)
    updates = U.sgd(loss, L.get_all_params(net), learning_rate=1)
    result = train(net, [source.input_var, labels], loss, updates, [(data, classes)] * 10)
    return dict(result, output=theano.function([source.input_var], L.get_output(net))(data))


@f32
def case_convnet_with_adadelta():
    source, net = digit_convnet(16, 3, 5, 0.5)
    labels = T.ivector()
    loss = classifier_loss(net, labels, deterministic=True)
    batches = [(uniform(0, 1, 4, 1, 16, 16), ints(10, 4)) for _ in range(3)]
    return train(net, [source.input_var, labels], loss, U.adadelta(loss, L.get_all_params(net)), batches)


@f64
def case_perceptron_with_nesterov_momentum():
    x, labels = T.dmatrix("x"), T.lvector("labels")
    net = L.DenseLayer(incoming=L.InputLayer((None, 12), x), num_units=5, nonlinearity=N.tanh)
    net = L.DenseLayer(incoming=net, num_units=4, nonlinearity=N.softmax)
    loss = classifier_loss(net, labels)
    updates = U.nesterov_momentum(loss, L.get_all_params(net, trainable=True), 0.01, momentum=0.9)
    result = train(net, [x, labels], loss, updates, [(randn(6, 12), ints(4, 6)) for _ in range(5)])
    guess = T.argmax(L.get_output(net, deterministic=True), axis=1)
    return dict(result, guess=theano.function(inputs=[x], outputs=guess)(randn(7, 12)))


@f32
def case_sigmoid_outputs_with_categorical_loss():
    x, labels = T.tensor4("x"), T.ivector("labels")
    net = L.DenseLayer(L.DenseLayer(L.InputLayer((None, 1, 3, 4), x), 8), 8)
    net = L.DenseLayer(net, 3, nonlinearity=N.sigmoid)
    loss = classifier_loss(net, labels)
    updates = U.nesterov_momentum(loss, L.get_all_params(net, trainable=True), 0.01, 0.9)
    result = train(net, [x, labels], loss, updates, [(randn(5, 1, 3, 4), ints(3, 5))] * 4)
    hits = T.eq(T.argmax(L.get_output(net, deterministic=True), axis=1), labels)
    score = theano.function([x, labels], [loss, T.mean(hits, dtype=theano.config.floatX)])
    result["test_loss"], result["accuracy"] = score(randn(9, 1, 3, 4), ints(3, 9))
    return result


@f64
def case_text_features_with_weight_decay():
    source, labels = L.InputLayer((None, 40)), T.ivector()
    start = {"W": I.GlorotUniform(gain="relu"), "b": I.Uniform()}
    net = L.DenseLayer(L.DenseLayer(source, 6, **start), 5, nonlinearity=N.softmax, **start)
    loss = classifier_loss(net, labels) + 1e-4 * R.regularize_network_params(net, R.l2)
    batches = [(np.maximum(uniform(-9, 1, n, 40), 0), ints(5, n)) for n in (8, 8, 3)]
    return train(net, [source.input_var, labels], loss, U.nesterov_momentum(loss, L.get_all_params(net), 0.1), batches)
