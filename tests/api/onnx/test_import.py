"""An imported model as a part of a program: its variables, its gradients, and its use in a larger network."""

import pickle
import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import forno
import forno.tensor as T
from forno import layers
from forno.onnx.importer.rules import RULES
from tests.support import ROOT
from tests.support.onnx_models import normal, onnx_model

CLASSIFIER = """(float[batch, 4] x) => (float[batch, 3] probabilities) {
    inner = Gemm<transB=1>(x, W, b)
    hidden = Relu(inner)
    logits = MatMul(hidden, V)
    scaled = Mul(logits, temperature)
    probabilities = Softmax(scaled)
}"""
WEIGHTS = {"W": normal(5, 4), "b": normal(5), "V": normal(5, 3), "temperature": np.float32(2), "unused": normal(2)}


def classifier():
    return forno.import_onnx(onnx_model(CLASSIFIER, **WEIGHTS))


def hidden_of(x):
    return np.maximum(x @ WEIGHTS["W"].T + WEIGHTS["b"], 0)


def test_inputs_outputs_and_parameters():
    model, x = classifier(), normal(6, 4)
    assert ([each.name for each in model.inputs], model.output_names) == (["x"], ["probabilities"])
    assert list(model.params) == ["W", "b", "V"]
    predict, powers = forno.function(model.inputs, model.outputs), np.exp(2 * hidden_of(x) @ WEIGHTS["V"])
    np.testing.assert_allclose(predict(x)[0], powers / powers.sum(1, keepdims=True), rtol=1e-4)
    with pytest.raises(forno.ShapeError, match="'x'"):
        predict(normal(6, 5))
    model.params["V"].set_value(np.zeros((5, 3)))
    np.testing.assert_allclose(predict(x)[0], 1 / 3)
    with pytest.raises(forno.ShapeError, match="'V'"):
        model.params["V"].set_value(np.zeros((5, 4)))


def test_a_new_head_on_an_inner_tensor_trains_with_the_weights_below_it(tmp_path):
    model, x, y = classifier(), T.matrix("x"), T.ivector("y")
    head = layers.DenseLayer(
        layers.InputLayer((None, 5), model(x / 2, outputs="hidden")), 2, nonlinearity=T.nnet.softmax, name="head"
    )
    loss = T.nnet.categorical_crossentropy(layers.get_output(head), y).mean()
    train = forno.function(
        [x, y], loss, updates=forno.updates.adam(loss, [model.params["W"], *head.get_params()], 0.05)
    )
    points = normal(32, 4)
    losses = [train(points, (points[:, 0] > 0).astype("int32")) for _ in range(60)]
    assert losses[-1] < losses[0] / 3
    assert not np.allclose(model["hidden"].eval({model.inputs[0]: points}), hidden_of(points))

    forno.save_weights(train, tmp_path / "tuned.safetensors")
    fresh = classifier()
    forno.load_weights(forno.function(fresh.inputs, fresh["inner"]), tmp_path / "tuned.safetensors")
    np.testing.assert_array_equal(fresh.params["W"].get_value(), model.params["W"].get_value())


def test_the_gradient_of_a_saturated_softmax_is_finite():
    model, x = classifier(), 1000 * normal(6, 4)
    loss = T.nnet.categorical_crossentropy(model.outputs[0], np.arange(6) % 3).mean()
    scores = 2 * hidden_of(x) @ WEIGHTS["V"]
    errors = (scores == scores.max(1, keepdims=True)) - np.eye(3)[np.arange(6) % 3]
    slope = forno.grad(loss, model.params["V"]).eval({model.inputs[0]: x})
    np.testing.assert_allclose(slope, 2 * hidden_of(x).T @ errors / 6, rtol=1e-4)


def test_calls_check_their_arguments_and_leave_them_unnamed():
    model, doubled = classifier(), 2 * T.matrix()
    assert [each.ndim for each in model({"x": doubled}, outputs=["x", "logits"])] == [2, 2]
    assert doubled.name is None
    with pytest.raises(TypeError, match=r"takes the inputs \['x'\], but got 2"):
        model(doubled, doubled)
    with pytest.raises(TypeError, match="'x' has 2 dimensions, but got 1"):
        model(T.vector())
    with pytest.raises(forno.ShapeError, match=r"test_import.py:\d+: the input 'x' must have the shape \('batch', 4\)"):
        model(normal(2, 5))
    with pytest.raises(KeyError, match=r"no tensor named 'hiden'; similar are \['hidden'\]"):
        model["hiden"]


def test_a_model_survives_pickling():
    twin, x = pickle.loads(pickle.dumps(classifier())), normal(2, 4)
    twin.params["b"].set_value(np.full(5, 100))
    np.testing.assert_allclose(twin(x, outputs="hidden").eval(), x @ WEIGHTS["W"].T + 100, rtol=1e-5)


def test_an_input_that_no_output_needs_is_still_an_input():
    model = forno.import_onnx(onnx_model("(float[n] x, int64[2] spare) => (float[n] y) { y = Neg(x) }"))
    assert forno.function(model.inputs, model.outputs)([1], [0, 0])[0] == -1


def test_statistics_and_settings_are_not_parameters_and_training_mode_can_be_turned_off():
    text = """(float[n, 3, 4] x) => (float[n, 3, 8] y) {
        normed, m, v = BatchNormalization<training_mode=1, momentum=0.75>(x, scale, bias, mean, variance)
        dropped = Dropout(normed, rate, training)
        y = Resize(dropped, "", factors)
    }"""
    ones, x = np.ones(3, "float32"), normal(50, 3, 4) + 4
    stored = {"scale": ones, "bias": 0 * ones, "mean": 0 * ones, "variance": ones, "factors": np.float32([1, 1, 2])}
    model = forno.import_onnx(onnx_model(text, rate=np.float32(0.25), training=True, **stored))
    assert (list(model.params), list(model.buffers)) == (["scale", "bias"], ["mean", "variance"])
    np.testing.assert_allclose(model(x, deterministic=True).eval(), x.repeat(2, 2), rtol=1e-4)
    (y,) = forno.function(model.inputs, model.outputs)(x)
    assert 0.15 < (y == 0).mean() < 0.35
    assert abs(y.mean()) < 0.2
    np.testing.assert_allclose(model.buffers["mean"].get_value(), x.mean((0, 2)) / 4, rtol=1e-5)


@pytest.mark.parametrize("element_type", [TensorProto.FLOAT16, TensorProto.BFLOAT16])
def test_16_bit_weights_are_widened_and_a_cast_to_16_bits_rounds(element_type):
    half, name = helper.tensor_dtype_to_np_dtype(element_type), TensorProto.DataType.Name(element_type).lower()
    text = f"(float[n] x) => ({name}[n] rounded, {name}[3] y) {{ rounded = Cast<to={element_type}>(x)\n y = Neg(W) }}"
    model = forno.import_onnx(onnx_model(text, W=normal(3).astype(half)))
    np.testing.assert_array_equal(model.params["W"].get_value(), normal(3).astype(half).astype("float32"), strict=True)
    edges = [0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 65519, 65520, -3.4e38, 2**-25, 3 * 2**-25, np.inf, np.nan]
    x = np.float32(
        [*edges, *normal(500) * 10.0 ** np.linspace(-9, 6, 500), *np.nextafter(2 ** np.float32(range(-20, 20)), 0)]
    )
    rounded, slope = forno.function(model.inputs, [model["rounded"], T.grad(model["rounded"].sum(), model.inputs[0])])(
        x
    )
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(rounded, x.astype(half).astype("float32"))
    assert (slope == 1).all()


def test_names_stay_text():
    name = 'x"""\n\'); raise SystemExit # {0} */ é'
    model = onnx_model("(float[n] x) => (float[n] y) { y = Mul(x, W) }", W=normal(1))
    (node,), graph = model.graph.node, model.graph
    node.name = node.input[0] = graph.input[0].name = name
    node.input[1] = graph.initializer[0].name = name + "W"
    node.output[0] = graph.output[0].name = name + "y"
    imported = forno.import_onnx(model)
    assert list(imported.params) == [name + "W"]
    assert forno.function(imported.inputs, imported.outputs)([2])[0] == 2 * normal(1)


def test_the_manual_lists_exactly_the_ops_that_import():
    from onnx import defs

    page = (ROOT / "docs/importing.md").read_text()
    supported, refused = (
        set(re.findall(r"`(\w+)`", part))
        for part in re.search(r"## Ops\n\n(\|.*?)\| Not imported \|(.*?)\n", page, re.DOTALL).groups()
    )
    schemas = [each for each in defs.get_all_schemas() if each.domain == ""]
    functions = {each.name for each in schemas if each.has_function or each.has_context_dependent_function}
    assert supported == {op for _, op in RULES} | functions - {"SequenceMap"} | {"Constant"}
    assert refused == {each.name for each in schemas} - supported
