"""The Python blocks of each page of the manual run, in order, after whatever the page takes as given."""

import io
import os
import re
import runpy
import subprocess
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import forno
from forno.aot import build
from forno.codegen.target import host_families
from forno.jit import cuda

ROOT = Path(__file__).resolve().parents[2]
RUN_ELSEWHERE = {"layers", "scan", "tensors"}  # with the tests of their subjects
QUICK = {"functions", "gpu"}
X, LABELS = np.random.default_rng(0).random((40, 784), "float32"), np.arange(40) % 10


def blocks(path):
    return re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL)


def model():
    forno.seed(0)
    return runpy.run_path(ROOT / "examples/model.py")


# Each page's stage sets names, and checks the outcome. `yield` runs the next block, and `yield ...` all the rest.


def tutorial(names):
    yield ...
    assert names["history"].curves["validation accuracy"][-1] > 0.9
    assert "the argument x holds nan at [3, 7]" in names["printed"]
    assert "layer 'hidden'" in names["printed"]


def functions(names):
    yield ...
    assert names["total"].get_value() == 9
    assert "log(0 to 0.5) gives -inf at [1] (1 of 3 elements), which reaches 'output'" in names["printed"]


def training(names):
    given = model()
    accuracy = forno.objectives.categorical_accuracy(given["scores"], given["y"]).mean()
    names |= given | {"rate": forno.shared(0.0), "test_loss": given["loss"], "accuracy": accuracy}
    names |= {"X_train": X, "y_train": LABELS, "X_val": X, "y_val": LABELS}
    yield
    assert names["history"][-1]["loss"] < names["history"][0]["loss"]
    yield
    names["x"] = given["x"]
    yield ...
    assert {"run.safetensors", "weights.safetensors"} <= {path.name for path in Path().iterdir()}


def deploying(names):
    own = {name: value for name, value in model().items() if name in ("train", "predict")}
    forno.compile(own, "digits")
    names |= {"forno": forno, "X": X, "y": LABELS}
    yield
    forno.load_weights(own, "trained.safetensors")
    names |= own
    yield ...
    assert np.array_equal(own["predict"](X), names["labels"])


def estimators(names):
    import joblib
    from sklearn.model_selection import GridSearchCV

    names |= {"X": X[:, :8], "y": LABELS % 2, "X_test": X[:3, :8], "grid": {"learning_rate": [0.1]}}
    yield
    yield
    assert names["model"].predict(X[:3, :8]).shape == (3,)
    # tests/api/estimators runs a real cluster.
    names["distributed"], names["address"] = SimpleNamespace(Client=nullcontext), None
    names["joblib"] = SimpleNamespace(parallel_config=lambda _: joblib.parallel_config("threading"))
    names["GridSearchCV"] = GridSearchCV
    yield ...


def importing(names):
    x = forno.tensor.matrix("pixels")
    hidden = forno.layers.DenseLayer(forno.layers.InputLayer((None, 784), x), 64, name="hidden")
    output = forno.layers.get_output(hidden)
    output.name = "features"
    forno.export_onnx(forno.function([x], output), "model.onnx")
    names |= {"X": X, "labels": LABELS}
    yield ...
    assert names["history"][-1] < names["history"][0]


def gpu(names):
    names |= model()
    names["steps"] = forno.updates.sgd(names["loss"], names["params"], 0.1)
    yield ...
    assert names["train"].device == "cuda"


def self_contained(names):
    yield ...


STAGES = {stage.__name__: stage for stage in (tutorial, functions, training, deploying, estimators, importing, gpu)}
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(page):
    cuda._gpu = lambda _: cuda._emulator()
    if "avx2" in host_families():
        build.TARGETS["x86_64"] = host_families()[:1]  # a third of the work
    sys.path.insert(0, "")
    names, left = {}, blocks(page)
    with redirect_stdout(io.StringIO()) as printed:
        for rest in STAGES.get(page.stem, self_contained)(names):
            for _ in range(len(left) if rest else 1):
                exec(compile(left.pop(0), page.name, "exec"), names)
            names["printed"] = printed.getvalue()
    assert not left


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=() if page.stem in QUICK else pytest.mark.slow)
        for page in PAGES
        if page.stem not in RUN_ELSEWHERE and blocks(page)
    ],
)
def test_page(page, tmp_path):
    """Each has a process of its own, since one starts MPI and others import what they build."""
    command, environment = [sys.executable, __file__, page], os.environ | {"MPLBACKEND": "agg"}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


if __name__ == "__main__":
    run(Path(sys.argv[1]))
