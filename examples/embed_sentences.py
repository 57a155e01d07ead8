"""Embed sentences with all-MiniLM-L6-v2, and print how alike they are. Needs onnx and transformers."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import forno

MODEL, LONGEST = "Xenova/all-MiniLM-L6-v2", 128  # tokens
MODEL_HELP = "a name on Hugging Face, or a folder with onnx/model.onnx and a tokenizer"
SENTENCES = ["The bread is still warm.", "A loaf has just left the oven.", "The train to Turin is late."]


def load(name):
    """The model, its embedding of each row of tokens, and a function from texts to the model's arguments."""
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns="onnx/model.onnx"))
    model, tokenizer = forno.import_onnx(folder / "onnx/model.onnx"), AutoTokenizer.from_pretrained(name)

    def tokenise(texts):
        encoded = tokenizer(texts, padding=True, truncation=True, max_length=LONGEST, return_token_type_ids=True)
        return [np.array(encoded[each.name]) for each in model.inputs]

    mask = model["attention_mask"][:, :, None]
    return model, (model.outputs[0] * mask).sum(axis=1) / mask.sum(axis=1), tokenise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help=MODEL_HELP)
    options = parser.parse_args()
    model, embedding, tokenise = load(options.model)
    embed = forno.function(model.inputs, embedding / embedding.norm(2, axis=1)[:, None])
    vectors = embed(*tokenise(options.sentences))
    for sentence, cosines in zip(options.sentences, vectors @ vectors.T, strict=True):
        print(*(f"{each:5.2f}" for each in cosines), sentence)


if __name__ == "__main__":
    main()
