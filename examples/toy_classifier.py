"""Tell four clouds of points apart, with one hidden layer and gradient descent on the whole data set at once."""

import numpy as np

import forno
import forno.tensor as T
from forno import layers, nonlinearities, objectives, updates

forno.seed(0)
random = np.random.default_rng(0)
labels = np.arange(100) % 4
points = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])[labels] + random.normal(0, 0.4, (100, 2))

x, y = T.matrix("x"), T.ivector("y")
net = layers.InputLayer((None, 2), x)
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.tanh)
net = layers.DenseLayer(net, 4, nonlinearity=nonlinearities.softmax)
scores = layers.get_output(net)
loss = objectives.categorical_crossentropy(scores, y).mean()
train = forno.function([x, y], loss, updates=updates.sgd(loss, layers.get_all_params(net), learning_rate=1))
accuracy = forno.function([x, y], objectives.categorical_accuracy(scores, y).mean())

for _ in range(1000):
    train(points, labels)
print(f"Accuracy: {accuracy(points, labels):.2%}")
