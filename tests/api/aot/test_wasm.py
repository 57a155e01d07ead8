"""The module for WebAssembly, in Node."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import forno
import forno.tensor as T
from forno import updates
from tests.support.deployed import MODELS, STEPS, TOLERANCE, batch, reference, training_steps
from tests.support.packages import output_of

pytest.importorskip("ziglang")
pytestmark = [pytest.mark.cpu, pytest.mark.slow, pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")]

TRAIN = """
import { load } from "./net/net.js";
const model = await load();
const steps = ([name, batch]) => Array.from({ length: %d }, () => model[name](...batch));
console.log(JSON.stringify(Object.entries(%s).flatMap(steps)));
"""


def test_three_models_train_as_they_do_here(tmp_path):
    functions, shapes = training_steps()
    forno.compile(functions, tmp_path / "net", target="wasm32", shapes=shapes, embed_weights=True)
    (tmp_path / "net/weights.safetensors").unlink()
    batches = {name: [each.ravel().tolist() for each in batch(name)] for name in MODELS}
    (tmp_path / "train.mjs").write_text(TRAIN % (STEPS, json.dumps(batches)))
    losses = json.loads(output_of("node", tmp_path / "train.mjs"))
    expected = [loss for name in MODELS for loss in reference(name)]
    np.testing.assert_allclose(losses, expected, rtol=0, atol=TOLERANCE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    x, y, factor, row = T.matrix("x"), T.vector("y"), T.scalar("factor"), T.vector("row")
    table, rows = T.matrix("table"), T.ivector("rows")
    w, total = (forno.shared(np.zeros(3, "float32"), name) for name in ("w", "total"))
    loss = ((x @ w - y) ** 2).mean()
    outputs = {"scaled": x * factor, "positive": (x > 0).sum(dtype="int64")}
    functions = {
        "train": forno.function([x, y], loss, updates=updates.sgd(loss, [w], 0.2)),
        "scale it": forno.function([x, forno.In(factor, value=2)], outputs),
        "then": forno.function([table, rows], table[rows]),
        "add": forno.function([row], total + row * w, updates={total: total + row * w}),
    }
    folder = tmp_path_factory.mktemp("wasm")
    forno.compile(functions, folder / "net", target="wasm32", shapes={"x": (None, 3), "rows": (None,)})
    shutil.copy(Path(__file__).with_name("module.mjs"), folder)
    return folder


@pytest.mark.parametrize("check", ["values", "errors", "state"])
def test_the_module(folder, check):
    assert output_of("node", "module.mjs", check, cwd=folder) == ""


def test_fit_learns_weights_that_python_reads(folder):
    output_of("node", "module.mjs", "fit", cwd=folder)
    np.testing.assert_allclose(load_file(folder / "trained.safetensors")["w"], [2, 0, -1], atol=1e-3)
