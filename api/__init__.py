"""A compiler for neural networks: Theano's and Lasagne's vocabulary in, fused native code out."""

# A fork waits for any compile, and a compile takes logging's lock. Hooks run last first, so logging's must be older
# than ours, or a fork would hold that lock while it waits.
import logging  # noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING

from . import (
    gradient,
    init,
    layers,
    nonlinearities,
    objectives,
    old_pickles,
    printing,
    random,
    regularization,
    sparse,
    tensor,
    training,
    updates,
    utils,
)
from ._version import __version__ as __version__
from .dsl.computation import clone
from .dsl.gradient import grad
from .dsl.ifelse import ifelse
from .dsl.printing import pp
from .dsl.random import seed
from .dsl.scan.looping import foldl, foldr, map, reduce, scan, until
from .dsl.shared import SharedVariable, shared
from .functions import Function, In, Out, function, to_device
from .runtime.values.config import config
from .runtime.values.errors import DisconnectedInputError, MissingInputError, ShapeError, UnusedInputError

# These load on first use, since a program that only builds graphs has no need of the compiler or of an extra.
_LAZY_FUNCTIONS = {
    "add_lora": ".dsl.lora", "compile": ".aot.build", "export_onnx": ".onnx", "import_onnx": ".onnx",
    "import_torch": ".onnx", "load_weights": ".weights", "quantize": ".quantization",
    "save_weights": ".weights",
}  # fmt: skip
_LAZY_MODULES = ("compat", "distributed", "estimators", "onnx")

if TYPE_CHECKING:
    from . import compat
    from . import distributed as distributed
    from . import estimators as estimators
    from . import onnx as onnx
    from .aot.build import compile as compile
    from .dsl.lora import add_lora
    from .onnx import export_onnx, import_onnx, import_torch
    from .quantization import quantize
    from .weights import load_weights, save_weights
else:

    def __getattr__(name):
        if name in _LAZY_FUNCTIONS:
            return getattr(import_module(_LAZY_FUNCTIONS[name], __name__), name)
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            return import_module(f".{name}", __name__)
        except ImportError as error:  # `help` and `hasattr` survive only an AttributeError
            raise AttributeError(str(error)) from error


def __dir__() -> list[str]:
    return sorted({*__all__, *_LAZY_FUNCTIONS, *_LAZY_MODULES, *(name for name in globals() if name.startswith("__"))})


old_pickles.install()

# Some names are left out, so that `from forno import *` needs no extra, starts no MPI, and hides no other `compile`.
__all__ = [
    "DisconnectedInputError", "Function", "In", "MissingInputError", "Out", "ShapeError", "SharedVariable",
    "UnusedInputError", "add_lora", "clone", "compat", "config", "export_onnx", "foldl", "foldr", "function", "grad",
    "gradient", "ifelse", "import_onnx", "import_torch", "init", "layers", "load_weights", "map", "nonlinearities",
    "objectives", "pp", "printing", "quantize", "random", "reduce", "regularization", "save_weights", "scan", "seed",
    "shared", "sparse", "tensor", "to_device", "training", "until", "updates", "utils",
]  # fmt: skip
