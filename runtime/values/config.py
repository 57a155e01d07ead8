"""Settings that affect how graphs are built and how values are converted."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import numpy as np

from .origin import located

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Config:
    """The global settings, `forno.config`. Assign to an attribute to change what is built from then on.

    Attributes
    ----------
    floatX : {"float32", "float64"}, default "float32"
        The dtype of variables and parameters that name none.
    device : {"cpu", "cuda", "cuda:N", "cuda-emulator"}
        Where functions run that name no device. It starts as `$FORNO_DEVICE`, or "cpu".
    precision : {"float32", "bfloat16", "tf32"}
        The precision of functions that name none. With "bfloat16", large float32 matmuls and convolutions round their
        operands to 8 bits, and with "tf32" those on a GPU round them to 11. It starts as `$FORNO_PRECISION`, or
        "float32".
    strict : bool, default False
        Whether to follow Theano wherever forno otherwise follows NumPy, PyTorch and JAX: in narrowing floats, type
        promotion, `==`, ties and refusals. Importing `theano` sets it.

    Examples
    --------
    >>> forno.config.floatX = "float64"
    >>> T.vector().dtype
    'float64'
    >>> forno.config.floatX = "float32"
    """

    __slots__ = ("_floatx", "_precision", "device", "strict")  # so that a misspelt setting is an error

    def __init__(self) -> None:
        self._floatx = "float32"
        self.strict = False
        self.device = os.environ.get("FORNO_DEVICE") or "cpu"
        self.precision = os.environ.get("FORNO_PRECISION") or "float32"

    @property
    def floatX(self) -> str:
        return self._floatx

    @floatX.setter
    def floatX(self, dtype: DTypeLike) -> None:
        name = np.dtype(dtype).name
        if name not in ("float32", "float64"):
            raise ValueError(f"floatX must be 'float32' or 'float64', not {dtype!r}")
        self._floatx = name

    @property
    def precision(self) -> str:
        return self._precision

    @precision.setter
    def precision(self, name: str) -> None:
        self._precision = checked_precision(name)


def checked_precision(name: str) -> str:
    if name not in ("float32", "bfloat16", "tf32"):
        advice = "; for int8, use forno.quantize" * (name == "int8")
        raise ValueError(located(f"precision must be 'float32', 'bfloat16' or 'tf32', not {name!r}{advice}"))
    return name


config = Config()
