"""Put a new head on a frozen ResNet-18, and teach it digits. Needs torch, transformers, onnx and onnxscript."""

import torch
from transformers import AutoModel

import forno
import forno.tensor as T
from command_line import parser_with
from digits import bundled_digits
from forno import layers, nonlinearities, objectives, updates

parser = parser_with(__doc__, "epochs", 3)
parser.add_argument("--model", default="microsoft/resnet-18", help="a name on Hugging Face, or a folder")
options = parser.parse_args()
(x_train, y_train), (x_test, y_test) = bundled_digits()
forno.seed(0)

module = AutoModel.from_pretrained(options.model).eval()
backbone = forno.import_torch(module, torch.zeros(2, 3, 64, 64))

x, y = T.matrix("x"), T.ivector("y")
images = T.repeat(T.repeat(x.reshape((-1, 1, 28, 28)), 2, axis=2), 2, axis=3)  # ResNet wants larger images, in colour
_, pooled = backbone(T.repeat(4 * images - 2, 3, axis=1))
features = layers.InputLayer((None, module.config.hidden_sizes[-1]), pooled.flatten(2))
head = layers.DenseLayer(features, 10, nonlinearity=nonlinearities.softmax, name="head")

# Only the head's parameters are listed, so the backbone costs no gradient and no optimiser state.
loss = objectives.categorical_crossentropy(layers.get_output(head), y).mean()
train = forno.function([x, y], loss, updates=updates.adam(loss, head.get_params(), 3e-3))
predict = forno.function([x], layers.get_output(head).argmax(axis=1))

train.fit(x_train, y_train, batch_size=50, epochs=options.epochs)
print(f"Test accuracy: {(predict(x_test) == y_test).mean():.2%}")
