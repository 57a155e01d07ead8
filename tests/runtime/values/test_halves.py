"""float16 and bfloat16 in arguments, variables and weight files."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import forno
import forno.tensor as T
from forno.runtime.values.halves import as_bfloat16, widened
from tests.support.packages import build, loader_in_c

HALVES = [np.float16, ml_dtypes.bfloat16]
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)


def test_rounding_to_bfloat16_is_that_of_ml_dtypes():
    lower = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (EVERY_PATTERN.astype(np.uint32)[:, None] << 16 | lower).view(np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(widened(as_bfloat16(values)), values.astype(ml_dtypes.bfloat16).astype("f4"))


@pytest.mark.parametrize("dtype", HALVES)
def test_arguments_variables_and_constants_become_float32(dtype):
    half, x = np.array([1.5, -2, 0.25], dtype)[::-1], T.fvector()
    w = forno.shared(half)
    w.set_value(half * dtype(2))
    result = forno.function([x], x + w + half)(half)
    np.testing.assert_array_equal(result, np.float32([1, -8, 6]), strict=True)
    assert forno.shared(dtype(3)).get_value() == np.float32(3)


@pytest.mark.cpu
def test_every_reader_widens_every_number_in_a_file(tmp_path):
    w = forno.shared(np.zeros(2**16, "float32"), "w")
    read = forno.function([], w)
    model, in_c = build({"read": read}, tmp_path / "halves", quiet=True).Model(), loader_in_c(tmp_path / "halves")
    for dtype in HALVES:
        save_file({"w": EVERY_PATTERN.view(dtype)}, path := tmp_path / "half.safetensors")
        forno.load_weights(read, path)
        model.load_weights(path)
        for found in (read(), model.read(), in_c(path)[0]["w"]):
            np.testing.assert_array_equal(found, EVERY_PATTERN.view(dtype).astype("float32"), strict=True)
