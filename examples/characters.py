"""An LSTM learns to predict each character of a text from those before it, and then writes some of its own."""

from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import forno
import forno.tensor as T
from command_line import parser_with
from forno import init, layers, nonlinearities, objectives, updates

WINDOW, WIDTH, UNITS, BATCH = 64, 32, 128, 32

parser = parser_with(__doc__, "epochs", 5)
parser.add_argument("--text", type=Path, help="a text file in UTF-8 (default: Python's own language reference)")
options = parser.parse_args()
try:
    text = options.text.read_text("utf-8-sig") if options.text else "\n".join(topics.values())
except (OSError, UnicodeDecodeError) as error:
    parser.error(f"cannot read {options.text}: {error}")
if len(text) <= WINDOW:
    parser.error(f"the text has {len(text)} characters, and needs more than {WINDOW}")
alphabet, codes = np.unique(list(text), return_inverse=True)
windows = np.lib.stride_tricks.sliding_window_view(codes.astype("int32"), WINDOW + 1)[::WINDOW]

forno.seed(0)
tokens = T.imatrix("tokens")
embedding = layers.EmbeddingLayer(layers.InputLayer((None, None), tokens), len(alphabet), WIDTH, W=init.Normal(1.0))
memory = layers.LSTMLayer(embedding, UNITS, peepholes=False, grad_clipping=5)
net = layers.DenseLayer(memory, len(alphabet), nonlinearity=nonlinearities.softmax, num_leading_axes=2)

loss = objectives.categorical_crossentropy(layers.get_output(net, tokens[:, :-1]), tokens[:, 1:]).mean()
train = forno.function([tokens], loss, updates=updates.adam(loss, layers.get_all_params(net, trainable=True), 1e-2))
losses = train.fit(np.array(windows), batch_size=BATCH, epochs=options.epochs)

# Writing is a loop too. Each step reads the latest characters, draws one more, and drops the oldest.
streams = forno.random.RandomStreams()


def write_one(latest):
    odds = layers.get_output(net, latest[None])[0, -1]
    return T.concatenate([latest[1:], streams.choice((1,), len(alphabet), p=odds, dtype="int32")])


start, length = T.ivector("start"), T.iscalar("length")
written, _ = forno.scan(write_one, outputs_info=start, n_steps=length)
write = forno.function([start, length], written[:, -1])
print("".join(alphabet[write(windows[0, :WINDOW], 400)]))
print(f"Bits a character in the last epoch: {losses[-1] / np.log(2):.2f}")
