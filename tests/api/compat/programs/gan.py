"""A generator with hand-made batch normalisation and Adam learns a Gaussian, in float32."""

import numpy as np
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams

theano.config.floatX = "float32"
rng, streams = np.random.RandomState(0), MRG_RandomStreams(seed=1)


def shared(value):
    return theano.shared(np.asarray(value, dtype=theano.config.floatX))


def batchnorm(h, gain, bias):
    mean = T.mean(h, axis=0)
    variance = T.mean(T.sqr(h - mean.dimshuffle("x", 0)), axis=0)
    return (h - mean) / T.sqrt(variance + 1e-8) * gain + bias


def leaky(h, leak=0.2):
    return 0.5 * (1 + leak) * h + 0.5 * (1 - leak) * abs(h)


def adam(cost, params, rate):
    time = shared(1.0)
    updates = [(time, time + 1.0)]
    for param, slope in zip(params, T.grad(cost, params), strict=True):
        mean, square = shared(param.get_value() * 0.0), shared(param.get_value() * 0.0)
        new_mean, new_square = 0.5 * mean + 0.5 * slope, 0.99 * square + 0.01 * slope**2
        step = new_mean / (1 - 0.5**time) / (T.sqrt(new_square / (1 - 0.99**time)) + 1e-8)
        updates += [(mean, new_mean), (square, new_square), (param, param - rate * step)]
    return updates


def generate(w, gain, bias, v, c):
    return T.dot(leaky(batchnorm(T.dot(streams.normal((64, 4)), w), gain, bias)), v) + c


def judge(x, w, b, v):
    return T.nnet.sigmoid(T.dot(leaky(T.dot(x, w) + b), v))


maker = [shared(each) for each in (rng.randn(4, 16), np.ones(16), np.zeros(16), rng.randn(16, 1) / 9, np.zeros(1))]
critic = [shared(each) for each in (rng.randn(1, 16), rng.randn(16), rng.randn(16, 1) / 9)]
real, fake = T.matrix(), generate(*maker)
on_real, on_fake = judge(real, *critic), judge(fake, *critic)
crossentropy = T.nnet.binary_crossentropy
critic_cost = crossentropy(on_real, T.ones(on_real.shape)).mean() + crossentropy(on_fake, T.zeros_like(on_fake)).mean()
maker_cost = crossentropy(on_fake, T.ones(on_fake.shape)).mean()
updates = adam(critic_cost, critic, 0.01) + adam(maker_cost, maker, 0.002)
train = theano.function([real], fake, updates=updates, allow_input_downcast=True)

samples = np.array([train(rng.normal(2, 0.5, (64, 1))) for _ in range(2000)])
assert samples.dtype == "float32"
assert abs(samples[:10].mean() - 2) > 1.5
assert abs(samples[-500:].mean() - 2) < 0.15 and abs(samples[-500:].std() - 0.5) < 0.15
