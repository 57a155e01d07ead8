"""The examples that load public models, on tiny ones in a folder."""

import re
import sys

import numpy as np
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import forno
import forno.tensor as T
from tests.support import EXAMPLES
from tests.support.packages import output_of

pytestmark = pytest.mark.slow
WORDS = ["[PAD]", "bread", "loaf", "train", "rail"]


def example(name, *arguments):
    return output_of(sys.executable, EXAMPLES / name, *arguments)


def accuracy(printed):
    return float(re.search(r"accuracy: ([\d.]+)%", printed)[1])


def word_tokenizer():
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")


@pytest.fixture
def encoder(tmp_path):
    """A folder whose model gives each word a direction of its own."""
    ids, mask, types = map(T.lmatrix, ("input_ids", "attention_mask", "token_type_ids"))
    table, weights = (forno.shared(np.eye(5, dtype="float32")) for _ in range(2))
    (tmp_path / "onnx").mkdir()
    forno.export_onnx(
        forno.function([ids, mask, types], table[(ids + types) * mask] @ weights), tmp_path / "onnx/model.onnx"
    )
    word_tokenizer().save_pretrained(tmp_path)
    return tmp_path


def test_embedding_leaves_out_the_padding(encoder):
    printed = example("embed_sentences.py", "--model", encoder, "bread", "bread loaf", "rail train rail")
    cosines = [list(map(float, line.split()[:3])) for line in printed.splitlines()]
    assert cosines == [[1, 0.71, 0], [0.71, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("options", [(), ("--lora",)])
def test_fine_tuning_learns_the_classes(encoder, options):
    for part in "train", "test":
        for topic, words in {"baking": WORDS[1:3], "travel": WORDS[3:]}.items():
            (folder := encoder / part / topic).mkdir(parents=True)
            for number in range(8):
                (folder / str(number)).write_text(" ".join(words[: 1 + number % 2] * (1 + number)))
    printed = example("finetune_newsgroups.py", "--model", encoder, "--data", encoder, "--epochs", 400, *options)
    assert accuracy(printed) == 100


@pytest.fixture
def with_torch():
    pytest.importorskip("onnxscript")
    (torch := pytest.importorskip("torch")).manual_seed(0)
    return torch


def test_a_new_head_learns_digits(with_torch, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 64], depths=[1, 1], layer_type="basic")
    model = transformers.ResNetModel(config)
    for module in model.modules():  # without fitting statistics, the random features are too small to learn from
        module.momentum = 1.0
    model.train()(with_torch.randn(8, 3, 56, 56))
    model.save_pretrained(tmp_path)
    assert accuracy(example("resnet_head.py", "--model", tmp_path)) > 25  # chance is 10


def test_generation_gives_the_greedy_tokens(with_torch, tmp_path):
    config = transformers.GPT2Config(vocab_size=5, n_embd=16, n_layer=2, n_head=2, initializer_range=1.0)
    model = transformers.GPT2LMHeadModel(config).eval()
    tokenizer = word_tokenizer()
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    wanted = model.generate(tokenizer("rail loaf", return_tensors="pt").input_ids, max_new_tokens=12, do_sample=False)
    printed = example("generate_text.py", "--model", tmp_path, "--tokens", 12, "rail loaf")
    assert printed.splitlines()[0] == "rail loaf" + tokenizer.decode(wanted[0, 2:])
