"""Two layers are trained in turn to undo noise through tied weights, and then tuned together as a classifier."""

import numpy
import theano
import theano.tensor as T
from theano.tensor.shared_randomstreams import RandomStreams

rng = numpy.random.RandomState(0)
noise = RandomStreams(rng.randint(2**30))
labels = rng.randint(0, 4, 100)
data = theano.shared((rng.rand(4, 16) < 0.5)[labels].astype(theano.config.floatX))
index, x, y = T.lscalar("index"), T.matrix("x"), T.lvector("y")
corruption, rate = T.scalar("corruption"), T.scalar("rate")
batch = {x: data[index * 10 : index * 10 + 10]}


def descent(cost, params):
    return [(param, param - rate * slope) for param, slope in zip(params, T.grad(cost, params), strict=True)]


below, params = x, []
for visible, hidden in [(16, 12), (12, 8)]:
    W = theano.shared(rng.uniform(-1, 1, (visible, hidden)), "W")
    b, back = theano.shared(numpy.zeros(hidden), "b"), theano.shared(numpy.zeros(visible), "back")
    damaged = noise.binomial(size=below.shape, n=1, p=1 - corruption, dtype=theano.config.floatX) * below
    z = T.nnet.sigmoid(T.dot(T.nnet.sigmoid(T.dot(damaged, W) + b), W.T) + back)
    cost = T.mean(-T.sum(below * T.log(z) + (1 - below) * T.log(1 - z), axis=1))
    inputs = [index, theano.In(corruption, value=0.2), theano.Param(rate, default=0.1)]
    pretrain = theano.function(inputs, cost, updates=descent(cost, [W, b, back]), givens=batch)
    costs = [numpy.mean([pretrain(index=i, corruption=0.1) for i in range(10)]) for _ in range(30)]
    assert costs[-1] < 0.7 * costs[0], costs
    below, params = T.nnet.sigmoid(T.dot(below, W) + b), [*params, W, b]

V = theano.shared(numpy.zeros((8, 4)))
cost = T.nnet.categorical_crossentropy(T.nnet.softmax(T.dot(below, V)), y).mean()
tune = theano.function([x, y, rate], cost, updates=descent(cost, [*params, V]), name="tune")
assert [tune(data.get_value(), labels, 0.5) for _ in range(100)][-1] < 0.1
