"""The quality of bfloat16, int8 and 4-bit weights on real data, beside float32's. See README.md."""

from __future__ import annotations

import argparse
import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import forno
import forno.tensor as T
from forno import init, layers, nonlinearities, objectives, updates
from pretrained import HERE, model_file
from pretrained_cases import MODELS

LENGTH = 128  # tokens of each text


def convnet(path: Path, epochs: int) -> None:
    """The network of examples/convnet.py."""
    data = np.load(path)
    x_train, x_test = (data[name].reshape(-1, 1, 28, 28) / np.float32(255) for name in ("x_train", "x_test"))
    for precision in ("float32", "bfloat16"):
        forno.seed(0)
        x, y = T.tensor4("x"), T.lvector("y")
        net = layers.InputLayer((None, 1, 28, 28), x)
        for _ in range(2):
            net = layers.MaxPool2DLayer(layers.Conv2DLayer(net, 32, 5, W=init.HeNormal(gain="relu")), 2)
        net = layers.DropoutLayer(layers.DenseLayer(net, 256, W=init.HeNormal(gain="relu")), p=0.5)
        net = layers.DenseLayer(net, 10, nonlinearity=nonlinearities.softmax)
        loss = objectives.categorical_crossentropy(layers.get_output(net), y).mean()
        steps = updates.adadelta(loss, layers.get_all_params(net, trainable=True))
        train = forno.function([x, y], loss, updates=steps, precision=precision)
        train.fit(x_train, data["y_train"], batch_size=100, epochs=epochs, progress=False)
        predict = forno.function([x], layers.get_output(net, deterministic=True).argmax(axis=1), precision=precision)
        variants = {precision: predict} | (
            {"int8": forno.quantize(predict, x_train[:500])} if precision == "float32" else {}
        )
        for name, each in variants.items():
            print(f"MNIST convnet, {name}: accuracy {(each(x_test) == data['y_test']).mean():.2%}", flush=True)


def tokenised(model: str, folder: Path, count: int) -> np.ndarray:
    """The first `LENGTH` tokens of `count` of the files that are so long."""
    from transformers import AutoTokenizer

    paths, tokenizer = (
        sorted(path for path in folder.rglob("*") if path.is_file()),
        AutoTokenizer.from_pretrained(model),
    )
    random.Random(0).shuffle(paths)
    rows = (tokenizer(path.read_text("latin-1"), truncation=True, max_length=LENGTH)["input_ids"] for path in paths)
    return np.array(list(itertools.islice((row for row in rows if len(row) == LENGTH), count)))


def variants_of(make: Callable[..., forno.Function], data: np.ndarray) -> Iterator[tuple[str, forno.Function]]:
    """The function in each precision, float32 first."""
    yield "float32", (function := make(precision="float32"))
    yield "bfloat16", make(precision="bfloat16")
    for bits in (8, 4):
        yield f"{bits}-bit weights with no data", forno.quantize(function, bits=bits)
        small = forno.quantize(function, data, bits=bits)
        kept = sum(layer.weights == "float32" for layer in small.quantization.layers)
        yield f"{bits} bits, calibrated ({kept} of {len(small.quantization.layers)} layers in float32)", small


def embeddings(path: Path, tokens: np.ndarray) -> None:
    model, ids, exact = forno.import_onnx(path), T.lmatrix("ids"), None
    given = dict(zip(model.inputs, [ids, T.ones_like(ids), T.zeros_like(ids)], strict=True))
    for name, embed in variants_of(partial(forno.function, [ids], model.outputs[0], givens=given), tokens[:1]):
        vectors = np.concatenate([embed(row[None]).mean(1) for row in tokens[1:]])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        exact = vectors if exact is None else exact
        print(f"MiniLM, {name}: mean cosine {(vectors * exact).sum(1).mean():.5f}", flush=True)


def perplexities(path: Path, tokens: np.ndarray) -> None:
    """The first text calibrates as one prompt, so inputs are quantised too. The others go in a token at a time."""
    cache, new = forno.onnx.KeyValueCache(forno.import_onnx(path), LENGTH), T.lmatrix("new")
    scores, steps = cache(new)
    make = partial(forno.function, [new], T.nnet.log_softmax(scores), updates=steps)
    for name, predict in variants_of(make, tokens[:1]):
        logarithms = []
        for row in tokens[1:]:
            logarithms += [predict([[token]])[0, following] for token, following in itertools.pairwise(row)]
            cache.reset()
        print(f"distilgpt2, {name}: perplexity {np.exp(-np.mean(logarithms)):.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, metavar="FILE.npz", help="x_train, y_train, x_test and y_test")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--texts", type=Path, metavar="FOLDER", help="files of English text, such as newsgroup posts")
    parser.add_argument("--count", type=int, default=32, help="how many of those texts are scored")
    parser.add_argument("--model", nargs="+", choices=LANGUAGE_MODELS, default=list(LANGUAGE_MODELS))
    parser.add_argument("--peers-python", default=str(HERE.parent / ".venv-peers/bin/python"))
    args = parser.parse_args()
    if not args.mnist and not args.texts:
        parser.error("give --mnist, --texts or both")
    if args.mnist:
        convnet(args.mnist, args.epochs)
    for name in args.model if args.texts else ():
        if (path := model_file(name, args.peers_python)) is None:
            parser.error(f"cannot make the ONNX file of {name}")
        LANGUAGE_MODELS[name](path, tokenised(MODELS[name], args.texts, 1 + args.count))


LANGUAGE_MODELS = {"minilm": embeddings, "distilgpt2": perplexities}

if __name__ == "__main__":
    main()
