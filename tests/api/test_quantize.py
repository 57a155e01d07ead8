"""`forno.quantize`: its numbers, its choices, and its refusals."""

import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.dsl.evaluate import evaluate
from forno.tensor import nnet
from tests.support.plans import cpu, nests_of, plan_of


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weight(name, *shape):
    return forno.shared(normal(*shape) / np.float32(np.sqrt(shape[0])), name)


def error(result, exact):
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


def kinds(function):
    return {layer.name: (layer.weights, layer.inputs) for layer in function.quantization.layers}


def variables(function):
    return {each.name: each.get_value() for each in function.get_shared()}


@pytest.fixture(scope="module")
def dense():
    x, w = T.fmatrix("x"), weight("W", 70, 45)
    w.set_value(w.get_value() * (np.arange(45) != 3))  # a channel of zeros
    function = forno.function([x], x @ w)
    return function, forno.quantize(function, normal(50, 70)), w.get_value()


def test_a_dense_layer_is_the_documented_integer_arithmetic(dense):
    function, small, w = dense
    a, stored = normal(9, 70), variables(small)
    assert {name: value.dtype for name, value in stored.items()} == {"W.int8": np.int8, "W.scale": np.float32}
    np.testing.assert_allclose(stored["W.scale"], abs(w).max(0) / 127)
    low, step = a.min(1, keepdims=True), np.ptp(a, 1, keepdims=True) / 255
    rounded = np.rint((a - low) / step) * step + low
    np.testing.assert_allclose(small(a), rounded @ (stored["W.int8"] * stored["W.scale"]), atol=1e-5)
    pair = [each(normal(50, 70)) for each in (small, function)]
    centred = [each - each.mean(1, keepdims=True) for each in pair]
    assert small.quantization.error == pytest.approx(max(error(*pair), error(*centred)), rel=1e-3)
    assert "dot in uint8 and int8" in small.explain(a) or "dot in int16 and int8" in small.explain(a)


def test_special_rows_affect_only_themselves(dense):
    function, small, _ = dense
    a = normal(9, 70)
    a[0], a[1], a[2, 5], a[3, 5], a[4, 5], a[5, 5] = 0, 7, np.nan, np.inf, -np.inf, 1e30
    result, exact = small(a), function(a)
    assert not result[0].any() and not result[[1, 5, 6], 3].any()
    assert not np.isfinite(result[2:5]).any()
    assert all(error(np.float64(result[row]), np.float64(exact[row])) < 0.02 for row in (1, 5, 6, 7, 8))


def test_pickles_and_weight_files_keep_the_integers(dense, tmp_path):
    _, small, _ = dense
    forno.save_weights(small, path := tmp_path / "small.safetensors")
    copy = pickle.loads(pickle.dumps(small))
    for variable in copy.get_shared():
        variable.zero()
    forno.load_weights(copy, path)
    np.testing.assert_array_equal(copy(normal(9, 70)), small(normal(9, 70)))


@pytest.mark.parametrize(("bits", "largest"), [(8, 0.01), (4, 0.1)])
@pytest.mark.parametrize("transposed", [False, True])
def test_weights_alone_are_widened_in_registers(bits, largest, transposed):
    x, w = T.fmatrix("x"), weight("W", 150, 150)
    function = forno.function([x], x @ (w.T if transposed else w))
    small = forno.quantize(function, bits=bits)
    assert kinds(small) == {"W": (f"int{bits}", "float32")} and small.quantization.error is None
    for a in (normal(1, 150), normal(5, 150)):
        [exact] = evaluate(small.computation.outputs, {x: a})
        np.testing.assert_allclose(small(a), exact, atol=1e-5)
        assert largest / 4 < error(exact, function(a)) < largest
    plan = plan_of(small, normal(1, 150), backend=cpu())
    assert [access.buffer.kind for nest in nests_of(plan) for access in nest.writes] == ["result"]
    assert not plan_of(small, normal(5, 150), backend=cpu()).derived.bytes


def test_four_bits_are_stored_as_documented():
    x, w = T.fmatrix("x"), forno.shared(np.zeros((40, 33), "float32"), "W")
    w.get_value(borrow=True)[34:36, 32] = -4, 1.5
    stored = variables(forno.quantize(forno.function([x], x @ w), bits=4))
    assert stored["W.int4"].shape == (2, 2, 16, 32) and np.count_nonzero(stored["W.int4"] != 0x88) == 1
    assert (stored["W.int4"][1, 1, 1, 0], stored["W.int4_scale"][1, 1, 0]) == (0xB0, 0.5)


def test_a_convolutional_network_passes_bytes_between_its_layers():
    x, filters = T.ftensor4("x"), [weight(f"F{n}", 16, inputs, 3, 3) for n, inputs in enumerate((4, 16, 16))]
    y = nnet.conv2d(nnet.relu(nnet.conv2d(x, filters[0])), filters[1], border_mode="half")
    function = forno.function([x], nnet.conv2d(y, filters[2], border_mode="half"))
    small = forno.quantize(function, normal(8, 4, 8, 8))
    assert kinds(small) == {"F0": ("int8", "float32"), "F1": ("int8", "int8"), "F2": ("int8", "int8")}
    a = normal(8, 4, 8, 8, seed=1)
    a[1, 2, 3, 3], a[2, 0, 0, 0] = np.nan, np.inf
    result = small(a)
    assert np.isnan(result[1:3]).all() and error(result[3:], function(a)[3:]) < 0.05
    written = (access.buffer for nest in nests_of(plan_of(small, a, backend=cpu())) for access in nest.writes)
    assert [each.kind for each in written if each.dtype == "float32" and each.shape[-1:] == (6,)] == ["result"]


def test_layers_that_would_spoil_the_result_stay_in_float():
    x, (plain, outlying_inputs, outlying_weights) = T.fmatrix("x"), (weight(name, 64, 64) for name in "ABC")
    outlier = np.where(np.arange(64), 1, 300).astype("float32")
    outlying_inputs.set_value(outlying_inputs.get_value() / outlier[:, None])
    outlying_weights.set_value(outlying_weights.get_value() * outlier[:, None])
    y = ((((x @ plain) * outlier) @ outlying_inputs) / outlier) @ outlying_weights
    small = forno.quantize(forno.function([x], y.argmax(1)), normal(50, 64), tolerance=0.2)
    assert kinds(small)["A"] == ("int8", "int8") and kinds(small)["C"] == ("float32", "float32")
    assert 0 < small.quantization.error <= 0.2 < small.quantization.layers[2].error
    assert str(small.quantization).splitlines()[3].split()[:3] == ["C", "float32", "float32"]


def test_a_common_offset_hides_no_error():
    x = T.fmatrix("x")
    small = forno.quantize(forno.function([x], x @ weight("W", 70, 45) - 1000), normal(50, 70), tolerance=0.001)
    assert kinds(small) == {"W": ("float32", "float32")}


def test_a_tied_embedding_is_stored_once_and_one_token_needs_weights_alone():
    tokens, table = T.lvector("tokens"), weight("table", 100, 40)
    function = forno.function([tokens], T.tanh(table[tokens]) @ table.T)
    small = forno.quantize(function, [7])
    assert kinds(small) == {"table": ("int8", "float32")} and set(variables(small)) == {"table.int8", "table.scale"}
    assert error(small([99]), function([99])) < 0.02


@pytest.mark.parametrize("bits", [8, 4])
def test_adapters_and_a_head_train_over_a_frozen_base(bits):
    x, target, base, head = T.fmatrix("x"), T.fmatrix("target"), [weight(n, 48, 48) for n in "AB"], weight("H", 48, 16)
    y, adapters = forno.add_lora(T.tanh(T.tanh(x @ base[0]) @ base[1]) @ head, base, rank=4)
    loss, trained = ((y - target) ** 2).mean(), [*adapters.params.values(), head]
    train, data = forno.function([x, target], loss, updates=forno.updates.adam(loss, trained, 0.02)), normal(20, 64)
    with pytest.raises(ValueError, match=r"test_quantize.py:\d+: the function updates H.*`keep`"):
        forno.quantize(train)
    small = forno.quantize(train, data[:, :48], data[:, 48:], bits=bits, keep=trained)
    assert {"A", "B"}.isdisjoint(variables(small)) and not adapters.params["A.lora_up"].get_value().any()
    losses = [small(data[:, :48], data[:, 48:]) for _ in range(100)]
    assert losses[-1] < losses[0] / 100 and adapters.params["A.lora_up"].get_value().any()


def test_refusals(dense):
    function, x, image = dense[0], T.fmatrix(), T.ftensor4()
    broken = forno.function([x], x @ forno.shared(np.full((40, 40), np.inf, "float32"), "W"))
    convolution = forno.function([image], nnet.conv2d(image, weight("F", 16, 16, 3, 3)))
    spoilt = normal(2, 16, 3, 3)
    spoilt[0, 0] = np.nan
    for arguments, options, message in [
        ((x,), {}, "takes what forno.function returns"),
        ((function,), {"bits": 2}, "bits must be 8 or 4"),
        ((function,), {"tolerance": 0.1}, "needs calibration inputs"),
        ((function,), {"keep": ["W"]}, "keep takes shared variables"),
        ((function, np.full((50, 70), np.nan)), {}, "no finite result"),
        ((function, np.zeros((0, 70))), {}, "no finite result"),
        ((convolution, spoilt), {}, "NaN or infinity at the input of F"),
        ((broken,), {}, "W holds NaN or infinity"),
        ((forno.function([x], x @ weight("W", 8, 8)),), {}, "nothing to quantise"),
    ]:
        with pytest.raises((TypeError, ValueError), match=rf"test_quantize.py:\d+: .*{message}"):
            forno.quantize(*arguments, **options)
