"""Train a convolutional network on several processes: mpiexec -n 2 python examples/distributed.py"""

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import distributed, init, layers, nonlinearities, objectives, updates

(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=10, shape=(1, 28, 28))
forno.seed(0)

x, y = T.tensor4("x"), T.ivector("y")
net = layers.InputLayer((None, 1, 28, 28), x)
for _ in range(2):
    net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 32, 5, W=init.HeNormal(gain="relu")), 2)
net = layers.DropoutLayer(layers.DenseLayer(net, 256, W=init.HeNormal(gain="relu")), p=0.5)
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax)

loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
params = layers.get_all_params(net, trainable=True)
gradients = distributed.average(forno.grad(loss, params))  # the one line that makes the training parallel
train = forno.function([x, y], loss, updates=updates.adadelta(gradients, params))

train.fit(x_train, y_train, batch_size=100, epochs=epochs)  # each rank takes 100 rows of every step
if distributed.rank == 0:
    predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1))
    print(f"Ranks: {distributed.size}. Test accuracy: {(predict(x_test) == y_test).mean():.2%}")
