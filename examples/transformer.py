"""A small transformer that learns to sort: it reads eight digits, and writes them in order one at a time."""

import numpy as np

import forno
import forno.tensor as T
from command_line import parser_with
from forno import init, layers, nonlinearities, objectives, updates

LENGTH, WIDTH = 8, 32


def sequences(count):
    """Each row holds some digits, and then the same digits in order."""
    digits = random.integers(0, 10, (count, LENGTH), "int32")
    return np.hstack([digits, np.sort(digits)])


def per_token(net, units, nonlinearity=None):
    return layers.DenseLayer(net, units, nonlinearity=nonlinearity, num_leading_axes=2)


def block(net):
    attention = layers.MultiHeadAttentionLayer(layers.RMSNormLayer(net), num_heads=4, causal=True)
    net = layers.ElemwiseSumLayer([net, attention])
    hidden = per_token(layers.RMSNormLayer(net), 4 * WIDTH, nonlinearities.gelu)
    return layers.ElemwiseSumLayer([net, per_token(hidden, WIDTH)])


epochs = parser_with(__doc__, "epochs", 5).parse_args().epochs
forno.seed(0)
random = np.random.default_rng(0)

tokens = T.imatrix("tokens")
net = layers.EmbeddingLayer(layers.InputLayer((None, 2 * LENGTH), tokens), 10, WIDTH, W=init.Normal(0.5))
net = layers.BiasLayer(net, b=init.Normal(0.5), shared_axes=0)  # a learnt vector for each position
net = per_token(layers.RMSNormLayer(block(block(net))), 10, nonlinearities.softmax)

# The output at each position predicts the next token. Only the sorted half can be predicted.
scores = layers.get_output(net)[:, LENGTH - 1 : -1]
loss = objectives.categorical_crossentropy(scores, tokens[:, LENGTH:], label_smoothing=0.05).mean()
train = forno.function([tokens], loss, updates=updates.adamw(loss, layers.get_all_params(net), 3e-3))
foretell = forno.function([tokens], scores.argmax(axis=2))
train.fit(sequences(10_000), batch_size=32, epochs=epochs)

truth = sequences(500)
written = truth * (np.arange(2 * LENGTH) < LENGTH).astype("int32")
for place in range(LENGTH):
    written[:, LENGTH + place] = foretell(written)[:, place]
print(*written[0, :LENGTH], "->", *written[0, LENGTH:])
print(f"Sorted without a mistake: {(written == truth).all(axis=1).mean():.2%}")
