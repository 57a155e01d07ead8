"""MNIST, trained from a package with NumPy alone and from C, ends as it does just in time."""

import json
import os
import platform
import re
import runpy
import shutil
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file

import forno
from forno.aot.c.linking import BuildError, find_compiler
from forno.codegen.target import host_families
from tests.support import EXAMPLES
from tests.support.packages import BEST, c_program, imported, output_of, run, with_numpy_alone

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

MODELS = {"perceptron": EXAMPLES / "model.py", "convnet": Path(__file__).with_name("digit_convnet.py")}
ROWS, EPOCHS = 601, 2  # the last batch has one row
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")

SCRIPT = f"""
import json, numpy as np
from digits import predict, save_weights, train
data = np.load(DATA)
history = train.fit(data["x"], data["y"], batch_size=20, epochs={EPOCHS}, shuffle=False, progress=False)
save_weights("trained.safetensors")
print(json.dumps([history, predict(data["test"]).tolist()]))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mnist")
    (x, y), (test, answers) = runpy.run_path(str(EXAMPLES / "digits.py"))["bundled_digits"]()
    x, y, test, answers = x[:ROWS], y[:ROWS], test[:200], answers[:200]
    np.savez(folder / "digits.npz", x=x, y=y, test=test)
    for part, images, labels in (("train", x, y), ("t10k", test, answers)):
        for kind, array in (("images", (images * 255).round().reshape(-1, 28, 28)), ("labels", labels)):
            head = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{part}-{kind}-idx{array.ndim}-ubyte").write_bytes(head + array.astype("u1").tobytes())
    return SimpleNamespace(folder=folder, x=x, y=y, test=test, answers=answers)


def functions_of(model):
    forno.seed(0)
    names = runpy.run_path(str(MODELS[model]))
    return {"train": names["train"], "predict": names["predict"]}


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    """For a model: a package of its untrained self, and what training it just in time gives."""

    @cache
    def train(model):
        folder, functions = tmp_path_factory.mktemp(model), functions_of(model)
        package = forno.compile(functions, folder / "digits", target=BEST if model == "convnet" else None)
        history = functions["train"].fit(data.x, data.y, epochs=EPOCHS, shuffle=False, progress=False)
        guesses = functions["predict"](data.test)
        assert (guesses == data.answers).mean() > 0.7
        forno.save_weights(functions, folder / "expected.safetensors")
        return SimpleNamespace(package=package, history=history, guesses=guesses, file=folder / "expected.safetensors")

    return train


def train_in_c(data, package, folder, start=(), machine=None, **options):
    program = c_program(EXAMPLES / "train_digits.c", [package], folder / "program", machine)
    arguments = package / "weights.safetensors", data.folder, EPOCHS, folder / "trained.safetensors"
    *losses, accuracy = map(float, re.findall(r"\d+\.\d+", output_of(*start, program, *arguments, **options)))
    return losses, accuracy


def assert_close_weights(path, expected):
    got, wanted = load_file(path), load_file(expected)
    assert got.keys() == wanted.keys()
    for name in wanted:
        assert_allclose(got[name], wanted[name], atol=1e-5, strict=True)


@pytest.mark.parametrize("model", MODELS)
def test_python_with_numpy_alone_gets_the_same_bits(model, data, trained, tmp_path):
    expected = trained(model)
    script = f"DATA = {str(data.folder / 'digits.npz')!r}{SCRIPT}"
    history, guesses = json.loads(with_numpy_alone(script, expected.package.parent, cwd=tmp_path))
    assert (history, guesses) == (expected.history, expected.guesses.tolist())
    assert (tmp_path / "trained.safetensors").read_bytes() == expected.file.read_bytes()


@pytest.mark.parametrize("model", MODELS)
def test_c_gets_the_same_bits(model, data, trained, tmp_path):
    expected = trained(model)
    losses, accuracy = train_in_c(data, expected.package, tmp_path)
    assert losses == pytest.approx(expected.history, abs=1e-6)
    assert accuracy == pytest.approx(100 * (expected.guesses == data.answers).mean())
    assert (tmp_path / "trained.safetensors").read_bytes() == expected.file.read_bytes()


@pytest.mark.parametrize("threads", ["1", "5"])
@pytest.mark.parametrize("family", host_families())
def test_each_target_serves_any_batch_on_any_threads(family, threads, data, trained, tmp_path, monkeypatch):
    expected = trained("perceptron")
    monkeypatch.setenv("FORNO_CPU", family)
    monkeypatch.setenv("FORNO_NUM_THREADS", threads)
    train_in_c(data, expected.package, tmp_path)
    assert_close_weights(tmp_path / "trained.safetensors", expected.file)

    package = imported(expected.package)
    assert package.target == family
    package.load_weights(expected.file)
    for rows in range(201):
        assert_array_equal(package.predict(data.test[:rows]), expected.guesses[:rows], strict=True)
    values = package.get_weights()
    logits = np.tanh(data.x @ values["hidden.W"] + values["hidden.b"]) @ values["out.W"] + values["out.b"]
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(ROWS), data.y]
    assert package.train(data.x, data.y) == pytest.approx(losses.mean(), rel=1e-5)


def test_the_best_target_is_picked_at_load(trained, monkeypatch):
    package = trained("perceptron").package
    monkeypatch.delenv("FORNO_CPU")
    assert imported(package).target == BEST
    monkeypatch.setenv("FORNO_CPU", "other")
    with pytest.raises(ImportError, match=r"this CPU .* rules out"):
        imported(package)


def test_the_library_is_small_and_needs_only_the_c_library(trained):
    package = trained("perceptron").package
    targets = json.loads((package / "manifest.json").read_text())["targets"]
    assert (package / "libdigits.so").stat().st_size < 100_000 * len(targets)
    assert all("def kernel1" in (package / "source" / each / "train.1.py").read_text() for each in targets)
    if not shutil.which("readelf"):
        pytest.skip("there is no readelf")
    needed = re.findall(r"NEEDED.*\[([a-z]+)", output_of("readelf", "-d", package / "libdigits.so"))
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}


@pytest.mark.skipif(not shutil.which("qemu-x86_64") or BEST == "neon", reason="needs x86-64 and Debian's qemu-user")
@pytest.mark.parametrize(("cpu", "family"), [("Nehalem", "baseline"), ("Haswell", "avx2")])
def test_older_cpus_get_code_that_they_run(cpu, family, data, trained, tmp_path, monkeypatch):
    expected = trained("perceptron")
    monkeypatch.delenv("FORNO_CPU")
    train_in_c(data, expected.package, tmp_path, ["qemu-x86_64", "-cpu", cpu])
    assert_close_weights(tmp_path / "trained.safetensors", expected.file)
    emulated = (tmp_path / "trained.safetensors").read_bytes()
    train_in_c(data, expected.package, tmp_path, env=os.environ | {"FORNO_CPU": family})
    assert (tmp_path / "trained.safetensors").read_bytes() == emulated


def test_aarch64_gives_the_right_numbers_under_qemu(data, trained, tmp_path, monkeypatch):
    if platform.machine() == "aarch64":
        pytest.skip("the other tests run on aarch64 here")
    if not (shutil.which("qemu-aarch64") and (ARM_LIBRARIES / "lib/libc.so.6").exists()):
        pytest.skip("needs Debian's qemu-user and libc6-arm64-cross")
    try:
        find_compiler("aarch64")
    except BuildError as error:
        pytest.skip(str(error))
    expected = trained("perceptron")
    package = forno.compile(functions_of("perceptron"), tmp_path / "digits", target="aarch64")
    with pytest.raises(ImportError, match="built for neon"):
        imported(package)
    monkeypatch.delenv("FORNO_CPU")
    losses, accuracy = train_in_c(data, package, tmp_path, ["qemu-aarch64", "-L", ARM_LIBRARIES], "aarch64")
    assert losses == pytest.approx(expected.history, rel=1e-5)
    assert accuracy == pytest.approx(100 * (expected.guesses == data.answers).mean())
    assert_close_weights(tmp_path / "trained.safetensors", expected.file)


def test_the_stubs_check_a_program(trained, tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "use.py").write_text(
        "import digits\n"
        "losses: list[float] = digits.Model(seed=1).train.fit([[0.0]], y=[1], epochs=2)\n"
        "digits.save_weights('file')\n"
        "digits.predict([[0.0]], [1])\n"
    )
    environment = os.environ | {"MYPYPATH": str(trained("perceptron").package.parent)}
    result = run(sys.executable, "-m", "mypy", "--strict", "use.py", cwd=tmp_path, env=environment)
    assert re.findall(r"(?m)^(\S+) error: (\w+ \w+)", result.stdout) == [("use.py:4:", "Too many")]
