"""The 16-bit floats of arguments and files. NumPy has no bfloat16, which is the upper half of a float32."""

from __future__ import annotations

import numpy as np

from .arrays import Array

BFLOAT16_BITS = np.dtype([("bfloat16", np.uint16)])  # so that they cannot be taken for integers


def widened(array: Array) -> Array:
    """float16, or the bfloat16 of `ml_dtypes`, as float32. Any other array comes back as it is."""
    if array.dtype == BFLOAT16_BITS or (array.dtype.kind == "V" and array.dtype.name == "bfloat16"):
        return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def as_bfloat16(array: Array) -> Array:
    """float32 as `BFLOAT16_BITS`, rounded to the nearest with ties to even."""
    bits = np.where(np.isnan(array), np.float32(np.nan), array).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(BFLOAT16_BITS)
