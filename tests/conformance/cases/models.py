"""A few training steps of whole small networks, from their seeded initial values."""

import theano
import theano.tensor as T
from _support import f32, f64, ints, length_mask, randn, symbol, train, uniform
from lasagne import init as I
from lasagne import layers as L
from lasagne import nonlinearities as N
from lasagne import objectives as O
from lasagne import regularization as R
from lasagne import updates as U


def inputs_of(net):
    return [part.input_var for part in L.get_all_layers(net) if isinstance(part, L.InputLayer)]


def fit(net, objective, rule, batches, penalty=0):
    """Each batch holds the network's inputs, then the target."""
    target, inputs = symbol(batches[0][-1]), inputs_of(net)
    loss = objective(L.get_output(net), target).mean() + penalty
    updates = rule(loss, L.get_all_params(net, trainable=True))
    result = train(net, [*inputs, target], loss, updates, batches)
    predict = theano.function(inputs, L.get_output(net, deterministic=True))
    return dict(result, prediction=predict(*batches[0][:-1]))


def classifier(net, classes):
    return L.DenseLayer(net, classes, nonlinearity=N.softmax)


def nesterov(loss, params):
    return U.nesterov_momentum(loss, params, 0.05)


@f32
def case_perceptron_with_adam():
    net = classifier(L.DenseLayer(L.DenseLayer(L.InputLayer((None, 6)), 8), 8), 3)
    return fit(
        net,
        O.categorical_crossentropy,
        lambda loss, p: U.adam(loss, p, 0.01, epsilon=1e-4),
        [(randn(10, 6), ints(3, 10)) for _ in range(5)],
        1e-3 * R.regularize_network_params(net, R.l2),
    )


@f32
def case_convnet_with_batch_norm():
    net = L.batch_norm(L.Conv2DLayer(L.InputLayer((None, 2, 7, 7)), 3, 3, pad="same"))
    net = classifier(L.batch_norm(L.DenseLayer(L.MaxPool2DLayer(net, 2), 5)), 3)
    return fit(net, O.categorical_crossentropy, nesterov, [(randn(6, 2, 7, 7), ints(3, 6)) for _ in range(3)])


@f64
def case_residual_network():
    stem = L.Conv2DLayer(L.InputLayer((None, 1, 6, 6)), 2, 3, pad=1, W=I.HeNormal("relu"))
    branch = L.batch_norm(L.Conv2DLayer(stem, 4, 3, stride=2, pad=1, nonlinearity=None))
    shortcut = L.ExpressionLayer(stem, lambda x: x[:, :, ::2, ::2], (None, 2, 3, 3))
    shortcut = L.PadLayer(shortcut, [1, 0, 0], batch_ndim=1)
    net = L.GlobalPoolLayer(L.NonlinearityLayer(L.ElemwiseSumLayer([branch, shortcut])))
    return fit(
        classifier(net, 3), O.categorical_crossentropy, nesterov, [(randn(3, 1, 6, 6), ints(3, 3)) for _ in range(3)]
    )


@f64
def case_convolutional_autoencoder():
    net = L.Conv2DLayer(L.InputLayer((None, 1, 6, 6)), 2, 2, stride=2, nonlinearity=N.tanh)
    net = L.reshape(L.DenseLayer(L.DenseLayer(net, 3, nonlinearity=None), 18), ([0], 2, 3, 3))
    net = L.TransposedConv2DLayer(net, 1, 2, stride=2, nonlinearity=N.sigmoid)
    images = uniform(0, 1, 3, 1, 6, 6)
    return fit(net, O.binary_crossentropy, U.adadelta, [(images, images)] * 4)


@f64
def case_character_model():
    net = L.EmbeddingLayer(L.InputLayer((None, 5), T.imatrix()), 7, 3, W=I.Normal(0.5))
    net = classifier(L.reshape(L.LSTMLayer(net, 4, grad_clipping=5), (-1, 4)), 7)
    return fit(
        net,
        O.categorical_crossentropy,
        lambda loss, p: U.adagrad(loss, p, 0.1),
        [(ints(7, 2, 5), ints(7, 10)) for _ in range(4)],
    )


@f32
def case_bidirectional_regression():
    source, mask = L.InputLayer((None, None, 2)), L.InputLayer((None, None))
    halves = [L.GRULayer(source, 3, mask_input=mask, backwards=b, only_return_final=True) for b in (False, True)]
    net = L.DenseLayer(L.concat(halves), 1, nonlinearity=N.tanh)
    return fit(
        net, O.squared_error, nesterov, [(randn(3, n, 2), length_mask([n, 2, 3], n), randn(3)) for n in (4, 6, 3)]
    )


@f64
def case_adversarial_pair():
    noise, real = T.matrix(), T.matrix()
    maker = L.DenseLayer(L.DenseLayer(L.InputLayer((None, 2), noise), 5), 3, nonlinearity=None)
    judge = L.DenseLayer(L.InputLayer((None, 3), real), 4, nonlinearity=N.leaky_rectify)
    judge = L.DenseLayer(judge, 1, nonlinearity=N.sigmoid)
    on_real, on_fake = L.get_output(judge), L.get_output(judge, L.get_output(maker))
    losses = [
        O.binary_crossentropy(on_fake, 1).mean(),
        (O.binary_crossentropy(on_real, 1) + O.binary_crossentropy(on_fake, 0)).mean(),
    ]
    updates = U.adam(losses[0], L.get_all_params(maker), 0.01, beta1=0.5)
    updates.update(U.adam(losses[1], L.get_all_params(judge), 0.01, beta1=0.5))
    return train([maker, judge], [noise, real], losses, updates, [(randn(6, 2), randn(6, 3)) for _ in range(4)])


@f32
def case_q_learning_with_a_target_network():
    online, target = [L.DenseLayer(L.DenseLayer(L.InputLayer((None, 3)), 6), 2, nonlinearity=None) for _ in range(2)]
    now, later, action, reward = T.matrix(), T.matrix(), T.ivector(), T.vector()
    goal = reward + 0.9 * theano.gradient.disconnected_grad(L.get_output(target, later).max(1))
    loss = O.huber_loss(L.get_output(online, now)[T.arange(now.shape[0]), action], goal).mean()
    updates = U.rmsprop(loss, L.get_all_params(online), 0.01, epsilon=0.01)
    for slow, fast in zip(L.get_all_params(target), L.get_all_params(online)):
        updates[slow] = 0.8 * slow + 0.2 * fast
    return train(
        [online, target],
        [now, later, action, reward],
        loss,
        updates,
        [(randn(5, 3), randn(5, 3), ints(2, 5), randn(5)) for _ in range(4)],
    )
