"""A compiler for neural networks: Theano's and Lasagne's vocabulary in, fused native code out."""

from . import (
    gradient,
    init,
    layers,
    nonlinearities,
    objectives,
    printing,
    random,
    regularization,
    tensor,
    updates,
    utils,
)
from .dsl.computation import clone
from .dsl.config import config
from .dsl.errors import DisconnectedInputError, MissingInputError, ShapeError, UnusedInputError
from .dsl.gradient import grad
from .dsl.ifelse import ifelse
from .dsl.printing import pp
from .dsl.random import seed
from .dsl.shared import SharedVariable, shared
from .functions import Function, In, Out, function
from .onnx import export_onnx

__version__ = "0.1.0"

__all__ = [
    "DisconnectedInputError", "Function", "In", "MissingInputError", "Out", "ShapeError", "SharedVariable",
    "UnusedInputError", "clone", "config", "export_onnx", "function", "grad", "gradient", "ifelse", "init", "layers",
    "nonlinearities", "objectives", "pp", "printing", "random", "regularization", "seed", "shared", "tensor", "updates",
    "utils",
]  # fmt: skip
