"""Trains a small convnet and builds it for the page in draw/, where it reads your digits and learns from you."""

from pathlib import Path

import numpy as np

import forno
import forno.tensor as T
from command_line import digits_and_epochs
from forno import init, layers, nonlinearities, objectives, updates

PAGE = Path(__file__).with_name("draw")
BATCH, REMINDERS = 16, 400

(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=8, shape=(1, 28, 28))
forno.seed(0)

x, y = T.tensor4("x"), T.ivector("y")
net = layers.InputLayer((None, 1, 28, 28), x)
for name, filters in (("first", 8), ("second", 16)):
    net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, filters, 5, W=init.HeNormal(gain="relu"), name=name), 2)
net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax, name="out")
scores = layers.get_output(net)
loss = objectives.categorical_crossentropy(scores, y).mean()
train = forno.function([x, y], loss, updates=updates.adam(loss, layers.get_all_params(net, trainable=True), 0.002))
predict = forno.function([x], scores)

train.fit(x_train, y_train, batch_size=BATCH, epochs=epochs)
print(f"Test accuracy: {np.mean([predict(image[None]).argmax() for image in x_test] == y_test):.1%}")

# The page needs only these two batch sizes, and fixing them makes the module smaller.
shapes = {"train.1": (BATCH, 1, 28, 28), "predict.1": (1, 1, 28, 28)}
folder = forno.compile({"train": train, "predict": predict}, PAGE / "digits", target="wasm32", shapes=shapes)
# The page mixes some of the old digits with yours, so that the model does not forget them: 784 pixels, then the label.
reminders = np.column_stack([(255 * x_train[:REMINDERS]).round().reshape(-1, 784), y_train[:REMINDERS]])
reminders.astype("uint8").tofile(folder / "reminders.bin")
print(f"Now run: python -m http.server --bind 127.0.0.1 --directory {PAGE}")
