"""A convolutional network under the oldest paths and keywords, and the same one in pre-release Lasagne."""

import lasagne
import numpy
import theano
import theano.tensor as T
from theano.tensor.nnet import conv
from theano.tensor.signal import downsample

rng = numpy.random.RandomState(0)
images, targets = rng.randn(6, 64), rng.rand(6, 2)
x = T.matrix("x")
W, b, V = (theano.shared(rng.randn(*shape) / 3) for shape in [(3, 1, 3, 3), (3,), (27, 2)])
maps = conv.conv2d(input=x.reshape((6, 1, 8, 8)), filters=W, filter_shape=(3, 1, 3, 3), image_shape=(6, 1, 8, 8))
pooled = downsample.max_pool_2d(input=maps, ds=(2, 2), ignore_border=True)
cost = T.mean((T.dot(T.tanh(pooled + b.dimshuffle("x", 0, "x", "x")).flatten(2), V) - targets) ** 2)

net = lasagne.layers.InputLayer(shape=(6, 1, 8, 8))
tanh = lasagne.nonlinearities.tanh
net = lasagne.layers.Conv2DLayer(net, 3, (3, 3), strides=(1, 1), border_mode="valid", W=W, b=b, nonlinearity=tanh)
net = lasagne.layers.DenseLayer(lasagne.layers.MaxPool2DLayer(net, ds=(2, 2)), 2, W=V, b=None, nonlinearity=None)
loss = lasagne.objectives.Objective(net).get_loss(x.reshape((6, 1, 8, 8)), target=targets)

updates = lasagne.updates.momentum(cost, lasagne.layers.get_all_params(net), 0.05)
train = theano.function([x], [cost, loss], updates=updates, mode="FAST_RUN")
history = numpy.array([train(images) for _ in range(60)])
numpy.testing.assert_allclose(history[:, 0], history[:, 1], rtol=1e-9)
assert history[-1, 0] < history[0, 0] / 20
