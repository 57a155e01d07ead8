"""Train the 784-50-10 perceptron of model.py on handwritten digits."""

import time

import forno
from command_line import digits_and_epochs

(x_train, y_train), (x_test, y_test), epochs = digits_and_epochs(__doc__, epochs=10)
forno.seed(0)
from model import predict, train  # noqa: E402  (it draws the initial weights, so it follows the seed)

start = time.perf_counter()
train.fit(x_train, y_train, batch_size=20, epochs=epochs)
print(f"Compiled and trained {epochs} epochs of {len(x_train):,} digits in {time.perf_counter() - start:.2f} s")
print(f"Accuracy on {len(x_test):,} test digits: {(predict(x_test) == y_test).mean():.2%}")
