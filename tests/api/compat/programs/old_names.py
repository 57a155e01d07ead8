"""Each old spelling gives what its definition says. These run on the reference evaluator."""

import pickle

import lasagne.layers as L
import numpy as np
import pytest
import theano
import theano.tensor as T
from lasagne.layers import corrmm, cuda_convnet, dnn
from lasagne.theano_extensions.conv import conv1d_sc
from scipy.signal import convolve, correlate
from theano.sandbox.cuda.dnn import dnn_conv, dnn_pool
from theano.tensor.nnet import abstract_conv, bn, conv3d2d, neighbours
from theano.tensor.sort import argsort

from forno.compat import UnsupportedError

rng = np.random.RandomState(0)
x, w = rng.randn(2, 3, 6, 7), rng.randn(4, 3, 3, 2)


def check(expression, expected):
    np.testing.assert_allclose(expression.eval(), expected, atol=1e-12, strict=True)


def summed(operation, images, filters):
    return np.array([[operation(image, each, "valid")[0] for each in filters] for image in images])


convolved, correlated = summed(convolve, x, w[:, ::-1]), summed(correlate, x, w)
check(dnn_conv(x, w, subsample=(1, 2)), convolved[..., ::2])
check(dnn_conv(x, w, conv_mode="cross"), correlated)
check(theano.gpuarray.dnn.dnn_conv(x, w, "valid", (1, 1), (1, 1), "cross"), correlated)
check(abstract_conv.AbstractConv2d()(x, w), convolved)
check(conv3d2d.conv3d(x[:, None], w[:, None]), convolved[:, None])
check(T.signal.conv.conv2d(x[0], w[0, 0], border_mode="full"), np.array([convolve(each, w[0, 0]) for each in x[0]]))
check(dnn_pool(x, (1, 2), mode="average"), (x[..., 1:] + x[..., :-1]) / 2)
assert abstract_conv.get_conv_output_shape((None, 3, 6, 7), w.shape, "half", (2, 1)) == (None, 4, 3, 8)

image, filters = theano.shared(x), theano.shared(w)
slopes = T.grad(T.sum(T.nnet.conv2d(image, filters) * correlated), [image, filters])
check(abstract_conv.AbstractConv2d_gradInputs(kshp=w.shape)(w, correlated, (6, 7)), slopes[0].eval())
check(abstract_conv.AbstractConv2d_gradWeights()(x, correlated, (3, 2)), slopes[1].eval())

patches = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (2, 3))
check(neighbours.images2neibs(x, (2, 3), (2, 2)), patches[:, :, ::2, ::2].reshape(-1, 6))
check(neighbours.images2neibs(x, (2, 3), mode="ignore_borders"), patches[:, :, ::2, ::3].reshape(-1, 6))
with pytest.raises(ValueError, match="fill the image exactly"):
    neighbours.images2neibs(x, (2, 3))

gain, mean, variance = rng.randn(3), x.mean((0, 2, 3)), x.var((0, 2, 3))
output, *statistics = bn.batch_normalization_train(image, gain, gain, "spatial", 0.5, 0.25, gain, gain)
check(output, (((x.swapaxes(1, 3) - mean) / np.sqrt(variance + 0.5) + 1) * gain).swapaxes(1, 3))
running = 0.75 * gain + 0.25 * np.array([mean, x.var((0, 2, 3), ddof=1)])
check(T.stack(statistics), np.array([mean, (variance + 0.5) ** -0.5, *running]))

source, plain = L.InputLayer(x.shape, image), {"b": None, "nonlinearity": None}
for kind in (dnn.Conv2DDNNLayer, corrmm.Conv2DMMLayer, cuda_convnet.Conv2DCCLayer):
    check(L.get_output(pickle.loads(pickle.dumps(kind(source, 4, (3, 2), W=w, **plain)))), correlated)
    check(L.get_output(kind(source, 4, (3, 2), W=w, flip_filters=True, **plain)), convolved)
check(L.get_output(dnn.Conv2DDNNLayer(source, 4, (3, 2), 1, 0, False, w, None, None, True)), convolved)
check(L.get_output(dnn.Pool2DDNNLayer(source, (6, 7), mode="average")), x.mean((2, 3), keepdims=True))
line = L.Conv1DLayer(L.SliceLayer(source, 0, 2), 4, filter_length=2, W=w[:, :, 0], convolution=conv1d_sc, **plain)
check(L.get_output(line), summed(convolve, x[:, :, 0], w[:, ::-1, 0]))

net = cuda_convnet.bc01_to_c01b(source)
net = cuda_convnet.Conv2DCCLayer(net, 4, (3, 2), W=np.moveaxis(w, 0, 3), dimshuffle=False, **plain)
net = cuda_convnet.MaxPool2DCCLayer(net, (4, 7), dimshuffle=False)
net = cuda_convnet.NINLayer_c01b(net, 5, W=np.eye(5, 4), **plain)
assert net.output_shape == (5, 1, 1, 2)
check(L.get_output(cuda_convnet.c01b_to_bc01(net))[:, :, 0, 0], correlated.max((2, 3)) @ np.eye(4, 5))

check(T.sort(gain)[argsort(argsort(gain))], gain)
assert np.cast["float32"](np.float(2)).dtype == "float32"
assert not theano.sandbox.cuda.cuda_enabled

with pytest.raises(UnsupportedError, match=r"old_names.py:\d+: forno has no theano.Op. Write the operation"):

    class Doubling(theano.Op):
        pass


with pytest.raises(UnsupportedError, match=r"Function\.maker.*explain"):
    theano.function([], image).maker.fgraph.toposort()
with pytest.raises(UnsupportedError, match=r"TensorSharedVariable.*get_value"):
    pickle.loads(b"ctheano.tensor.sharedvar\nTensorSharedVariable\n.")
with pytest.raises(UnsupportedError, match="real and imaginary"):
    T.cvector()
