"""`forno compile` for a GPU."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

import forno
import forno.tensor as T
from tests.support.cuda.classifier import Classifier, assert_close, data
from tests.support.cuda.mock_driver import MockDriver, has_gpu

OPTIONS = {"batch_size": 4, "epochs": 2, "seed": 3, "progress": False}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model, x = Classifier("cuda"), T.vector("x")
    functions = {"train": model.train, "positive": forno.function([x], x[x > 0] * 1.5)}
    shapes = {"train.1": (4, 6), "positive.1": (3,)}
    return forno.compile(functions, tmp_path_factory.mktemp("built") / "model", shapes=shapes, target="sm_90")


def imported(folder, monkeypatch, driver):
    spec = importlib.util.spec_from_file_location("gpu_package", folder / "__init__.py")
    for name in [name for name in sys.modules if name.startswith(spec.name)]:
        del sys.modules[name]
    sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    if driver:
        monkeypatch.setattr(sys.modules["gpu_package._forno.runtime.cuda.driver"], "_load", lambda: driver)
    return package


@pytest.mark.parametrize("real", [False, True])
def test_a_package_trains_as_the_cpu_does(folder, monkeypatch, real):
    if real and not has_gpu():
        pytest.skip("there is no GPU")
    package, twin = imported(folder, monkeypatch, None if real else MockDriver()), Classifier("cpu")
    assert_close(package.train(*data(4)), twin.train(*data(4)))
    assert_close(list(package.train.fit(*data(12), **OPTIONS)), list(twin.train.fit(*data(12), **OPTIONS)))
    assert sum(len(each.loaded) for each in package.train._executor.fittings.values()) == 1
    assert any(
        np.allclose(each, twin.params[0].get_value(), atol=1e-6)
        for each in package.get_weights().values()
        if each.shape == (6, 5)
    )
    assert package.positive([2, -1, 4]).tolist() == [3, 6]
    with pytest.raises(package.ShapeError, match="is compiled for"):
        package.train(*data(4, width=7))


def test_a_package_tests_a_card_when_it_first_meets_it(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("FORNO_CACHE_DIR", str(tmp_path))
    broken = MockDriver()
    broken._cuGraphExecKernelNodeSetParams = lambda *_: None
    with pytest.raises(RuntimeError, match="graph updates: 64 of 128 values are wrong"):
        imported(folder, monkeypatch, broken).positive([1, 2, 3])
    assert imported(folder, monkeypatch, MockDriver()).positive([2, -1, 4]).tolist() == [3, 6]
    assert len(list(tmp_path.glob("*.passed"))) == 1


def test_an_older_card_is_refused(folder, monkeypatch):
    with pytest.raises(RuntimeError, match="is built for sm_90, but this GPU is sm_86"):
        imported(folder, monkeypatch, MockDriver(capability=(8, 6))).train(*data(4))


def test_a_package_imports_without_forno_or_a_gpu(folder):
    script = "import sys; sys.modules.update(forno=None, numba=None, llvmlite=None); import model; print(model.target)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder.parent, text=True) == "sm_90\n"
