"""A variational autoencoder that learns to draw digits."""

import numpy as np

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import layers, nonlinearities, objectives, updates

CODE = 16

(x_train, _), (x_test, _), epochs = digits_and_epochs(__doc__, epochs=30)
forno.seed(0)

x = T.matrix("x")
hidden = layers.DenseLayer(layers.InputLayer((None, 784), x), 256)
encoder = [layers.DenseLayer(hidden, CODE, nonlinearity=None) for _ in range(2)]
decoder = layers.DenseLayer(layers.InputLayer((None, CODE)), 256)
decoder = layers.DenseLayer(decoder, 784, nonlinearity=nonlinearities.sigmoid)

# The noise comes from outside the network, so the gradient passes through the draw.
mean, log_variance = layers.get_output(encoder)
code = mean + T.exp(log_variance / 2) * forno.random.RandomStreams().normal(mean.shape)
reconstruction = objectives.binary_crossentropy(layers.get_output(decoder, code), x).sum(axis=1)
divergence = (mean**2 + T.exp(log_variance) - 1 - log_variance).sum(axis=1) / 2
loss = (reconstruction + divergence).mean()

train = forno.function([x], loss, updates=updates.adam(loss, layers.get_all_params([*encoder, decoder])))
train.fit(x_train, batch_size=50, epochs=epochs)
print(f"Test loss: {forno.function([x], loss)(x_test):.1f} nats")

pixels = layers.get_output(decoder, np.random.default_rng(0).standard_normal((4, CODE), "float32")).eval()
for row in np.hstack(pixels.reshape(4, 28, 28))[::2]:
    print("".join(" .+#"[min(3, int(4 * value))] for value in row))
