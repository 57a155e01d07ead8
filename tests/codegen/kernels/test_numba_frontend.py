"""Kernel source through Numba's passes, beside a user's own use of Numba."""

import ctypes

import numba
import numpy as np
import pytest

from forno.codegen.kernels.intrinsics import llvm_text
from forno.codegen.llvm.machine import Library, object_code
from forno.codegen.target import host_target

SCALE = """
def kernel(p, n):
    for i in range(0, n, 4):
        if i < 8:
            store(p + i, load(p + i, 4) * float32({factor}))
"""


def scaled(factor):
    """The numbers 0 to 11, after a kernel has multiplied the first eight by `factor`."""
    text = llvm_text(SCALE.format(factor=factor), "scale", ["float32", None], host_target())
    library, numbers = Library([object_code(text, host_target())], ["scale"]), np.arange(12, dtype="float32")
    ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(library.address("scale"))(numbers.ctypes.data, len(numbers))
    return numbers.tolist()


def test_kernels_and_njit_compile_in_one_process():
    def total(n):
        result = 0.5
        for i in range(n, 0, -1):
            result += i
        return result

    assert scaled(2) == [*range(0, 16, 2), 8, 9, 10, 11]
    assert numba.njit(total)(4) == 10.5
    assert scaled(3) == [*range(0, 24, 3), 8, 9, 10, 11]


def test_a_variable_cannot_change_its_type():
    source = "def kernel(p, n):\n    x = float32(0)\n    for i in range(n):\n        x = float64(1)\n    store(p, x)\n"
    with pytest.raises(numba.TypingError, match=r"float32 x 1 and float64 x 1|float64 x 1 and float32 x 1"):
        llvm_text(source, "kernel", ["float32", None], host_target())
