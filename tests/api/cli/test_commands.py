"""`forno compile` and `forno explain`: their options, output and messages."""

import re
import shutil
import sys

import pytest

from tests.support import EXAMPLES
from tests.support.packages import BEST, imported, run

pytestmark = pytest.mark.cpu


THEANO_MODEL = """
import numpy, theano, theano.tensor as T
from sibling import SIZE
x, w = T.vector("x"), theano.shared(numpy.arange(SIZE, dtype=theano.config.floatX))
scale = theano.function([x], x * w)
grow = theano.function([], updates=[(w, w + 1)])
if __name__ == "__main__":
    raise SystemExit("this is no script")
"""


def command(*words, cwd):
    return run(sys.executable, "-m", "forno", *words, cwd=cwd)


@pytest.mark.slow
def test_a_theano_file_with_chosen_functions_and_trained_weights(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/model.py").write_text(THEANO_MODEL)
    (tmp_path / "src/sibling.py").write_text("SIZE = 3")
    result = command("compile", "src/model.py", "-o", "whole", "--target", BEST, "--wheel", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Weights: UNTRAINED" in result.stdout
    assert len(list(tmp_path.glob("whole-1.0-*.whl"))) == 1
    whole = imported(tmp_path / "whole")
    whole.grow()
    whole.save_weights(tmp_path / "grown.safetensors")

    options = "-f", "scale", "--weights", "grown.safetensors", "--target", BEST
    result = command("compile", "src/model.py", "-o", "part", *options, cwd=tmp_path)
    assert re.search("Weights: from .*grown.safetensors", result.stdout), result.stderr
    part = imported(tmp_path / "part")
    assert list(part.functions) == ["scale"]
    assert (part.scale([1, 1, 1]).tolist(), part.scale([1, 1, 1]).dtype) == ([1, 2, 3], "float64")


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        (None, [], 1, "cannot find model.py"),
        ("x = 1", [], 1, "model.py defines no function at its top level"),
        ("def f():\n    return {}['key']\n\nf()", [], 1, "model.py:2: KeyError: 'key'"),
        ("\nx = (", [], 1, "model.py:2: SyntaxError"),
        ("import sys\nsys.exit(0)", [], 1, "model.py:2: SystemExit"),
        ("import forno.tensor as T\nT.ones(2) + T.ones(3)", [], 1, r"model.py:2: ShapeError: (?!model)"),
        ("import forno\nf = forno.function([], [])", ["-f", "g"], 1, "no function 'g'; there are 'f'"),
        ("import forno\nf = forno.function([], [])", ["--target", "z80"], 1, "cannot build for z80; choose from"),
        ("import forno\nf = forno.function([], [])", ["--weights", "none"], 1, "No such file.*none"),
        ("", ["-o", ""], 2, "the name is empty"),
        ("", ["--shape", "x=two"], 2, "'two' is not a whole number"),
    ],
)
def test_a_mistake_gets_a_short_message(text, options, status, message, tmp_path):
    if text is not None:
        (tmp_path / "model.py").write_text(text)
    result = command("compile", "model.py", "-o", "out", *options, cwd=tmp_path)
    assert result.returncode == status
    assert re.search(message, result.stderr.splitlines()[-1])
    assert status == 2 or len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_explain_prints_and_draws(tmp_path):
    result = command("explain", EXAMPLES / "model.py", "--batch", "20", "--picture", "graph.dot", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for pattern in [
        r"hidden +DenseLayer +\(None, 50\) +39,250",
        "39,760 parameters",
        r"function 'train', for 'x' \(20, 784\), 'y' \(20,\)",
        "dot, add, tanh",
        r"318.1 kB of variables, and [\d.]+ kB of scratch",
    ]:
        assert re.search(pattern, result.stdout)
    assert 'label="hidden.W (784, 50)"' in (tmp_path / "graph.dot").read_text()
    result = command("explain", EXAMPLES / "model.py", "-f", "predict", "--picture", "graph.png", cwd=tmp_path)
    if shutil.which("dot"):
        assert (tmp_path / "graph.png").read_bytes().startswith(b"\x89PNG")
    else:
        assert (result.returncode, "install Graphviz" in result.stderr) == (1, True)
