"""Exported models give in ONNX Runtime what the reference evaluator gives."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers, nonlinearities
from tests.support.onnx_runtime import inference_session

RNG = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RNG.standard_normal(shape).astype(dtype)


def assert_exports(inputs, output, *calls):
    model = forno.export_onnx(forno.function(inputs, output))
    session = inference_session(model.SerializeToString())
    for values in calls:
        (got,) = session.run(None, {each.name: value for each, value in zip(session.get_inputs(), values, strict=True)})
        expected = output.eval(dict(zip(inputs, values, strict=True)))
        tolerance = {"rtol": 1e-10, "atol": 1e-12} if expected.dtype == "float64" else {"rtol": 2e-5, "atol": 2e-6}
        np.testing.assert_allclose(got, expected, strict=True, **tolerance)
    return [node.op_type for node in model.graph.node]


def assert_network_exports(net, *shapes):
    for param in layers.get_all_params(net):
        param.set_value(RNG.uniform(-0.4, 0.5, param.get_value().shape))
    x = layers.get_all_layers(net)[0].input_var
    calls = [[normal(*shape, dtype=x.dtype)] for shape in shapes]
    return assert_exports([x], layers.get_output(net, deterministic=True), *calls)


def test_a_perceptron_is_written_to_a_file_with_its_names(tmp_path):
    x = T.matrix("pixels")
    net = layers.DenseLayer(layers.InputLayer((20, 4), x), 3, nonlinearity=nonlinearities.softmax, name="out")
    scores = layers.get_output(net)
    predict = forno.function([x], {"scores": scores, "label": scores.argmax(axis=1)})
    model = forno.export_onnx(predict, tmp_path / "model.onnx")
    assert "out.W" in [each.name for each in model.graph.initializer]
    session = inference_session(tmp_path / "model.onnx")
    for rows in (0, 1, 7):
        batch = normal(rows, 4)
        got, expected = session.run(["scores", "label"], {"pixels": batch}), predict(batch)
        np.testing.assert_allclose(got[0], expected["scores"], rtol=1e-5, strict=True)
        np.testing.assert_array_equal(got[1], expected["label"], strict=True)


def test_a_convnet_uses_the_operators_that_runtimes_tune():
    net = layers.batch_norm(layers.Conv2DLayer(layers.InputLayer((None, 2, 9, 8)), 4, 3, stride=2, pad="same"))
    net = layers.DenseLayer(layers.DropoutLayer(layers.MaxPool2DLayer(net, 2)), 3)
    operators = assert_network_exports(net, (1, 2, 9, 8), (3, 2, 9, 8))
    assert {"Conv", "MaxPool", "MatMul"} <= set(operators)
    assert not {"Einsum", "Pad", "Range", "ReduceSum"} & set(operators)


IMAGE_LAYERS = {
    "grouped": lambda below: layers.Conv2DLayer(below, 6, (3, 2), (2, 1), pad=(1, 2), num_groups=2, dilation=(1, 2)),
    "dilated": lambda below: layers.DilatedConv2DLayer(below, 3, 2, 3),
    "transposed": lambda below: layers.TransposedConv2DLayer(below, 3, (3, 4), stride=2, crop=1),
    "max_pool": lambda below: layers.MaxPool2DLayer(below, 3, stride=2, pad=1),
    "ragged_pool": lambda below: layers.Pool2DLayer(below, 3, 2, ignore_border=False, mode="average_exc_pad"),
    "pyramid": lambda below: layers.SpatialPyramidPoolingLayer(below, [2, 1], implementation="kaiming"),
    "upscale": lambda below: layers.Upscale2DLayer(layers.Upscale2DLayer(below, 2), (1, 2), mode="dilate"),
    "global": lambda below: layers.GlobalPoolLayer(layers.PadLayer(below, 1, val=2), T.max),
    "response": lambda below: layers.LocalResponseNormalization2DLayer(layers.instance_norm(below), n=3),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
@pytest.mark.parametrize(("dtype", "size"), [("float32", (6, 7)), ("float32", (None, None)), ("float64", (6, 7))])
def test_layers_on_images(name, dtype, size):
    source = layers.InputLayer((None, 4, *size), T.tensor4("x", dtype=dtype))
    assert_network_exports(IMAGE_LAYERS[name](source), (2, 4, 6, 7), (1, 4, size[0] or 9, size[1] or 8))


def test_a_transposed_convolution_to_a_larger_size():
    net = layers.TransposedConv1DLayer(layers.InputLayer((None, 4, 5)), 2, 3, 3, output_size=17, num_groups=2)
    assert "ConvTranspose" in assert_network_exports(net, (2, 4, 5))


def test_attention_over_any_length():
    tokens, mask = T.imatrix("tokens"), T.matrix("mask")
    net = layers.LayerNormLayer(layers.EmbeddingLayer(layers.InputLayer((None, None), tokens), 9, 8))
    net = layers.MultiHeadAttentionLayer(net, 2, mask_input=layers.InputLayer((None, None), mask), causal=True)
    net = layers.DenseLayer(net, 3, nonlinearity=nonlinearities.gelu, num_leading_axes=2)
    calls = [(RNG.integers(0, 9, shape, "int32"), np.sign(normal(*shape)) + 1) for shape in [(2, 5), (3, 1)]]
    assert_exports([tokens, mask], layers.get_output(net), *calls)


@pytest.mark.parametrize(
    "make",
    [
        lambda below: layers.LSTMLayer(below, 3, only_return_final=True),
        lambda below: layers.GRULayer(layers.RecurrentLayer(below, 4), 3, backwards=True),
    ],
)
def test_recurrent_layers(make):
    assert "Loop" in assert_network_exports(make(layers.InputLayer((None, None, 2))), (2, 5, 2), (3, 1, 2))


def test_a_loop_with_no_steps():
    x = T.matrix("x")
    calls = [normal(0, 3)], [normal(2, 3)]
    start = T.ones([x.shape[1]], x.dtype)
    assert_exports([x], forno.scan(lambda row, total: total + row, x, start)[0], *calls)
    stopping, _ = forno.scan(lambda row, total: (total + row, forno.until(total.sum() > 0)), x, start)
    assert_exports([x], stopping, *calls)
    net = layers.GRULayer(layers.InputLayer((None, None, 3)), 4)
    assert_network_exports(net, (2, 0, 3), (2, 3, 3))


def test_a_loop_within_a_loop_that_stops_early():
    def step(total):
        powers, _ = forno.scan(lambda power: power * total, outputs_info=T.ones_like(total), n_steps=2)
        return total + powers[-1], forno.until(total.sum() > 20)

    x = T.vector("x")
    totals, _ = forno.scan(step, outputs_info=x, n_steps=6)
    assert_exports([x], totals, [np.float32([1, 0.5])], [np.float32([0.01])])


EXPRESSIONS = {
    "slices": lambda x, i: x[::-1, 1::2] + x[-1, 0] + x[:, i[0] :].sum(),
    "picks": lambda x, i: x[T.arange(3), i] + x[i].prod(axis=1),
    "repeated_writes": lambda x, i: T.set_subtensor(x[i], x[:3]) + T.inc_subtensor(x[i, i], 2),
    "one_write": lambda x, i: T.set_subtensor(x[1, i[0]], 5) * T.set_subtensor(x[::2], 1),
    "products": lambda x, i: T.outer(x[0], x @ x[1]).sum(0) + T.einsum("ij,ij->i", x, x) + x[0] @ x[1],
    "joins": lambda x, i: T.concatenate([x.T, T.tile(x.T, (1, 2))], axis=1).reshape((-1, 2)),
    "masks": lambda x, i: x[x > 0] * (x > 0).all(axis=0).sum(dtype="float32"),
    "stabilised": lambda x, i: T.log(T.nnet.softmax(x * 300)) + T.log(T.nnet.sigmoid(x * 300)),
    "gradient": lambda x, i: T.grad(T.tanh(x[i, 1:]).var(), x),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(name):
    x, i = T.matrix("x"), T.ivector("x")
    output = EXPRESSIONS[name](x, i) + 0 * i.sum(dtype="float32")
    assert_exports([x, i], output, *[(normal(rows, 4), np.array([2, -1, 2], "int32")) for rows in (3, 6)])


def test_what_cannot_be_exported_is_named_and_writes_no_file(tmp_path):
    x = T.matrix("x")
    noisy = layers.get_output(layers.DropoutLayer(layers.InputLayer((None, 2), x)))
    with pytest.raises(ValueError, match="deterministic=True"):
        forno.export_onnx(forno.function([x], noisy), tmp_path / "model.onnx")
    with pytest.raises(NotImplementedError, match=r"test_export.py:\d+: gammaln cannot be exported"):
        forno.export_onnx(forno.function([x], T.gammaln(x)), tmp_path / "model.onnx")
    rows = forno.sparse.csr_matrix("rows")
    with pytest.raises(NotImplementedError, match="sparse input"):
        forno.export_onnx(forno.function([rows], T.dot(rows, normal(3, 2))), tmp_path / "model.onnx")
    with pytest.raises(TypeError, match="not TensorVariable"):
        forno.export_onnx(x)
    assert not list(tmp_path.iterdir())
