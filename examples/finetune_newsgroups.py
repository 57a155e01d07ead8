"""Fine-tune all-MiniLM-L6-v2 to sort posts into the 20 newsgroups. Needs what embed_sentences.py needs."""

from pathlib import Path

from sklearn.datasets import fetch_20newsgroups, load_files

import forno
import forno.tensor as T
from command_line import parser_with
from embed_sentences import MODEL, MODEL_HELP, load
from forno import layers, nonlinearities, objectives, updates

parser = parser_with(__doc__, "epochs", 1)
parser.add_argument("--model", default=MODEL, help=MODEL_HELP)
parser.add_argument("--data", type=Path, help="a folder of train/CLASS/POST and test/CLASS/POST; by default, download")
parser.add_argument("--lora", action="store_true", help="train adapters, and leave the model's own weights frozen")
options = parser.parse_args()
try:
    train_set, test_set = (
        load_files(options.data / part, encoding="latin-1") if options.data else fetch_20newsgroups(subset=part)
        for part in ("train", "test")
    )
except OSError as error:
    parser.error(f"cannot get the posts: {error}")
forno.seed(0)

model, embedding, tokenise = load(options.model)
params, rate = model.params, 5e-5
if options.lora:
    embedding, adapters = forno.add_lora(embedding, rank=8)
    params, rate = adapters.params, 1e-3
features = layers.InputLayer((None, model.outputs[0].type.extents[-1]), embedding)
head = layers.DenseLayer(features, len(train_set.target_names), nonlinearity=nonlinearities.softmax, name="head")

y, probabilities = T.lvector("y"), layers.get_output(head)
loss = objectives.categorical_crossentropy(probabilities, y).mean()
steps = updates.adam(loss, params.values(), rate) | updates.adam(loss, head.get_params(), 3e-3)
train = forno.function([*model.inputs, y], loss, updates=steps)
predict = forno.function(model.inputs, probabilities.argmax(axis=1))

train.fit(*tokenise(train_set.data), train_set.target, batch_size=16, epochs=options.epochs)
print(f"Test accuracy: {(predict(*tokenise(test_set.data)) == test_set.target).mean():.2%}")
