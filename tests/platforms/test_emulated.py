"""Other platforms train as this one does: Windows under Wine, and aarch64 Linux and Mach-O code under QEMU."""

import json

import numpy as np
import pytest

import forno
from tests.platforms import mach_o
from tests.support import ROOT
from tests.support.deployed import MODELS, STEPS, TOLERANCE, batch, classifier, reference, training_steps
from tests.support.packages import BEST, output_of, scaler

pytestmark = [pytest.mark.cpu, pytest.mark.slow]

TARGETS = {"windows": f"windows-{BEST}", "aarch64": "linux-aarch64"}


@pytest.fixture
def python(platform, pytestconfig, monkeypatch):
    """Has that platform's Python carry out an action of guest.py."""
    if not pytestconfig.getoption("emulated"):
        pytest.skip(f"`make test-{platform}` runs this")
    pytest.importorskip("ziglang")
    monkeypatch.setenv("FORNO_NUM_THREADS", "2")

    def python(*arguments):
        command = ROOT / f".venv-{platform}" / "python", "-W", "error", "-m", "tests.platforms.guest", *arguments
        return json.loads(output_of(*command, cwd=ROOT, timeout=1200))

    return python


def assert_as_here(losses):
    assert losses.keys() == MODELS.keys()
    for name in MODELS:
        np.testing.assert_allclose(losses[name], reference(name), rtol=0, atol=TOLERANCE, err_msg=name)


@pytest.mark.parametrize("platform", TARGETS)
def test_a_wheel_and_its_c_library_train(platform, python, tmp_path):
    functions, shapes = training_steps()
    forno.compile(functions, tmp_path / "steps", shapes=shapes, target=TARGETS[platform], wheel_version="1.0")
    batches = {f"{name}.{part}": array for name in MODELS for part, array in zip("xy", batch(name), strict=True)}
    np.savez(tmp_path / "batches.npz", steps=STEPS, **batches)
    (wheel,) = tmp_path.glob(f"*-{'win_amd64' if platform == 'windows' else 'linux_aarch64'}.whl")
    for losses in python("installed", wheel):
        assert_as_here(losses)


@pytest.mark.parametrize("platform", TARGETS)
def test_the_jit_trains(platform, python):
    assert_as_here(python("just_in_time"))


@pytest.mark.parametrize("platform", ["aarch64"])
def test_mach_o_code_trains(platform, python):
    mach_o.fill_cache(lambda: [(classifier(name)["train"], batch(name)) for name in MODELS])
    assert_as_here(python("mach_o"))


@pytest.mark.parametrize("platform", ["windows"])
def test_a_package_is_rebuilt_while_its_library_is_loaded(platform, python, tmp_path):
    folders = [
        forno.compile(scaler(size), tmp_path / str(size) / "scaler", target=TARGETS[platform]) for size in (3, 2)
    ]
    assert python("rebuilt", *folders) == [[0, 1], [0, 1, 2]]
