"""A build into a package that a release made loses no weights.

`scaler/` holds three files of a package that was built from weights [1, 2, 3]. That package then took one more step and
wrote `saved_by_scaler.safetensors`.
"""

import shutil
from pathlib import Path

import pytest

from tests.support.packages import build, scaler

pytestmark = pytest.mark.cpu

FOLDER = Path(__file__).parent / "d9070c9"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER / "scaler", tmp_path / "scaler")


def test_weights_that_were_built_in_are_kept_aside(folder):
    package = build(scaler(), folder)
    assert [path.name for path in folder.glob("*.kept*")] == ["weights.kept1.safetensors"]
    package.load_weights(folder / "weights.kept1.safetensors")
    assert package.get_weights()["w"].tolist() == [1, 2, 3]


def test_weights_that_the_package_saved_stay_in_use(folder):
    shutil.copy(FOLDER / "saved_by_scaler.safetensors", folder / "weights.safetensors")
    assert build(scaler(), folder).get_weights()["w"].tolist() == [2, 3, 4]
