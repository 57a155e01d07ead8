"""`forno compile` and `forno explain` on ONNX files."""

import sys

import numpy as np
import onnx
import pytest

from tests.support.onnx_models import normal, onnx_model
from tests.support.packages import BEST, imported, run

pytestmark = pytest.mark.cpu

POOLED = """(float[batch, 2, h, w] x, float[batch, 1] gain) => (float[batch, 3] y) {
    features = Conv(x, W)
    means = ReduceMean<keepdims=0, axes=[2, 3]>(features)
    y = Mul(means, gain)
}"""


def command(*words, cwd):
    return run(sys.executable, "-m", "forno", *words, cwd=cwd)


@pytest.fixture
def folder(tmp_path):
    model = onnx_model(POOLED, opset=17, W=normal(3, 2, 1, 1))
    model.graph.input[0].name = model.graph.node[0].input[0] = "onnx::input.1"  # as PyTorch names them
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path


def test_compile(folder):
    result = command(
        "compile", "model.onnx", "-o", "net", "--shape", "onnx::input.1=_,2,5,4", "--target", BEST, cwd=folder
    )
    assert result.returncode == 0, result.stderr
    assert "UNTRAINED" not in result.stdout
    for batch in (1, 7):
        x, gain = normal(batch, 2, 5, 4), normal(batch, 1)
        expected = x.mean((2, 3)) @ normal(3, 2, 1, 1)[:, :, 0, 0].T * gain
        np.testing.assert_allclose(imported(folder / "net").predict(x, gain), expected, rtol=1e-4, atol=1e-6)


def test_explain(folder):
    result = command("explain", "model.onnx", "--shape", "onnx::input.1=_,2,5,4", "--batch", "3", cwd=folder)
    assert "function 'predict', for 'onnx::input.1' (3, 2, 5, 4), 'gain' (3, 1)" in result.stdout, result.stderr
    assert "(3, 2, 1, 1)" in result.stdout


def test_errors_take_one_message(folder):
    result = command("explain", "model.onnx", "--shape", "onnx::input.1=_,3,5,4", cwd=folder)
    assert result.stderr.startswith("forno explain: model.onnx: the node for 'features' (Conv): ")
    onnx.save(onnx_model("(float[n] x) => (float[n] y) { [odd] y = local.Mystery(x) }"), folder / "model.onnx")
    result = command("compile", "model.onnx", "-o", "net", cwd=folder)
    assert result.stderr.splitlines() == [
        "forno compile: model.onnx: this model cannot be imported:",
        "  node 'odd' (Mystery): this op of the domain 'local' is not supported",
    ]
    assert (result.returncode, (folder / "net").exists()) == (1, False)
