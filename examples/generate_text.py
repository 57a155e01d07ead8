"""Generate text with distilgpt2, through a key-value cache. Needs torch, transformers, onnx and onnxscript."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import forno
import forno.tensor as T


class Decoder(torch.nn.Module):
    """Takes new tokens and each layer's past keys and values. Gives the next token's scores, and the present ones."""

    def __init__(self, language_model):
        super().__init__()
        self.language_model = language_model

    def forward(self, tokens, *past):
        cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
        scores = self.language_model(tokens, past_key_values=cache, logits_to_keep=1).logits
        return scores[:, 0], *(each for layer in cache.layers for each in (layer.keys, layer.values))


def next_token_function(language_model, capacity):
    """A function from new tokens to the most likely next one, and the cache of all the tokens so far."""
    tokens = torch.zeros((1, 3), dtype=torch.int64)
    with torch.no_grad():
        layers = language_model(torch.zeros((1, 5), dtype=torch.int64)).past_key_values.layers
    past = [each.contiguous() for layer in layers for each in (layer.keys, layer.values)]
    model = forno.import_torch(Decoder(language_model).eval(), (tokens, *past))
    cache, new = forno.onnx.KeyValueCache(model, capacity), T.lvector("new")
    scores, updates = cache(new[None])
    return forno.function([new], scores[0].argmax(keepdims=True), updates=updates), cache


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to bake bread is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if not (new := tokenizer.encode(options.prompt)):
        parser.error("the prompt is empty")
    language_model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    next_token, _ = next_token_function(language_model, len(new) + options.tokens)
    generated, seconds = [], []
    for _ in range(options.tokens):
        start = time.perf_counter()
        new = next_token(new)
        seconds.append(time.perf_counter() - start)
        generated.append(int(new[0]))
    print(options.prompt + tokenizer.decode(generated))
    print(f"{1000 * min(seconds, default=0):.1f} ms for the quickest token")


if __name__ == "__main__":
    main()
