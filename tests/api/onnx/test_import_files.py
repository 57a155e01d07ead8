"""Reading files: external data, damage, and what is refused."""

import tracemalloc

import numpy as np
import onnx
import pytest

import forno
from tests.support.onnx_models import normal, onnx_model

W = normal(200, 100)


def linear(weights=W, opset=21):
    return onnx_model("(float[n, k] x) => (float[n, m] y) { y = MatMul(x, W) }", opset, W=weights)


def save_with_data(folder):
    folder.mkdir(exist_ok=True)
    onnx.save(linear(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


def assert_reads(path):
    np.testing.assert_array_equal(forno.import_onnx(path).params["W"].get_value(), W)


@pytest.mark.parametrize("opset", [9, 21])
def test_weights_in_the_file(opset, tmp_path):
    model = linear(opset=opset)
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # as loading external data leaves it
    onnx.save(model, tmp_path / "model.onnx")
    assert_reads(str(tmp_path / "model.onnx"))


def test_weights_are_read_once(tmp_path):
    onnx.save(linear(weights := normal(2000, 1000)), tmp_path / "model.onnx")
    forno.import_onnx(linear())
    tracemalloc.start()
    try:
        forno.import_onnx(tmp_path / "model.onnx")
        assert weights.nbytes < tracemalloc.get_traced_memory()[1] < 1.1 * weights.nbytes
    finally:
        tracemalloc.stop()


def test_external_data_also_as_links_into_a_cache(tmp_path):
    assert_reads(save_with_data(tmp_path / "blobs"))
    (tmp_path / "snapshot").mkdir()
    for number, name in enumerate(["model.onnx", "weights.bin"]):
        (tmp_path / "snapshot" / name).symlink_to((tmp_path / "blobs" / name).rename(tmp_path / "blobs" / str(number)))
    assert_reads(tmp_path / "snapshot/model.onnx")


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    path = save_with_data(tmp_path / "model")
    moved = (tmp_path / "model/weights.bin").rename(tmp_path / "weights.bin")
    (tmp_path / "model/link.bin").symlink_to(moved)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {
        "parent": "../weights.bin",
        "absolute": str(moved),
        "link": "link.bin",
    }[way]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match=r"the tensor 'W': its data is in .*, which is outside the model's folder"):
        forno.import_onnx(path)


def test_external_data_that_is_cut_missing_or_has_no_folder(tmp_path):
    path, data = save_with_data(tmp_path), tmp_path / "weights.bin"
    with pytest.raises(ValueError, match="import the model by its path"):
        forno.import_onnx(onnx.load(path, load_external_data=False))
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"weights\.bin is cut short"):
        forno.import_onnx(path)
    data.unlink()
    with pytest.raises(FileNotFoundError, match=r"the tensor 'W' needs the file .*weights\.bin"):
        forno.import_onnx(path)


def test_a_file_that_is_cut_or_is_no_model(tmp_path):
    whole, path = onnx_model("(float[n] x) => (float[n] y) { y = Add(x, W) }", W=W.ravel()), tmp_path / "model.onnx"
    del whole.opset_import[1:]
    data = whole.SerializeToString()
    for damaged in [b"version https://git-lfs", *(data[:end] for end in (*range(60), 5000, *range(-60, 0)))]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"test_import_files.py:\d+: .*model.onnx is not an? (whole )?ONNX model"):
            forno.import_onnx(path)
    with pytest.raises(FileNotFoundError):
        forno.import_onnx(tmp_path / "absent.onnx")
    with pytest.raises(TypeError, match=r"takes a path or an onnx\.ModelProto, not bytes"):
        forno.import_onnx(data)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Neg(nothing)", r"the node for 'y' \(Neg\): the model is invalid: 'nothing' is used before"),
        ("y = Transpose<perm=[0, 5]>(x)", r"the node for 'y' \(Transpose\): axis 5 is out of range"),
        ("y = MatMul(x, x)", r"the node for 'y' \(MatMul\): .* 3 .* 2"),
        ("y = DepthToSpace<blocksize=2>(x)", r"\(DepthToSpace\): its inputs and attributes do not fit each other"),
    ],
)
def test_an_invalid_node_is_named(node, message):
    with pytest.raises(ValueError, match=message):
        forno.import_onnx(onnx_model(f"(float[2, 3] x) => (float[a, b] y) {{ {node} }}"))


def test_any_changed_byte_gives_a_model_or_an_error_at_the_users_line(tmp_path):
    data, path, rng = linear(normal(2, 2)).SerializeToString(), tmp_path / "model.onnx", np.random.default_rng(0)
    messages = []
    for place in range(len(data)):
        for byte in (0, 255, rng.integers(256)):
            path.write_bytes(data[:place] + bytes([byte]) + data[place + 1 :])
            try:
                forno.import_onnx(path)
            except (ValueError, TypeError, NotImplementedError) as error:
                messages.append(str(error))
    assert len(messages) > len(data)
    assert all(message.startswith("test_import_files.py:") for message in messages)


def test_a_tensor_whose_data_does_not_fit_its_shape(tmp_path):
    model = linear()
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, tmp_path / "model.onnx")
    for source in (model, tmp_path / "model.onnx"):
        with pytest.raises(ValueError, match="cannot read the tensor 'W'"):
            forno.import_onnx(source)


def test_everything_unsupported_is_listed_at_once():
    text = """(float[2, 3] x, string[1] words, int64[1] axes, bool choice) => (float[2, 3] y) {
        [first] a = local.Mystery(x)
        [second] b = ScatterND<reduction="mul">(a, axes, a)
        [third] c = Cast<to=17>(x)
        [fourth] d = Squeeze(x, axes)
        [fifth] e = Relu<slope=2>(x)
        [sixth] f = DequantizeLinear(nibbles, x)
        y = If(choice) <
            then_branch = one () => (float[2, 3] g) { [seventh] g = RoiAlign(b, b, b) },
            else_branch = other () => (float[2, 3] h) { [eighth] h = Unique<axis=0>(x) }
        >
    }"""
    with pytest.raises(NotImplementedError) as caught:
        forno.import_onnx(
            onnx_model(text, nibbles=np.zeros(2, onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)))
        )
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "the input 'words': the dtype string is not supported",
        "node 'sixth' (DequantizeLinear): for 'nibbles', the dtype int4 is not supported",
        "node 'first' (Mystery): this op of the domain 'local' is not supported",
        "node 'second' (ScatterND): reduction='mul' is not supported, only 'none', 'add', 'max', 'min'",
        "node 'third' (Cast): the dtype float8e4m3fn is not supported",
        "node 'fourth' (Squeeze): the value of axes must be known at import",
        "node 'fifth' (Relu): it has the unknown attribute 'slope'",
        "node 'seventh' (RoiAlign): this op is not supported",
        "node 'eighth' (Unique): the attribute 'axis' is not supported",
        "To fix the value of an input, pass constants={'axes': ...}.",
    ]


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(NotImplementedError, match="the model has opset 999"):
        forno.import_onnx(linear(opset=999))
