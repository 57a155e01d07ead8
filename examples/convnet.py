"""A convolutional network for handwritten digits."""

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import init, layers, nonlinearities, objectives, updates

(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=10, shape=(1, 28, 28))
forno.seed(0)

x, y = T.tensor4("x"), T.ivector("y")
net = layers.InputLayer((None, 1, 28, 28), x)
for name in ("first", "second"):
    net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 32, 5, W=init.HeNormal(gain="relu"), name=name), 2)
net = layers.DropoutLayer(layers.DenseLayer(net, 256, W=init.HeNormal(gain="relu"), name="hidden"), p=0.5)
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax, name="out")

loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
train = forno.function([x, y], loss, updates=updates.adadelta(loss, layers.get_all_params(net, trainable=True)))
predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1))

train.fit(x_train, y_train, batch_size=100, epochs=epochs)
print(f"Test accuracy: {(predict(x_test) == y_test).mean():.2%}")
