"""A 784-500-500-10 perceptron with dropout and weight decay, whose learning rate falls from epoch to epoch."""

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import layers, nonlinearities, objectives, regularization, updates

(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=20)
forno.seed(0)

x, y = T.matrix("x"), T.ivector("y")
net = layers.InputLayer((None, 784), x)
for _ in range(2):
    net = layers.DropoutLayer(layers.DenseLayer(net, 500), p=0.2)
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax)

loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
cost = loss + 1e-5 * regularization.regularize_network_params(net, regularization.l2)
rate = forno.shared(0.1, "rate")
train = forno.function([x, y], loss, updates=updates.nesterov_momentum(cost, layers.get_all_params(net), rate))
predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1))

for epoch in range(1, epochs + 1):
    (mean_loss,) = train.fit(x_train, y_train, batch_size=100, epochs=1, progress=False)
    rate.set_value(rate.get_value() * 0.9)
    print(f"Epoch {epoch}: loss {mean_loss:.4f}, test accuracy {(predict(x_test) == y_test).mean():.2%}")
