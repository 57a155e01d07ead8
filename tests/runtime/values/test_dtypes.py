"""The table of dtypes, and what happens to a row that nothing else knows."""

import re
import sys

import numpy as np
import pytest
from llvmlite import ir

import forno.tensor as T
from forno.codegen.kernels.maths import register_type
from forno.codegen.kernels.maths.floats import format_of
from forno.codegen.kernels.maths.routines import libm
from forno.codegen.llvm.builder import Value
from forno.runtime.cpu.binding import _describe
from forno.runtime.program import Operand
from forno.runtime.values.convert import ArrayType, convert
from forno.runtime.values.dtypes import DTYPES, DType, is_float, itemsize_of, kind_of
from tests.support.packages import run


@pytest.fixture
def new_float(monkeypatch):
    monkeypatch.setitem(DTYPES, "narrow", DType("narrow", "f", 2, np.dtype(np.uint16)))
    return "narrow"


@pytest.mark.parametrize("name", DTYPES)
def test_the_table_agrees_with_numpy(name):
    dtype = np.dtype(name)
    assert DTYPES[name] == (dtype.name, dtype.kind, dtype.itemsize, dtype)


@pytest.mark.parametrize("ask", [is_float, itemsize_of, kind_of, register_type, lambda dtype: T.vector(dtype=dtype)])
def test_a_dtype_without_a_row_is_refused(ask):
    with pytest.raises(
        TypeError, match=r"test_dtypes.py:\d+: the dtype float16 is not supported; use float32, float64"
    ):
        ask("float16")


def test_a_new_float_is_not_taken_for_its_storage(new_float):
    assert is_float(T.vector(dtype=new_float).dtype)
    for use in (
        lambda: register_type(new_float),
        lambda: convert([1.5], ArrayType(new_float, [None]), "x"),
        lambda: _describe(Operand(new_float, 1)),
    ):
        with pytest.raises(NotImplementedError, match=new_float):
            use()


def test_a_function_of_a_new_float_fails_with_its_name():
    """In a new process, since the kernel language reads the table when it is imported."""
    script = """
import numpy as np
from forno.runtime.values.dtypes import DTYPES, DType
DTYPES["narrow"] = DType("narrow", "f", 2, np.dtype(np.uint16))
import forno, forno.tensor as T
x = T.vector("x")
forno.function([x], T.cast(T.cast(x, "narrow"), "float32"))([1.5])
"""
    last_line = run(sys.executable, "-c", script).stderr.splitlines()[-1]
    assert re.match(r"(NotImplementedError|TypeError): .*narrow", last_line), last_line


@pytest.mark.parametrize("use", [format_of, lambda x: libm("exp", x)])
def test_a_new_float_is_not_taken_for_a_double(use):
    with pytest.raises(NotImplementedError, match="half"):
        use(Value(None, ir.HalfType()(0)))
