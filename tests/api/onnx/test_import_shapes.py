"""Free sizes, broadcasting at run time and control flow in imported models, against ONNX Runtime."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.shapes.family import families
from tests.support.onnx_models import normal, onnx_model
from tests.support.onnx_runtime import inference_session


def assert_matches(proto, *calls, compiled=True):
    model, session = forno.import_onnx(proto), inference_session(proto.SerializeToString())
    function = forno.function(model.inputs, model.outputs)
    for call in calls:
        arrays = dict(zip(model.inputs, map(np.asarray, call), strict=True))
        results = function(*arrays.values()) if compiled else [each.eval(arrays) for each in model.outputs]
        for got, expected in zip(results, session.run(None, {x.name: each for x, each in arrays.items()}), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5, strict=True)
    return function


def integers(**values):
    return {name: np.array(value, "int64") for name, value in values.items()}


def test_the_shape_arithmetic_of_attention_needs_no_size_from_data():
    text = """(float[batch, steps, 8] x, float[batch, steps] mask) => (float[batch, steps, 8] y) {
        shape = Shape(x)
        leading = Slice(shape, zero, two)
        split = Concat<axis=0>(leading, two, minus_one)
        heads = Reshape(x, split)
        queries = Transpose<perm=[0, 2, 1, 3]>(heads)
        keys = Transpose<perm=[0, 2, 3, 1]>(heads)
        scores = MatMul(queries, keys)
        steps = Gather(shape, one)
        wanted = Concat<axis=0>(minus_one, one, steps, steps)
        is_open = Equal(wanted, minus_one)
        target = Where(is_open, one, wanted)
        row = Unsqueeze(mask, middle)
        square = Expand(row, target)
        bias = Slice(table, zero, steps)
        masked = Sum(scores, square, bias)
        weights = Softmax(masked)
        mixed = MatMul(weights, queries)
        joined = Transpose<perm=[0, 2, 1, 3]>(mixed)
        y = Reshape(joined, shape)
    }"""
    proto = onnx_model(text, table=normal(64), **integers(zero=[0], one=[1], two=[2], minus_one=[-1], middle=[1, 2]))
    function = assert_matches(proto, *((normal(b, n, 8), normal(b, n)) for b, n in [(2, 5), (1, 1), (3, 9)]))
    family = families({"f": function}, {})["f"]
    assert (len(family.stages), len(family.free)) == (1, 2)
    assert forno.import_onnx(proto)["heads"].type.extents == (None, None, 2, 4)
    assert forno.import_onnx(proto, shapes={"x": ("batch", 7, 8)}).inputs[1].type.extents == (None, 7)
    with pytest.raises(forno.ShapeError, match=r"the input 'mask' must have the shape \('batch', 'steps'\)"):
        function(normal(2, 5, 8), normal(1, 5))


def test_sizes_that_pass_through_floats_need_no_size_from_data():
    text = """(float[n, 1, h, w] x) => (float[n, 1, p, q] y) {
        leading = Shape<end=2>(x)
        image = Shape<start=2>(x)
        real = Cast<to=1>(image)
        scaled = Mul(real, factor)
        thirds = Div(scaled, three)
        whole = Ceil(thirds)
        new = Cast<to=7>(whole)
        sizes = Concat<axis=0>(leading, new)
        y = Resize<mode="linear">(x, "", "", sizes)
    }"""
    proto = onnx_model(text, factor=np.float32(2.5), three=np.float32(3))
    function = assert_matches(proto, [normal(2, 1, 6, 7)], [normal(2, 1, 11, 4)])
    assert len(families({"f": function}, {})["f"].stages) == 1


def test_a_free_size_of_1_broadcasts_and_its_gradient_is_summed():
    proto = onnx_model("(float[a, b] x, float[c, d] y) => (float[e, f] z) { z = Mul(x, y) }")
    model = forno.import_onnx(proto)
    function = forno.function(model.inputs, [*model.outputs, *forno.grad(model.outputs[0].sum(), model.inputs)])
    for first, second in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((0, 1), (1, 1))]:
        x, y = normal(*first), normal(*second) + 1
        z, *slopes = function(x, y)
        np.testing.assert_allclose(z, x * y, strict=True)
        for slope, own, other in zip(slopes, (x, y), (y, x), strict=True):
            axes = tuple(axis for axis in (0, 1) if own.shape[axis] == 1)
            np.testing.assert_allclose(slope, np.broadcast_to(other, z.shape).sum(axes, keepdims=True), rtol=1e-5)
    with pytest.raises(forno.ShapeError, match=r"the node for 'z' \(Mul\)"):
        function(normal(3, 4), normal(2, 4))


@pytest.mark.parametrize(
    "node",
    [
        'Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(x, W)',
        'Conv<auto_pad="SAME_LOWER", strides=[2, 1]>(x, W)',
        "ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 2], group=2>(x, W)",
        'ConvTranspose<auto_pad="SAME_LOWER", strides=[2, 2]>(x, W)',
        "MaxPool<kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 0, 1], ceil_mode=1>(x)",
        'MaxPool<kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER">(x)',
        "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>(x)",
        "AveragePool<kernel_shape=[2, 3], dilations=[2, 1], pads=[0, 2, 1, 1]>(x)",
        'Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, "", scales)',
        'Resize<mode="linear", coordinate_transformation_mode="pytorch_half_pixel">(x, "", scales)',
        'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", scales)',
        "Slice(x, starts, ends, axes, steps)",
        'Pad<mode="reflect">(x, widths)',
    ],
)
def test_windows_and_slices_over_free_image_sizes(node):
    settings = integers(
        starts=[-2, 1], ends=[-(2**63), 2**63 - 1], axes=[2, 3], steps=[-2, 3], widths=[0, 0, 2, -1, 0, 0, 1, 2]
    )
    text = f"(float[n, 2, h, w] x) => (float[a, b, c, d] y) {{ y = {node} }}"
    proto = onnx_model(text, W=normal(2, 2, 3, 3), scales=np.float32([1, 1, 2, 0.7]), **settings)
    assert_matches(proto, *([normal(1, 2, h, w)] for h, w in [(6, 10), (7, 5), (8, 6), (5, 7)]), compiled=False)


def test_a_shape_may_come_from_data():
    proto = onnx_model("(float[2, 6] x, int64[3] shape) => (float[a, b, c] y) { y = Reshape(x, shape) }")
    assert_matches(proto, (normal(2, 6), [0, -1, 2]), (normal(2, 6), [3, 4, 1]))


def test_shapes_and_constants_replace_what_the_file_declares():
    proto = onnx_model("(float[1, 3] x, int64[1] axes) => (float[1] y) { y = ReduceMax<keepdims=0>(x, axes) }")
    model = forno.import_onnx(proto, shapes={"x": (None, 3)}, constants={"axes": [1]})
    (x,) = model.inputs
    np.testing.assert_array_equal(model.outputs[0].eval({x: normal(4, 3)}), normal(4, 3).max(1))
    with pytest.raises(ValueError, match=r"no input is named 'z'; the names are \['x', 'axes'\]"):
        forno.import_onnx(proto, shapes={"z": (1,)})
    with pytest.raises(ValueError, match="the shape of 'x' needs 2 sizes"):
        forno.import_onnx(proto, shapes={"x": (3,)})


def test_the_branches_of_an_if_may_differ_in_size():
    text = """(bool choice, float[n] x) => (float[m] y) {
        y = If(choice) <
            then_branch = first () => (float[m] twice) { twice = Concat<axis=0>(x, x) },
            else_branch = second () => (float[n] negative) { negative = Neg(x) }
        >
    }"""
    assert_matches(onnx_model(text), (True, normal(3)), (False, normal(3)))


def test_a_branch_that_is_never_taken_need_not_be_supported():
    text = """(float[n, 1] x) => (float[n] y) {
        width = Shape<start=1>(x)
        is_column = Equal(width, one)
        y = If(is_column) <
            then_branch = first () => (float[n] flat) { flat = Squeeze(x, one) },
            else_branch = second () => (float[n, 1] other) { other = local.Mystery(x) }
        >
    }"""
    assert forno.import_onnx(onnx_model(text, **integers(one=[1])))(normal(3, 1)).eval().shape == (3,)


LOOP = """(int64 count, bool start, float[n] x) => (float[n] last {}) {{
    last {} = Loop({}, start, x) <
        body = step (int64 i, bool going, float[n] old) => (bool again, float[n] new {}) {{
            new = Mul(old, W)
            total = ReduceSum<keepdims=0>(new)
            again = Less(total, limit)
        }}
    >
}}"""


@pytest.mark.parametrize("parts", [(", float[k] totals", ", totals", "count", ", float total"), ("", "", '""', "")])
def test_a_loop_ends_by_its_count_or_its_condition(parts):
    proto, x = onnx_model(LOOP.format(*parts), W=np.float32([2]), limit=np.float32(100)), np.float32([1, 2])
    assert_matches(proto, (3, True, x), (20, True, x))
    model = forno.import_onnx(proto)
    np.testing.assert_array_equal(model(5, False, x, outputs="last").eval(), x)


def test_the_gradient_goes_through_a_loop():
    text = LOOP.format(", float[k] totals", ", totals", "count", ", float total")
    model = forno.import_onnx(onnx_model(text, W=np.float32([2]), limit=np.float32(100)))
    last = model(3, True, np.float32([1, 2]), outputs="last")
    assert forno.grad(last.sum(), model.params["W"]).eval() == 3 * 3 * 2**2


def test_a_short_loop_whose_values_grow_is_unrolled():
    text = """(float[n] x) => (float[m] y, float[3, n] stacked) {
        empty = SequenceEmpty()
        y, parts = Loop(three, "", x, empty) <
            body = step (int64 i, bool going, float[k] old, seq(float[n]) some)
                => (bool again, float[m] new, seq(float[n]) more) {
                again = Identity(going)
                new = Concat<axis=0>(old, old)
                more = SequenceInsert(some, x)
            }
        >
        stacked = ConcatFromSequence<axis=0, new_axis=1>(parts)
    }"""
    assert_matches(onnx_model(text, **integers(three=3)), [normal(2)], compiled=False)


@pytest.mark.parametrize(
    ("op", "gates", "extra"),
    [
        ("GRU", 3, "linear_before_reset=1"),
        ("LSTM", 4, "clip=1.5"),
        ("RNN", 1, 'activations=["LeakyRelu", "HardSigmoid"], activation_alpha=[0.1, 0.3], activation_beta=[0.4]'),
    ],
)
def test_recurrent_ops_in_both_directions_over_unequal_lengths(op, gates, extra):
    text = f"""(float[steps, batch, 3] x, int32[batch] lengths) => (float[t, 2, b, 4] y, float[2, b, 4] h) {{
        y, h = {op}<hidden_size=4, direction="bidirectional", {extra}>(x, W, R, B, lengths)
    }}"""
    proto = onnx_model(text, W=normal(2, 4 * gates, 3), R=normal(2, 4 * gates, 4) / 2, B=normal(2, 8 * gates))
    calls = (normal(5, 3, 3), np.int32([5, 2, 4])), (normal(2, 2, 3), np.int32([1, 2]))
    assert_matches(proto, *calls, compiled=op == "GRU")


def test_the_gradient_of_a_recurrent_op():
    text = "(double[t, b, 3] x, double[1, 6, 2] R) => (double[t, 1, b, 2] y) { y = GRU<hidden_size=2>(x, W, R) }"
    model = forno.import_onnx(onnx_model(text, W=normal(1, 6, 3).astype("float64")))
    points = [normal(4, 2, 3).astype("float64"), normal(1, 6, 2).astype("float64")]
    forno.gradient.verify_grad(model, points, rng=np.random.default_rng(0))


def test_local_functions_and_older_opsets():
    function = """(float[n, 2, 3] x) => (float[n, 2, 3] y) { y = local.Scaled<factor=3.0>(x) }
        <domain: "local", opset_import: ["": 21]>
        Scaled <factor> (a) => (b) { c = Constant<value_float: float = @factor>()
            b = Mul(a, c) }"""
    old = "(float[n, 2, 3] x) => (float[n, 2, 3] y) { c = Clip<min=-0.5>(x)\n y = Softmax<axis=1>(c) }"
    for proto in (onnx_model(function), onnx_model(old, opset=9)):
        assert_matches(proto, [normal(4, 2, 3)], compiled=False)


def test_an_exported_network_comes_back():
    x = T.tensor3("x")
    net = forno.layers.LSTMLayer(forno.layers.InputLayer((None, None, 3), x), 5)
    output = forno.layers.get_output(net)
    model = forno.import_onnx(forno.export_onnx(forno.function([x], output)))
    np.testing.assert_allclose(model(normal(2, 6, 3)).eval(), output.eval({x: normal(2, 6, 3)}), rtol=1e-4, atol=1e-6)
