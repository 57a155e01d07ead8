"""Settings that affect how graphs are built and how values are converted."""

import os

import numpy as np
from numpy.typing import DTypeLike


class Config:
    """Assign to an attribute to change a setting.

    `floatX` is the dtype of variables and parameters that name none. `strict`, which importing `theano` sets, follows
    Theano wherever forno follows NumPy, PyTorch and JAX: in narrowing floats, promotion, `==`, ties and refusals.
    `device` is where functions run that name none. With `precision` "tf32", a GPU's large float32 products round their
    operands to 11 bits.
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
        if name not in ("float32", "tf32"):
            raise ValueError(f"precision must be 'float32' or 'tf32', not {name!r}")
        self._precision = name


config = Config()
