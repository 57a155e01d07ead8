"""Writes the files beside it: well-known architectures at tiny sizes, with random weights.

It needs torch, transformers and onnxscript, and is run only to add a model or to follow a change of the exporters.
"""

import io
import lzma
from pathlib import Path

import onnx
import torch
import transformers as hf
from torch import nn


class FirstOutput(nn.Module):
    def __init__(self, module, *names):
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs):
        return self.module(**dict(zip(self.names, inputs, strict=True)))[0]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.bottom = nn.Conv2d(3, 4, 3, padding=1), nn.Conv2d(4, 6, 3, padding=1)
        self.up, self.out = nn.ConvTranspose2d(6, 4, 2, stride=2), nn.Conv2d(8, 2, 1)

    def forward(self, x):
        skip = self.down(x).relu()
        coarse = self.bottom(nn.functional.max_pool2d(skip, 2)).relu()
        return self.out(torch.cat([skip, self.up(coarse)], 1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(20, 5), nn.GRU(5, 6, batch_first=True, bidirectional=True)

    def forward(self, tokens):
        return self.gru(self.embedding(tokens))[0]


def text(module):
    tokens = torch.ones((2, 7), dtype=torch.int64)
    mask = (torch.arange(7) < torch.tensor([[7], [4]])).long()
    return FirstOutput(module, "input_ids", "attention_mask"), {"tokens": tokens, "mask": mask}, (0, 1)


def image(module, free=(0, 2, 3)):
    for each in module.modules():  # statistics that keep the signal from fading
        each.momentum = 1.0
    module.train()(pixels := torch.randn(2, 3, 64, 64))
    return module if isinstance(module, UNet) else FirstOutput(module, "pixel_values"), {"pixels": pixels}, free


def resnet(kind):
    return image(
        hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 12], depths=[2, 1], layer_type=kind))
    )


def whisper():
    sizes = {f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in WHISPER.items()}
    special = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 0)
    positions = {"max_source_positions": 10, "max_target_positions": 16}
    config = hf.WhisperConfig(
        vocab_size=20, num_mel_bins=4, d_model=8, use_cache=False, **sizes, **special, **positions
    )
    inputs = {"features": torch.randn(2, 4, 20), "tokens": torch.ones((2, 7), dtype=torch.int64)}
    return FirstOutput(hf.WhisperModel(config), "input_features", "decoder_input_ids"), inputs, (0, 1)


WHISPER = {"layers": 1, "attention_heads": 2, "ffn_dim": 12}
BLOCK = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.5}
TEXT = BLOCK | {"vocab_size": 20, "max_position_embeddings": 16}
MODELS = {
    "bert": lambda: text(hf.BertModel(hf.BertConfig(**TEXT, intermediate_size=12))),
    "distilbert": lambda: text(hf.DistilBertModel(hf.DistilBertConfig(**TEXT, hidden_dim=12))),
    "gpt2": lambda: text(hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT, use_cache=False))),
    "resnet_basic": lambda: resnet("basic"),
    "resnet_bottleneck": lambda: resnet("bottleneck"),
    "mobilenetv2": lambda: image(hf.MobileNetV2Model(hf.MobileNetV2Config(**MOBILENET))),
    "vit": lambda: image(hf.ViTModel(hf.ViTConfig(**BLOCK, intermediate_size=12, image_size=64, patch_size=8)), (0,)),
    "whisper": whisper,
    "unet": lambda: image(UNet()),
    "gru": lambda: (Tagger(), {"tokens": torch.ones((2, 7), dtype=torch.int64)}, (0, 1)),
}
MOBILENET = {"depth_multiplier": 0.01, "min_depth": 2, "depth_divisible_by": 2, "finegrained_output": False}
MOBILENET |= {"expand_ratio": 2, "tf_padding": False, "output_stride": 8}
BY_TORCHSCRIPT = ("distilbert", "resnet_bottleneck", "unet", "gru")  # so that both exporters are covered


def export(name):
    torch.manual_seed(0)
    module, inputs, free = MODELS[name]()
    axes = {key: [axis for axis in free if key != "features" or axis == 0] for key in inputs}
    arguments = module.eval(), tuple(inputs.values())
    if name in BY_TORCHSCRIPT:
        sizes = {key: {axis: f"size{axis}" for axis in own} for key, own in axes.items()}
        torch.onnx.export(*arguments, file := io.BytesIO(), input_names=list(inputs), dynamic_axes=sizes, dynamo=False)
        model = onnx.load_from_string(file.getvalue())
    else:
        shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes.values())
        program = torch.onnx.export(*arguments, input_names=list(inputs), dynamic_shapes=(shapes,), verbose=False)
        model = program.model_proto
    for each in (model, model.graph, *model.graph.node, *model.graph.value_info, *model.graph.input):
        each.ClearField("metadata_props")  # which hold the exporting machine's paths
        each.ClearField("doc_string")
    Path(__file__).with_name(f"{name}.onnx.xz").write_bytes(lzma.compress(model.SerializeToString()))


if __name__ == "__main__":
    for name in MODELS:
        export(name)
