"""Samples of a correlated Gaussian. The leapfrog steps take a gradient inside `scan`."""

import numpy
import theano
from theano import tensor as TT

mean, covariance = numpy.array([1.0, -2.0]), numpy.array([[1.0, 0.6], [0.6, 0.8]])
streams = TT.shared_randomstreams.RandomStreams(3)
position, step_size = theano.shared(numpy.zeros((10, 2))), theano.shared(0.05, "step_size")


def energy(x):
    return 0.5 * (TT.dot(x - mean, numpy.linalg.inv(covariance)) * (x - mean)).sum(axis=1)


def leapfrog(x, v, step):
    halfway = x + step / 2 * v
    v = v - step * TT.grad(energy(halfway).sum(), halfway)
    return [halfway + step / 2 * v, v], {}


velocity = streams.normal(size=position.shape)
starts = [{"initial": position}, {"initial": velocity}]
(xs, vs), inner_updates = theano.scan(leapfrog, outputs_info=starts, non_sequences=[step_size], n_steps=7)
assert not inner_updates
gain = energy(position) - energy(xs[-1]) + 0.5 * (velocity**2 - vs[-1] ** 2).sum(axis=1)
accept = (TT.exp(gain) - streams.uniform(size=gain.shape)) >= 0
updates = [
    (position, TT.switch(accept.dimshuffle(0, "x"), xs[-1], position)),
    (step_size, TT.clip(step_size * TT.switch(accept.mean() > 0.85, 1.02, 0.98), 0.001, 0.3)),
]
simulate = theano.function([], [], updates=updates)

samples = []
for _ in range(2200):
    simulate()
    samples.append(position.get_value(borrow=False))
samples = numpy.concatenate(samples[200:])
numpy.testing.assert_allclose(samples.mean(axis=0), mean, atol=0.05)
numpy.testing.assert_allclose(numpy.cov(samples.T), covariance, atol=0.05)
