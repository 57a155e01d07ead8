"""Input variables by rank and dtype: `matrix("x")`, `ivector("y")`, `scalars("a", "b")`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..graph import Pattern
from ..types import TensorType
from ..variable import TensorVariable

__all__ = [
    "bcol", "bmatrix", "brow", "bscalar", "btensor3", "btensor4", "btensor5", "bvector", "col", "cols", "dcol", "dcols",
    "dmatrices", "dmatrix", "drow", "drows", "dscalar", "dscalars", "dtensor3", "dtensor3s", "dtensor4", "dtensor4s",
    "dtensor5", "dvector", "dvectors", "fcol", "fcols", "fmatrices", "fmatrix", "frow", "frows", "fscalar", "fscalars",
    "ftensor3", "ftensor3s", "ftensor4", "ftensor4s", "ftensor5", "fvector", "fvectors", "icol", "icols", "imatrices",
    "imatrix", "irow", "irows", "iscalar", "iscalars", "itensor3", "itensor3s", "itensor4", "itensor4s", "itensor5",
    "ivector", "ivectors", "lcol", "lcols", "lmatrices", "lmatrix", "lrow", "lrows", "lscalar", "lscalars", "ltensor3",
    "ltensor3s", "ltensor4", "ltensor4s", "ltensor5", "lvector", "lvectors", "matrices", "matrix", "row", "rows",
    "scalar", "scalars", "tensor", "tensor3", "tensor3s", "tensor4", "tensor4s", "tensor5", "tensor6", "tensor7",
    "vector", "vectors", "wcol", "wmatrix", "wrow", "wscalar", "wtensor3", "wtensor4", "wtensor5", "wvector",
]  # fmt: skip

_SCALAR: Pattern = ()
_VECTOR, _MATRIX, _ROW, _COL = (False,), (False, False), (True, False), (False, True)
_TENSOR3, _TENSOR4, _TENSOR5, _TENSOR6, _TENSOR7 = ((False,) * rank for rank in range(3, 8))


def tensor(dtype: Any = None, broadcastable: Pattern = (), name: str | None = None) -> TensorVariable:
    """An input variable of any rank."""
    return TensorType(dtype, broadcastable)(name)


def _maker(pattern: Pattern) -> Callable[..., TensorVariable]:
    def make(name: str | None = None, dtype: Any = None) -> TensorVariable:
        """An input variable, of `floatX` unless `dtype` is given."""
        return tensor(dtype, pattern, name)

    return make


def _types(pattern: Pattern) -> tuple[TensorType, ...]:
    """The types for the prefixes b, w, i, l, f and d."""
    return tuple(TensorType(dtype, pattern) for dtype in ("int8", "int16", "int32", "int64", "float32", "float64"))


def _plural(make: Any) -> Callable[..., Any]:
    def several(*names: Any) -> Any:
        """A variable for each name, for each letter of one string, or so many without names."""
        if len(names) == 1:
            names = (None,) * names[0] if isinstance(names[0], int) else tuple(names[0])
        variables = [make(name) for name in names]
        return variables[0] if len(variables) == 1 else variables

    return several


scalar, vector, matrix, row, col = map(_maker, (_SCALAR, _VECTOR, _MATRIX, _ROW, _COL))
tensor3, tensor4, tensor5, tensor6, tensor7 = map(_maker, (_TENSOR3, _TENSOR4, _TENSOR5, _TENSOR6, _TENSOR7))

bscalar, wscalar, iscalar, lscalar, fscalar, dscalar = _types(_SCALAR)
bvector, wvector, ivector, lvector, fvector, dvector = _types(_VECTOR)
bmatrix, wmatrix, imatrix, lmatrix, fmatrix, dmatrix = _types(_MATRIX)
brow, wrow, irow, lrow, frow, drow = _types(_ROW)
bcol, wcol, icol, lcol, fcol, dcol = _types(_COL)
btensor3, wtensor3, itensor3, ltensor3, ftensor3, dtensor3 = _types(_TENSOR3)
btensor4, wtensor4, itensor4, ltensor4, ftensor4, dtensor4 = _types(_TENSOR4)
btensor5, wtensor5, itensor5, ltensor5, ftensor5, dtensor5 = _types(_TENSOR5)

scalars, iscalars, lscalars, fscalars, dscalars = map(_plural, (scalar, iscalar, lscalar, fscalar, dscalar))
vectors, ivectors, lvectors, fvectors, dvectors = map(_plural, (vector, ivector, lvector, fvector, dvector))
matrices, imatrices, lmatrices, fmatrices, dmatrices = map(_plural, (matrix, imatrix, lmatrix, fmatrix, dmatrix))
rows, irows, lrows, frows, drows = map(_plural, (row, irow, lrow, frow, drow))
cols, icols, lcols, fcols, dcols = map(_plural, (col, icol, lcol, fcol, dcol))
tensor3s, itensor3s, ltensor3s, ftensor3s, dtensor3s = map(_plural, (tensor3, itensor3, ltensor3, ftensor3, dtensor3))
tensor4s, itensor4s, ltensor4s, ftensor4s, dtensor4s = map(_plural, (tensor4, itensor4, ltensor4, ftensor4, dtensor4))
