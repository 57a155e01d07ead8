"""A hand-written LSTM over padded sentences, trained by two functions that share their gradients."""

from collections import OrderedDict

import numpy
import theano
from theano import config, tensor

config.floatX = "float32"
rng, SIZE = numpy.random.RandomState(0), 8
shapes = OrderedDict(words=(6, SIZE), W=(SIZE, 4 * SIZE), U=(SIZE, 4 * SIZE), b=(4 * SIZE,), out=(SIZE, 2))
params = OrderedDict((name, theano.shared(rng.randn(*shape).astype("float32") / 3)) for name, shape in shapes.items())


def step(mask, incoming, h, c):
    gates = tensor.dot(h, params["U"]) + incoming
    i, f, o, g = (gates[:, n * SIZE : (n + 1) * SIZE] for n in range(4))
    new_c = tensor.nnet.sigmoid(f) * c + tensor.nnet.sigmoid(i) * tensor.tanh(g)
    new_h = tensor.nnet.sigmoid(o) * tensor.tanh(new_c)
    return [mask[:, None] * new + (1.0 - mask)[:, None] * old for new, old in ((new_h, h), (new_c, c))]


x, mask, y = tensor.matrix("x", dtype="int64"), tensor.matrix("mask"), tensor.vector("y", dtype="int64")
steps, batch = x.shape[0], x.shape[1]
embedded = params["words"][x.flatten()].reshape([steps, batch, SIZE])
starts = [tensor.alloc(numpy.float32(0), batch, SIZE) for _ in range(2)]
sequences = [mask, tensor.dot(embedded, params["W"]) + params["b"]]
(states, _), _ = theano.scan(step, sequences=sequences, outputs_info=starts, name="lstm", n_steps=steps)
pooled = (states * mask[:, :, None]).sum(axis=0) / mask.sum(axis=0)[:, None]
scores = tensor.nnet.softmax(tensor.dot(pooled, params["out"]))
cost = -tensor.log(scores[tensor.arange(batch), y] + 1e-8).mean()

slopes = tensor.grad(cost, wrt=list(params.values()))
kept = [theano.shared(param.get_value() * 0.0) for param in params.values()]
rate = tensor.scalar(name="rate")
measure = theano.function([x, mask, y], cost, updates=list(zip(kept, slopes, strict=True)))
move = theano.function([rate], [], updates=[(p, p - rate * g) for p, g in zip(params.values(), kept, strict=True)])


def sentences(length):
    """The class is told by the first word."""
    words = rng.randint(0, 6, (length, 16))
    return words, (numpy.arange(length)[:, None] < rng.randint(1, length + 1, 16)).astype("float32"), words[0] % 2


for turn in range(400):
    measure(*sentences(4 + turn % 3))
    move(0.5)
words, present, labels = sentences(6)
assert measure(words, present, labels) < 0.05
assert measure(words, present, labels) == measure(numpy.where(present, words, 5 - words), present, labels)
