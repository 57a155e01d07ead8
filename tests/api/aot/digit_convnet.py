"""A model file: the usual convolutional network for MNIST, on rows of 784 pixels."""

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates

x, y = T.matrix("x"), T.ivector("y")
net = layers.ReshapeLayer(layers.InputLayer((None, 784), x), ([0], 1, 28, 28))
for _ in range(2):
    net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 32, 5), 2)
net = layers.DropoutLayer(layers.DenseLayer(net, 256))
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax)
loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
train = forno.function([x, y], loss, updates=updates.adadelta(loss, layers.get_all_params(net, trainable=True)))
predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1))
