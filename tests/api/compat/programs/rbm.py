"""A restricted Boltzmann machine, trained on persistent chains that take Gibbs steps in `scan`."""

import numpy
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

rng, streams = numpy.random.RandomState(0), MRG_RandomStreams(7)
patterns = numpy.kron(numpy.eye(2), numpy.ones(4))
W, hidden_bias, visible_bias = map(theano.shared, [rng.randn(8, 4) / 10, numpy.zeros(4), numpy.zeros(8)])
chains = theano.shared(numpy.zeros((20, 4)), borrow=True)


def sample(activation):
    mean = T.nnet.sigmoid(activation)
    return [activation, streams.binomial(size=mean.shape, n=1, p=mean, dtype=theano.config.floatX)]


def gibbs(hidden):
    activation, visible = sample(T.dot(hidden, W.T) + visible_bias)
    return [activation, visible, *sample(T.dot(visible, W) + hidden_bias)]


def free_energy(visible):
    return -T.dot(visible, visible_bias) - T.sum(T.log(1 + T.exp(T.dot(visible, W) + hidden_bias)), axis=1)


x, params = T.matrix("x"), [W, hidden_bias, visible_bias]
(_, visibles, _, hiddens), updates = theano.scan(gibbs, outputs_info=[None, None, None, chains], n_steps=5)
end = visibles[-1]
cost = T.mean(free_energy(x)) - T.mean(free_energy(end))
for param, slope in zip(params, T.grad(cost, params, consider_constant=[end]), strict=True):
    updates[param] = param - slope * T.cast(0.1, dtype=theano.config.floatX)
updates[chains] = hiddens[-1]
train = theano.function([x], end, updates=updates)

dreams = numpy.array([train(patterns[rng.randint(0, 2, 20)]) for _ in range(1500)])
is_pattern = (dreams[:, :, None] == patterns).all(axis=3)
assert is_pattern[:5].any(axis=2).mean() < 0.1
assert is_pattern[-200:].any(axis=2).mean() > 0.8 and is_pattern[-500:].mean(axis=(0, 1)).min() > 0.1
