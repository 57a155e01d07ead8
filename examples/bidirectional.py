"""Two GRUs read sequences of unequal length, one from each end, and tell whether the two marked digits are the same."""

import numpy as np

import forno
import forno.tensor as T
from command_line import parser_with
from forno import init, layers, nonlinearities, objectives, updates

LONGEST, DIGITS, UNITS = 24, 4, 32


def sequences(count):
    """Padded sequences, their masks and their classes. A marked digit is DIGITS more than a plain one."""
    lengths = random.integers(4, LONGEST + 1, count)
    present = np.arange(LONGEST) < lengths[:, None]
    tokens = random.integers(0, DIGITS, (count, LONGEST), "int32")
    marked = np.arange(count)[:, None], np.argsort(random.random(present.shape) + ~present)[:, :2]
    first, second = np.where(random.random((count, 1)) < 1 / 3, tokens[marked][:, :1], tokens[marked]).T
    tokens[marked] = np.stack([first, second], axis=1) + DIGITS
    return tokens, present, (first == second).astype("int32")


epochs = parser_with(__doc__, "epochs", 10).parse_args().epochs
forno.seed(0)
random = np.random.default_rng(0)

tokens, present, classes = T.imatrix("tokens"), T.matrix("present", "bool"), T.ivector("classes")
words = layers.EmbeddingLayer(layers.InputLayer((None, None), tokens), 2 * DIGITS, 8, W=init.Normal(1.0))
mask = layers.InputLayer((None, None), present)
readers = [
    layers.GRULayer(words, UNITS, mask_input=mask, backwards=backwards, only_return_final=True)
    for backwards in (False, True)
]
net = layers.DenseLayer(layers.DenseLayer(layers.ConcatLayer(readers), UNITS), 2, nonlinearity=nonlinearities.softmax)

scores = layers.get_output(net)
loss = objectives.categorical_crossentropy(scores, classes).mean()
steps = updates.adam(loss, layers.get_all_params(net, trainable=True), 5e-3)
train = forno.function([tokens, present, classes], loss, updates=steps)
predict = forno.function([tokens, present], scores.argmax(axis=1))
train.fit(*sequences(4000), batch_size=32, epochs=epochs)

*inputs, truth = sequences(1000)
print(f"Accuracy on 1,000 new sequences: {(predict(*inputs) == truth).mean():.2%}")
