"""The whole data set lies in shared variables, and `givens` picks a minibatch by its index."""

import pickle

import numpy
import theano
import theano.tensor as T

rng = numpy.random.RandomState(0)
labels = rng.randint(0, 3, 120)
rows = numpy.eye(3, 5)[labels] * 3 + rng.randn(120, 5) / 2
all_x = theano.shared(numpy.asarray(rows, dtype=theano.config.floatX), borrow=True)
all_y = T.cast(theano.shared(numpy.asarray(labels, dtype=theano.config.floatX), borrow=True), "int32")

index, x, y = T.lscalar(), T.matrix("x"), T.ivector("y")
W = theano.shared(value=numpy.zeros((5, 3), dtype=theano.config.floatX), name="W", borrow=True)
b = theano.shared(value=numpy.zeros((3,), dtype=theano.config.floatX), name="b", borrow=True)
p = T.nnet.softmax(T.dot(x, W) + b)
guess = T.argmax(p, axis=1)
assert y.ndim == guess.ndim and y.dtype.startswith("int")
cost = -T.mean(T.log(p)[T.arange(y.shape[0]), y])
givens = {x: all_x[index * 20 : (index + 1) * 20], y: all_y[index * 20 : (index + 1) * 20]}
steps = [(param, param - 0.2 * T.grad(cost=cost, wrt=param)) for param in (W, b)]
train = theano.function(inputs=[index], outputs=cost, updates=steps, givens=givens)
errors = theano.function(inputs=[index], outputs=T.mean(T.neq(guess, y)), givens=givens)

batches = range(all_x.get_value(borrow=True).shape[0] // 20)
costs = [train(i) for _ in range(10) for i in batches]
assert numpy.isclose(costs[0], numpy.log(3))
assert numpy.mean([errors(i) for i in batches]) < 0.03

x_again, guess_again = pickle.loads(pickle.dumps((x, guess)))
assert (guess_again.eval({x_again: rows}) == labels).mean() > 0.97

all_y.owner.inputs[0].set_value((labels + 1.0) % 3)
assert errors(0) > 0.9
