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
from .onnx import export_onnx
from .runtime.values.config import config
from .runtime.values.errors import DisconnectedInputError, MissingInputError, ShapeError, UnusedInputError

if TYPE_CHECKING:
    from .aot.build import compile as compile
    from .weights import load_weights as load_weights
    from .weights import save_weights as save_weights
else:

    def __getattr__(name):
        """These load the compiler, which a program that only builds graphs has no need of."""
        homes = {"compile": "aot.build", "load_weights": "weights", "save_weights": "weights"}
        if name in ("distributed", "estimators"):  # each needs an extra
            return import_module(f".{name}", __name__)
        if name not in homes:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{homes[name]}", __name__), name)


old_pickles.install()

__all__ = [
    "DisconnectedInputError", "Function", "In", "MissingInputError", "Out", "ShapeError", "SharedVariable",
    "UnusedInputError", "clone", "config", "export_onnx", "foldl", "foldr", "function", "grad", "gradient", "ifelse",
    "init", "layers", "map", "nonlinearities", "objectives", "pp", "printing", "random", "reduce", "regularization",
    "scan", "seed", "shared", "sparse", "tensor", "to_device", "training", "until", "updates", "utils",
]  # fmt: skip
