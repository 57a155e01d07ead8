"""Writes the ONNX file of a public model: `pretrained_files.py NAME FOLDER`. It runs in the peers' environment."""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from pretrained_cases import MODELS


class FirstOutput(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.module(x)[0]


class Decoder(torch.nn.Module):
    """One step of a language model, with each layer's keys and values as inputs and outputs."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        scores = self.module(tokens, past_key_values=cache, logits_to_keep=1).logits
        return scores[:, 0], *(each for layer in cache.layers for each in (layer.keys, layer.values))


def random_mobilenet() -> torch.nn.Module:
    """Its statistics are those of one batch, since the default ones would let the signal fade to nothing."""
    torch.manual_seed(0)
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    module = transformers.MobileNetV2ForImageClassification(config)
    for each in module.modules():
        each.momentum = 1.0
    module.train()(torch.randn(4, 3, 224, 224))
    return module


def export(name: str, path: Path) -> None:
    source, free = MODELS[name], torch.export.Dim.DYNAMIC
    if name == "minilm":  # as published
        shutil.copy(hf_hub_download(source, "onnx/model.onnx"), path)
        return
    if name == "distilgpt2":
        module = Decoder(transformers.AutoModelForCausalLM.from_pretrained(source))
        past = tuple(torch.zeros(1, 12, 5, 64) for _ in range(12))
        inputs, shapes = (torch.zeros((1, 3), dtype=torch.int64), *past), ({1: free}, ({2: free},) * len(past))
    elif name == "distilbert":
        module = FirstOutput(transformers.AutoModel.from_pretrained(source))
        inputs, shapes = (torch.ones((2, 9), dtype=torch.int64),), ({0: free, 1: free},)
    elif name == "whisper_encoder":
        module = FirstOutput(transformers.AutoModel.from_pretrained(source).encoder)
        inputs, shapes = (torch.zeros(2, 80, 3000),), ({0: free},)
    else:
        load = transformers.AutoModelForImageClassification.from_pretrained
        module = FirstOutput(load(source) if source else random_mobilenet())
        inputs, shapes = (torch.zeros(2, 3, 224, 224),), ({0: free},)
    torch.onnx.export(module.eval(), inputs, path, dynamic_shapes=shapes, external_data=False, verbose=False)


if __name__ == "__main__":
    model, folder = sys.argv[1], Path(sys.argv[2])
    export(model, partial := folder / f"{model}.partial.onnx")
    partial.rename(folder / f"{model}.onnx")
