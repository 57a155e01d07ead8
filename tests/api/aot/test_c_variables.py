"""What the C library does on every platform: weights in memory, variables by name, streaming state, and a bad loss."""

import ctypes
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load, save

import forno
import forno.tensor as T
from forno import updates
from tests.support.packages import BEST, imported, output_of, scaler

pytestmark = pytest.mark.cpu

ARGUMENT, SHAPE, CAPACITY, FILE, LOSS = 1, 2, 4, 5, 8
RELEASED = Path(__file__).parents[2] / "released/d9070c9/scaler"


def meter():
    x, w = T.vector("x"), forno.shared(np.arange(3, dtype="float32"), "w")
    total = forno.shared(np.full(3, 10, "float32"), "total")
    losses = (x * w - 1) ** 2
    return {
        "train": forno.function([x], losses, updates=updates.adam(losses.sum(), [w])),
        "add": forno.function([x], total + x * w, updates={total: total + x * w}),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return forno.compile(meter(), tmp_path_factory.mktemp("c") / "meter", target=BEST, embed_weights=True)


class State:
    def __init__(self, folder, weights=None):
        self.library, self.handle = ctypes.CDLL(folder / "libmeter.so"), ctypes.c_void_p()
        self.library.meter_error.restype = ctypes.c_char_p
        self.file_bytes = (folder / "weights.safetensors").stat().st_size
        numbers = map(ctypes.c_int64, (len(weights or b""), 1, 0))
        self.status = self.library.meter_create_from_bytes(ctypes.byref(self.handle), weights, *numbers)

    def __call__(self, name, *arguments):
        given = [ctypes.c_int64(x) if isinstance(x, int) else getattr(x, "ctypes", x) for x in arguments]
        return self.library[f"meter_{name}"](self.handle, *given)

    def step(self, name, *x):
        return self(name, np.float32(x), np.zeros(3, "float32"), 3, None)

    def saved(self):
        content = np.zeros(self.file_bytes, "uint8")
        assert self("save_bytes", content, content.size) == 0
        return content.tobytes()

    def get(self, name):
        values = np.zeros(3, "float32")
        assert self("get_variable", name.encode(), values, 12) == 0
        return values.tolist()

    @property
    def error(self):
        return self.library.meter_error(self.handle).decode()


def test_weights_are_embedded_and_pass_through_memory(folder):
    state, built = State(folder), (folder / "weights.safetensors").read_bytes()
    assert state.saved() == built
    assert state.step("train", 1, 2, 3) == 0
    trained = state.saved()
    assert State(folder, trained).saved() == trained != built
    assert state("load_bytes", built[:-1], len(built) - 1) == FILE
    assert state("save_bytes", np.zeros(9, "uint8"), 9) == CAPACITY
    assert state.saved() == trained
    edited = save(load(built) | {"w": np.float32([7, 8, 9])})
    assert (state("load_bytes", edited, len(edited)), state.get("w")) == (0, [7, 8, 9])


def test_variables_by_name(folder):
    state = State(folder)
    assert (state("set_variable", b"w", np.float32([4, 5, 6]), 12), state.get("w")) == (0, [4, 5, 6])
    assert state("set_variable", b"w", np.float32([1, 1]), 8) == SHAPE
    assert state.error == "'w' is F32 of shape (3,), which takes 12 bytes and not 8"
    assert state("get_variable", b"v", np.float32([1, 1]), 8) == ARGUMENT
    assert (state.error, state.get("w")) == ("there is no variable 'v'", [4, 5, 6])


def test_a_reset_restores_the_streaming_state_alone(folder):
    state = State(folder)
    assert (state.step("add", 1, 1, 1), state.get("total")) == (0, [10, 11, 12])
    assert state.step("train", 1, 2, 3) == 0
    expected = load(state.saved()) | {"total": np.full(3, 10)}
    assert state("reset_streaming") == 0
    np.testing.assert_equal(load(state.saved()), expected)
    assert '"total": float32 of shape [3], streaming state\n' in (folder / "meter.h").read_text()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_loss_that_is_not_finite_changes_nothing_in_c_and_is_returned_in_python(folder, bad):
    state = State(folder)
    before = state.saved()
    assert (state.step("train", 1, bad, 3), state.saved()) == (LOSS, before)
    assert "NaN or infinite" in state.error
    assert state.step("add", 1, bad, 3) == 0
    np.testing.assert_equal(imported(folder).Model().train([1, bad, 1]), [1, bad, 1])


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("net", "reset_streaming", "'reset_streaming' would be net_reset_streaming in C"),
        ("clock", "gettime", "clock_gettime already has a meaning in C"),
    ],
)
def test_a_c_name_that_clashes_is_refused(tmp_path, name, function, message):
    with pytest.raises(ValueError, match=message):
        forno.compile({function: scaler()["grow"]}, tmp_path / name, target=BEST)
    assert not list(tmp_path.iterdir())


PROGRAM = """
#include <stdio.h>
#include "meter.h"
#include "released/scaler.h"
int main(void) {
    meter_model *meter;
    scaler_model *scaler;
    float x[3] = {1, 1, 2}, scaled[3], total[3];
    if (scaler_create(&scaler, NULL, 1, 0) != SCALER_ERROR_ARGUMENT) return 1;
    if (meter_create(&meter, NULL, 2, 0) || scaler_create(&scaler, "scaler/weights.safetensors", 2, 0)) return 2;
    if (scaler_scale(scaler, x, scaled, 3, NULL) || meter_add(meter, scaled, total, 3, NULL)) return 3;
    printf("%g %g %g", total[0], total[1], total[2]);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(program C)
find_package(meter REQUIRED)
find_package(scaler REQUIRED)
add_executable(program program.c)
target_link_libraries(program meter::meter scaler::scaler)
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_cmake_links_two_static_libraries_and_one_through_the_released_header(folder, tmp_path):
    other = forno.compile(scaler(), tmp_path / "scaler", target=BEST)
    shutil.copytree(RELEASED, tmp_path / "released")
    (tmp_path / "program.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    output_of("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={folder};{other}", cwd=tmp_path)
    output_of("cmake", "--build", "build", cwd=tmp_path)
    (other / "libscaler.so").unlink()
    assert output_of(tmp_path / "build/program", cwd=tmp_path) == "10 11 18"
