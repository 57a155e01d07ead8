"""Packages in bfloat16 and int8: their files, and the code that each CPU picks."""

import json
import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.aot.c.linking import BuildError, find_compiler
from tests.support.narrow import rounded
from tests.support.packages import BEST, build, c_program, imported, output_of

pytestmark = pytest.mark.cpu

ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")
MODEL = """
import numpy as np
import forno, forno.tensor as T
x, W = T.fmatrix("x"), forno.shared(np.zeros((130, 100), "float32"), "W")
scores, best = forno.function([x], x @ W), forno.function([x], (x @ W).max(1))
train = forno.function([x], updates={W: W + x.sum()})
"""
ARM_PROGRAM = """
#include <stdio.h>
#include "net.h"

static float x[37 * 130], floats[37 * 100];
static uint8_t bytes[37 * 130];
static int32_t integers[37 * 100];

int main(void) {
    net_model *model;
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    if (!fread(x, sizeof x, 1, in) || !fread(bytes, sizeof bytes, 1, in)) return 1;
    if (net_create(&model, "net/weights.safetensors", 1, 0)
        || net_both(model, x, bytes, floats, 3700, NULL, integers, 3700, NULL))
        return puts(net_error(model)), 1;
    fwrite(floats, sizeof floats, 1, out), fwrite(integers, sizeof integers, 1, out);
    return printf("%s", net_target()) < 0;
}
"""


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def dtypes_in(path):
    content = path.read_bytes()
    table = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    assert table.pop("__metadata__")["forno_format"] == "1"
    return {name: each["dtype"] for name, each in table.items()}


@pytest.fixture
def model():
    exec(MODEL, names := {})
    names["W"].set_value(normal(130, 100))
    return names


def test_bfloat16_halves_the_weights_that_are_not_trained(model, tmp_path):
    a, options = normal(37, 130), {"shapes": {"x": (37, 130)}, "precision": "bfloat16", "quiet": True}
    package = build({"scores": model["scores"]}, tmp_path / "net", **options)
    assert dtypes_in(tmp_path / "net/weights.safetensors") == {"W": "BF16"}
    np.testing.assert_allclose(package.scores(a), rounded(a) @ rounded(normal(130, 100)), atol=1e-4)
    np.testing.assert_allclose(model["scores"](a), a @ normal(130, 100), atol=1e-4)
    build({name: model[name] for name in ("scores", "train")}, tmp_path / "net", **options)
    assert dtypes_in(tmp_path / "net/weights.safetensors") == {"W": "F32"}


@pytest.mark.slow
def test_the_command_quantises_the_given_weights_once_for_all_functions(model, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    forno.save_weights(model["scores"], tmp_path / "trained.safetensors")
    np.savez(tmp_path / "data.npz", x=(a := normal(37, 130)))
    options = "-f scores -f best --shape x=37,130 --weights trained.safetensors --precision int8 --calibration data.npz"
    command = [sys.executable, "-m", "forno", "compile", "model.py", "-o", "net", "--target", BEST, *options.split()]
    assert "W      int8     int8" in output_of(*command, cwd=tmp_path)
    assert dtypes_in(tmp_path / "net/weights.safetensors") == {"W.int8": "I8", "W.scale": "F32"}
    expected = forno.quantize(model["scores"], a)(a)
    np.testing.assert_array_equal(imported(tmp_path / "net").scores(a), expected)


def test_refusals(model, tmp_path):
    (tmp_path / "junk.npz").write_text("junk")
    for names, options, message in [
        (["scores", "train"], {"precision": "int8"}, "'train' updates W.*--function"),
        (["scores"], {"precision": "int8", "calibration": {"y": 0}}, "no array 'x', for 'scores'"),
        (["scores"], {"precision": "int8", "calibration": tmp_path / "junk.npz"}, "junk.npz is not an .npz file"),
        (["scores"], {"calibration": {"x": 0}}, "for the precision 'int8' alone"),
        (["scores"], {"precision": "float16"}, "precision must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            forno.compile({name: model[name] for name in names}, tmp_path / "net", **options)
    assert not (tmp_path / "net").exists()


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() == "aarch64", reason="the other tests run on aarch64 here")
def test_each_arm_cpu_picks_its_instructions_and_gets_the_same_integers(tmp_path, monkeypatch):
    if not (shutil.which("qemu-aarch64") and (ARM_LIBRARIES / "lib/libc.so.6").exists()):
        pytest.skip("needs Debian's qemu-user and libc6-arm64-cross")
    try:
        find_compiler("aarch64")
    except BuildError as error:
        pytest.skip(str(error))
    monkeypatch.delenv("FORNO_CPU", raising=False)
    rng, x, y = np.random.default_rng(0), T.fmatrix("x"), T.matrix("y", "uint8")
    a, w = normal(37, 130), normal(130, 100)
    b, v = rng.integers(0, 256, a.shape, np.uint8), rng.integers(-128, 128, w.shape, np.int8)
    outputs = [x @ forno.shared(w), y.astype("int32") @ forno.shared(v).astype("int32")]
    both, shapes = forno.function([x, y], outputs, precision="bfloat16"), {"x": a.shape, "y": b.shape}
    package = forno.compile({"both": both}, tmp_path / "net", shapes=shapes, target="aarch64", quiet=True)
    for family, instructions in {"neon-i8mm-bf16": ["bfdot", "usdot"], "neon-dot": ["sdot"]}.items():
        source = (package / "source" / family / "both.1.py").read_text()
        assert all(f"by {each}" in source for each in instructions)
    (tmp_path / "in").write_bytes(a.tobytes() + b.tobytes())
    (tmp_path / "main.c").write_text(ARM_PROGRAM)
    program = c_program(tmp_path / "main.c", [package], tmp_path / "main", "aarch64")
    for cpu, family in {"max": "neon-i8mm-bf16", "cortex-a76": "neon-dot", "cortex-a53": "neon"}.items():
        assert output_of("qemu-aarch64", "-L", ARM_LIBRARIES, "-cpu", cpu, program, cwd=tmp_path) == family
        floats, integers = np.fromfile(tmp_path / "out", np.int32).reshape(2, 37, 100)
        np.testing.assert_allclose(floats.view(np.float32), rounded(a) @ rounded(w), atol=1e-4)
        np.testing.assert_array_equal(integers, b.astype("int32") @ v.astype("int32"))
