"""Rarer functions of theano.tensor, against their definitions; and functions that share a name with a module."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.tensor.nnet import abstract_conv
from theano.tensor.sort import argsort
from theano.tensor.subtensor import inc_subtensor
from theano.tensor.var import TensorVariable

rng = np.random.default_rng(0)

assert isinstance(T.var([1.0, 3.0]), TensorVariable)
assert (T.var([1.0, 3.0]).eval(), T.sort([3, 1]).eval().tolist()) == (1, [1, 3])
assert (argsort, inc_subtensor) == (T.argsort, T.subtensor.inc_subtensor)
assert theano.ifelse.ifelse(T.constant(1) > 0, 1.0, 2.0).eval() == 1

images, x = rng.normal(size=(2, 1, 3, 4)), T.tensor4()
for ratio in 1, 2, 3, 4:
    wanted = images
    for axis in 2, 3:
        known = np.arange(images.shape[axis])
        places = (np.arange(len(known) * ratio) - (ratio - 1) // 2) / ratio
        wanted = np.apply_along_axis(lambda row, at=places, known=known: np.interp(at, known, row), axis, wanted)
    larger = abstract_conv.bilinear_upsampling(x, ratio)
    np.testing.assert_allclose(larger.eval({x: images}), wanted)
np.testing.assert_allclose(theano.function([x], larger)(images), wanted)

signal, taps = rng.normal(size=(1, 1, 7)), rng.normal(size=(1, 1, 3))
causal = abstract_conv.causal_conv1d(signal, taps, taps.shape)
np.testing.assert_allclose(causal.eval()[0, 0], np.convolve(signal[0, 0], taps[0, 0])[:7])


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


rows, *weights = (rng.normal(size=shape) for shape in [(4, 5), (5, 3), 3, (3, 5, 2), (3, 2)])
W1, b1, W2, b2 = weights
wanted = (softmax(rows @ W1 + b1)[..., None] * softmax(np.einsum("rf,cfo->rco", rows, W2) + b2)).reshape(4, 6)
np.testing.assert_allclose(T.nnet.h_softmax(rows, 4, 5, 3, 2, *weights).eval(), wanted[:, :5])
target = T.ivector()
chosen = theano.function([target], T.nnet.h_softmax(rows, 4, 5, 3, 2, *weights, target))
np.testing.assert_allclose(chosen([4, 0, 3, 3]), wanted[range(4), [4, 0, 3, 3]])
for bad in -1, 6:
    with pytest.raises(IndexError):
        chosen([bad, 0, 0, 0])

counts, labels = T.nnet.confusion_matrix([2, 0, 2, 7], [2, 2, 2, 0])
assert (counts.eval().tolist(), labels.eval().tolist()) == ([[0, 1, 0], [0, 2, 0], [1, 0, 0]], [0, 2, 7])
