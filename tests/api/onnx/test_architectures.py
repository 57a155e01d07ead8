"""Well-known architectures at tiny sizes, as PyTorch's exporters write them, against ONNX Runtime."""

import lzma
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno import layers, updates
from forno.dsl.evaluate import evaluate
from tests.support.onnx_runtime import inference_session
from tests.support.packages import build, c_program, output_of

FOLDER = Path(__file__).with_name("architectures")
NAMES = sorted(path.name.removesuffix(".onnx.xz") for path in FOLDER.glob("*.xz"))
SIZES = [(2, 7, 32, 48), (1, 12, 64, 32), (3, 1, 40, 40)]  # batch, length, height and width


def proto(name):
    return onnx.load_from_string(lzma.decompress((FOLDER / f"{name}.onnx.xz").read_bytes()))


def arguments(name, model, batch, length, *image):
    rng = np.random.default_rng(0)
    arrays = {
        "tokens": rng.integers(20, size=(batch, length)),
        "mask": (np.arange(length) < length - np.arange(batch)[:, None] % length).astype("int64"),
        "pixels": rng.standard_normal((batch, 3, *((64, 64) if name == "vit" else image)), "float32"),
        "features": rng.standard_normal((batch, 4, 20), "float32"),
    }
    return {each.name: arrays[each.name] for each in model.inputs}


def assert_matches(name, given, got):
    [wanted] = inference_session(proto(name).SerializeToString()).run(None, given)
    assert wanted.std() > 1e-2
    assert_allclose(got, wanted, atol=1e-4 * abs(wanted).max(), strict=True)


@pytest.mark.parametrize("name", NAMES)
def test_three_shapes_on_the_evaluator(name):
    model = forno.import_onnx(proto(name))
    for sizes in SIZES:
        given = arguments(name, model, *sizes)
        assert_matches(name, given, *evaluate(model.outputs, dict(zip(model.inputs, given.values(), strict=True))))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_one_program_takes_two_shapes(name):
    model = forno.import_onnx(proto(name))
    predict = forno.function(model.inputs, model.outputs[0])
    for sizes in SIZES[0], (3, 9, 40, 40):
        given = arguments(name, model, *sizes)
        assert_matches(name, given, predict(**given))
    assert predict.compile_count == 1


@pytest.mark.slow
@pytest.mark.cpu
@pytest.mark.parametrize("trained", ["head", "adapters", "all"])
def test_a_c_program_fine_tunes_as_python_does(trained, tmp_path):
    model, tokens, target = forno.import_onnx(proto("bert")), T.lmatrix("tokens"), T.fvector("target")
    features, params = model(tokens, T.ones_like(tokens)).mean(axis=1), model.params if trained == "all" else {}
    if trained == "adapters":
        features, adapters = forno.add_lora(features, rank=2)
        params = adapters.params
    head = layers.DenseLayer(layers.InputLayer((None, 8), features), 1, nonlinearity=None, name="head")
    loss = T.sqr(layers.get_output(head)[:, 0] - target).mean()
    train = forno.function(
        [tokens, target], loss, updates=updates.sgd(loss, [*head.get_params(), *params.values()], 0.01)
    )
    build({"train": train}, folder := tmp_path / "tuned", shapes={"tokens": (2, 3), "target": (2,)})
    (source := tmp_path / "tune.c").write_text(
        '#include <stdio.h>\n#include "tuned.h"\n'
        "int main(int count, char **words) {\n"
        "    tuned_model *model;\n"
        "    int64_t tokens[] = {1, 2, 3, 4, 5, 6};\n"
        "    float target[] = {1, -1}, loss;\n"
        "    if (tuned_create(&model, words[count - 1], 1, 0)) return 1;\n"
        '    for (int step = 0; step < 5; step++, printf("%.8g ", loss))\n'
        "        if (tuned_train(model, tokens, target, &loss)) return puts(tuned_error(model));\n"
        "    return 0;\n"
        "}\n"
    )
    printed = output_of(c_program(source, [folder], tmp_path / "tune"), folder / "weights.safetensors")
    before = {name: each.get_value() for name, each in model.params.items()}
    losses = [train([[1, 2, 3], [4, 5, 6]], [1, -1]) for _ in range(5)]
    assert losses[-1] < losses[0]
    assert_allclose(np.array(printed.split(), float), losses, rtol=1e-4)
    for name, each in model.params.items() if trained != "all" else ():
        assert_array_equal(each.get_value(), before[name])


@pytest.mark.slow
@pytest.mark.cpu
def test_a_package_takes_every_image_that_the_model_does(tmp_path):
    model = forno.import_onnx(proto("unet"))
    package = build({"predict": forno.function(model.inputs, model.outputs[0])}, tmp_path / "net")
    for sizes in SIZES[:2]:
        given = arguments("unet", model, *sizes)
        assert_matches("unet", given, package.predict(**given))
    assert len(list((tmp_path / "net" / "source").glob("*/*.py"))) <= 5  # for batches of 0, 1, few and many
    with pytest.raises(package.ShapeError, match=r"\(n, 3, n2 \* \d, n3 \* \d\), but got \(1, 3, 31, 32\)"):
        package.predict(np.zeros((1, 3, 31, 32), "float32"))


@pytest.mark.slow
def test_prepare_finds_the_sizes_that_a_model_takes():
    model = forno.import_onnx(proto("unet"))
    predict = forno.function(model.inputs, model.outputs[0])
    predict.prepare((1, 3, range(30, 300), range(30, 300)))
    given = arguments("unet", model, *SIZES[1])
    assert_matches("unet", given, predict(**given))
    assert predict.compile_count == 1
    with pytest.raises(forno.ShapeError, match="no call fits"):
        predict.prepare((1, 3, range(33, 40, 2), range(30, 300)))
