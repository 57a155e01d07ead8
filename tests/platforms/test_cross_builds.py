"""Packages for other operating systems, as far as they can be examined without running them."""

import re
import sys

import pytest

import forno
from tests.support.packages import imported, scaler

pytestmark = pytest.mark.cpu

ARM64_DYLIB = bytes.fromhex("cffaedfe 0c000001 00000000 06000000")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "system", "tag", "library", "start"),
    [
        ("windows-avx2", "win32", "win_amd64", "scaler.dll", b"MZ"),
        ("macos-arm64", "darwin", "macosx_11_0_arm64", "libscaler.dylib", ARM64_DYLIB),
    ],
    ids=["windows", "macos"],
)
def test_a_package_is_for_its_system_alone(tmp_path, target, system, tag, library, start):
    pytest.importorskip("ziglang")
    folder = forno.compile(scaler(), tmp_path / "scaler", target=target, wheel_version="2.0")
    assert (folder / library).read_bytes().startswith(start)
    assert (folder / "libscaler.a").read_bytes().startswith(b"!<arch>")
    assert (tmp_path / f"scaler-2.0-py3-none-{tag}.whl").exists()
    if sys.platform != system:
        with pytest.raises(ImportError, match=f"is built for {system}, but this system is {sys.platform}"):
            imported(folder)


@pytest.mark.parametrize("target", ["macos-x86_64", "windows-arm64", "windows", ["windows-avx2", "linux-baseline"]])
def test_an_unsupported_machine_is_refused_with_the_choices(tmp_path, target):
    with pytest.raises(ValueError, match=re.escape("macos-aarch64, windows-x86_64")):
        forno.compile(scaler(), tmp_path / "scaler", target=target)
    assert not list(tmp_path.iterdir())
