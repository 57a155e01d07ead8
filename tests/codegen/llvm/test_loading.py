"""Loading machine code into the process, and freeing it again."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, and relies on how Linux maps memory")

PROLOGUE = """
import ctypes, mmap
import numpy as np
from forno.codegen.llvm.machine import Library, object_code
from forno.codegen.target import host_target

def scaler(factor):
    text = f"define double @scale(double %x) {{ %y = fmul double %x, {factor}.5 ret double %y }}"
    library = Library([object_code(text, host_target())], ["scale"])
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("scale"))(2) == 2 * factor + 1
    return library
"""

FAR_SECTIONS = """
kept = [scaler(1)]
for number in range(4):
    pages = [mmap.mmap(-1, 4096) for _ in range(3000)]  # they fill the gaps, as a long-lived process does
    kept += [pages, np.empty(5 << 30, np.uint8)]  # never written, so it takes no memory
    for page in pages[-1 - number :]:
        page.close()
    kept.append(scaler(number + 2))
"""

MANY_LIBRARIES = """
def resident_after(numbers):
    for number in numbers:
        scaler(number)
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

first = scaler(1)
before, after = resident_after(range(200)), resident_after(range(200, 800))
assert after - before < 600 * 3000, after - before
assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(first.address("scale"))(2) == 3
"""


def test_code_loads_beside_large_arrays():
    subprocess.run([sys.executable, "-c", PROLOGUE + FAR_SECTIONS], check=True)


@pytest.mark.slow
def test_compiling_and_dropping_code_keeps_memory_level():
    subprocess.run([sys.executable, "-c", PROLOGUE + MANY_LIBRARIES], check=True)
