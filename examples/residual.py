"""A small residual network with batch normalisation, for handwritten digits."""

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import init, layers, nonlinearities, objectives, updates


def normalised(net, channels, size, stride=1, nonlinearity=nonlinearities.rectify):
    options = {"W": init.HeNormal(gain="relu"), "nonlinearity": nonlinearity}
    return layers.batch_norm(layers.Conv2DLayer(net, channels, size, stride, pad="same", **options))


def block(net, channels, stride):
    """Two convolutions learn what to add to the input. Where they change its shape, a third projects the input."""
    change = normalised(normalised(net, channels, 3, stride), channels, 3, nonlinearity=None)
    shortcut = net if change.output_shape == net.output_shape else normalised(net, channels, 1, stride, None)
    return layers.NonlinearityLayer(layers.ElemwiseSumLayer([shortcut, change]))


(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=5, shape=(1, 28, 28))
forno.seed(0)

x, y = T.tensor4("x"), T.ivector("y")
net = normalised(layers.InputLayer((None, 1, 28, 28), x), 16, 3, stride=2)
net = block(block(net, 16, stride=1), 32, stride=2)
net = layers.DenseLayer(layers.GlobalPoolLayer(net), 10, nonlinearity=nonlinearities.softmax)

loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
params = layers.get_all_params(net, trainable=True)  # not the running statistics, which update themselves
train = forno.function([x, y], loss, updates=updates.nesterov_momentum(loss, params, 0.05))
predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1))

train.fit(x_train, y_train, batch_size=50, epochs=epochs)
print(f"Test accuracy: {(predict(x_test) == y_test).mean():.2%}")
